/* Products of dense stacks between guard pages, under every strategy and instruction set. */
#include <math.h>
#include <string.h>

#include "support.h"

static const char *const strategies[] = {"lanes", "tiles", "dots", "packed"};

static double element(const stack *x, int64_t item, int64_t row, int64_t column) {
    return get(&x->flat.tensor, item % x->tensor.shape[0] * x->tensor.shape[1] + row, column);
}

/* False if the strategy does not take the layouts that were drawn. */
static bool check_gemm(const char *strategy, int64_t items, int64_t m, int64_t n, int64_t k) {
    const tw_dtype dtype = (tw_dtype[]){TW_F32, TW_F32, TW_F64, TW_F64, TW_F16}[random_below(5)];
    const double eps = dtype == TW_F64 ? 0x1p-52 : 0x1p-23,
                 rounding = dtype == TW_F16 ? 0x1p-10 : eps;
    const double alpha = random_below(2) ? 1 : -0.5, beta = random_below(2) ? 0 : 2;
    const int64_t shared = random_below(6);
    stack a = random_stack(dtype, shared == 0 ? 1 : items, m, k),
          b = random_stack(dtype, shared == 1 ? 1 : items, k, n),
          c = random_stack(dtype, items, m, n);
    tw_plan *plan = NULL;
    const tw_gemm_options options = {sizeof options, .strategy = strategy};
    const bool applies = tw_plan_gemm(&a.tensor, &b.tensor, &c.tensor, &options, &plan) == TW_OK;
    for (int64_t i = 0; i < items * m * n; i++)
        put(&c.flat.tensor, i / n, i % n, beta != 0 ? (double)(i % 7) : NAN);
    if (applies) {
        tw_run_options run = {sizeof run, .workspace_bytes = tw_plan_workspace_bytes(plan, 0)};
        const guarded workspace = guard(run.workspace_bytes, true);
        run.workspace = memset(workspace.data, 0xff, run.workspace_bytes);
        OK(tw_run_gemm(plan, &a.tensor, &b.tensor, &c.tensor, alpha, beta, &run));
        unguard(workspace);
    }
    for (int64_t i = 0; applies && i < items * m * n; i++) {
        const int64_t item = i / (m * n), row = i / n % m, column = i % n;
        double sum = beta * (double)(i % 7), size = sum;
        for (int64_t p = 0; p < k; p++) {
            const double term = alpha * element(&a, item, row, p) * element(&b, item, p, column);
            sum += term;
            size += fabs(term);
        }
        const double got = element(&c, item, row, column);
        if (!(fabs(got - sum) <= (double)(k + 2) * eps * size + rounding * (fabs(sum) + 0x1p-14)))
            fail_msg("%s, %dx%dx%d: element %d is %g, not %g", strategy, (int)m, (int)n, (int)k,
                     (int)i, got, sum);
    }
    tw_plan_free(plan);
    free_matrix(&a.flat);
    free_matrix(&b.flat);
    free_matrix(&c.flat);
    return applies;
}

TEST(every_register_tile) {
    seed(1);
    for (int64_t m = 1; m <= 9; m++)
        for (int64_t n = 1; n <= 52; n += 1 + n / 6)
            while (!check_gemm("tiles", 1 + random_below(3), m, n, 1 + random_below(6)))
                continue;
}

TEST(random_shapes_under_each_strategy) {
    seed(2);
    for (int turn = 0; turn < 200; turn++)
        while (!check_gemm(strategies[turn % 4], 1 + random_below(turn % 4 ? 4 : 40),
                           1 + random_below(turn % 4 ? 20 : 9), 1 + random_below(turn % 4 ? 20 : 9),
                           random_below(turn % 4 ? 40 : 9)))
            continue;
}

TEST(long_sums_take_several_passes) {
    seed(3);
    for (int turn = 0; turn < 12; turn++)
        while (!check_gemm(strategies[1 + turn % 3], 2, 1 + random_below(20), 1 + random_below(20),
                           129 + random_below(200)))
            continue;
}

TEST(bad_operands_are_named) {
    float x[12] = {0}, y[12];
    const tw_tensor a = tw_matrix_view(x, TW_F32, 2, 3), b = tw_matrix_view(x, TW_F32, 3, 2);
    const tw_tensor c = tw_matrix_view(y, TW_F32, 2, 2), over = tw_matrix_view(x, TW_F32, 2, 2);
    const tw_tensor whole = tw_matrix_view(x, TW_I32, 2, 3),
                    none = tw_matrix_view(NULL, TW_F32, 2, 3);
    REFUSED(tw_gemm(&a, &a, &c, 1, 0, NULL), TW_ERROR_VALUE, "a has shape (2, 3) and b (2, 3)");
    REFUSED(tw_gemm(&b, &a, &c, 1, 0, NULL), TW_ERROR_VALUE, "must have (3, 3)");
    REFUSED(tw_gemm(&a, &b, &over, 1, 0, NULL), TW_ERROR_OVERLAP, "overlaps a");
    REFUSED(tw_gemm(&whole, &b, &c, 1, 0, NULL), TW_ERROR_TYPE, "int32");
    REFUSED(tw_gemm(&none, &b, &c, 1, 0, NULL), TW_ERROR_VALUE, "data is NULL");
    REFUSED(tw_gemm(&a, NULL, &c, 1, 0, NULL), TW_ERROR_VALUE, "b is NULL");
}

int test_gemm(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_register_tile), cmocka_unit_test(random_shapes_under_each_strategy),
        cmocka_unit_test(long_sums_take_several_passes), cmocka_unit_test(bad_operands_are_named)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
