/* The public calls for reductions. */
#include <string.h>

#include "base/cache.h"
#include "format/claims.h"
#include "plan/executor.h"
#include "reduce/planner.h"

enum { FEW = 4 }; /* a job of so many needs no allocation */

/* The caller's tensors: in `reductions`, or else in the two arrays. */
typedef struct {
    const tw_reduction *reductions;
    const tw_tensor *x, *out;
} tensors;

static tw_status bind(const tw_job *job, const tensors *given, tw_reduce_operands *operands,
                      tw_claim *claims) {
    for (int64_t i = 0; i < job->problems.count; i++) {
        tw_reduction r;
        if (given->reductions) {
            TW_TRY(tw_reduction_at(given->reductions, i, &r));
        } else {
            r = (tw_reduction){.x = &given->x[i], .out = &given->out[i]};
            TW_TRY(tw_check_same_layout(tw_problem_at(job, i), r.x, r.out));
        }
        TW_TRY(tw_check_input(r.x, "x"));
        TW_TRY(tw_check_output(r.out, "the output"));
        operands[i] = (tw_reduce_operands){r.x->data, r.out->data};
        claims[2 * i] = (tw_claim){.tensor = r.x};
        claims[2 * i + 1] = (tw_claim){.tensor = r.out, .written = true};
    }
    return tw_check_claims(claims, 2 * job->problems.count);
}

static tw_status execute(const tw_reduce_schedule *s, const tensors *given,
                         const tw_run_options *run) {
    const tw_job *job = &s->shared->job;
    const bool few = job->problems.count <= FEW;
    tw_reduce_operands few_operands[FEW],
        *operands = few ? few_operands : tw_allocate(job->problems.count, sizeof *operands);
    tw_claim few_claims[2 * FEW],
        *claims = few ? few_claims : tw_allocate(2 * job->problems.count, sizeof *claims);
    tw_status status = operands && claims ? bind(job, given, operands, claims) : TW_ERROR_MEMORY;
    if (status == TW_OK)
        status = tw_execute(&s->schedule, operands, run);
    if (!few) {
        free(operands);
        free(claims);
    }
    return status;
}

static tw_status check_count(int64_t count) {
    return count < 0 ? TW_FAIL(TW_ERROR_VALUE, "count is %" PRId64 ", below 0", count) : TW_OK;
}

/* The latest schedules of single reductions without placements are kept. */
static tw_status cached_schedule(const tw_reduction *reductions, int64_t count,
                                 tw_reduce_schedule **s) {
    static tw_cache cache;
    static const tw_reduce_options defaults = TW_REDUCE_OPTIONS_INIT;
    tw_reduction r = {0};
    if (count == 1)
        TW_TRY(tw_reduction_at(reductions, 0, &r));
    if (count != 1 || r.placement || r.out_placement)
        return tw_schedule_reductions(reductions, count, &defaults, s);
    struct tw_reduce_key key;
    key.tiles = tw_get_num_threads();
    TW_TRY(tw_pose_reduction(&r, &key.problem));
    const size_t bytes = offsetof(struct tw_reduce_key, problem) + tw_problem_bytes(&key.problem);
    *s = tw_cache_find(&cache, &key, bytes);
    if (*s)
        return TW_OK;
    TW_TRY(tw_schedule_reductions(reductions, count, &defaults, s));
    tw_cache_add(&cache, memcpy(&(*s)->key, &key, bytes), bytes, *s);
    return TW_OK;
}

tw_status tw_reduce(const tw_reduction *reductions, int64_t count, const tw_run_options *run) {
    TW_TRY(check_count(count));
    tw_reduce_schedule *s;
    TW_TRY(cached_schedule(reductions, count, &s));
    tw_status status = execute(s, &(tensors){.reductions = reductions}, run);
    tw_release(s);
    return status;
}

tw_status tw_plan_reduce(const tw_reduction *reductions, int64_t count,
                         const tw_reduce_options *options, tw_plan **out) {
    TW_REQUIRE(out);
    TW_TRY(check_count(count));
    tw_reduce_options given = TW_REDUCE_OPTIONS_INIT;
    TW_TRY(tw_take_options(&given, options, "options"));
    tw_reduce_schedule *s;
    TW_TRY(tw_schedule_reductions(reductions, count, &given, &s));
    tw_plan *plan = tw_plan_create(sizeof *plan, &s->schedule, 0);
    tw_release(s);
    if (plan)
        *out = plan;
    return plan ? TW_OK : TW_ERROR_MEMORY;
}

tw_status tw_run_reduce(const tw_plan *plan, const tw_tensor *x, const tw_tensor *out,
                        const tw_run_options *run) {
    TW_TRY(tw_check_plan(plan, &tw_reduce_operation));
    const tw_reduce_schedule *s = (const tw_reduce_schedule *)plan->schedule;
    if (s->shared->job.problems.count > 0) {
        TW_REQUIRE(x);
        TW_REQUIRE(out);
    }
    return execute(s, &(tensors){.x = x, .out = out}, run);
}
