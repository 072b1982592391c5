/* The public calls for Cholesky factors and what follows from them. */
#include "ops/cholesky/pivots.h"
#include "ops/cholesky/schedule.h"
#include "plan/executor.h"
#include "tensor/tensor.h"

enum { BOTH_DIRECTIONS = TW_FORWARD | TW_BACKWARD };

static tw_status name_failure(const tw_tensor *a, bool factored, int64_t failure) {
    const int rank = a->rank - 2;
    const int64_t order = a->shape[rank], pivot = failure % (order + 1);
    int64_t place[TW_MAX_RANK], index = failure / (order + 1);
    for (int axis = rank - 1; axis >= 0; index /= a->shape[axis--])
        place[axis] = index % a->shape[axis];
    tw_shape_text which = tw_show_shape(rank, place);
    if (rank == 1)
        snprintf(which.text, sizeof which.text, "%" PRId64, place[0]);
    return TW_FAIL(TW_ERROR_PIVOT, "%s%s is %s: pivot %" PRId64 " is %s",
                   rank ? "matrix " : "the matrix", rank ? which.text : "",
                   factored ? "not positive definite" : "singular", pivot,
                   factored ? "not a positive number" : "zero");
}

static tw_status check_against_plan(const tw_cholesky_problem *p, const tw_tensor *a,
                                    const tw_plan *plan) {
    const tw_cholesky_problem *planned = &((const tw_cholesky_schedule *)plan->schedule)->problem;
    if (p->stored != planned->stored || p->dtype != planned->dtype)
        return TW_FAIL(TW_ERROR_TYPE,
                       "a holds %s and the work is in %s, but the plan is for %s and %s",
                       tw_dtype_name(p->stored), tw_dtype_name(p->dtype),
                       tw_dtype_name(planned->stored), tw_dtype_name(planned->dtype));
    if (p->order != planned->order || p->items != planned->items)
        return TW_FAIL(TW_ERROR_VALUE,
                       "a has shape %s, but the plan is for %" PRId64 " matrices of order %" PRId64,
                       tw_show_shape(a->rank, a->shape).text, planned->items, planned->order);
    if (p->nrhs && p->nrhs != planned->nrhs)
        return TW_FAIL(TW_ERROR_VALUE,
                       "b has %" PRId64
                       " right-hand sides for each matrix, but the plan is for %" PRId64,
                       p->nrhs, planned->nrhs);
    return TW_OK;
}

/* With the caller's plan, or with the planner's if that is NULL. */
static tw_status run_call(const tw_cholesky_args *args, const tw_plan *plan,
                          const tw_run_options *run) {
    tw_cholesky_call call;
    _Atomic int64_t failure = INT64_MAX;
    tw_schedule *cached = NULL;
    call.failure = &failure;
    TW_TRY(tw_check_cholesky_shapes(args, &call));
    TW_TRY(tw_check_cholesky_memory(args));
    TW_TRY(plan ? check_against_plan(&call.problem, args->tensors[TW_A], plan)
                : tw_schedule_cholesky(&call.problem, NULL, &cached));
    const tw_status status = tw_execute(plan ? plan->schedule : cached, &call, run);
    tw_release(cached);
    return status != TW_OK || args->tensors[TW_INFO] || failure == INT64_MAX
               ? status
               : name_failure(args->tensors[TW_A], args->factors, failure);
}

static tw_status take_factoring(const tw_factoring *factoring, tw_cholesky_args *args) {
    tw_factoring f = TW_FACTORING_INIT;
    TW_REQUIRE(factoring);
    TW_TRY(tw_take_options(&f, factoring, "factoring"));
    *args = (tw_cholesky_args){{f.a, f.b, NULL, f.factor, f.x, f.info, f.logdet},
                               f.triangle,
                               .factors = true,
                               .directions = BOTH_DIRECTIONS};
    return TW_OK;
}

