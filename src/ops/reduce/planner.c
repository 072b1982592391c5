/* A plan is the local stage, some middle stages, and an ending. Plans are cheap to build, so every
 * number of middle stages is tried with both endings, on all the tiles, on half of them and so on.
 */
#include "plan/planner.h"
#include "ops/reduce/schedule.h"

enum { MOST_MIDDLE_STAGES = 16 };

static json_t *describe_problem(const tw_reduce_problem *p) {
    json_t *shape = json_array(), *axes = json_array();
    for (int axis = 0; axis < p->rank; axis++) {
        tw_append(&shape, json_integer(p->axis[axis].length));
        if (tw_is_reduced(p, axis))
            tw_append(&axes, json_integer(axis));
    }
    return json_pack("{ss so so ss ss ss}", "op", tw_reduce_op_name(p->op), "shape", shape, "axes",
                     axes, "dtype", tw_dtype_name(p->input), "partials", tw_dtype_name(p->partials),
                     "output", tw_dtype_name(p->output));
}

const char *tw_ending_name(tw_ending ending) {
    static const char *const names[] = {NULL, "destination", "spread"};
    return (unsigned)ending < TW_COUNT_OF(names) ? names[ending] : NULL;
}

static json_t *describe(const tw_schedule *schedule) {
    const tw_reduce_schedule *s = (const tw_reduce_schedule *)schedule;
    json_t *problems = json_array();
    for (int64_t i = 0; i < s->job->problems.count; i++)
        tw_append(&problems, describe_problem(tw_problem_at(s->job, i)));
    const char *ending = schedule->stages.count < 2 ? "none" : tw_ending_name(s->ending);
    /* clang-format off */
    return json_pack("{so ss+ sI sI si ss si si si}",
                     "reductions", problems,
                     "kernel", "fold-", tw_isa_name(s->isa),
                     "spread", (json_int_t)s->spread,
                     "partial_results", (json_int_t)s->partials,
                     "middle_stages", s->middle_stages,
                     "ending", ending,
                     "n_split", 1,
                     "bands", 1,
                     "passes", 1);
    /* clang-format on */
}

static void clear(tw_schedule *schedule) {
    tw_reduce_schedule *s = (tw_reduce_schedule *)schedule;
    tw_release(s->job);
    free(s->tasks.items);
}

typedef struct {
    const tw_reduction *reductions;
    int64_t count;
    const tw_reduce_options *options;
    tw_job *job;
    tw_isa isa;
    bool placed;   /* every input is */
    int64_t depth; /* that the latest build's middle stages left */
} context;

typedef struct {
    tw_candidate candidate;
    int64_t tiles;
    int middle_stages;
    tw_ending ending;
} config;

static tw_status build(tw_planner *p, const tw_candidate *candidate, tw_schedule **out) {
    context *c = p->request->context;
    const config *wanted = (const config *)candidate;
    tw_reduce_schedule *s = tw_schedule_create(sizeof *s, &tw_reduce_operation, p->target);
    if (!(*out = (tw_schedule *)s))
        return TW_ERROR_MEMORY;
    s->job = tw_retain(c->job);
    s->isa = c->isa;
    s->ending = wanted->ending;
    TW_TRY(tw_add_reduce_stages(s, wanted->tiles, wanted->middle_stages));
    c->depth = s->last_depth;
    return TW_OK;
}

static tw_status estimate(tw_planner *p) {
    const context *c = p->request->context;
    const tw_reduce_options *options = c->options;
    for (int64_t tiles = p->target->tiles; tiles > 0; tiles = c->placed ? 0 : tiles / 2) {
        int middle = (int)tw_max(options->middle_stages, 0);
        do {
            if (options->ending != TW_SPREAD_OUT)
                TW_TRY(tw_try(p, &(config){{0}, tiles, middle, TW_AT_DESTINATION}.candidate));
            if (options->ending == TW_SPREAD_OUT || (!options->ending && c->depth > 0))
                TW_TRY(tw_try(p, &(config){{0}, tiles, middle, TW_SPREAD_OUT}.candidate));
            middle++;
        } while (options->middle_stages < 0 && c->depth > 2);
    }
    return TW_OK;
}

static tw_status prepare(tw_planner *p) {
    context *c = p->request->context;
    TW_TRY(tw_host_isa(&c->isa));
    if (!(c->job = tw_job_create()))
        return TW_ERROR_MEMORY;
    c->placed = true;
    for (int64_t i = 0; i < c->count; i++) {
        tw_reduction reduction;
        TW_TRY(tw_reduction_at(c->reductions, i, &reduction));
        tw_status status = tw_add_reduction(c->job, &reduction, p->target);
        if (status != TW_OK)
            return c->count > 1 ? TW_FAIL(status, "reduction %" PRId64 ": %s", i, tw_last_error())
                                : status;
        c->placed &= reduction.placement != NULL;
    }
    return TW_OK;
}

static json_t *describe_config(const tw_planner *planner, const tw_candidate *candidate) {
    (void)planner;
    const config *c = (const config *)candidate;
    return json_pack("{sI si ss}", "tiles", (json_int_t)c->tiles, "middle_stages", c->middle_stages,
                     "ending", tw_ending_name(c->ending));
}

static const tw_plan_strategy strategies[] = {
    {.name = "stages", .estimate = estimate, .build = build}, {0}};
static const tw_search_space space = {.strategies = strategies,
                                      .candidate_bytes = sizeof(config),
                                      .prepare = prepare,
                                      .describe = describe_config};
const tw_operation tw_reduce_operation = {
    "reduce", &space,         tw_run_reduce_task,
    describe, .clear = clear, .config_keys = "kernel middle_stages ending n_split bands passes"};

tw_status tw_schedule_reductions(const tw_reduction *reductions, int64_t count,
                                 const tw_reduce_options *options, tw_reduce_schedule **out) {
    if (count < 0)
        return TW_FAIL(TW_ERROR_VALUE, "count is %" PRId64 ", below 0", count);
    if (options->middle_stages < -1 || options->middle_stages > MOST_MIDDLE_STAGES)
        return TW_FAIL(TW_ERROR_VALUE, "middle_stages is %d, outside 0 to %d",
                       options->middle_stages, MOST_MIDDLE_STAGES);
    if ((unsigned)options->ending > TW_SPREAD_OUT)
        return TW_FAIL(TW_ERROR_VALUE, "ending: %d is no tw_ending", (int)options->ending);
    /* Only single reductions without placements have a key. */
    tw_reduction r = {0};
    if (count == 1)
        TW_TRY(tw_reduction_at(reductions, 0, &r));
    const bool keyed = count == 1 && !r.placement && !r.out_placement;
    struct {
        int64_t middle_stages, ending;
        tw_reduce_problem problem;
    } key;
    key.middle_stages = options->middle_stages;
    key.ending = options->ending;
    if (keyed)
        TW_TRY(tw_check_reduction(&r, &key.problem));
    context c = {reductions, count, options, .job = NULL};
    const size_t bytes = keyed ? 2 * sizeof(int64_t) + tw_problem_bytes(&key.problem) : 0;
    const tw_status status = tw_schedule_for(
        &(tw_request){&tw_reduce_operation, &key, bytes, &c, options->target, .uncached = !keyed},
        (tw_schedule **)out);
    tw_release(c.job);
    return status;
}
