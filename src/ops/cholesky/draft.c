#include "ops/cholesky/draft.h"

#include "ops/cholesky/cost.h"
#include "ops/cholesky/lanes.h"
#include "ops/cholesky/solve.h"

enum { MOST_SIDE_SLABS = 24 };

/* The more right-hand sides go together, the less it costs to fetch the triangle for them. They
 * should fit in half of the second level, and leave a group for each tile. */
static int64_t side_slabs_for(const tw_cholesky_schedule *s, int64_t tiles) {
    const tw_target *target = &s->schedule.target;
    const int64_t room = target->level[tw_has_caches(target)].bytes / 2;
    const int64_t fit = room / tw_max(1, s->slabs * s->lanes * s->vector_bytes);
    const int64_t most = fit >= TW_SLABS_AT_ONCE || tw_has_caches(target)
                             ? tw_max(1, fit / TW_SLABS_AT_ONCE) * TW_SLABS_AT_ONCE
                             : 1;
    const int64_t each = tw_ceil_div(tw_ceil_div(s->problem.sides, s->lanes), tiles);
    return tw_max(1, tw_min(tw_min(most, MOST_SIDE_SLABS), each));
}

/* Alike and independent, so tiles take them in equal runs. */
typedef struct {
    int64_t count, scratch_bytes;
    tw_cycles cycles;
} pieces;

static int64_t groups_of_sides(const tw_cholesky_schedule *s) {
    return tw_ceil_div(s->problem.sides, tw_sides_at_once(s));
}

static pieces whole_matrices(tw_cholesky_schedule *s) {
    const tw_cholesky_problem *p = &s->problem;
    s->side_slabs = side_slabs_for(
        s, p->factors ? 1 : tw_ceil_div(s->schedule.target.tiles, tw_max(p->items, 1)));
    const tw_cycles solve = tw_solve_cycles(s, tw_min(p->sides, tw_sides_at_once(s)));
    const int64_t scratch = tw_scratch_size(tw_solve_scratch_bytes(s));
    if (!p->factors)
        return (pieces){p->items * groups_of_sides(s), scratch, solve};
    return (pieces){p->items, scratch + tw_scratch_size(tw_slab_offset(s, s->slabs)),
                    tw_add_cycles(tw_factor_cycles(s), groups_of_sides(s), solve)};
}

/* Where tiles have no caches, the batch needs all of them to hold it. */
static tw_status spread(tw_cholesky_schedule *s, pieces all, int64_t matrices_each) {
    const tw_cholesky_problem *p = &s->problem;
    const tw_target *target = &s->schedule.target;
    const double each = tw_total(all.cycles) + 1, total = each * (double)all.count;
    const int64_t tasks = tw_has_caches(target) && all.count
                              ? tw_tiles_worth(target, total, all.count)
                              : tw_min(target->tiles, all.count);
    TW_TRY(tw_add_stage(&s->schedule, p->factors ? "factor" : "solve"));
    for (int64_t task = 0; task < tasks; task++) {
        const int64_t first = tw_share(all.count, tasks, task),
                      end = tw_share(all.count, tasks, task + 1);
        const int64_t matrices =
            tw_min(end * matrices_each, p->items) - tw_min(first * matrices_each, p->items);
        TW_TRY(
            tw_add_task(&s->schedule,
                        (tw_task){(int)task, tw_add_cycles((tw_cycles){0}, end - first, all.cycles),
                                  matrices * tw_input_bytes(p, p->sides),
                                  matrices * tw_matrix_bytes(p), all.scratch_bytes}));
    }
    s->grain = (int64_t)ceil(4 * (target->barrier_cycles + 1) / each);
    s->schedule.divisible = tw_is_worth_stealing(target, total / (double)tw_max(tasks, 1));
    return TW_OK;
}

static tw_task solving_task(const tw_cholesky_schedule *s, int64_t member, int64_t groups) {
    const tw_cholesky_problem *p = &s->problem;
    const int64_t own = tw_owned_below(s, member, groups), width = tw_sides_at_once(s);
    const int64_t lacking = (groups - 1) % s->team_tiles == member ? groups * width - p->sides : 0;
    return (tw_task){
        .cycles = tw_add_cycles((tw_cycles){0}, own, tw_solve_cycles(s, tw_min(p->sides, width))),
        .exchange_bytes = own * tw_input_bytes(p, 0) +
                          (own * width - lacking) * p->order * (int64_t)tw_dtype_size(p->stored),
        .scratch_bytes = tw_scratch_size(tw_solve_scratch_bytes(s))};
}

