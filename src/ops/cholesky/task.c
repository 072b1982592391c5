/* Tasks take their shares from the call's own loop nests, so a schedule serves any strides. */
#include "ops/cholesky/algorithms.h"
#include "ops/cholesky/cyclic.h"
#include "plan/pieces.h"

static int64_t rhs_groups(const tw_cholesky_work *work) {
    return work->call->problem.nrhs ? tw_count_groups(&work->call->rhs, work->s->rhs_width) : 0;
}

/* Right-looking. Returns the right-hand sides that it solved for. */
static int64_t factor_and_solve(const tw_cholesky_work *work, char *scratch) {
    const int64_t blocks = work->s->blocks;
    int64_t nrhs = 0;
    for (int64_t step = 0; step < blocks; step++)
        for (int64_t column = step; column < blocks; column++) {
            if (column > step && tw_poll() != TW_OK)
                return 0;
            for (int64_t row = column; row < blocks; row++)
                tw_potrf_block(work, step, row, column);
        }
    for (int64_t group = 0; group < rhs_groups(work) && (!group || tw_poll() == TW_OK); group++)
        nrhs += tw_trsm_group(work, group, scratch);
    return nrhs;
}

/* A task's share of the pieces that build.c counts, a grain at a time. */
static void run_pieces(tw_tile *tile, int64_t task, tw_cholesky_work *work) {
    const tw_cholesky_schedule *s = work->s;
    const tw_cholesky_problem *p = &work->call->problem;
    const bool in_lanes = s->config.strategy == TW_IN_LANES;
    const int64_t width = in_lanes ? s->group_vectors * s->lanes : 1;
    const int64_t each = in_lanes || p->factors ? 1 : rhs_groups(work);
    const int64_t count = tw_count_groups(&work->call->items, width) * each;
    char *scratch = in_lanes ? NULL : tw_take_scratch(tile, tw_trsm_scratch_bytes(s));
    if (!in_lanes && p->factors)
        work->packed = tw_take_scratch(tile, tw_potrf_bytes(s));
    for (tw_grain grain = TW_NO_GRAIN; tw_next_grain(tile, task, count, s->grain, &grain);) {
        if (in_lanes && !work->group.packed)
            tw_begin_lanes(tile, work);
        for (int64_t piece = grain.first; piece < grain.end; piece++) {
            int64_t nrhs = p->nrhs;
            work->item = tw_group_at(&work->call->items, width, each > 1 ? piece / each : piece);
            if (in_lanes)
                tw_run_lanes(work);
            else
                nrhs = p->factors ? factor_and_solve(work, scratch)
                                  : tw_trsm_group(work, each > 1 ? piece % each : 0, scratch);
            tw_note_held(tile, work->item.count * tw_matrix_bytes(p));
            tw_note_exchange(tile, work->item.count * tw_input_bytes(p, nrhs));
        }
        tw_flush_subnormals(work->flushing, false);
    }
}

/* The block of that number in cyclic.h's order, with the look-ahead. */
static void run_block(const tw_cholesky_work *work, int64_t step, int64_t number) {
    const int64_t last = work->s->blocks - 1;
    const int64_t back = (int64_t)((sqrt((double)(8 * number + 1)) - 1) / 2);
    const int64_t column = last - back, row = last - (number - tw_triangular(back));
    tw_potrf_block(work, step, row, column);
    if (row == step + 1 && column == row)
        tw_potrf_block(work, column, row, column);
}

static void run_cyclic(tw_tile *tile, int64_t task, tw_cholesky_work *work) {
    const tw_cholesky_schedule *s = work->s;
    const tw_cholesky_problem *p = &work->call->problem;
    const int64_t place = tw_task_at(&s->schedule, task)->tile;
    const int64_t team = place / s->team_tiles, member = place % s->team_tiles;
    const int64_t item = tile->round * s->config.teams + team;
    if (item >= p->items)
        return;
    work->item = tw_group_at(&work->call->items, 1, item);
    work->packed = tile->shared + team * tw_potrf_bytes(s);
    const tw_cyclic_stage stage = tw_cyclic_stage_at(s, tile->stage, rhs_groups(work));
    const int64_t highest = member + (tw_owned_below(s, member, stage.end) - 1) * s->team_tiles;
    char *scratch = tw_take_scratch(tile, tw_cyclic_scratch_bytes(s, &stage));
    tw_note_held(tile, tw_cyclic_held_bytes(s, member));
    for (int64_t unit = tw_next_unit(tile, -1); highest - unit * s->team_tiles >= stage.first;
         unit = tw_next_unit(tile, unit)) {
        const int64_t number = highest - unit * s->team_tiles;
        if (stage.phase == TW_SOLVES)
            tw_note_exchange(tile, tw_input_bytes(p, tw_trsm_group(work, number, scratch)));
        else
            run_block(work, stage.step, number);
        tw_note_exchange(tile, stage.fetched_bytes);
        tw_flush_subnormals(work->flushing, false);
    }
}

void tw_run_cholesky_task(tw_tile *tile, int64_t task) {
    tw_cholesky_work work = {(const tw_cholesky_schedule *)tile->schedule, tile->call,
                             .flushing = &(tw_flushing){0}};
    (work.s->config.strategy == TW_DEALT ? run_cyclic : run_pieces)(tile, task, &work);
}
