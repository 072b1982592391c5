/* The public calls for SpMM: check the operands, get a plan, and run it. */
#include "format/tensor.h"
#include "ops/spmm/task.h"
#include "plan/executor.h"
#include "sparse/product/planner.h"

typedef struct {
    tw_plan plan;
    int64_t free_length; /* of the planned operand's matrices */
} matmul_plan;

/* Packs the values, a transpose's from where they lie. It gives up the schedule. */
static tw_status make_plan(const tw_csr *csr, const tw_pattern *pattern, tw_schedule *s,
                           int thread_limit, matmul_plan **out) {
    *out = tw_plan_create(sizeof **out, s);
    if (*out)
        tw_pack_values(&tw_as_product(s)->layout, csr->values, csr->dtype,
                       pattern == csr->pattern ? NULL : pattern->origins,
                       tw_team_for(s, thread_limit), (*out)->plan.values);
    tw_release(s);
    return *out ? TW_OK : TW_ERROR_MEMORY;
}

/* A matrix that expects any width has a plan for each of a few classes: part of a vector, one
 * vector, one panel, and panels enough to share out. */
static const int64_t class_widths[] = {4, 16, 64, 128};

static void widen_to_class(tw_product_problem *problem) {
    /* One column passes for a row-major matrix, but it is to go with the wider ones of its side. */
    if (problem->n == 1 && problem->side == TW_RIGHT)
        problem->b_order = problem->c_order = TW_BY_COLUMNS;
    int i = 0;
    while (i + 1 < TW_COUNT_OF(class_widths) && class_widths[i] < problem->n * problem->batch)
        i++;
    problem->n = class_widths[i];
    problem->batch = 1;
}

/* The first product of a kind pays for all its classes, so that no later width waits. */
static tw_status schedule_classes(tw_pattern *pattern, tw_product_key key) {
    for (int i = 0; i < TW_COUNT_OF(class_widths); i++) {
        tw_schedule *s;
        key.problem.n = class_widths[i];
        TW_TRY(tw_schedule_product(&tw_spmm_product, pattern, &key, &s));
        tw_release(s);
    }
    return TW_OK;
}

/* The planner caches schedules by pattern. A matrix also keeps its packed values for them. */
static tw_status packed_plan(tw_csr *csr, tw_pattern *pattern, tw_product_problem problem,
                             const tw_run_options *run, matmul_plan **plan) {
    problem.n = tw_planned_width(problem.n);
    problem.batch = tw_planned_width(problem.batch);
    const bool any_width = csr->widths_vary;
    if (any_width)
        widen_to_class(&problem);
    problem.side = TW_LEFT;
    const int64_t settings[] = {tw_get_num_threads(), tw_findings_epoch(), pattern != csr->pattern};
    const tw_key key = {{{&problem, sizeof problem}, {settings, sizeof settings}}};
    if ((*plan = tw_cache_find(&csr->plans, &key)))
        return TW_OK;
    tw_run_options options = TW_RUN_OPTIONS_INIT;
    TW_TRY(tw_take_options(&options, run, "run"));
    const tw_product_key whole = {.problem = problem};
    if (any_width)
        TW_TRY(schedule_classes(pattern, whole));
    tw_schedule *s;
    TW_TRY(tw_schedule_product(&tw_spmm_product, pattern, &whole, &s));
    const int64_t bytes = tw_schedule_bytes(s) + s->value_bytes;
    TW_TRY(make_plan(csr, pattern, s, options.threads, plan));
    tw_cache_add(&csr->plans, &key, *plan, bytes, tw_cache_budget(pattern));
    return TW_OK;
}

tw_status tw_matmul(const tw_sparse *a, tw_side side, const tw_tensor *b, const tw_tensor *c,
                    const tw_epilogue *epilogue, const tw_run_options *run) {
    TW_REQUIRE(a);
    tw_product_problem problem;
    tw_spmm_call call;
    TW_TRY(
        tw_check_spmm_shapes(tw_sparse_rows(a), tw_sparse_columns(a), side, b, c, &problem, &call));
    TW_TRY(tw_bind_spmm(&problem, epilogue, &call));
    if (!problem.m || !problem.n || !problem.batch)
        return TW_OK;
    tw_pattern *pattern = tw_pattern_by_rows(a, side == TW_RIGHT);
    if (!pattern)
        return tw_null_status();
    matmul_plan *plan;
    TW_TRY(packed_plan(a->csr, pattern, problem, run, &plan));
    tw_status status = tw_run_spmm(&plan->plan, &call, run);
    tw_release(plan);
    return status;
}

tw_status tw_sparse_expect_any_width(const tw_sparse *a) {
    TW_REQUIRE(a);
    a->csr->widths_vary = true;
    return TW_OK;
}

tw_status tw_plan_matmul(const tw_sparse *a, tw_side side, const tw_tensor *b, const tw_tensor *c,
                         const tw_matmul_options *options, tw_plan **out) {
    TW_REQUIRE(a);
    TW_REQUIRE(out);
    tw_product_problem problem;
    tw_spmm_call call;
    TW_TRY(
        tw_check_spmm_shapes(tw_sparse_rows(a), tw_sparse_columns(a), side, b, c, &problem, &call));
    tw_pattern *pattern = tw_pattern_by_rows(a, side == TW_RIGHT);
    if (!pattern)
        return tw_null_status();
    tw_schedule *s;
    matmul_plan *plan;
    TW_TRY(
        tw_schedule_as_asked(&tw_spmm_product, pattern, &problem, options, side == TW_RIGHT, &s));
    TW_TRY(make_plan(a->csr, pattern, s, 0, &plan));
    plan->free_length = tw_free_length(b, side);
    *out = &plan->plan;
    return TW_OK;
}

tw_status tw_run_matmul(const tw_plan *plan, const tw_tensor *b, const tw_tensor *c,
                        const tw_epilogue *epilogue, const tw_run_options *run) {
    TW_TRY(tw_check_plan(plan, &tw_spmm_product.operation));
    const tw_product_problem *planned = &tw_as_product(plan->schedule)->key.problem;
    const int64_t free_length = ((const matmul_plan *)plan)->free_length;
    const bool left = planned->side == TW_LEFT;
    tw_product_problem problem;
    tw_spmm_call call;
    TW_TRY(tw_check_spmm_shapes(left ? planned->m : planned->k, left ? planned->k : planned->m,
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
    TW_TRY(tw_bind_spmm(&problem, epilogue, &call));
    return tw_run_spmm(plan, &call, run);
}
