/* Cholesky's strategies. There are few candidates, so each is built and priced by its tasks. */
#include "plan/planner.h"
#include "ops/cholesky/schedule.h"
#include "plan/load.h"

enum { MOST_CYCLIC_BLOCKS = 128 }; /* down a matrix: each brings two stages */

typedef struct {
    tw_cholesky_problem problem;
    int64_t block_size, strategy;
} key;

typedef struct {
    tw_candidate candidate;
    tw_cholesky_config config;
} candidate;

static const key *key_of(const tw_planner *p) {
    return p->request->key;
}

static int64_t lanes_of(const tw_planner *p) {
    return tw_lanes_of(tw_find_kernel_set(p->target->isa, key_of(p)->problem.dtype));
}

static int64_t slabs_of(const tw_planner *p) {
    return tw_ceil_div(key_of(p)->problem.order, lanes_of(p));
}

/* An empty problem has one plan, whatever was asked for. */
static bool is_allowed(const tw_planner *p, tw_strategy strategy) {
    const key *k = key_of(p);
    if (!k->problem.order || !k->problem.items)
        return strategy == (k->problem.order ? TW_KEPT_WHOLE : TW_IN_LANES);
    return !k->strategy || k->strategy == strategy;
}

static bool lanes_apply(const tw_planner *p) {
    const key *k = key_of(p);
    return is_allowed(p, TW_IN_LANES) &&
           (!k->problem.order ||
            (k->problem.order <= TW_MOST_LANE_ORDER &&
             (k->problem.nrhs <= TW_MOST_LANE_RHS || k->problem.result == TW_INVERSE) &&
             (!k->block_size || k->block_size >= k->problem.order)));
}

static bool whole_applies(const tw_planner *p) {
    return is_allowed(p, TW_KEPT_WHOLE);
}

static bool cyclic_applies(const tw_planner *p) {
    return is_allowed(p, TW_DEALT) && key_of(p)->problem.factors;
}

static tw_status estimate_lanes(tw_planner *p) {
    return tw_try(p, &(candidate){{0}, {TW_IN_LANES, slabs_of(p), 0}}.candidate);
}

/* A block-cyclic matrix is tried with a few numbers of teams. */
static tw_status try_block(tw_planner *p, int64_t block) {
    if (p->strategy->applies == whole_applies)
        return tw_try(p, &(candidate){{0}, {TW_KEPT_WHOLE, block, 0}}.candidate);
    const int64_t most = tw_max(1, tw_min(key_of(p)->problem.items, p->target->tiles / 2));
    for (int64_t teams = most; teams && tw_ceil_div(slabs_of(p), block) <= MOST_CYCLIC_BLOCKS;
         teams /= 4)
        TW_TRY(tw_try(p, &(candidate){{0}, {TW_DEALT, block, teams}}.candidate));
    return TW_OK;
}

/* Past a few slabs, blocks are whole numbers of register tiles. */
static tw_status estimate_blocked(tw_planner *p) {
    static const int64_t blocks[] = {96, 48, 36, 24, 18, 12, 9, 6, 3, 2, 1};
    const int64_t slabs = slabs_of(p), given = key_of(p)->block_size;
    TW_TRY(try_block(p, given ? tw_min(slabs, tw_ceil_div(given, lanes_of(p))) : slabs));
    for (int i = 0; key_of(p)->problem.factors && !given && i < TW_COUNT_OF(blocks); i++)
        if (blocks[i] < slabs)
            TW_TRY(try_block(p, blocks[i]));
    return TW_OK;
}

static tw_status build(tw_planner *p, const tw_candidate *c, tw_schedule **out) {
    tw_cholesky_schedule *s = tw_schedule_create(sizeof *s, &tw_cholesky_operation, p->target);
    if (!s)
        return TW_ERROR_MEMORY;
    *out = &s->schedule;
    s->problem = key_of(p)->problem;
    s->config = ((const candidate *)c)->config;
    return tw_build_cholesky(s);
}

static tw_status prepare(tw_planner *p) {
    return tw_check_target_type(p->target, key_of(p)->problem.dtype);
}

static tw_status refuse(const tw_planner *p) {
    if (p->best)
        return tw_check_fit(p->best);
    if (key_of(p)->strategy == TW_IN_LANES)
        return TW_FAIL(TW_ERROR_VALUE,
                       "the strategy \"lanes\" takes orders up to %d, at most %d right-hand sides "
                       "each, and no block_size below the order",
                       TW_MOST_LANE_ORDER, TW_MOST_LANE_RHS);
    return TW_FAIL(TW_ERROR_LIMIT,
                   "block_size is %" PRId64
                   ", but a matrix that is dealt has at most %d blocks a side",
                   key_of(p)->block_size, MOST_CYCLIC_BLOCKS);
}

static json_t *describe(const tw_planner *p, const tw_candidate *c) {
    const tw_cholesky_config *config = &((const candidate *)c)->config;
    return json_pack("{sI sI}", "block_size",
                     (json_int_t)tw_min(config->block * lanes_of(p), key_of(p)->problem.order),
                     "teams", (json_int_t)config->teams);
}

static const tw_plan_strategy strategies[] = {
    {"lanes", lanes_apply, estimate_lanes, .build = build},
    {"whole", whole_applies, estimate_blocked, .build = build},
    {"dealt", cyclic_applies, estimate_blocked, .build = build},
    {0}};
static const tw_search_space space = {strategies, sizeof(candidate), prepare, .refuse = refuse,
                                      .describe = describe};
const tw_operation tw_cholesky_operation = {
    "cholesky", &space, tw_run_cholesky_task, .describe = tw_describe_cholesky,
    .config_keys = "strategy block_size teams kernel n_split bands passes"};

tw_status tw_schedule_cholesky(const tw_cholesky_problem *problem, const tw_cholesky_options *given,
                               tw_schedule **out) {
    tw_cholesky_options options = TW_CHOLESKY_OPTIONS_INIT;
    TW_TRY(tw_take_options(&options, given, "options"));
    if (options.block_size < 0)
        return TW_FAIL(TW_ERROR_VALUE, "block_size is %" PRId64 ", below 1", options.block_size);
    if (options.strategy && !tw_strategy_name(options.strategy))
        return TW_FAIL(TW_ERROR_VALUE, "%d is no tw_strategy", (int)options.strategy);
    const key k = {*problem, options.block_size, options.strategy};
    return tw_schedule_for(&(tw_request){&tw_cholesky_operation, &k, sizeof k,
                                         .target = options.target, .trace = options.trace},
                           out);
}
