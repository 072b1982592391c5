/* Every kernel in the table, pinned by its name, on operands between guard pages. */
#include "kernel/kernel.h"
#include "support.h"

static void for_each_kernel(void (*check)(const tw_kernel *kernel, tw_matmul_options options)) {
    tw_isa isa;
    OK(tw_host_isa(&isa));
    seed(1);
    for (tw_dtype dtype = TW_F32; dtype <= TW_F64; dtype++) {
        const tw_kernel_query query = {tw_usable_features(isa), dtype, dtype, false};
        assert_non_null(tw_kernel_at(&query, 0));
        const tw_kernel *kernel;
        for (int i = 0; (kernel = tw_kernel_at(&query, i)); i++) {
            tw_kernel_name name = tw_name_kernel(kernel);
            tw_matmul_options options = TW_MATMUL_OPTIONS_INIT;
            options.kernel = name.text;
            check(kernel, options);
        }
    }
}

static void check_shape(const tw_kernel *kernel, tw_matmul_options options, const tw_sparse *a,
                        int64_t n, layout how, bool finished) {
    const tw_dtype dtype = kernel->set->dtype;
    matrix b = random_matrix(dtype, tw_sparse_columns(a), n, how);
    matrix c = random_matrix(dtype, tw_sparse_rows(a), n, how);
    matrix bias = random_matrix(dtype, tw_sparse_rows(a), 1, BY_ROWS);
    const tw_tensor vector = tw_tensor_view(bias.tensor.data, dtype, 1, bias.tensor.shape);
    const tw_epilogue all = {sizeof all, 1.5, -0.5, &vector, -1, .max = 2};
    assert_true(check_product(a, TW_LEFT, &b.tensor, &c.tensor, finished ? &all : NULL, &options));
    free_matrix(&b);
    free_matrix(&c);
    free_matrix(&bias);
}

static void check_widths(const tw_kernel *kernel, tw_matmul_options options) {
    tw_sparse *a = random_sparse(19, 21, 0.4, UNIFORM);
    for (int64_t n = 1; n <= (int64_t)kernel->unit * (kernel->units + 1) + 17; n++) {
        for (layout how = BY_ROWS; how <= PADDED; how++) {
            options.bands = 1 + random_below(3);
            options.panel = random_below(2) * kernel->unit * kernel->units;
            check_shape(kernel, options, a, n, how, false);
            check_shape(kernel, options, a, n, how, true);
        }
    }
    tw_sparse_free(a);
}

TEST(every_tail_of_columns) {
    for_each_kernel(check_widths);
}

static void check_heights(const tw_kernel *kernel, tw_matmul_options options) {
    for (int64_t m = 1; m <= 2 * (int64_t)kernel->rows + 17; m++) {
        const int64_t k = 1 + m * 7 % 40;
        tw_sparse *a = random_sparse(m, k, 0.6, m % 2 ? UNIFORM : HOLES);
        for (layout how = BY_ROWS; how < LAYOUTS; how++) {
            options.bands = 1 + random_below(tw_min(k, 3));
            check_shape(kernel, options, a, 1 + random_below(20), how, random_below(2));
        }
        tw_sparse_free(a);
    }
}

TEST(every_tail_of_rows_and_of_the_sum) {
    for_each_kernel(check_heights);
}

/* The table lists the kernels that take bf16 as it is before those that widen it. */
TEST(every_tail_of_pairs_in_bf16) {
    tw_isa isa;
    OK(tw_host_isa(&isa));
    const tw_kernel_query query = {tw_usable_features(isa), TW_BF16, TW_BF16, false};
    for (int trial = 0; trial < 300; trial++) {
        seed(trial);
        const int64_t m = 1 + random_below(20), k = 1 + trial % 75, n = 1 + random_below(120);
        const tw_kernel_name name = tw_name_kernel(tw_kernel_at(&query, trial % 4));
        tw_matmul_options options = TW_MATMUL_OPTIONS_INIT;
        options.kernel = name.text;
        options.bands = 1 + random_below(tw_min(k, 3));
        tw_sparse *pattern = random_sparse(m, k, 0.6, trial % 3 ? UNIFORM : HOLES), *a;
        matrix values = random_matrix(TW_BF16, tw_sparse_entries(pattern), 1, BY_ROWS);
        const tw_tensor vector =
            tw_tensor_view(values.tensor.data, TW_BF16, 1, values.tensor.shape);
        OK(tw_sparse_with_values(pattern, &vector, &a));
        matrix b = random_matrix(TW_BF16, k, n, (layout)random_below(LAYOUTS));
        matrix c = random_matrix(TW_BF16, m, n, (layout)random_below(LAYOUTS));
        assert_true(check_product(a, TW_LEFT, &b.tensor, &c.tensor, NULL, &options));
        free_matrix(&values);
        free_matrix(&b);
        free_matrix(&c);
        tw_sparse_free(pattern);
        tw_sparse_free(a);
    }
}