static tw_status deal_stage(tw_cholesky_schedule *s, int64_t index) {
    static const char *const names[] = {"first block", "panel", "update", "solve"};
    const tw_dealt_stage first = tw_dealt_stage_at(s, 0, 0);
    const tw_dealt_stage stage = tw_dealt_stage_at(s, index, groups_of_sides(s));
    const bool solves = stage.phase == TW_SOLVES;
    const tw_cycles diagonal = tw_block_cycles(s, &first);
    const tw_cycles each = solves ? diagonal : tw_block_cycles(s, &stage);
    TW_TRY(tw_add_stage(&s->schedule, names[stage.phase]));
    for (int64_t tile = 0; tile < s->choice.teams * s->team_tiles; tile++) {
        const int64_t member = tile % s->team_tiles;
        const int64_t own =
            tw_owned_below(s, member, stage.end) - tw_owned_below(s, member, stage.first);
        if (!own && !solves)
            continue;
        tw_task task = solves ? solving_task(s, member, stage.end)
                              : (tw_task){.cycles = tw_add_cycles((tw_cycles){0}, own, each),
                                          .exchange_bytes = own * tw_fetched_bytes(s, stage.phase),
                                          .scratch_bytes = tw_scratch_size(
                                              tw_fetched_scratch_bytes(s, stage.phase))};
        if (stage.phase == TW_UPDATE && member == (stage.end - 1) % s->team_tiles)
            task.cycles = tw_add_cycles(task.cycles, 1, diagonal);
        task.tile = (int)tile;
        task.held_bytes = tw_dealt_held_bytes(s, member);
        TW_TRY(tw_add_task(&s->schedule, task));
    }
    return TW_OK;
}

static tw_status deal(tw_cholesky_schedule *s) {
    const tw_cholesky_problem *p = &s->problem;
    const tw_target *target = &s->schedule.target;
    const int64_t room = target->tiles / s->choice.teams;
    s->side_slabs = side_slabs_for(s, room);
    s->team_tiles = tw_min(room, tw_max(tw_triangle_of(s->blocks), groups_of_sides(s)));
    s->schedule.rounds = tw_ceil_div(p->items, s->choice.teams);
    s->schedule.shared_bytes = s->choice.teams * tw_slab_offset(s, s->slabs);
    s->schedule.divisible = tw_has_caches(target);
    for (int64_t stage = 0; stage < 2 * s->blocks - !p->sides; stage++)
        TW_TRY(deal_stage(s, stage));
    return TW_OK;
}

static tw_status spread_lanes(tw_cholesky_schedule *s) {
    s->group_vectors = tw_group_vectors_for(s);
    const int64_t width = s->group_vectors * s->lanes;
    const tw_cycles cycles =
        tw_add_cycles((tw_cycles){0}, s->group_vectors, tw_lane_vector_cycles(s));
    return spread(
        s, (pieces){tw_ceil_div(s->problem.items, width), tw_lane_scratch_bytes(s), cycles}, width);
}

static tw_status add_stages(tw_cholesky_schedule *s) {
    if (s->choice.strategy == TW_IN_LANES)
        return spread_lanes(s);
    s->blocks = tw_ceil_div(s->slabs, s->choice.block);
    return s->choice.strategy == TW_DEALT ? deal(s) : spread(s, whole_matrices(s), 1);
}

tw_status tw_draft_cholesky(const tw_cholesky_problem *problem, const tw_target *target,
                            tw_cholesky_choice choice, tw_cholesky_schedule **out) {
    tw_cholesky_schedule *s = tw_schedule_create(sizeof *s, &tw_cholesky_operation, target);
    if (!s)
        return TW_ERROR_MEMORY;
    s->problem = *problem;
    s->choice = choice;
    s->set = tw_find_kernel_set(target->isa, problem->dtype);
    s->lanes = tw_lanes_of(s->set);
    s->vector_bytes = tw_isa_vector_bytes(target->isa);
    s->slabs = tw_ceil_div(problem->order, s->lanes);
    s->schedule.at_half_peak = !tw_prices_instructions(target);
    const tw_status status = add_stages(s);
    if (status == TW_OK)
        *out = s;
    else
        tw_release(s);
    return status;
}
