/* Factors and solves on operands between guard pages, on every instruction set. A is made from a
 * known factor, and B from a known solution. The Python tests cover ranks and conditioning. */
#include <math.h>
#include <string.h>

#include "simd/subnormals.h"
#include "support.h"

enum { MOST_SIDES = 60 };

/* Small enough, and with few enough bits, that L L^T and A X are exact in f32. */
static double factor_at(int64_t item, int64_t i, int64_t j) {
    return i == j ? 2 : j > i ? 0 : (double)((item + 7 * i + 3 * j + i * j) % 3 - 1) / 32;
}

static double solution_at(int64_t item, int64_t i, int64_t side) {
    return (double)((item + i + 2 * side) % 5 - 2);
}

static void fill(const stack *a, const stack *b, bool upper) {
    const int64_t items = a->tensor.shape[0], n = a->tensor.shape[1], sides = b->tensor.shape[2];
    for (int64_t row = 0; row < items * n; row++) {
        const int64_t item = row / n, i = row % n;
        double sums[MOST_SIDES] = {0};
        for (int64_t j = 0; j < n; j++) {
            double sum = 0;
            for (int64_t k = 0; k <= tw_min(i, j); k++)
                sum += factor_at(item, i, k) * factor_at(item, j, k);
            put(&a->flat.tensor, row, j, (upper ? j < i : j > i) ? NAN : sum);
            for (int64_t side = 0; side < sides; side++)
                sums[side] += sum * solution_at(item, j, side);
        }
        for (int64_t side = 0; side < sides; side++)
            put(&b->flat.tensor, row, side, sums[side]);
    }
}

static void assert_holds(const stack *x, double (*wanted)(int64_t, int64_t, int64_t),
                         bool transposed) {
    const int64_t n = x->tensor.shape[1];
    for (int64_t row = 0; row < x->flat.tensor.shape[0]; row++)
        for (int64_t j = 0; j < x->tensor.shape[2]; j++) {
            const double got = get(&x->flat.tensor, row, j);
            const double right =
                wanted(row / n, transposed ? j : row % n, transposed ? row % n : j);
            if (!(fabs(got - right) <= (x->tensor.dtype == TW_F64 ? 1e-13 : 1e-5)))
                fail_msg("row %d, column %d is %g, not %g", (int)row, (int)j, got, right);
        }
}

/* A^-1 B is the solution, and b's squared distance is its product with its solution. */
static void check_inverse_and_distances(const stack *a, const stack *l, const stack *b,
                                        tw_triangle triangle) {
    const int64_t items = b->tensor.shape[0], n = b->tensor.shape[1], sides = b->tensor.shape[2];
    const tw_dtype dtype = b->tensor.dtype;
    const bool factored = random_below(2);
    const tw_tensor *given = factored ? &l->tensor : &a->tensor;
    stack inverse = random_stack(dtype, items, n, n), x = random_stack(dtype, items, n, sides);
    OK((factored ? tw_cho_inverse : tw_inverse_positive)(given, triangle, &inverse.tensor, NULL));
    OK(tw_gemm(&inverse.tensor, &b->tensor, &x.tensor, 1, 0, NULL));
    assert_holds(&x, solution_at, false);

    matrix distances = random_matrix(dtype, sides, items, (layout)random_below(LAYOUTS));
    const int64_t *strides = b->tensor.strides;
    const tw_tensor points = {
        b->tensor.data, dtype, 3, {sides, items, n}, {strides[2], strides[0], strides[1]}};
    OK(tw_mahalanobis_squared(&(tw_gaussian){sizeof(tw_gaussian), triangle, factored, given, NULL},
                              &points, &distances.tensor, NULL));
    for (int64_t i = 0; i < sides * items; i++) {
        const int64_t side = i / items, item = i % items;
        double sum = 0;
        for (int64_t row = 0; row < n; row++)
            sum += get(&b->flat.tensor, item * n + row, side) * solution_at(item, row, side);
        assert_true(fabs(get(&distances.tensor, side, item) - sum) <= 1e-5 * sum);
    }
    free_matrix(&distances);
    free_matrix(&inverse.flat);
    free_matrix(&x.flat);
}

