/* One tile's share of a product: the loops of choice.h round the kernels. */
#ifndef TW_MATMUL_TASK_H
#define TW_MATMUL_TASK_H

#include "matmul/draft.h"
#include "matmul/panels.h"

typedef struct {
    const tw_matmul_schedule *s;
    int64_t part, slice;
    char *slots; /* the slice's */
} tw_share_of_product;

void tw_multiply_part(tw_tile *tile, const tw_share_of_product *share);

/* Finishes rows of sums into the panel's columns of C, from `row` on. */
void tw_store_rows(const tw_kernel_set *set, const tw_matmul_call *call, const tw_panel *panel,
                   const char *sums, int64_t sums_row, int64_t row, int64_t rows);

#endif
