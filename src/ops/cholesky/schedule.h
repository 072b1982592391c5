/* A schedule for Cholesky factors and triangular solves, and the sizes that follow from its choice.
 */
#ifndef TW_OPS_CHOLESKY_SCHEDULE_H
#define TW_OPS_CHOLESKY_SCHEDULE_H

#include "kernel/kernel.h"
#include "ops/cholesky/problem.h"
#include "plan/schedule.h"

/* The limits of a matrix in each lane: beyond them slabs are faster in any case. */
enum { TW_MOST_LANE_ORDER = 64, TW_MOST_LANE_SIDES = 32 };

typedef struct {
    tw_strategy strategy;
    int64_t block; /* the side, in slabs */
    int64_t teams; /* dealt: the matrices that are worked on at once */
} tw_cholesky_choice;

typedef struct {
    tw_schedule schedule;
    tw_cholesky_problem problem;
    tw_cholesky_choice choice;
    const tw_kernel_set *set;
    int64_t lanes, vector_bytes;
    int64_t slabs, blocks; /* down a matrix */
    int64_t side_slabs;    /* of right-hand sides, solved together */
    int64_t group_vectors; /* in lanes: how many vectors of matrices go together */
    int64_t team_tiles;
    int64_t grain; /* the groups in a unit that a thread claims */

} tw_cholesky_schedule;

extern const tw_operation tw_cholesky_operation;

static inline int64_t tw_triangle_of(int64_t side) {
    return side * (side + 1) / 2;
}

/* Of a matrix in slabs: where a slab begins, or, given their number, the size of all. */
static inline int64_t tw_slab_offset(const tw_cholesky_schedule *s, int64_t slab) {
    return tw_triangle_of(slab) * s->lanes * s->vector_bytes;
}

/* What a target's tile holds for a whole matrix, receives of one, and holds for a block. */
static inline int64_t tw_matrix_bytes(const tw_cholesky_problem *p) {
    return p->order * (p->order + p->sides) * (int64_t)tw_dtype_size(p->stored);
}

static inline int64_t tw_input_bytes(const tw_cholesky_problem *p, int64_t sides) {
    return (tw_triangle_of(p->order) + p->order * sides) * (int64_t)tw_dtype_size(p->stored);
}

static inline int64_t tw_block_bytes(const tw_cholesky_schedule *s) {
    return s->choice.block * s->choice.block * s->lanes * s->vector_bytes;
}

#endif
