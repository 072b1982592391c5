/* What a task does besides, in a quantized product: see kernel/int8/int8.h. */
#ifndef TW_OPS_SPMM_INT8_H
#define TW_OPS_SPMM_INT8_H

#include "sparse/product/loops.h"

/* Quantizes and packs all the bands of the panel at hand, unless that is done, and gives what
 * rescales a block's accumulators. `values` are the plan's. */
tw_rescale tw_begin_int8_block(tw_loop *p, const tw_block *block, const char *values);

/* Long sums are split between bands. Call this before each sweep: it carries the accumulators into
 * 64-bit totals if they might otherwise overflow. */
void tw_carry_sums(const tw_loop *p, const tw_block *block, const tw_band_sweep *next);

/* For sums that the microkernel has not rescaled. These turn the accumulators into floats, or write
 * the exact products to the block's part of an integer C. */
void tw_rescale_long_sums(const tw_loop *p, const tw_block *block, const tw_rescale *by);
void tw_store_exact_sums(const tw_loop *p, const tw_block *block, const tw_rescale *by, char *c,
                         int64_t c_row, int64_t c_column);

#endif
