/* The public calls for sparse x dense. */
#include "base/threads.h"
#include "format/tensor.h"
#include "matmul/planner.h"
#include "plan/executor.h"

/* What tw_matmul finds a matrix's plans by: the host changes only in its number of tiles. */
typedef struct {
    tw_matmul_problem problem;
    int64_t tiles;
} call_key;

typedef struct {
    tw_plan plan;
    call_key key;
} matmul_plan;

static tw_status make_plan(const tw_csr *csr, const tw_matmul_key *key, matmul_plan **out) {
    tw_matmul_schedule *s;
    TW_TRY(tw_schedule_matmul(csr->pattern, key, &s));
    matmul_plan *plan =
        tw_plan_create(sizeof *plan, &s->schedule, tw_layout_value_bytes(&s->layout));
    tw_status status = plan ? tw_pack_values(&s->layout, csr, plan->plan.values) : TW_ERROR_MEMORY;
    tw_release(s);
    if (status == TW_OK)
        *out = plan;
    else
        tw_release(plan);
    return status;
}

static tw_status execute(const tw_plan *plan, const tw_matmul_problem *problem,
                         tw_matmul_call *call, const tw_run_options *run) {
    call->values = plan->values;
    if (!problem->k)
        call->b = call->c; /* an empty B may be NULL, which takes no offset */
    return problem->m && problem->n ? tw_execute(plan->schedule, call, run) : TW_OK;
}

/* Widths that would be cut alike share a plan: wide ones agree in their four leading bits. */
static int64_t planned_width(int64_t n) {
    enum { EXACT = 64, LEADING_BITS = 4, WIDEST = 1 << 16 };
    if (n <= EXACT || n >= WIDEST)
        return tw_min(n, WIDEST);
    return tw_round_up(n, 1 << (64 - __builtin_clzll((uint64_t)n) - LEADING_BITS));
}

static tw_status cached_plan(tw_csr *csr, const tw_matmul_problem *problem, matmul_plan **plan) {
    call_key key = {*problem, tw_get_num_threads()};
    key.problem.n = planned_width(problem->n);
    key.problem.side = TW_LEFT;
    *plan = tw_cache_find(&csr->plans, &key, sizeof key);
    if (*plan)
        return TW_OK;
    tw_matmul_key whole = {.problem = key.problem};
    TW_TRY(tw_host_target(&whole.target));
    TW_TRY(make_plan(csr, &whole, plan));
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
    TW_TRY(tw_bind_matmul(&problem, b, c, epilogue, &call));
    if (!problem.m || !problem.n)
        return TW_OK;
    tw_csr *csr = tw_sparse_by_rows(a, side == TW_RIGHT);
    if (!csr)
        return TW_ERROR_MEMORY;
    matmul_plan *plan;
    TW_TRY(cached_plan(csr, &problem, &plan));
    tw_status status = execute(&plan->plan, &problem, &call, run);
    tw_release(plan);
    return status;
}

tw_status tw_plan_matmul(const tw_sparse *a, tw_side side, const tw_tensor *b, const tw_tensor *c,
                         const tw_matmul_options *options, tw_plan **out) {
    TW_REQUIRE(a);
    TW_REQUIRE(out);
    tw_matmul_options given = TW_MATMUL_OPTIONS_INIT;
    TW_TRY(tw_take_options(&given, options, "options"));
    tw_matmul_key key;
    tw_matmul_call call;
    TW_TRY(
        tw_pose_matmul(tw_sparse_rows(a), tw_sparse_columns(a), side, b, c, &key.problem, &call));
    if (key.problem.n > TW_MAX_PLANNED_WIDTH)
        return TW_FAIL(TW_ERROR_LIMIT, "n is %" PRId64 ", past a plan's limit of 2^40",
                       key.problem.n);
    TW_TRY(tw_take_pins(&given, &key.problem, &key.pins));
    TW_TRY(tw_take_target(given.target, &key.target));
    TW_TRY(tw_check_target_type(&key.target, key.problem.dtype));
    key.target.isa = tw_runnable_isa(key.target.isa);
    const tw_csr *csr = tw_sparse_by_rows(a, side == TW_RIGHT);
    if (!csr)
        return TW_ERROR_MEMORY;
    matmul_plan *plan;
    TW_TRY(make_plan(csr, &key, &plan));
    *out = &plan->plan;
    return TW_OK;
}

tw_status tw_run_matmul(const tw_plan *plan, const tw_tensor *b, const tw_tensor *c,
                        const tw_epilogue *epilogue, const tw_run_options *run) {
    TW_TRY(tw_check_plan(plan, &tw_matmul_operation));
    const tw_matmul_problem *planned = &((const tw_matmul_schedule *)plan->schedule)->key.problem;
    const bool left = planned->side == TW_LEFT;
    tw_matmul_problem problem;
    tw_matmul_call call;
    TW_TRY(tw_pose_matmul(left ? planned->m : planned->k, left ? planned->k : planned->m,
                          planned->side, b, c, &problem, &call));
    if (problem.dtype != planned->dtype)
        return TW_FAIL(TW_ERROR_TYPE, "the dense operand holds %s, but the plan is for %s",
                       tw_dtype_name(problem.dtype), tw_dtype_name(planned->dtype));
    if (problem.n != planned->n)
        return TW_FAIL(TW_ERROR_VALUE,
                       "the dense operand has shape %s, but the plan is for n = %" PRId64,
                       tw_show_shape(b->rank, b->shape).text, planned->n);
    TW_TRY(tw_bind_matmul(&problem, b, c, epilogue, &call));
    return execute(plan, &problem, &call, run);
}
