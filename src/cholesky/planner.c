/* There are few candidates, so each is drafted in full and costs what its tasks add up to. One that
 * overfills a tile loses to any that does not. */
#include "cholesky/planner.h"

#include "cholesky/draft.h"
#include "cholesky/report.h"
#include "plan/load.h"

typedef struct {
    const tw_cholesky_problem *problem;
    tw_cholesky_options options;
    tw_target target;
    tw_cholesky_schedule *best;
    tw_load load;
    json_t *candidates;
} search;

static tw_status consider(search *at, tw_cholesky_choice choice) {
    tw_cholesky_schedule *s;
    if (at->options.strategy && choice.strategy != at->options.strategy)
        return TW_OK;
    TW_TRY(tw_draft_cholesky(at->problem, &at->target, choice, &s));
    const tw_load load = tw_schedule_load(&s->schedule);
    if (at->options.trace)
        tw_append(&at->candidates, tw_describe_cholesky_candidate(s, &load));
    if (at->best && !tw_is_better_load(&at->target, &load, &at->load)) {
        tw_release(s);
        return TW_OK;
    }
    tw_release(at->best);
    at->best = s;
    at->load = load;
    return TW_OK;
}

static tw_status consider_block(search *at, int64_t block, int64_t slabs) {
    const tw_cholesky_problem *p = at->problem;
    TW_TRY(consider(at, (tw_cholesky_choice){TW_KEPT_WHOLE, block, 0}));
    if (!p->factors || tw_ceil_div(slabs, block) > TW_MOST_DEALT_BLOCKS)
        return TW_OK;
    for (int64_t teams = tw_max(1, tw_min(p->items, at->target.tiles / 2)); teams; teams /= 4)
        TW_TRY(consider(at, (tw_cholesky_choice){TW_DEALT, block, teams}));
    return TW_OK;
}

/* Past a few slabs, blocks are whole numbers of register tiles. */
static tw_status consider_all(search *at) {
    static const int64_t blocks[] = {96, 48, 36, 24, 18, 12, 9, 6, 3, 2, 1};
    const tw_cholesky_problem *p = at->problem;
    const int64_t lanes = tw_lanes_of(tw_find_kernel_set(at->target.isa, p->dtype));
    const int64_t slabs = tw_ceil_div(p->order, lanes), pinned = at->options.block_size;
    if (!p->order || !p->items) {
        at->options.strategy = 0;
        return consider(at, (tw_cholesky_choice){p->order ? TW_KEPT_WHOLE : TW_IN_LANES, slabs, 0});
    }
    if (p->order <= TW_MOST_LANE_ORDER && p->sides <= TW_MOST_LANE_SIDES &&
        (!pinned || pinned >= p->order))
        TW_TRY(consider(at, (tw_cholesky_choice){TW_IN_LANES, slabs, 0}));
    TW_TRY(consider_block(at, pinned ? tw_min(slabs, tw_ceil_div(pinned, lanes)) : slabs, slabs));
    for (int i = 0; p->factors && !pinned && i < TW_COUNT_OF(blocks); i++)
        if (blocks[i] < slabs)
            TW_TRY(consider_block(at, blocks[i], slabs));
    return TW_OK;
}

static tw_status check_best(const search *at) {
    if (at->options.trace && !at->candidates)
        return TW_FAIL(TW_ERROR_MEMORY, "out of memory for the list of candidates");
    if (at->best)
        return tw_check_fit(&at->best->schedule);
    if (at->options.strategy == TW_IN_LANES)
        return TW_FAIL(TW_ERROR_VALUE,
                       "the strategy \"lanes\" takes orders up to %d, at most %d right-hand sides "
                       "each, and no block_size below the order",
                       TW_MOST_LANE_ORDER, TW_MOST_LANE_SIDES);
    return TW_FAIL(TW_ERROR_LIMIT,
                   "block_size is %" PRId64
                   ", but a matrix that is dealt has at most %d blocks a side",
                   at->options.block_size, TW_MOST_DEALT_BLOCKS);
}

tw_status tw_schedule_cholesky(const tw_cholesky_problem *problem,
                               const tw_cholesky_options *options, tw_cholesky_schedule **out) {
    search at = {.problem = problem, .options = TW_CHOLESKY_OPTIONS_INIT};
    TW_TRY(tw_take_options(&at.options, options, "options"));
    if (at.options.block_size < 0)
        return TW_FAIL(TW_ERROR_VALUE, "block_size is %" PRId64 ", below 1", at.options.block_size);
    if (at.options.strategy && !tw_strategy_name(at.options.strategy))
        return TW_FAIL(TW_ERROR_VALUE, "%d is no tw_strategy", (int)at.options.strategy);
    TW_TRY(tw_take_target(at.options.target, &at.target));
    TW_TRY(tw_check_target_type(&at.target, problem->dtype));
    at.target.isa = tw_runnable_isa(at.target.isa);
    at.candidates = at.options.trace ? json_array() : NULL;
    tw_status status = consider_all(&at);
    if (status == TW_OK)
        status = check_best(&at);
    if (status != TW_OK) {
        json_decref(at.candidates);
        tw_release(at.best);
        return status;
    }
    at.best->candidates = at.candidates;
    *out = at.best;
    return TW_OK;
}