static void check_non_finite(const tw_kernel *kernel, tw_matmul_options options) {
    static const double poisons[] = {INFINITY, -INFINITY, NAN};
    for (int trial = 0; trial < 12; trial++) {
        const int64_t m = 29, k = 37, n = 1 + random_below(70);
        tw_sparse *a = random_sparse(m, k, 0.5, trial % 2 ? UNIFORM : HOLES);
        matrix b = random_matrix(kernel->set->dtype, k, n, (layout)(trial % LAYOUTS));
        matrix c = random_matrix(kernel->set->dtype, m, n, (layout)(trial % 3));
        put(&b.tensor, trial < 4 ? 0 : random_below(k), random_below(n), poisons[trial % 3]);
        options.bands = 1 + random_below(3);
        assert_true(check_product(a, TW_LEFT, &b.tensor, &c.tensor, NULL, &options));
        free_matrix(&b);
        free_matrix(&c);
        tw_sparse_free(a);
    }
}

TEST(absent_entries_never_meet_inf_or_nan) {
    for_each_kernel(check_non_finite);
}

static void check_stored_zero(const tw_kernel *kernel, tw_matmul_options options) {
    for (int sign = -1; sign <= 1; sign += 2) {
        tw_sparse *a = small_csr(2, 2, (int32_t[]){0, 1, 3}, (int32_t[]){0, 0, 1},
                                 (double[]){1, sign * 0.0, 1});
        matrix b = random_matrix(kernel->set->dtype, 2, 1, BY_ROWS);
        matrix c = random_matrix(kernel->set->dtype, 2, 1, BY_ROWS);
        put(&b.tensor, 0, 0, INFINITY);
        assert_true(check_product(a, TW_LEFT, &b.tensor, &c.tensor, NULL, &options));
        assert_true(get(&c.tensor, 0, 0) == INFINITY && isnan(get(&c.tensor, 1, 0)));
        free_matrix(&b);
        free_matrix(&c);
        tw_sparse_free(a);
    }
}

TEST(a_stored_zero_takes_part) {
    for_each_kernel(check_stored_zero);
}

static void check_far_rows(const tw_kernel *kernel, tw_matmul_options options) {
    const tw_dtype dtype = kernel->set->dtype;
    const int64_t k = (1 << 26) + 9, n = 33; /* the last row starts beyond 2^31 elements */
    guarded memory = guard((size_t)(k * n) * tw_dtype_size(dtype), true);
    const tw_tensor b = tw_matrix_view(memory.data, dtype, k, n);
    for (int64_t j = 0; j < n; j++) {
        put(&b, 1, j, random_real());
        put(&b, k - 1, j, 2 + random_real());
    }
    tw_sparse *a = small_csr(2, k, (int32_t[]){0, 2, 3},
                             (int32_t[]){1, (int32_t)k - 1, (int32_t)k - 1}, (double[]){2, 3, 4});
    matrix c = random_matrix(dtype, 2, n, BY_ROWS);
    assert_true(check_product(a, TW_LEFT, &b, &c.tensor, NULL, &options));
    free_matrix(&c);
    tw_sparse_free(a);
    unguard(memory);
}

TEST(offsets_beyond_2_to_the_31) {
    for_each_kernel(check_far_rows);
}

int test_kernels(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_tail_of_columns),
                                       cmocka_unit_test(every_tail_of_rows_and_of_the_sum),
                                       cmocka_unit_test(every_tail_of_pairs_in_bf16),
                                       cmocka_unit_test(absent_entries_never_meet_inf_or_nan),
                                       cmocka_unit_test(a_stored_zero_takes_part),
                                       cmocka_unit_test(offsets_beyond_2_to_the_31)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
