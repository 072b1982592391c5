/* The cycles of the pieces that tasks are made of. */
#ifndef TW_OPS_CHOLESKY_COST_H
#define TW_OPS_CHOLESKY_COST_H

#include "ops/cholesky/deal.h"

/* A vector's worth of matrices, with their right-hand sides. */
tw_cycles tw_lane_vector_cycles(const tw_cholesky_schedule *s);

/* One block, the mean of a stage's; for TW_FIRST_BLOCK, any block on the diagonal. */
tw_cycles tw_block_cycles(const tw_cholesky_schedule *s, const tw_dealt_stage *stage);

/* One matrix on one tile. */
tw_cycles tw_factor_cycles(const tw_cholesky_schedule *s);

/* One group of right-hand sides. */
tw_cycles tw_solve_cycles(const tw_cholesky_schedule *s, int64_t sides);

#endif
