/* The block-cyclic distribution of one matrix over a team of tiles: the strategy "dealt".
 *
 * Blocks are numbered from the bottom right corner, column by column and upwards, so the trailing
 * matrix is always a prefix. Block i belongs to member i mod the team's size, which takes its
 * blocks in descending order. The next diagonal block therefore comes first, and is factored while
 * the others are still being updated: a look-ahead of one. */
#ifndef TW_OPS_CHOLESKY_CYCLIC_H
#define TW_OPS_CHOLESKY_CYCLIC_H

#include "ops/cholesky/schedule.h"

/* The first diagonal block; then a panel and a trailing update for each step; then any solves. */
typedef enum { TW_FIRST_BLOCK, TW_PANEL, TW_UPDATE, TW_SOLVES } tw_phase;

typedef struct {
    tw_phase phase;
    int64_t step;
    int64_t first, end;    /* its blocks, or its groups of right-hand sides */
    int64_t fetched_bytes; /* of other blocks, that each of its blocks needs */
} tw_cyclic_stage;

static inline int64_t tw_block_bytes(const tw_cholesky_schedule *s) {
    return s->config.block * s->config.block * s->square_bytes;
}

static inline tw_cyclic_stage tw_cyclic_stage_at(const tw_cholesky_schedule *s, int64_t stage,
                                                 int64_t rhs_groups) {
    const int64_t step = (stage - 1) / 2, rest = s->blocks - 1 - step;
    const int64_t all = tw_triangular(s->blocks), trailing = tw_triangular(rest);
    if (stage == 0)
        return (tw_cyclic_stage){TW_FIRST_BLOCK, 0, all - 1, all, 0};
    if (rest == 0)
        return (tw_cyclic_stage){TW_SOLVES, step, 0, rhs_groups, 0};
    return stage % 2
               ? (tw_cyclic_stage){TW_PANEL, step, trailing, trailing + rest, tw_block_bytes(s)}
               : (tw_cyclic_stage){TW_UPDATE, step, 0, trailing, 2 * tw_block_bytes(s)};
}

/* The mean for a stage's blocks; for TW_FIRST_BLOCK, that of any diagonal block. */
tw_cycles tw_block_cycles(const tw_cholesky_schedule *s, const tw_cyclic_stage *stage);

/* How many of the numbers below `end` a member owns. */
static inline int64_t tw_owned_below(const tw_cholesky_schedule *s, int64_t member, int64_t end) {
    return (end + s->team_tiles - 1 - member) / s->team_tiles;
}

static inline int64_t tw_cyclic_held_bytes(const tw_cholesky_schedule *s, int64_t member) {
    return tw_owned_below(s, member, tw_triangular(s->blocks)) * tw_block_bytes(s) *
           s->schedule.rounds;
}

/* A tile with caches reads other tiles' blocks in place. */
static inline int64_t tw_cyclic_scratch_bytes(const tw_cholesky_schedule *s,
                                              const tw_cyclic_stage *stage) {
    return stage->phase == TW_SOLVES            ? tw_trsm_scratch_bytes(s)
           : tw_has_caches(&s->schedule.target) ? 0
                                                : stage->fetched_bytes;
}

#endif
