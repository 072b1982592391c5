/* The public calls for sparse x dense. */
#include "format/tensor.h"
#include "matmul/operation.h"
#include "matmul/planner.h"
#include "matmul/run.h"
#include "matmul/widths.h"
#include "plan/executor.h"
#include "plan/findings.h"

/* What tw_matmul finds a matrix's plans by: the host changes only in its number of tiles. */
typedef struct {
    tw_matmul_problem problem;
    int64_t tiles, epoch, transposed;
} call_key;

typedef struct {
    tw_plan plan;
    call_key key;
    int64_t free_length; /* of the planned operand's matrices */
} matmul_plan;

/* A transpose's values are packed from where they lie. It gives up the schedule. */
static tw_status make_plan(const tw_csr *csr, const tw_pattern *pattern, tw_matmul_schedule *s,
                           int thread_limit, matmul_plan **out) {
    *out = tw_plan_create(sizeof **out, &s->schedule, tw_layout_value_bytes(&s->layout));
    if (*out)
        tw_pack_values(&s->layout, csr->values, csr->dtype,
                       pattern == csr->pattern ? NULL : pattern->origins,
                       tw_team_for(&s->schedule, thread_limit), (*out)->plan.values);
    tw_release(s);
    return *out ? TW_OK : TW_ERROR_MEMORY;
}

static tw_status execute(const tw_plan *plan, tw_matmul_call *call, const tw_run_options *run) {
    call->values = plan->values;
    return tw_run_product(tw_as_matmul(plan->schedule), call, run);
}

/* The first product of a kind pays for all its classes, so that no later width waits. */
static tw_status schedule_classes(tw_pattern *pattern, tw_matmul_key key) {
    for (int i = 0; i < TW_WIDTH_CLASSES; i++) {
        tw_matmul_schedule *s;
        key.problem.n = tw_class_width(i);
        TW_TRY(tw_schedule_product(pattern, &key, &s));
        tw_release(s);
    }
    return TW_OK;
}

static tw_status cached_plan(tw_csr *csr, tw_pattern *pattern, const tw_matmul_problem *problem,
                             const tw_run_options *run, matmul_plan **plan) {
    call_key key = {*problem, tw_get_num_threads(), tw_findings_epoch(), pattern != csr->pattern};
    key.problem.n = tw_planned_width(problem->n);
    key.problem.batch = tw_planned_width(problem->batch);
    const bool any_width = csr->pattern->widths_vary;
    if (any_width)
        tw_widen_to_class(&key.problem);
    key.problem.side = TW_LEFT;
    *plan = tw_cache_find(&csr->plans, &key, sizeof key);
    if (*plan)
        return TW_OK;
    tw_run_options options = TW_RUN_OPTIONS_INIT;
    TW_TRY(tw_take_options(&options, run, "run"));
    tw_matmul_key whole = {.product = &tw_matmul_product,
                           .problem = key.problem,
                           .findings = TW_USE_FINDINGS,
                           .epoch = key.epoch};
    TW_TRY(tw_host_target(&whole.target));
    if (any_width)
        TW_TRY(schedule_classes(pattern, whole));
    tw_matmul_schedule *s;
    TW_TRY(tw_schedule_product(pattern, &whole, &s));
    TW_TRY(make_plan(csr, pattern, s, options.threads, plan));
    (*plan)->key = key;
    tw_cache_add(&csr->plans, &(*plan)->key, sizeof key, *plan);
    return TW_OK;
}

tw_status tw_matmul(const tw_sparse *a, tw_side side, const tw_tensor *b, const tw_tensor *c,
                    const tw_epilogue *epilogue, const tw_run_options *run) {
    TW_REQUIRE(a);
    tw_matmul_problem problem;
    tw_matmul_call call;
    TW_TRY(tw_pose_matmul(tw_sparse_rows(a), tw_sparse_columns(a), side, b, c, &problem, &call));
    TW_TRY(tw_bind_matmul(&problem, epilogue, &call));
    if (!problem.m || !problem.n || !problem.batch)
        return TW_OK;
    tw_pattern *pattern = tw_pattern_by_rows(a, side == TW_RIGHT);
    if (!pattern)
        return TW_ERROR_MEMORY;
    matmul_plan *plan;
    TW_TRY(cached_plan(a->csr, pattern, &problem, run, &plan));
    tw_status status = execute(&plan->plan, &call, run);
    tw_release(plan);
    return status;
}

tw_status tw_sparse_expect_any_width(const tw_sparse *a) {
    TW_REQUIRE(a);
    a->csr->pattern->widths_vary = true;
    return TW_OK;
}

tw_status tw_plan_matmul(const tw_sparse *a, tw_side side, const tw_tensor *b, const tw_tensor *c,
                         const tw_matmul_options *options, tw_plan **out) {
    TW_REQUIRE(a);
    TW_REQUIRE(out);
    tw_matmul_problem problem;
    tw_matmul_call call;
    TW_TRY(tw_pose_matmul(tw_sparse_rows(a), tw_sparse_columns(a), side, b, c, &problem, &call));
    tw_pattern *pattern = tw_pattern_by_rows(a, side == TW_RIGHT);
    if (!pattern)
        return TW_ERROR_MEMORY;
    tw_matmul_schedule *s;
    matmul_plan *plan;
    TW_TRY(
        tw_schedule_as_asked(&tw_matmul_product, pattern, &problem, options, side == TW_RIGHT, &s));
    TW_TRY(make_plan(a->csr, pattern, s, 0, &plan));
    plan->free_length = tw_free_length(b, side);
    *out = &plan->plan;
    return TW_OK;
}

tw_status tw_run_matmul(const tw_plan *plan, const tw_tensor *b, const tw_tensor *c,
                        const tw_epilogue *epilogue, const tw_run_options *run) {
    TW_TRY(tw_check_plan(plan, &tw_matmul_product.operation));
    const tw_matmul_problem *planned = &tw_as_matmul(plan->schedule)->key.problem;
    const int64_t free_length = ((const matmul_plan *)plan)->free_length;
    const bool left = planned->side == TW_LEFT;
    tw_matmul_problem problem;
    tw_matmul_call call;
    TW_TRY(tw_pose_matmul(left ? planned->m : planned->k, left ? planned->k : planned->m,
                          planned->side, b, c, &problem, &call));
    if (problem.input != planned->input || problem.output != planned->output)
        return TW_FAIL(TW_ERROR_TYPE,
                       "the dense operands hold %s and %s, but the plan is for %s and %s",
                       tw_dtype_name(problem.input), tw_dtype_name(problem.output),
                       tw_dtype_name(planned->input), tw_dtype_name(planned->output));
    if (tw_free_length(b, planned->side) != free_length)
        return TW_FAIL(TW_ERROR_VALUE,
                       "the dense operand has shape %s, but the plan is for n = %" PRId64,
                       tw_show_shape(b->rank, b->shape).text, free_length);
    TW_TRY(tw_bind_matmul(&problem, epilogue, &call));
    return execute(plan, &call, run);
}