tw_status tw_cholesky(const tw_factoring *factoring, const tw_run_options *run) {
    tw_cholesky_args args;
    TW_TRY(take_factoring(factoring, &args));
    return run_call(&args, NULL, run);
}

tw_status tw_run_cholesky(const tw_plan *plan, const tw_factoring *factoring,
                          const tw_run_options *run) {
    tw_cholesky_args args;
    TW_TRY(tw_check_plan(plan, &tw_cholesky_operation));
    TW_TRY(take_factoring(factoring, &args));
    return run_call(&args, plan, run);
}

typedef struct {
    tw_plan plan;
    tw_tensor a; /* in the plan's own layout */
} cholesky_plan;

/* What fills a vector is contiguous: the batch, or a column of L. A pitch of an odd number of cache
 * lines spreads the vectors over a cache's sets. */
static tw_tensor own_layout(tw_tensor a, bool upper, bool in_lanes) {
    const int rank = a.rank - 2;
    const int64_t size = (int64_t)tw_dtype_size(a.dtype), order = a.shape[rank];
    const int64_t inner = in_lanes ? tw_tensor_elements(&a) / tw_max(1, order * order) : order;
    const int64_t pitch = (tw_ceil_div(inner * size, TW_CACHE_LINE) | 1) * TW_CACHE_LINE;
    a.strides[rank + upper] = in_lanes ? order * pitch : size;
    a.strides[rank + !upper] = pitch;
    for (int64_t axis = rank - 1, stride = in_lanes ? size : order * pitch; axis >= 0; axis--) {
        a.strides[axis] = stride;
        if (!tw_multiply(stride, a.shape[axis], &stride))
            stride = INT64_MAX;
    }
    return a;
}

tw_status tw_plan_cholesky(const tw_factoring *factoring, const tw_cholesky_options *options,
                           tw_plan **out) {
    tw_cholesky_args args;
    tw_cholesky_call call;
    tw_schedule *s;
    TW_REQUIRE(out);
    TW_TRY(take_factoring(factoring, &args));
    TW_TRY(tw_check_cholesky_shapes(&args, &call));
    TW_TRY(tw_schedule_cholesky(&call.problem, options, &s));
    cholesky_plan *plan = tw_plan_create(sizeof *plan, s);
    if (plan) {
        plan->a = own_layout(*args.tensors[TW_A], args.triangle == TW_UPPER,
                             ((tw_cholesky_schedule *)s)->config.strategy == TW_IN_LANES);
        *out = &plan->plan;
    }
    tw_release(s);
    return plan ? TW_OK : TW_ERROR_MEMORY;
}

tw_status tw_create_cholesky_input(const tw_plan *plan, tw_tensor *out) {
    TW_TRY(tw_check_plan(plan, &tw_cholesky_operation));
    TW_REQUIRE(out);
    tw_tensor a = ((const cholesky_plan *)plan)->a;
    TW_TRY(tw_check_layout(&a, "the input"));
    a.data = tw_allocate(tw_tensor_elements(&a) ? (int64_t)tw_span_of(&a, 0).bytes : 0, 1);
    if (!a.data)
        return TW_ERROR_MEMORY;
    *out = a;
    return TW_OK;
}

tw_status tw_solve_triangular(const tw_tensor *l, tw_triangle triangle, const tw_tensor *b,
                              const tw_tensor *x, const tw_solve_options *options,
                              const tw_run_options *run) {
    tw_solve_options o = TW_SOLVE_OPTIONS_INIT;
    TW_TRY(tw_take_options(&o, options, "options"));
    if (o.side != TW_LEFT && o.side != TW_RIGHT)
        return TW_FAIL(TW_ERROR_VALUE, "side is %d: use TW_LEFT or TW_RIGHT", (int)o.side);
    TW_REQUIRE(b);
    const bool right = o.side == TW_RIGHT,
               backward = (triangle == TW_UPPER) ^ !!o.transpose ^ right;
    const tw_cholesky_args args = {{l, b, [TW_X] = x},
                                   triangle,
                                   false,
                                   right,
                                   o.unit_diagonal,
                                   backward ? TW_BACKWARD : TW_FORWARD,
                                   TW_SOLUTION};
    return run_call(&args, NULL, run);
}

