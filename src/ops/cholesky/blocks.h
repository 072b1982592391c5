/* The blocked factorisation of one matrix in slabs: right-looking from block to block, and
 * left-looking inside each. A block is loaded by the first step that needs it, and stored by the
 * last. */
#ifndef TW_OPS_CHOLESKY_BLOCKS_H
#define TW_OPS_CHOLESKY_BLOCKS_H

#include "ops/cholesky/schedule.h"

typedef struct {
    const tw_cholesky_schedule *s;
    const tw_cholesky_call *call;
    tw_item_group item;
    char *packed; /* NULL where L is given */
} tw_slab_work;

/* Takes block (row, column) through one step: subtracts what block column `step` contributes, or,
 * if the block is in that column, finishes it. Its diagonal block must be finished first. */
void tw_step_block(const tw_slab_work *work, int64_t step, int64_t row, int64_t column);

void tw_factor_in_blocks(const tw_slab_work *work);

/* The rows of the caller's matrix that a slab stands for, from a column on. */
tw_lanes tw_rows_of_slab(const tw_slab_work *work, int operand, bool transposed, int64_t slab,
                         int64_t column);

/* The rows that some slabs have. */
static inline int64_t tw_rows_in(const tw_cholesky_schedule *s, int64_t first, int64_t end) {
    return tw_min(end * s->lanes, s->problem.order) - first * s->lanes;
}

static inline char *tw_square_at(const tw_slab_work *work, int64_t slab, int64_t square) {
    return work->packed + tw_slab_offset(work->s, slab) +
           square * work->s->lanes * work->s->vector_bytes;
}

#endif
