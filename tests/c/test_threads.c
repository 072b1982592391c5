/* Callers that share matrices, plans and caches, from threads of every kind. Operands are small
 * whole numbers, so each result is exact, and is compared with a plain loop's. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support.h"

enum { SIDE = 192, WIDEST = 64, CALLERS = 6, TURNS = 24, BLOCK = 32 };

static float dense[SIDE][SIDE], operand[SIDE][WIDEST], product[SIDE][WIDEST];
static float lower[SIDE][SIDE], definite[SIDE][SIDE], sums[WIDEST];
static tw_sparse *a, *turned;
static tw_plan *multiplying, *reducing, *factoring;
static atomic_int wrong, callers;

/* cmocka's checks belong to the main thread. */
#define EXPECT(holds) expect(holds, __LINE__)
static void expect(bool holds, int line) {
    if (!holds) {
        print_error("line %d; the last error: %s\n", line, tw_last_error());
        wrong++;
    }
}

static tw_tensor first_columns(float (*x)[WIDEST], int64_t rows, int64_t columns) {
    tw_tensor view = tw_matrix_view(x, TW_F32, rows, WIDEST);
    view.shape[1] = columns;
    return view;
}

static bool is_product(float (*c)[WIDEST], int64_t n) {
    bool same = true;
    for (int i = 0; i < SIDE * n; i++)
        same &= c[i / n][i % n] == product[i / n][i % n];
    memset(c, 0, sizeof product);
    return same;
}

/* More widths than a cache has slots, so that plans are forgotten while others run them. */
static void use_caches(int turn, float (*out)[WIDEST]) {
    const int64_t n = 1 + turn * 7 % WIDEST, *pointers;
    const tw_tensor b = first_columns(operand, SIDE, n), c = first_columns(out, SIDE, n),
                    x = tw_tensor_transpose(&b), y = tw_tensor_transpose(&c);
    tw_sparse *cast = NULL, *scores = NULL, *weights = NULL;
    EXPECT(tw_matmul(a, TW_LEFT, &b, &c, NULL, NULL) == TW_OK && is_product(out, n));
    EXPECT(tw_sparse_csr(turned, &pointers, NULL, NULL) == TW_OK &&
           pointers[SIDE] == tw_sparse_entries(a));
    EXPECT(tw_sparse_cast(turned, TW_F16, &cast) == TW_OK &&
           tw_matmul(cast, TW_RIGHT, &x, &y, NULL, NULL) == TW_OK && is_product(out, n));
    EXPECT(tw_sddmm(a, &b, &x, 0, 1, NULL, &scores) == TW_OK &&
           tw_softmax(scores, 1, NULL, &weights) == TW_OK);
    if (turn % TURNS == TURNS / 2) {
        tw_matmul_options options = TW_MATMUL_OPTIONS_INIT;
        options.effort = TW_MEASURE;
        tw_plan *plan = NULL;
        EXPECT(tw_plan_matmul(a, TW_LEFT, &b, &c, &options, &plan) == TW_OK);
        EXPECT(tw_sparse_expect_any_width(a) == TW_OK);
        tw_plan_free(plan);
        tw_findings_clear();
    }
    tw_sparse_free(cast);
    tw_sparse_free(scores);
    tw_sparse_free(weights);
}

static bool are_equal(const float *x, const float *y, int count) {
    for (int i = 0; i < count; i++)
        if (fabsf(x[i] - y[i]) > 1e-4F)
            return false;
    return true;
}

static void use_plans(float (*out)[WIDEST]) {
    const tw_tensor b = first_columns(operand, SIDE, WIDEST), c = first_columns(out, SIDE, WIDEST),
                    row = first_columns(out, 1, WIDEST),
                    square = tw_matrix_view(definite, TW_F32, SIDE, SIDE),
                    factor = tw_matrix_view(out, TW_F32, SIDE, SIDE);
    const tw_reduction r = {sizeof r, TW_SUM, 0, 1, &b, &row, NAN, 0, NULL, NULL};
    const tw_factoring f = {sizeof f, TW_LOWER, &square, &factor, NULL, NULL, NULL, NULL};
    EXPECT(tw_run_matmul(multiplying, &b, &c, NULL, NULL) == TW_OK && is_product(out, WIDEST));
    EXPECT(tw_run_reduce(reducing, &b, &row, NULL) == TW_OK && are_equal(*out, sums, WIDEST));
    EXPECT(tw_run_cholesky(factoring, &f, NULL) == TW_OK && are_equal(*out, *lower, SIDE * SIDE));
    EXPECT(tw_reduce(&r, 1, NULL) == TW_OK && are_equal(*out, sums, WIDEST));
    EXPECT(tw_cholesky(&f, NULL) == TW_OK && are_equal(*out, *lower, SIDE * SIDE));
}

static void *call(__attribute__((unused)) void *nothing) {
    float(*out)[WIDEST] = calloc(SIDE * SIDE / WIDEST, sizeof *out);
    const int first = TURNS * callers++;
    for (int turn = first; turn < first + TURNS; turn++) {
        use_caches(turn, out);
        if (turn % 8 == 0)
            use_plans(out);
    }
    free(out);
    return NULL;
}

