/* One tile's share of a product: the loops of choice.h round the kernels. */
#ifndef TW_MATMUL_TASK_H
#define TW_MATMUL_TASK_H

#include "matmul/layout.h"
#include "matmul/problem.h"
#include "plan/tile.h"

/* Slices are cut as the task runs, so one layout serves any n. */
static inline int64_t tw_slice_begin(const tw_choice *choice, int64_t n, int64_t slice) {
    return tw_cut(n, choice->strip, choice->n_split, slice);
}

void tw_multiply_part(tw_tile *tile, const tw_layout *layout, int64_t part, int64_t slice);

#endif