tw_status tw_cho_solve(const tw_tensor *l, tw_triangle triangle, const tw_tensor *b,
                       const tw_tensor *x, const tw_run_options *run) {
    TW_REQUIRE(b);
    const tw_cholesky_args args = {{l, b, [TW_X] = x}, triangle, .directions = BOTH_DIRECTIONS};
    return run_call(&args, NULL, run);
}

static tw_status invert(const tw_tensor *a, tw_triangle triangle, bool factors,
                        const tw_tensor *inverse, const tw_run_options *run) {
    TW_REQUIRE(inverse);
    const tw_cholesky_args args = {{a, [TW_X] = inverse},
                                   triangle,
                                   factors,
                                   .directions = BOTH_DIRECTIONS,
                                   .result = TW_INVERSE};
    return run_call(&args, NULL, run);
}

tw_status tw_inverse_positive(const tw_tensor *a, tw_triangle triangle, const tw_tensor *inverse,
                              const tw_run_options *run) {
    return invert(a, triangle, true, inverse, run);
}

tw_status tw_cho_inverse(const tw_tensor *l, tw_triangle triangle, const tw_tensor *inverse,
                         const tw_run_options *run) {
    return invert(l, triangle, false, inverse, run);
}

static tw_status measure(const tw_gaussian *gaussian, const tw_tensor *x, const tw_tensor *out,
                         tw_cholesky_result result, const tw_run_options *run) {
    tw_gaussian g = TW_GAUSSIAN_INIT;
    TW_REQUIRE(gaussian);
    TW_REQUIRE(x);
    TW_TRY(tw_take_options(&g, gaussian, "gaussian"));
    const tw_cholesky_args args = {{g.covariance, x, g.mean, [TW_X] = out},
                                   g.triangle,
                                   !g.factored,
                                   .directions = TW_FORWARD,
                                   .result = result};
    return run_call(&args, NULL, run);
}

tw_status tw_mahalanobis_squared(const tw_gaussian *gaussian, const tw_tensor *x,
                                 const tw_tensor *out, const tw_run_options *run) {
    return measure(gaussian, x, out, TW_DISTANCES, run);
}

tw_status tw_gaussian_logpdf(const tw_gaussian *gaussian, const tw_tensor *x, const tw_tensor *out,
                             const tw_run_options *run) {
    return measure(gaussian, x, out, TW_DENSITIES, run);
}

tw_status tw_cho_logdet(const tw_tensor *l, const tw_tensor *logdet, const tw_run_options *run) {
    const tw_cholesky_args args = {{l, [TW_LOGDET] = logdet}, .triangle = TW_LOWER};
    tw_cholesky_call call;
    TW_REQUIRE(logdet);
    TW_TRY(tw_take_options(&(tw_run_options)TW_RUN_OPTIONS_INIT, run, "run"));
    TW_TRY(tw_check_cholesky_shapes(&args, &call));
    TW_TRY(tw_check_cholesky_memory(&args));
    const tw_strided *m = &call.operands[TW_A];
    const tw_lines lines = tw_lines_of(logdet);
    for (int64_t item = 0; item < lines.count * lines.length; item++) {
        tw_pivots pivots = TW_NO_PIVOTS;
        tw_take_pivots(&pivots, tw_item_at(l, item), m->dtype, m->row + m->column,
                       call.problem.order, false);
        tw_set_real(tw_line_at(logdet, item / lines.length) + item % lines.length * lines.stride,
                    logdet->dtype, 0, tw_logdet_of(&pivots));
    }
    return TW_OK;
}
