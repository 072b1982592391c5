/* Tasks take their shares from the call's own walks, so a schedule serves any strides. */
#include "ops/cholesky/task.h"

#include "ops/cholesky/deal.h"
#include "ops/cholesky/lanes.h"
#include "ops/cholesky/solve.h"

/* A task's part of some pieces, which it claims a grain at a time. */
typedef struct {
    int64_t first, end, unit, next, stop;
} share;

static share share_of(const tw_tile *tile, int64_t task, int64_t pieces) {
    const int64_t tasks = tile->schedule->tasks.count;
    return (share){tw_share(pieces, tasks, task), tw_share(pieces, tasks, task + 1), -1, 0, 0};
}

static bool take_piece(const tw_tile *tile, share *part, int64_t *piece) {
    if (part->next == part->stop) {
        const int64_t grain = ((const tw_cholesky_schedule *)tile->schedule)->grain;
        part->unit = tw_next_unit(tile, part->unit);
        part->next = part->first + part->unit * grain;
        part->stop = tw_min(part->next + grain, part->end);
    }
    *piece = part->next++;
    return *piece < part->end;
}

static void note_matrices(const tw_tile *tile, int64_t count, int64_t sides) {
    const tw_cholesky_problem *p = &((const tw_cholesky_call *)tile->call)->problem;
    tw_note_held(tile, count * tw_matrix_bytes(p));
    tw_note_exchange(tile, count * tw_input_bytes(p, sides));
}

static void run_lanes(tw_tile *tile, int64_t task, const tw_cholesky_schedule *s,
                      const tw_cholesky_call *call) {
    const int64_t width = s->group_vectors * s->lanes;
    share part = share_of(tile, task, tw_groups_in(&call->items, width));
    tw_lane_work work = {0};
    for (int64_t piece; take_piece(tile, &part, &piece);) {
        const tw_item_group group = tw_group_at(&call->items, width, piece);
        if (!work.packed)
            tw_begin_lanes(tile, &work);
        tw_run_lanes(&work, &group);
        note_matrices(tile, group.count, call->problem.sides);
    }
}

static int64_t groups_of_sides(const tw_cholesky_schedule *s, const tw_cholesky_call *call) {
    return call->problem.sides ? tw_groups_in(&call->sides, tw_sides_at_once(s)) : 0;
}

/* A piece is a matrix with all its right-hand sides or, where L is given, with one group. */
static void run_whole(tw_tile *tile, int64_t task, const tw_cholesky_schedule *s,
                      const tw_cholesky_call *call) {
    const bool factors = call->problem.factors;
    const int64_t groups = groups_of_sides(s, call);
    tw_slab_work work = {.s = s, .call = call};
    if (factors)
        work.packed = tw_take_scratch(tile, tw_slab_offset(s, s->slabs));
    char *scratch = tw_take_scratch(tile, tw_solve_scratch_bytes(s));
    const int64_t pieces_each = factors ? 1 : groups;
    if (!pieces_each)
        return;
    share part = share_of(tile, task, call->problem.items * pieces_each);
    for (int64_t piece; take_piece(tile, &part, &piece);) {
        int64_t sides = 0;
        work.item = tw_group_at(&call->items, 1, piece / pieces_each);
        if (factors)
            tw_factor_in_blocks(&work);
        for (int64_t i = 0; i < (factors ? groups : 1); i++)
            sides += tw_solve_in_slabs(&work, factors ? i : piece % pieces_each, scratch);
        note_matrices(tile, 1, sides);
    }
}

static void step_numbered_block(const tw_slab_work *work, const tw_dealt_stage *stage,
                                int64_t number) {
    const int64_t last = work->s->blocks - 1;
    const int64_t back = (int64_t)((sqrt((double)(8 * number + 1)) - 1) / 2);
    const int64_t column = last - back, row = last - (number - tw_triangle_of(back));
    tw_step_block(work, stage->step, row, column);
    if (row == stage->step + 1 && column == row)
        tw_step_block(work, column, row, column);
}

static void run_dealt(tw_tile *tile, int64_t task, const tw_cholesky_schedule *s,
                      const tw_cholesky_call *call) {
    const int64_t place = tw_task_at(&s->schedule, task)->tile;
    const int64_t team = place / s->team_tiles, member = place % s->team_tiles;
    const int64_t item = tile->round * s->choice.teams + team;
    if (item >= call->problem.items)
        return;
    const tw_slab_work work = {s, call, tw_group_at(&call->items, 1, item),
                               tile->shared + team * tw_slab_offset(s, s->slabs)};
    const tw_dealt_stage stage = tw_dealt_stage_at(s, tile->stage, groups_of_sides(s, call));
    const bool solves = stage.phase == TW_SOLVES;
    const int64_t highest = member + (tw_owned_below(s, member, stage.end) - 1) * s->team_tiles;
    char *scratch = tw_take_scratch(tile, solves ? tw_solve_scratch_bytes(s)
                                                 : tw_fetched_scratch_bytes(s, stage.phase));
    tw_note_held(tile, tw_dealt_held_bytes(s, member));
    for (int64_t unit = tw_next_unit(tile, -1); highest - unit * s->team_tiles >= stage.first;
         unit = tw_next_unit(tile, unit)) {
        const int64_t number = highest - unit * s->team_tiles;
        if (solves) {
            const int64_t sides = tw_solve_in_slabs(&work, number, scratch);
            tw_note_exchange(tile, tw_input_bytes(&call->problem, sides));
        } else {
            step_numbered_block(&work, &stage, number);
            tw_note_exchange(tile, tw_fetched_bytes(s, stage.phase));
        }
    }
}

void tw_run_cholesky_task(tw_tile *tile, int64_t task) {
    const tw_cholesky_schedule *s = (const tw_cholesky_schedule *)tile->schedule;
    if (s->choice.strategy == TW_IN_LANES)
        run_lanes(tile, task, s, tile->call);
    else if (s->choice.strategy == TW_KEPT_WHOLE)
        run_whole(tile, task, s, tile->call);
    else
        run_dealt(tile, task, s, tile->call);
}
