/* A plan is the local stage, some middle stages, and an ending. They are cheap to build, so every
 * number of middle stages meets both endings, on all the tiles, on half of them and so on. */
#include "ops/reduce/planner.h"

#include "ops/reduce/draft.h"
#include "plan/planner.h"

enum { MOST_MIDDLE_STAGES = 16 };

static const tw_reduce_schedule *as_reduce(const tw_schedule *schedule) {
    return (const tw_reduce_schedule *)schedule;
}

static void run(tw_tile *tile, int64_t task) {
    const tw_reduce_schedule *s = as_reduce(tile->schedule);
    tw_run_piece(tile, &s->shared->job, s->isa, (const tw_piece *)s->pieces.items + task);
}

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
    const tw_reduce_schedule *s = as_reduce(schedule);
    const tw_job *job = &s->shared->job;
    json_t *problems = json_array();
    for (int64_t i = 0; i < job->problems.count; i++)
        tw_append(&problems, describe_problem(tw_problem_at(job, i)));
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
    tw_release(s->shared);
    free(s->pieces.items);
}

static void clear_job(void *self) {
    tw_clear_job(&((tw_shared_job *)self)->job);
}

typedef struct {
    const tw_reduction *reductions;
    int64_t count;
    const tw_reduce_options *options;
    tw_shared_job *shared;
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

static int64_t deepest(const tw_draft *draft) {
    int64_t depth = 0;
    for (int64_t i = 0; i < draft->job->regions.count; i++)
        depth = tw_max(depth, draft->standings[i].partials.rows);
    return depth;
}

/* `depth` is what the middle stages leave. They stop early if that is too little to split. */
static tw_status add_stages(tw_draft *draft, tw_reduce_schedule *s, int middle_stages,
                            int64_t *depth) {
    TW_TRY(tw_add_local_stage(draft));
    s->spread = tw_max(deepest(draft), 1);
    for (int64_t i = 0; i < draft->job->regions.count; i++)
        s->partials += draft->standings[i].partials.rows * tw_region_at(draft->job, i)->columns;
    for (; s->middle_stages < middle_stages && deepest(draft) > 2; s->middle_stages++)
        TW_TRY(tw_add_later_stage(draft, TW_MIDDLE));
    *depth = deepest(draft);
    if (s->ending == TW_SPREAD_OUT)
        TW_TRY(tw_add_later_stage(draft, TW_SPREAD));
    return tw_add_later_stage(draft, TW_DESTINATION);
}

static tw_status build(tw_planner *p, const tw_candidate *candidate, tw_schedule **out) {
    context *c = p->request->context;
    const config *wanted = (const config *)candidate;
    const tw_job *job = &c->shared->job;
    tw_reduce_schedule *s = tw_schedule_create(sizeof *s, &tw_reduce_operation, p->target);
    if (!(*out = (tw_schedule *)s))
        return TW_ERROR_MEMORY;
    s->shared = tw_retain(c->shared);
    s->isa = c->isa;
    s->ending = wanted->ending;
    tw_draft draft = {.job = job,
                      .isa = s->isa,
                      .schedule = &s->schedule,
                      .pieces = &s->pieces,
                      .tiles = wanted->tiles,
                      .standings = tw_allocate_zeros(job->regions.count, sizeof(tw_standing)),
                      .loads = tw_allocate_zeros(p->target->tiles, sizeof(double))};
    tw_status status = draft.standings && draft.loads
                           ? add_stages(&draft, s, wanted->middle_stages, &c->depth)
                           : TW_ERROR_MEMORY;
    s->schedule.own_bytes = s->pieces.count * (int64_t)sizeof(tw_piece);

    free(draft.standings);
    free(draft.loads);
    free(draft.holders.items);
    free(draft.pending.items);
    return status;
}

static tw_status try_stages(tw_planner *p, int64_t tiles) {
    const context *c = p->request->context;
    const tw_reduce_options *options = c->options;
    for (int middle = (int)tw_max(options->middle_stages, 0);; middle++) {
        if (options->ending != TW_SPREAD_OUT)
            TW_TRY(tw_try(p, &(config){{0}, tiles, middle, TW_AT_DESTINATION}.candidate));
        if (options->ending == TW_SPREAD_OUT || (!options->ending && c->depth > 0))
            TW_TRY(tw_try(p, &(config){{0}, tiles, middle, TW_SPREAD_OUT}.candidate));
        if (options->middle_stages >= 0 || c->depth <= 2)
            return TW_OK;
    }
}

static tw_status estimate(tw_planner *p) {
    const context *c = p->request->context;
    for (int64_t tiles = p->target->tiles; tiles > 0; tiles = c->placed ? 0 : tiles / 2)
        TW_TRY(try_stages(p, tiles));
    return TW_OK;
}

static tw_status prepare(tw_planner *p) {
    context *c = p->request->context;
    TW_TRY(tw_host_isa(&c->isa));
    if (!(c->shared = tw_object_create(sizeof *c->shared, clear_job)))
        return TW_ERROR_MEMORY;
    c->placed = true;
    for (int64_t i = 0; i < c->count; i++) {
        tw_reduction reduction;
        TW_TRY(tw_reduction_at(c->reductions, i, &reduction));
        tw_status status = tw_add_reduction(&c->shared->job, &reduction, p->target);
        if (status != TW_OK)
            return c->count > 1 ? TW_FAIL(status, "reduction %" PRId64 ": %s", i, tw_last_error())
                                : status;
        c->placed &= reduction.placement != NULL;
    }
    return TW_OK;
}

static const tw_plan_strategy strategies[] = {
    {.name = "stages", .estimate = estimate, .build = build}, {0}};
static const tw_search_space space = {
    .strategies = strategies, .candidate_bytes = sizeof(config), .prepare = prepare};
const tw_operation tw_reduce_operation = {"reduce", &space, run, describe, NULL, clear};

tw_status tw_schedule_reductions(const tw_reduction *reductions, int64_t count,
                                 const tw_reduce_options *options, tw_reduce_schedule **out) {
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
        TW_TRY(tw_pose_reduction(&r, &key.problem));
    context c = {reductions, count, options, .shared = NULL};
    const size_t bytes = keyed ? 2 * sizeof(int64_t) + tw_problem_bytes(&key.problem) : 0;
    const tw_status status = tw_schedule_for(
        &(tw_request){&tw_reduce_operation, &key, bytes, &c, options->target, .uncached = !keyed},
        (tw_schedule **)out);
    tw_release(c.shared);
    return status;
}
