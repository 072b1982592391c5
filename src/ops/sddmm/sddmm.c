/* The public calls for SDDMM. A transposed pattern is sampled on its own rows,
 * with the operands exchanged. */
#include <string.h>

#include "ops/sddmm/task.h"
#include "sparse/product/planner.h"
#include "tensor/tensor.h"

typedef struct {
    tw_tensor b, x;
    tw_product_problem problem;
    tw_sddmm_call call;
} operands;

static tw_status check_operands(const tw_sparse *a, const tw_tensor *x, const tw_tensor *y) {
    TW_TRY(tw_check_layout(x, "x"));
    TW_TRY(tw_check_layout(y, "y"));
    TW_TRY(tw_check_float(x->dtype, "x"));
    if (y->dtype != x->dtype)
        return TW_FAIL(TW_ERROR_TYPE, "x holds %s and y %s, but they must have one type",
                       tw_dtype_name(x->dtype), tw_dtype_name(y->dtype));
    const int64_t shape[] = {tw_sparse_rows(a), tw_sparse_columns(a)};
    if (x->rank != 2 || y->rank != 2 || x->shape[1] != y->shape[0] || x->shape[0] != shape[0] ||
        y->shape[1] != shape[1])
        return TW_FAIL(TW_ERROR_VALUE,
                       "x of shape %s times y of shape %s does not give the pattern's shape %s",
                       tw_show_shape(x->rank, x->shape).text, tw_show_shape(y->rank, y->shape).text,
                       tw_show_shape(2, shape).text);
    return TW_OK;
}

static tw_status check_shapes(const tw_sparse *a, const tw_tensor *x, const tw_tensor *y,
                              tw_dtype dtype, operands *p) {
    TW_REQUIRE(a);
    TW_TRY(check_operands(a, x, y));
    if (dtype)
        TW_TRY(tw_check_float(dtype, "dtype"));
    p->b = a->transposed ? *x : tw_tensor_transpose(y);
    p->x = a->transposed ? tw_tensor_transpose(y) : *x;
    const tw_sddmm_call *call = &p->call;
    p->call = tw_sddmm_call_for(&p->b, &p->x, 1, NULL);
    p->problem = (tw_product_problem){
        .m = p->x.shape[0],
        .k = p->b.shape[0],
        .n = call->product.n,
        .batch = 1,
        .input = x->dtype,
        .output = dtype ? dtype : x->dtype,
        .side = TW_LEFT,
        .bf16 = x->dtype == TW_BF16,
        .b_order = tw_order_of(call->product.b_row, call->product.b_column, x->dtype),
        .c_order = tw_order_of(call->x_row, call->x_column, x->dtype)};
    p->problem.partials = tw_working_type(&p->problem);
    return TW_OK;
}

static tw_status sample(const tw_schedule *s, const tw_sparse *a, operands *p, double scale,
                        const tw_run_options *run, tw_sparse **out) {
    TW_REQUIRE(out);
    TW_TRY(tw_check_input(&p->x, a->transposed ? "y" : "x"));
    TW_TRY(tw_check_input(&p->b, a->transposed ? "x" : "y"));
    tw_csr *csr = tw_csr_create(a->csr->pattern, p->problem.output);
    if (!csr)
        return TW_ERROR_MEMORY;
    p->call.results = csr->values;
    p->call.scale = scale;
    if (!p->problem.n)
        memset(csr->values, 0, (size_t)csr->pattern->entries * tw_dtype_size(csr->dtype));
    const tw_status status = tw_run_product(tw_as_product(s), &p->call.product, run);
    if (status == TW_OK)
        return tw_sparse_adopt(csr, a->transposed, out);
    tw_release(csr);
    return status;
}

