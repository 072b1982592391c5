/* The bytes that a product's tasks hold and move.
 *
 * A tile with caches holds what this library's kernels use. One without is described in its own
 * terms, whatever stands in for it here: values and rows of B in the operands' type, a 16-bit
 * offset for each block, and a row of results for each row that it touches. */
#ifndef TW_MATMUL_ROOM_H
#define TW_MATMUL_ROOM_H

#include "matmul/cost.h"

typedef struct {
    double held, scratch, exchanged;
} tw_room;

tw_room tw_room_to_multiply(const tw_matmul_model *model, const tw_matmul_task *task);
tw_room tw_room_to_add(const tw_matmul_model *model, const tw_matmul_task *task);

/* A part's values and offsets on a tile without caches. */
double tw_value_bytes(tw_dtype dtype, int64_t side, double block_rows, double blocks);

/* They are fetched once, where several slices need them. */
double tw_fetched_value_bytes(const tw_matmul_model *model, const tw_matmul_task *task);

/* The most that a tile holds in either stage, at the widest slice. */
double tw_peak_bytes(const tw_matmul_model *model, const tw_choice *choice, const tw_work *work);

/* How many times too large that is for the tile, or its rows of B for the kernel's offsets. Above 1
 * it does not fit. */
double tw_overfill(const tw_matmul_model *model, const tw_choice *choice, const tw_work *work);

/* Raises the choice's passes to the fewest in which the work fits, or else to the most it can have.
 */
void tw_fit_passes(const tw_matmul_model *model, tw_choice *choice, const tw_work *work);

#endif
