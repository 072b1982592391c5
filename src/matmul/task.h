/* One tile's share of sparse x dense: the loops of choice.h round the kernels. */
#ifndef TW_MATMUL_TASK_H
#define TW_MATMUL_TASK_H

#include "matmul/bands.h"

void tw_multiply_part(tw_progress *p);

/* Finishes rows of sums into the panel's columns of C, from `row` on. */
void tw_store_rows(const tw_progress *p, const char *sums, int64_t row, int64_t rows);

#endif
