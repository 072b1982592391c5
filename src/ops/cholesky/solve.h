/* Triangular solves in slabs, with the kernels that finish a panel of a factorisation. */
#ifndef TW_OPS_CHOLESKY_SOLVE_H
#define TW_OPS_CHOLESKY_SOLVE_H

#include "ops/cholesky/blocks.h"

/* Some slabs of right-hand sides, and one of the triangle. */
static inline int64_t tw_solve_scratch_bytes(const tw_cholesky_schedule *s) {
    return s->problem.sides ? (s->side_slabs + 1) * s->slabs * s->lanes * s->vector_bytes : 0;
}

/* The right-hand sides that are solved together. */
static inline int64_t tw_sides_at_once(const tw_cholesky_schedule *s) {
    return s->side_slabs * s->lanes;
}

/* For one group of so many. Returns how many it has. */
int64_t tw_solve_in_slabs(const tw_slab_work *work, int64_t group, char *scratch);

#endif
