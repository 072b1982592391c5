/* Partial rows of C: to their slots, and from there through the reduction engine to C. */
#ifndef TW_MATMUL_PARTIALS_H
#define TW_MATMUL_PARTIALS_H

#include "matmul/task.h"

void tw_send_partial(const tw_progress *p, const char *sums, int64_t slot);

void tw_add_partials(tw_progress *p);

/* No row has more pieces than there are parts. */
int64_t tw_adding_scratch_bytes(const tw_choice *choice);

#endif