static void check_stack(tw_strategy strategy, int64_t items, int64_t n, int64_t sides) {
    const tw_dtype dtype = random_below(2) ? TW_F32 : TW_F64;
    const bool upper = random_below(2);
    stack a = random_stack(dtype, items, n, n), l = random_stack(dtype, items, n, n),
          b = random_stack(dtype, items, n, sides), x = random_stack(dtype, items, n, sides);
    fill(&a, &b, upper);
    const tw_factoring f = {.size = sizeof f,
                            .triangle = upper ? TW_UPPER : TW_LOWER,
                            .a = &a.tensor,
                            .factor = &l.tensor,
                            .b = &b.tensor,
                            .x = &x.tensor};
    const tw_cholesky_options options = {
        sizeof options, NULL, strategy == TW_IN_LANES ? 0 : random_below(40), strategy, 0};
    tw_plan *plan;
    OK(tw_plan_cholesky(&f, &options, &plan));
    tw_run_options run = {sizeof run, .workspace_bytes = tw_plan_workspace_bytes(plan, 0)};
    const guarded workspace = guard(run.workspace_bytes, true);
    run.workspace = memset(workspace.data, 0xff, run.workspace_bytes);
    OK(tw_run_cholesky(plan, &f, &run));
    assert_holds(&l, factor_at, upper);
    assert_holds(&x, solution_at, false);
    check_inverse_and_distances(&a, &l, &b, f.triangle);
    OK(tw_cho_solve(&l.tensor, f.triangle, &b.tensor, &b.tensor, NULL));
    assert_holds(&b, solution_at, false);

    unguard(workspace);
    tw_plan_free(plan);
    free_matrix(&a.flat);
    free_matrix(&l.flat);
    free_matrix(&b.flat);
    free_matrix(&x.flat);
}

TEST(every_order_in_lanes) {
    seed(1);
    for (int64_t n = 1; n <= 20; n++)
        for (int turn = 0; turn < 4; turn++)
            check_stack(TW_IN_LANES, 1 + random_below(35), n, 1 + random_below(turn ? 3 : 20));
}

TEST(random_orders_in_slabs) {
    seed(2);
    for (int turn = 0; turn < 40; turn++)
        check_stack(turn % 2 ? TW_DEALT : TW_KEPT_WHOLE, 1 + random_below(3), 1 + random_below(90),
                    1 + random_below(turn % 3 ? 3 : MOST_SIDES));
}

TEST(a_bad_pivot_is_named) {
    seed(3);
    for (int64_t n = 5; n < 100; n += 70) {
        stack a = random_stack(TW_F32, 3, n, n), b = random_stack(TW_F32, 3, n, 1);
        int32_t info[3];
        const tw_tensor infos = {info, TW_I32, 1, {3}, {sizeof *info}};
        tw_factoring f = {.size = sizeof f, .triangle = TW_LOWER, .a = &a.tensor, .info = &infos};
        fill(&a, &b, false);
        put(&a.flat.tensor, n + 3, 3, -1);
        OK(tw_cholesky(&f, NULL));
        assert_memory_equal(info, ((int32_t[]){0, 4, 0}), sizeof info);
        f.info = NULL;
        f.factor = &a.tensor;
        REFUSED(tw_cholesky(&f, NULL), TW_ERROR_PIVOT, "matrix 1 is not positive definite");
        f.a = &b.tensor;
        REFUSED(tw_cholesky(&f, NULL), TW_ERROR_VALUE, "square");
        free_matrix(&a.flat);
        free_matrix(&b.flat);
    }
}

#ifdef __x86_64__
/* MXCSR's denormal flag is raised by each operation that would take an assist for its operands. */
TEST(underflow_takes_no_assists) {
    enum { N = 60, DENORMAL_FLAG = 2, FLAGS = 0x3f };
    static float a[N][N], l[N][N];
    const tw_tensor of_a = tw_matrix_view(a, TW_F32, N, N), of_l = tw_matrix_view(l, TW_F32, N, N);
    const tw_factoring f = {.size = sizeof f, .triangle = TW_LOWER, .a = &of_a, .factor = &of_l};
    for (int i = 0; i < N; i++)
        for (int j = 0; j < N; j++)
            a[i][j] = expf(-(float)((i - j) * (i - j)) / 16) + (float)(i == j);
    for (tw_strategy strategy = TW_IN_LANES; strategy <= TW_DEALT; strategy++) {
        tw_plan *plan;
        OK(tw_plan_cholesky(
            &f, &(tw_cholesky_options){sizeof(tw_cholesky_options), .strategy = strategy}, &plan));
        const unsigned mode = _mm_getcsr() & ~(unsigned)FLAGS;
        _mm_setcsr(mode);
        OK(tw_run_cholesky(plan, &f, &(tw_run_options){sizeof(tw_run_options), .threads = 1}));
        assert_int_equal(_mm_getcsr() & (~(unsigned)FLAGS | DENORMAL_FLAG), mode);
        tw_plan_free(plan);
    }
}
#endif

int test_cholesky(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_order_in_lanes),
                                       cmocka_unit_test(random_orders_in_slabs),
#ifdef __x86_64__
                                       cmocka_unit_test(underflow_takes_no_assists),
#endif
                                       cmocka_unit_test(a_bad_pivot_is_named)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
