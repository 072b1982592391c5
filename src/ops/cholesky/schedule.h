/* A schedule for POTRF and TRSM, the sizes that follow from its config, and its costs. */
#ifndef TW_OPS_CHOLESKY_SCHEDULE_H
#define TW_OPS_CHOLESKY_SCHEDULE_H

#include "kernel/kernel.h"
#include "ops/cholesky/problem.h"
#include "ops/gemm/compact.h"
#include "plan/schedule.h"

/* With more right-hand sides for each matrix, slabs are always faster than lanes. */
enum { TW_MOST_LANE_RHS = 32 };

typedef struct {
    tw_strategy strategy;
    int64_t block; /* nb, in slabs */
    int64_t teams; /* block-cyclic: the matrices that are factored at once */
} tw_cholesky_config;

typedef struct {
    tw_schedule schedule;
    tw_cholesky_problem problem;
    tw_cholesky_config config;
    const tw_dense_kernels *kernels;
    int64_t lanes, vector_bytes, square_bytes;
    int64_t slabs, blocks; /* down a matrix */
    int64_t rhs_width;     /* the right-hand sides that are solved together: whole slabs */
    int64_t group_vectors; /* in lanes: the vectors of matrices that are packed together */
    int64_t team_tiles;
    int64_t grain; /* the pieces in a unit of work stealing */
} tw_cholesky_schedule;

extern const tw_operation tw_cholesky_operation;

tw_status tw_schedule_cholesky(const tw_cholesky_problem *problem,
                               const tw_cholesky_options *options, tw_schedule **out);
tw_status tw_build_cholesky(tw_cholesky_schedule *s); /* from its problem and config */
json_t *tw_describe_cholesky(const tw_schedule *schedule);
void tw_run_cholesky_task(tw_tile *tile, int64_t task);

/* The cycles for a vector of matrices with their right-hand sides, for one matrix's POTRF on one
 * tile, and for one group's TRSM. */
tw_cycles tw_lanes_cycles(const tw_cholesky_schedule *s);
tw_cycles tw_potrf_cycles(const tw_cholesky_schedule *s);
tw_cycles tw_trsm_cycles(const tw_cholesky_schedule *s);

/* In lanes: one vector's matrices, packed, and all that a task takes. */
int64_t tw_lanes_packed_bytes(const tw_cholesky_schedule *s);
int64_t tw_lanes_scratch_bytes(const tw_cholesky_schedule *s);

static inline int64_t tw_triangular(int64_t n) {
    return n * (n + 1) / 2;
}

/* Where a slab of a packed triangle begins; for their number, the triangle's size. */
static inline int64_t tw_slab_offset(const tw_cholesky_schedule *s, int64_t slab) {
    return tw_triangular(slab) * s->square_bytes;
}

/* A packed triangle, and a line that says whether its POTRF flushes subnormals. */
static inline int64_t tw_potrf_bytes(const tw_cholesky_schedule *s) {
    return tw_slab_offset(s, s->slabs) + TW_CACHE_LINE;
}

/* Whether so few right-hand sides are solved for as vectors (TRSV), and not as a slab's rows. */
static inline bool tw_solves_vectors(const tw_cholesky_schedule *s, int64_t nrhs) {
    const int64_t most = tw_max(tw_min(s->lanes / 2, s->slabs), tw_min(s->lanes, s->slabs / 4));
    return s->problem.result != TW_INVERSE && nrhs <= most;
}

/* A group's slabs of right-hand sides, and one slab of L or of the mean. */
static inline int64_t tw_trsm_scratch_bytes(const tw_cholesky_schedule *s) {
    return s->problem.nrhs ? (s->rhs_width / s->lanes + 1) * s->slabs * s->square_bytes : 0;
}

/* What a tile holds for a whole matrix, and receives of one. */
static inline int64_t tw_matrix_bytes(const tw_cholesky_problem *p) {
    return p->order * (p->order + p->nrhs) * (int64_t)tw_dtype_size(p->stored);
}

static inline int64_t tw_input_bytes(const tw_cholesky_problem *p, int64_t nrhs) {
    return (tw_triangular(p->order) + p->order * nrhs) * (int64_t)tw_dtype_size(p->stored);
}

#endif
