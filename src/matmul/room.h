/* The bytes that a product's tasks hold and move.
 *
 * A tile with caches holds what this library's kernels use. One without is described in its own
 * terms, whatever stands in for it here: values and rows of B in the operands' type, a 16-bit
 * offset for each block, and a row of results for each row that it touches. */
#ifndef TW_MATMUL_ROOM_H
#define TW_MATMUL_ROOM_H

#include "matmul/cost.h"

/* What both products need for their stream, with caches, and for B. */
tw_room tw_room_for_bands(const tw_matmul_model *model, const tw_matmul_task *task);

/* For `sums` results of `terms` partial results in all, `foreign` of which other tiles hold. */
tw_room tw_room_for_sums(const tw_matmul_model *model, double sums, double terms, double foreign,
                         int64_t scratch_bytes);

/* A part's offsets on a tile without caches, and those with its values. */
double tw_offset_bytes(double block_rows, double blocks);
double tw_value_bytes(tw_dtype dtype, int64_t side, double block_rows, double blocks);

/* A count for a schedule. Nothing that fits a tile comes near the cap. */
static inline int64_t tw_whole_bytes(double bytes) {
    return (int64_t)fmin(bytes, 0x1p40);
}

/* The most that a tile holds in either stage, at the widest slice. */
double tw_peak_bytes(const tw_matmul_model *model, const tw_choice *choice, const tw_work *work);

/* How many times too large that is for the tile, or its rows of B for the kernel's offsets. Above 1
 * it does not fit. */
double tw_overfill(const tw_matmul_model *model, const tw_choice *choice, const tw_work *work);

/* Raises the choice's passes to the fewest in which the work fits, or else to the most it can have.
 * With caches, passes also keep a tile's partial rows within the last of them, if they can. */
void tw_fit_passes(const tw_matmul_model *model, tw_choice *choice, const tw_work *work);

#endif