tw_status tw_sddmm(const tw_sparse *a, const tw_tensor *x, const tw_tensor *y, tw_dtype dtype,
                   double scale, const tw_run_options *run, tw_sparse **out) {
    operands p;
    TW_TRY(check_shapes(a, x, y, dtype, &p));
    tw_product_key key = {.problem = p.problem};
    if (a->csr->widths_vary) {
        /* One slice that is planned for several panels accumulates over them, so it serves any
         * depth. */
        key.problem.n = TW_WIDEST_PANEL_BYTES / 2;
        key.constraints = (tw_constraints){.n_split = 1, .passes = 1};
        if (p.problem.n == 1) /* one column has either order: take a linear layer's */
            key.problem.b_order = key.problem.c_order = TW_BY_COLUMNS;
    }

    tw_run_options options = TW_RUN_OPTIONS_INIT;
    TW_TRY(tw_take_options(&options, run, "run"));
    tw_schedule *s;
    TW_TRY(tw_schedule_product(&tw_sddmm_product, a->csr->pattern, &key, options.threads, &s));
    const tw_status status = sample(s, a, &p, scale, run, out);
    tw_release(s);
    return status;
}

tw_status tw_sddmm_each(const tw_sparse *const *a, int64_t count, const tw_tensor *x,
                        const tw_tensor *y, tw_dtype dtype, double scale, const tw_run_options *run,
                        tw_sparse **out) {
    TW_TRY(tw_check_batch(x, "x", count));
    TW_TRY(tw_check_batch(y, "y", count));
    for (int64_t i = 0; i < count; i++) {
        TW_REQUIRE(a);
        TW_REQUIRE(out);
        const tw_tensor own_x = tw_batch_item(x, i), own_y = tw_batch_item(y, i);
        tw_status status = tw_poll();
        if (status == TW_OK)
            status = tw_sddmm(a[i], &own_x, &own_y, dtype, scale, run, &out[i]);
        for (int64_t made = 0; status != TW_OK && made < i; out[made++] = NULL)
            tw_sparse_free(out[made]);
        TW_TRY(status);
    }
    return TW_OK;
}

/* It keeps the pattern, for its results to share, as a matrix without values. */
typedef struct {
    tw_plan plan;
    tw_csr csr;
    tw_sparse pattern;
} sddmm_plan;

tw_status tw_plan_sddmm(const tw_sparse *a, const tw_tensor *x, const tw_tensor *y, tw_dtype dtype,
                        const tw_matmul_options *options, tw_plan **out) {
    TW_REQUIRE(out);
    operands p;
    TW_TRY(check_shapes(a, x, y, dtype, &p));
    tw_schedule *s;
    TW_TRY(tw_schedule_as_asked(&tw_sddmm_product, a->csr->pattern, &p.problem, options,
                                a->transposed, &s));
    sddmm_plan *plan = tw_plan_create(sizeof *plan, s);
    tw_release(s);
    if (!plan)
        return TW_ERROR_MEMORY;
    plan->plan.kept = plan->csr.pattern = tw_retain(a->csr->pattern);
    plan->pattern = (tw_sparse){&plan->csr, a->transposed};
    *out = &plan->plan;
    return TW_OK;
}

tw_status tw_run_sddmm(const tw_plan *plan, const tw_tensor *x, const tw_tensor *y, double scale,
                       const tw_run_options *run, tw_sparse **out) {
    TW_TRY(tw_check_plan(plan, &tw_sddmm_product.operation));
    const tw_product_schedule *s = tw_as_product(plan->schedule);
    const tw_product_problem *planned = &s->key.problem;
    const tw_sparse *a = &((const sddmm_plan *)plan)->pattern;
    operands p;
    TW_TRY(check_shapes(a, x, y, planned->output, &p));
    if (p.problem.input != planned->input)
        return TW_FAIL(TW_ERROR_TYPE, "x holds %s, but the plan is for %s",
                       tw_dtype_name(p.problem.input), tw_dtype_name(planned->input));
    if (p.problem.n != planned->n)
        return TW_FAIL(TW_ERROR_VALUE, "x has shape %s, but the plan is for a depth of %" PRId64,
                       tw_show_shape(2, x->shape).text, planned->n);
    return sample(plan->schedule, a, &p, scale, run, out);
}