TEST(threads_share_plans_and_caches) {
    pthread_t threads[CALLERS];
    for (int i = 0; i < CALLERS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, call, NULL), 0);
    for (int i = 0; i < CALLERS; i++)
        assert_int_equal(pthread_join(threads[i], NULL), 0);
    assert_int_equal(wrong, 0);
}

/* The callers' turns differ in number, so a barrier that joined their team would never end. */
TEST(calls_come_from_inside_a_parallel_region) {
#pragma omp parallel for num_threads(2) schedule(static, 1)
    for (int i = 0; i < 3; i++)
        call(NULL);
    assert_int_equal(wrong, 0);
}

/* Whatever the other thread holds at that moment. */
TEST(a_child_forked_amid_calls_keeps_working) {
    static float out[SIDE * SIDE / WIDEST][WIDEST];
    pthread_t busy;
    use_plans(out);
    assert_int_equal(pthread_create(&busy, NULL, call, NULL), 0);
    for (int turn = 0; turn < 8; turn++) {
        const pid_t child = fork();
        int status = -1;
        if (child == 0) {
            alarm(120);
            use_caches(turn, out);
            use_plans(out);
            _exit(wrong);
        }
        EXPECT(waitpid(child, &status, 0) == child && status == 0);
    }
    assert_int_equal(pthread_join(busy, NULL), 0);
    assert_int_equal(wrong, 0);
}

/* Their ranges end inside a block, and inside a byte of the map of padding. */
TEST(threads_encode_one_plan_together) {
    static const char *const families[] = {"sparse", "dense", "direct"};
    tw_sparse *large = random_sparse(301, 400, 0.3, UNIFORM);
    matrix b = random_matrix(TW_F32, 400, 24, BY_ROWS), c = random_matrix(TW_F32, 301, 24, BY_ROWS);
    put(&b.tensor, 7, 3, INFINITY);
    for (int i = 0; i < TW_COUNT_OF(families); i++) {
        const tw_matmul_options options = {.size = sizeof options,
                                           .kernel = families[i],
                                           .bands = 7,
                                           .k_split = 1,
                                           .block_rows = 160};
        assert_true(check_product(large, TW_LEFT, &b.tensor, &c.tensor, NULL, &options));
    }
    free_matrix(&b);
    free_matrix(&c);
    tw_sparse_free(large);
}

static void make_operands(void) {
    seed(9);
    for (int i = 0; i < SIDE; i++) {
        for (int j = 0; j < SIDE; j++)
            dense[i][j] = random_below(5) ? 0 : (float)(1 + random_below(4));
        for (int j = 0; j < WIDEST; j++)
            sums[j] += operand[i][j] = (float)random_below(4);
        lower[i][random_below(i + 1)] = 1;
        lower[i][i] = 4;
    }
    for (int i = 0; i < SIDE * SIDE; i++) {
        for (int j = 0; j < WIDEST; j++)
            product[i / SIDE][j] += dense[i / SIDE][i % SIDE] * operand[i % SIDE][j];
        for (int j = 0; j < SIDE; j++)
            definite[i / SIDE][j] += lower[i / SIDE][i % SIDE] * lower[j][i % SIDE];
    }
}

/* Each plan has several stages, and more tiles than threads. */
static int begin(__attribute__((unused)) void **state) {
    make_operands();
    const tw_tensor whole = tw_matrix_view(dense, TW_F32, SIDE, SIDE),
                    b = first_columns(operand, SIDE, WIDEST),
                    row = first_columns(product, 1, WIDEST),
                    tiles = tw_matrix_view((int32_t[]){0, 1, 2, 3}, TW_I32, 4, 1);
    const tw_matmul_options split = {.size = sizeof split, .bands = 4, .k_split = 2, .passes = 2};
    const tw_reduction r = {sizeof r, TW_SUM, 0, 1, &b, &row, NAN, 0, &tiles, NULL};
    const tw_factoring f = {sizeof f, TW_LOWER, &whole, &whole, NULL, NULL, NULL, NULL};
    const tw_cholesky_options dealt = {sizeof dealt, NULL, BLOCK, TW_DEALT, 0};
    OK(tw_set_num_threads(4));
    OK(tw_sparse_from_dense(&whole, &a));
    OK(tw_sparse_transpose(a, &turned));
    OK(tw_plan_matmul(a, TW_LEFT, &b, &b, &split, &multiplying));
    OK(tw_plan_reduce(&r, 1, NULL, &reducing));
    OK(tw_plan_cholesky(&f, &dealt, &factoring));
    OK(tw_set_num_threads(3));
    return 0;
}

static int end(__attribute__((unused)) void **state) {
    tw_plan_free(multiplying);
    tw_plan_free(reducing);
    tw_plan_free(factoring);
    tw_sparse_free(turned);
    tw_sparse_free(a);
    return 0;
}

int test_threads(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(threads_share_plans_and_caches),
                                       cmocka_unit_test(threads_encode_one_plan_together),
                                       cmocka_unit_test(calls_come_from_inside_a_parallel_region),
                                       cmocka_unit_test(a_child_forked_amid_calls_keeps_working)};
    return cmocka_run_group_tests(tests, begin, end);
}
