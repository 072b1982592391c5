/* The independent answer to a product, and its comparison with a plan's. */
#include <float.h>
#include <stdlib.h>
#include <string.h>

#include "support.h"
#include "tensor/element.h"

typedef struct {
    double value, tolerance;
} answer;

static answer answer_at(const tw_sparse *a, const tw_tensor *b, const tw_tensor *c,
                        const tw_epilogue *e, int64_t row, int64_t column) {
    const int64_t *pointers;
    const int32_t *columns;
    const void *values;
    OK(tw_sparse_csr(a, &pointers, &columns, &values));
    double sum = 0, size = 0;
    for (int64_t entry = pointers[row]; entry < pointers[row + 1]; entry++) {
        double term =
            tw_get_real(values, tw_sparse_dtype(a), entry) * get(b, columns[entry], column);
        sum += term;
        size += fabs(term);
    }
    double old = e->beta != 0 ? e->beta * get(c, row, column) : 0;
    double bias = e->bias ? get(e->bias, row, 0) : 0, x = e->alpha * sum + old + bias;
    double terms = (double)(pointers[row + 1] - pointers[row] + 3);
    size = isfinite(size) ? fabs(e->alpha) * size + fabs(old) + fabs(bias) : 0;
    return (answer){x < e->min   ? e->min
                    : x > e->max ? e->max
                                 : x,
                    terms * size * (b->dtype == TW_F64 ? DBL_EPSILON : FLT_EPSILON) +
                        (tw_dtype_size(b->dtype) == 2 ? size / 256 + 1e-7 : 0)};
}

static void compare(const tw_plan *plan, const answer *answers, const tw_tensor *c) {
    for (int64_t i = 0; i < c->shape[0] * c->shape[1]; i++) {
        double got = get(c, i / c->shape[1], i % c->shape[1]), wanted = answers[i].value;
        if (got == wanted || fabs(got - wanted) <= answers[i].tolerance ||
            (isnan(got) && isnan(wanted)))
            continue;
        char *text;
        OK(tw_plan_describe(plan, TW_TEXT, &text));
        fail_msg("element (%ld, %ld) is %g, not %g, under this plan:\n%s", i / c->shape[1],
                 i % c->shape[1], got, wanted, text);
    }
}

static tw_status plan_on_side(const tw_sparse *a, tw_side side, const tw_tensor *b,
                              const tw_tensor *c, const tw_matmul_options *options,
                              tw_plan **plan) {
    if (side == TW_LEFT)
        return tw_plan_matmul(a, side, b, c, options, plan);
    tw_sparse *turned;
    OK(tw_sparse_transpose(a, &turned));
    tw_status status = tw_plan_matmul(turned, side, b, c, options, plan);
    tw_sparse_free(turned);
    return status;
}

bool check_product(const tw_sparse *a, tw_side side, const tw_tensor *b, const tw_tensor *c,
                   const tw_epilogue *epilogue, const tw_matmul_options *options) {
    const tw_tensor given_b = side == TW_LEFT ? *b : tw_tensor_transpose(b);
    const tw_tensor given_c = side == TW_LEFT ? *c : tw_tensor_transpose(c);
    tw_plan *plan = NULL;
    tw_status status = plan_on_side(a, side, &given_b, &given_c, options, &plan);
    if (status != TW_OK &&
        (strstr(tw_last_error(), "no plan") || strstr(tw_last_error(), "allows")))
        return false;
    OK(status);

    const tw_epilogue plain = TW_EPILOGUE_INIT, *e = epilogue ? epilogue : &plain;
    const int64_t n = c->shape[1], elements = c->shape[0] * n;
    answer *answers = calloc((size_t)elements + 1, sizeof *answers);
    for (int64_t i = 0; i < elements; i++) {
        answers[i] = answer_at(a, b, c, e, i / n, i % n);
        if (e->beta == 0)
            put(c, i / n, i % n, NAN);
    }
    tw_run_options run = TW_RUN_OPTIONS_INIT;
    run.workspace_bytes = tw_plan_workspace_bytes(plan, 0);
    guarded workspace = guard(run.workspace_bytes, true);
    run.workspace = memset(workspace.data, 0xff, run.workspace_bytes);
    OK(tw_run_matmul(plan, &given_b, &given_c, epilogue, &run));
    compare(plan, answers, c);
    unguard(workspace);
    free(answers);
    tw_plan_free(plan);
    return true;
}
