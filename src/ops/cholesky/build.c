/* The stages and tasks of one config. */
#include "ops/cholesky/cyclic.h"
#include "plan/pieces.h"

enum { MOST_RHS_SLABS = 24, MOST_GROUP_VECTORS = 8 };

/* A wider group of right-hand sides reads L fewer times. It should fit in half of the blocking
 * memory, and leave a group for each tile; or several, as an inverse's are unequal. Returns the
 * number of groups. */
static int64_t group_rhs(tw_cholesky_schedule *s, int64_t tiles) {
    const tw_target *target = &s->schedule.target;
    const int64_t fit = tw_blocking_bytes(target) / 2 / tw_max(1, s->slabs * s->square_bytes);
    const int64_t most = fit >= TW_SLABS_AT_ONCE || tw_has_caches(target)
                             ? tw_max(1, fit / TW_SLABS_AT_ONCE) * TW_SLABS_AT_ONCE
                             : 1;
    const int64_t groups = tiles > 1 && s->problem.result == TW_INVERSE ? 4 * tiles : tiles;
    const int64_t each = tw_ceil_div(tw_ceil_div(s->problem.nrhs, s->lanes), groups);
    s->rhs_width = s->lanes * tw_max(1, tw_min(tw_min(most, MOST_RHS_SLABS), each));
    return tw_ceil_div(s->problem.nrhs, s->rhs_width);
}

/* One stage of independent pieces, of `width` matrices each. */
static tw_status partition(tw_cholesky_schedule *s, int64_t items, int64_t width, tw_cycles cycles,
                           int64_t scratch_bytes) {
    const tw_cholesky_problem *p = &s->problem;
    const tw_pieces pieces = {items,  width,        tw_input_bytes(p, p->nrhs), tw_matrix_bytes(p),
                              cycles, scratch_bytes};
    return tw_add_pieces(&s->schedule, p->factors ? "factor" : "solve", pieces, &s->grain);
}

/* A small factor is one dependency chain of square roots and divisions. A core overlaps it with the
 * next only if no packing comes between them, so several vectors are packed together. */
static tw_status build_lanes(tw_cholesky_schedule *s) {
    const tw_target *target = &s->schedule.target;
    const int64_t fit =
        tw_has_caches(target) * target->level[0].bytes / 8 / tw_lanes_packed_bytes(s);
    const int64_t each = s->problem.items / s->lanes / target->tiles / MOST_GROUP_VECTORS;
    s->group_vectors = tw_max(1, tw_min(tw_min(fit, each), MOST_GROUP_VECTORS));
    return partition(s, s->problem.items, s->group_vectors * s->lanes,
                     tw_add_cycles((tw_cycles){0}, s->group_vectors, tw_lanes_cycles(s)),
                     tw_lanes_scratch_bytes(s));
}

/* A piece is a matrix with all its right-hand sides or, if L is given, with one group. */
static tw_status build_whole(tw_cholesky_schedule *s) {
    const tw_cholesky_problem *p = &s->problem;
    const int64_t groups =
        group_rhs(s, p->factors ? 1 : tw_ceil_div(s->schedule.target.tiles, tw_max(p->items, 1)));
    const int64_t scratch = tw_scratch_size(tw_trsm_scratch_bytes(s));
    if (!p->factors)
        return partition(s, p->items * groups, 1, tw_trsm_cycles(s), scratch);
    return partition(s, p->items, 1, tw_add_cycles(tw_potrf_cycles(s), groups, tw_trsm_cycles(s)),
                     scratch + tw_scratch_size(tw_potrf_bytes(s)));
}

static tw_status add_cyclic_stage(tw_cholesky_schedule *s, const tw_cyclic_stage *stage) {
    static const char *const names[] = {"first block", "panel", "update", "solve"};
    const tw_cholesky_problem *p = &s->problem;
    const tw_cyclic_stage first = tw_cyclic_stage_at(s, 0, 0);
    const bool solves = stage->phase == TW_SOLVES;
    const tw_cycles look_ahead = tw_block_cycles(s, &first);
    const tw_cycles each = solves ? tw_trsm_cycles(s) : tw_block_cycles(s, stage);
    const int64_t fetched = solves ? tw_input_bytes(p, s->rhs_width) : stage->fetched_bytes;
    TW_TRY(tw_add_stage(&s->schedule, names[stage->phase]));
    for (int tile = 0; tile < s->config.teams * s->team_tiles; tile++) {
        const int64_t member = tile % s->team_tiles;
        const int64_t own =
            tw_owned_below(s, member, stage->end) - tw_owned_below(s, member, stage->first);
        const bool has_last = member == (stage->end - 1) % s->team_tiles;
        tw_task task = {tile, tw_add_cycles((tw_cycles){0}, own, each), own * fetched,
                        tw_cyclic_held_bytes(s, member),
                        tw_scratch_size(tw_cyclic_scratch_bytes(s, stage))};
        if (has_last && stage->phase == TW_UPDATE)
            task.cycles = tw_add_cycles(task.cycles, 1, look_ahead);
        if (has_last && solves) /* the last group may be ragged */
            task.exchange_bytes -=
                tw_input_bytes(p, stage->end * s->rhs_width) - tw_input_bytes(p, p->nrhs);
        if (own || solves)
            TW_TRY(tw_add_task(&s->schedule, task));
    }
    return TW_OK;
}

static tw_status build_cyclic(tw_cholesky_schedule *s) {
    const int64_t tiles = s->schedule.target.tiles / s->config.teams, groups = group_rhs(s, tiles);
    s->team_tiles = tw_min(tiles, tw_max(tw_triangular(s->blocks), groups));
    s->schedule.rounds = tw_ceil_div(s->problem.items, s->config.teams);
    s->schedule.shared_bytes = s->config.teams * tw_potrf_bytes(s);
    s->schedule.divisible = tw_has_caches(&s->schedule.target);
    for (int64_t i = 0; i < 2 * s->blocks - !groups; i++) {
        const tw_cyclic_stage stage = tw_cyclic_stage_at(s, i, groups);
        TW_TRY(add_cyclic_stage(s, &stage));
    }
    return TW_OK;
}

tw_status tw_build_cholesky(tw_cholesky_schedule *s) {
    const tw_kernel_set *set = tw_find_kernel_set(s->schedule.target.isa, s->problem.dtype);
    s->kernels = set->dense;
    s->lanes = tw_lanes_of(set);
    s->vector_bytes = tw_isa_vector_bytes(set->isa);
    s->square_bytes = s->lanes * s->vector_bytes;
    s->slabs = tw_ceil_div(s->problem.order, s->lanes);
    s->schedule.at_half_peak = !tw_prices_instructions(&s->schedule.target);
    if (s->config.strategy == TW_IN_LANES)
        return build_lanes(s);
    s->blocks = tw_ceil_div(s->slabs, s->config.block);
    return s->config.strategy == TW_DEALT ? build_cyclic(s) : build_whole(s);
}
