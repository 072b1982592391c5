/* A plan is the local stage, some middle stages, and an ending. Drafts are cheap, so every number
 * of middle stages meets both endings, on all the tiles, on half of them and so on, and the model
 * picks. */
#include "reduce/planner.h"

#include "plan/load.h"
#include "reduce/draft.h"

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

const tw_operation tw_reduce_operation = {"reduce", run, describe, NULL, clear};

static void clear_job(void *self) {
    tw_clear_job(&((tw_shared_job *)self)->job);
}

typedef struct {
    tw_shared_job *shared;
    tw_target target;
    tw_isa isa;
    tw_reduce_schedule *best;
    tw_load load; /* of the best */
} search;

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

static void keep_if_best(search *state, tw_reduce_schedule *s) {
    const tw_load load = tw_schedule_load(&s->schedule);
    if (!state->best || tw_is_better_load(&state->target, &load, &state->load)) {
        tw_release(state->best);
        state->best = tw_retain(s);
        state->load = load;
    }
}

static tw_status consider(search *state, int64_t tiles, int middle_stages, tw_ending ending,
                          int64_t *depth) {
    const tw_job *job = &state->shared->job;
    tw_reduce_schedule *s = tw_schedule_create(sizeof *s, &tw_reduce_operation, &state->target);
    if (!s)
        return TW_ERROR_MEMORY;
    s->shared = tw_retain(state->shared);
    s->isa = state->isa;
    s->ending = ending;
    tw_draft draft = {.job = job,
                      .isa = s->isa,
                      .schedule = &s->schedule,
                      .pieces = &s->pieces,
                      .tiles = tiles,
                      .standings = tw_allocate_zeros(job->regions.count, sizeof(tw_standing)),
                      .loads = tw_allocate_zeros(state->target.tiles, sizeof(double))};
    tw_status status = draft.standings && draft.loads ? add_stages(&draft, s, middle_stages, depth)
                                                      : TW_ERROR_MEMORY;
    s->schedule.own_bytes = s->pieces.count * (int64_t)sizeof(tw_piece);
    if (status == TW_OK)
        keep_if_best(state, s);
    free(draft.standings);
    free(draft.loads);
    free(draft.holders.items);
    free(draft.pending.items);
    tw_release(s);
    return status;
}

static tw_status try_stages(search *s, int64_t tiles, const tw_reduce_options *options) {
    for (int middle = (int)tw_max(options->middle_stages, 0);; middle++) {
        int64_t depth = 0;
        if (options->ending != TW_SPREAD_OUT)
            TW_TRY(consider(s, tiles, middle, TW_AT_DESTINATION, &depth));
        if (options->ending == TW_SPREAD_OUT || (!options->ending && depth > 0))
            TW_TRY(consider(s, tiles, middle, TW_SPREAD_OUT, &depth));
        if (options->middle_stages >= 0 || depth <= 2)
            return TW_OK;
    }
}

static tw_status run_search(search *s, const tw_reduction *reductions, int64_t count,
                            const tw_reduce_options *options) {
    bool placed = true;
    for (int64_t i = 0; i < count; i++) {
        tw_reduction reduction;
        TW_TRY(tw_reduction_at(reductions, i, &reduction));
        tw_status status = tw_add_reduction(&s->shared->job, &reduction, &s->target);
        if (status != TW_OK)
            return count > 1 ? TW_FAIL(status, "reduction %" PRId64 ": %s", i, tw_last_error())
                             : status;
        placed &= reduction.placement != NULL;
    }
    for (int64_t tiles = s->target.tiles; tiles > 0; tiles = placed ? 0 : tiles / 2)
        TW_TRY(try_stages(s, tiles, options));
    return tw_check_fit(&s->best->schedule);
}

tw_status tw_schedule_reductions(const tw_reduction *reductions, int64_t count,
                                 const tw_reduce_options *options, tw_reduce_schedule **out) {
    if (options->middle_stages < -1 || options->middle_stages > MOST_MIDDLE_STAGES)
        return TW_FAIL(TW_ERROR_VALUE, "middle_stages is %d, outside 0 to %d",
                       options->middle_stages, MOST_MIDDLE_STAGES);
    if ((unsigned)options->ending > TW_SPREAD_OUT)
        return TW_FAIL(TW_ERROR_VALUE, "ending: %d is no tw_ending", (int)options->ending);
    search s = {0};
    TW_TRY(tw_take_target(options->target, &s.target));
    TW_TRY(tw_host_isa(&s.isa));
    s.shared = tw_object_create(sizeof *s.shared, clear_job);
    tw_status status = s.shared ? run_search(&s, reductions, count, options) : TW_ERROR_MEMORY;
    tw_release(s.shared);
    if (status == TW_OK)
        *out = s.best;
    else
        tw_release(s.best);
    return status;
}
