/* The algorithms that tasks run: on a vector of matrices in lanes, or on one matrix in slabs. */
#ifndef TW_OPS_CHOLESKY_ALGORITHMS_H
#define TW_OPS_CHOLESKY_ALGORITHMS_H

#include "ops/cholesky/pivots.h"
#include "ops/cholesky/schedule.h"
#include "simd/subnormals.h"

/* Of rows, of slabs, or of squares along a slab. */
typedef struct {
    int64_t first, end;
} tw_range;

typedef struct {
    const tw_cholesky_schedule *s;
    const tw_cholesky_call *call;
    tw_flushing *flushing;
    tw_nest_group item;     /* the matrices at hand: in slabs, one */
    char *packed;           /* in slabs: NULL if L is given */
    tw_compact_group group; /* in lanes, with the tables */
    tw_chunk_table tables[TW_INFO];
} tw_cholesky_work;

/* Moves are exact in any mode, so a run of factorisations leaves flushing on. Solves and
 * conversions need the caller's mode, as does a poll between blocks, which may run the caller's
 * code. */
static inline void tw_end_potrf(const tw_cholesky_work *work) {
    const tw_cholesky_problem *p = &work->call->problem;
    const tw_strided *factor = &work->call->operands[TW_FACTOR];
    if (p->nrhs || work->s->blocks > 1 || p->stored != p->dtype ||
        (factor->data && factor->dtype != p->dtype))
        tw_flush_subnormals(work->flushing, false);
}

/* The first takes the scratch and makes the tables, once for a task. */
void tw_begin_lanes(tw_tile *tile, tw_cholesky_work *work);
void tw_run_lanes(const tw_cholesky_work *work);

/* Takes block (row, column) through one step of POTRF: the trailing update by block column `step`
 * or, for a block in that column, its factorisation or TRSM. The diagonal block must go first. */
void tw_potrf_block(const tw_cholesky_work *work, int64_t step, int64_t row, int64_t column);

/* Solves for one group of right-hand sides, and returns how many it has. */
int64_t tw_trsm_group(const tw_cholesky_work *work, int64_t group, char *scratch);

/* Solves in place for `count` contiguous vectors, `pitch` bytes apart. L must be packed, or have
 * the arithmetic's type and a unit stride. `square` is scratch. */
void tw_trsv(const tw_cholesky_work *work, tw_direction direction, char *x, int64_t pitch,
             int64_t count, char *square);

/* A matrix's pivots, from its packed factor or from the given one. */
tw_pivots tw_read_pivots(const tw_cholesky_work *work);

/* A slab's rows in the caller's matrix, from a column on. */
tw_lanes tw_slab_source(const tw_cholesky_work *work, int operand, bool transposed, int64_t slab,
                        int64_t column);

/* The number of rows in a range of slabs. */
static inline int64_t tw_rows_in(const tw_cholesky_schedule *s, int64_t first, int64_t end) {
    return tw_min(end * s->lanes, s->problem.order) - first * s->lanes;
}

static inline char *tw_square_at(const tw_cholesky_work *work, int64_t slab, int64_t square) {
    return work->packed + tw_slab_offset(work->s, slab) + square * work->s->square_bytes;
}

#endif
