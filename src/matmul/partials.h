/* Partial rows of C: to their slots, and from there through the reduction engine to C. */
#ifndef TW_MATMUL_PARTIALS_H
#define TW_MATMUL_PARTIALS_H

#include "matmul/task.h"

void tw_send_partial(const tw_tile *tile, const tw_share_of_product *share, const tw_panel *panel,
                     const char *sums, int64_t slot);

void tw_add_partials(tw_tile *tile, const tw_share_of_product *share);

int64_t tw_adding_scratch_bytes(const tw_choice *choice);

#endif
