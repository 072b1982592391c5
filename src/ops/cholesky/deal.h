/* How one matrix's blocks are dealt round a team of tiles.
 *
 * Blocks are numbered from the bottom right corner, column by column and upwards, so what remains
 * to be done is always a prefix. Block i belongs to member i mod the team's size, who takes its
 * blocks in falling order. The next diagonal block therefore comes first, and is factored while the
 * others are still being updated: that is the look-ahead. */
#ifndef TW_OPS_CHOLESKY_DEAL_H
#define TW_OPS_CHOLESKY_DEAL_H

#include "ops/cholesky/schedule.h"

/* The first diagonal block; then a panel and an update for each step; then any solves. */
typedef enum { TW_FIRST_BLOCK, TW_PANEL, TW_UPDATE, TW_SOLVES } tw_phase;

typedef struct {
    tw_phase phase;
    int64_t step;
    int64_t first, end; /* its blocks, or its groups of right-hand sides */
} tw_dealt_stage;

static inline tw_dealt_stage tw_dealt_stage_at(const tw_cholesky_schedule *s, int64_t stage,
                                               int64_t groups) {
    const int64_t step = (stage - 1) / 2, rest = s->blocks - 1 - step;
    if (stage == 0)
        return (tw_dealt_stage){TW_FIRST_BLOCK, 0, tw_triangle_of(s->blocks) - 1,
                                tw_triangle_of(s->blocks)};
    if (rest == 0)
        return (tw_dealt_stage){TW_SOLVES, step, 0, groups};
    return stage % 2
               ? (tw_dealt_stage){TW_PANEL, step, tw_triangle_of(rest), tw_triangle_of(rest) + rest}
               : (tw_dealt_stage){TW_UPDATE, step, 0, tw_triangle_of(rest)};
}

/* How many of the numbers below `end` are a member's. */
static inline int64_t tw_owned_below(const tw_cholesky_schedule *s, int64_t member, int64_t end) {
    return (end + s->team_tiles - 1 - member) / s->team_tiles;
}

/* What a member holds throughout, and the other tiles' blocks that it needs for each of its own. */
static inline int64_t tw_dealt_held_bytes(const tw_cholesky_schedule *s, int64_t member) {
    return tw_owned_below(s, member, tw_triangle_of(s->blocks)) * tw_block_bytes(s) *
           s->schedule.rounds;
}

static inline int64_t tw_fetched_bytes(const tw_cholesky_schedule *s, tw_phase phase) {
    return (phase == TW_UPDATE ? 2 : phase == TW_PANEL) * tw_block_bytes(s);
}

/* A tile with caches reads them where they lie. */
static inline int64_t tw_fetched_scratch_bytes(const tw_cholesky_schedule *s, tw_phase phase) {
    return tw_has_caches(&s->schedule.target) ? 0 : tw_fetched_bytes(s, phase);
}

#endif
