/* Every int8 kernel of an instruction set, bit for bit against arithmetic in 64 bits. */
#include <float.h>
#include <stdlib.h>
#include <string.h>

#include "kernel/kernel.h"
#include "support.h"

static void for_each_kernel(void (*check)(const tw_kernel *kernel, tw_matmul_options options)) {
    tw_isa isa;
    OK(tw_host_isa(&isa));
    seed(1);
    const tw_kernel_query query = {tw_usable_features(isa), TW_I8, TW_U8, false};
    assert_non_null(tw_kernel_at(&query, 0));
    const tw_kernel *kernel;
    for (int i = 0; (kernel = tw_kernel_at(&query, i)); i++) {
        tw_kernel_name name = tw_name_kernel(kernel);
        tw_matmul_options options = TW_MATMUL_OPTIONS_INIT;
        options.kernel = name.text;
        if (kernel->set->isa == isa)
            check(kernel, options);
    }
}

/* All at the low end, all at the high end, at either, or anywhere. */
typedef enum { LOW, HIGH, ENDS, ANY, SPREADS } spread;

static int draw(spread how, int low, int high) {
    if (how == ANY)
        return low + (int)random_below(high - low + 1);
    return how == HIGH || (how == ENDS && random_below(2)) ? high : low;
}

/* It frees the pattern. */
static tw_sparse *with_int8(tw_sparse *pattern, spread how) {
    const int64_t entries = tw_sparse_entries(pattern), rows = tw_sparse_rows(pattern);
    int8_t *values = calloc((size_t)entries + 1, 1);
    float *scales = calloc((size_t)rows + 1, sizeof *scales);
    for (int64_t i = 0; i < entries; i++)
        values[i] = (int8_t)draw(how, INT8_MIN, INT8_MAX);
    for (int64_t i = 0; i < rows; i++)
        scales[i] = (float)random_real();
    const tw_tensor v = tw_tensor_view(values, TW_I8, 1, &entries);
    const tw_tensor s = tw_tensor_view(scales, TW_F32, 1, &rows);
    tw_sparse *a;
    OK(tw_sparse_with_quantized(pattern, &v, &s, &a));
    tw_sparse_free(pattern);
    free(values);
    free(scales);
    return a;
}

/* A column of B as the header defines its quantization: its scale, and its bytes less their zero
 * point. */
static float quantize_column(const tw_tensor *b, int64_t column, int64_t *steps) {
    float low = 0, high = 0;
    bool finite = true;
    for (int64_t i = 0; i < b->shape[0]; i++) {
        const float x = (float)get(b, i, column);
        steps[i] = b->dtype == TW_U8 ? (int64_t)x : 0;
        low = fminf(low, x);
        high = fmaxf(high, x);
        finite &= isfinite(x) != 0;
    }
    if (b->dtype == TW_U8 || !finite)
        return NAN;
    const float scale = fmaxf(high / 255 - low / 255, FLT_MIN), inverse = 1 / scale;
    const double zero = rintf(-low * inverse);
    for (int64_t i = 0; i < b->shape[0]; i++)
        steps[i] = (int64_t)(fmin(rint((float)get(b, i, column) * inverse + zero), 255) - zero);
    return scale;
}

static void compare(const tw_sparse *a, const tw_tensor *b, const tw_tensor *c, const char *name) {
    const int64_t *pointers;
    const int32_t *columns;
    const int8_t *values;
    const float *scales;
    OK(tw_sparse_csr(a, &pointers, &columns, NULL));
    assert_true(tw_sparse_quantized(a, &values, &scales));
    int64_t *steps = calloc((size_t)b->shape[0] + 1, sizeof *steps);
    for (int64_t j = 0; j < c->shape[1]; j++) {
        const float scale = quantize_column(b, j, steps);
        for (int64_t i = 0; i < c->shape[0]; i++) {
            int64_t sum = 0;
            for (int64_t entry = pointers[i]; entry < pointers[i + 1]; entry++)
                sum += values[entry] * steps[columns[entry]];
            const double wanted =
                b->dtype == TW_U8 ? (double)sum : (double)((float)sum * scales[i] * scale);
            if (get(c, i, j) != wanted && !(isnan(wanted) && isnan(get(c, i, j))))
                fail_msg("%s: element (%ld, %ld) of %ld x %ld is %.9g, not %.9g", name, i, j,
                         c->shape[0], c->shape[1], get(c, i, j), wanted);
        }
    }
    free(steps);
}

static void check(const tw_sparse *a, const tw_tensor *b, tw_dtype output, layout how,
                  const tw_matmul_options *options) {
    matrix c = random_matrix(output, tw_sparse_rows(a), b->shape[1], how);
    tw_plan *plan;
    OK(tw_plan_matmul(a, TW_LEFT, b, &c.tensor, options, &plan));
    tw_run_options run = TW_RUN_OPTIONS_INIT;
    run.workspace_bytes = tw_plan_workspace_bytes(plan, 0);
    guarded workspace = guard(run.workspace_bytes, true);
    run.workspace = memset(workspace.data, 0xff, run.workspace_bytes);
    OK(tw_run_matmul(plan, b, &c.tensor, NULL, &run));
    compare(a, b, &c.tensor, options->kernel);
    unguard(workspace);
    tw_plan_free(plan);
    free_matrix(&c);
}

/* As bytes to integers, and as floats that quantize to the same bytes or to any. */
static void check_both(const tw_sparse *a, int64_t n, spread how, tw_dtype exact,
                       const tw_matmul_options *options) {
    const int64_t k = tw_sparse_columns(a);
    matrix bytes = random_matrix(TW_U8, k, n, (layout)random_below(LAYOUTS));
    matrix floats =
        random_matrix(random_below(4) ? TW_F32 : TW_BF16, k, n, (layout)random_below(LAYOUTS));
    for (int64_t i = 0; i < k * n; i++) {
        const int x = draw(how, 0, UINT8_MAX);
        put(&bytes.tensor, i / n, i % n, x);
        if (how != ANY)
            put(&floats.tensor, i / n, i % n, i % n % 2 ? -x : x);
    }
    check(a, &bytes.tensor, exact, (layout)random_below(LAYOUTS), options);
    check(a, &floats.tensor, TW_F32, (layout)random_below(LAYOUTS), options);
    free_matrix(&bytes);
    free_matrix(&floats);
}

static void check_tails(const tw_kernel *kernel, tw_matmul_options options) {
    for (int64_t n = 1; n <= (int64_t)kernel->unit * (kernel->units + 1) + 17; n++) {
        const int64_t m = 1 + n % 19, k = 12 + n * 7 % 90;
        tw_sparse *a =
            with_int8(random_sparse(m, k, n % 3 ? 0.4 : 0.1, (pattern_kind)(n % PATTERNS)),
                      (spread)random_below(SPREADS));
        options.bands = 1 + random_below(3);
        options.block_rows = random_below(2) * 5;
        check_both(a, n, (spread)random_below(SPREADS), n % 4 ? TW_I32 : TW_I64, &options);
        tw_sparse_free(a);
    }
}

TEST(every_tail_of_columns_of_rows_and_of_the_sum) {
    for_each_kernel(check_tails);
}

static void check_extremes(const tw_kernel *kernel, tw_matmul_options options) {
    for (spread of_a = LOW; of_a < SPREADS; of_a++) {
        tw_sparse *a = with_int8(random_sparse(9, 301, 1, UNIFORM), of_a);
        for (spread of_b = LOW; of_b < SPREADS; of_b++)
            check_both(a, (int64_t)kernel->unit * kernel->units, of_b, TW_I32, &options);
        tw_sparse_free(a);
    }
}

TEST(extreme_values_do_not_saturate) {
    for_each_kernel(check_extremes);
}

static void check_long_sums(const tw_kernel *kernel, tw_matmul_options options) {
    (void)kernel;
    tw_sparse *a = with_int8(random_sparse(1, TW_MOST_INT32_TERMS, 2, UNIFORM), LOW);
    check_both(a, 2, HIGH, TW_I32, &options);
    tw_sparse_free(a);
    a = with_int8(random_sparse(2, 2 * TW_MOST_INT32_TERMS + 99, 2, UNIFORM), LOW);
    check_both(a, 2, HIGH, TW_I64, &options);
    tw_sparse_free(a);
}

TEST(sums_up_to_int32_fit_and_longer_ones_are_split) {
    for_each_kernel(check_long_sums);
}

static void check_odd_tokens(const tw_kernel *kernel, tw_matmul_options options) {
    static const double odd[] = {INFINITY, -INFINITY, NAN, -NAN, FLT_MAX, -FLT_MAX, 0, 1e-42};
    const int64_t k = 150, n = (int64_t)kernel->unit * kernel->units + TW_COUNT_OF(odd) * 2;
    tw_sparse *a = with_int8(random_sparse(7, k, 0.3, HOLES), ANY);
    for (layout how = BY_ROWS; how <= BY_COLUMNS; how++) {
        matrix b = random_matrix(TW_F32, k, n, how);
        for (int64_t j = 0; j < n; j += 2) {
            const double x = odd[j / 2 % TW_COUNT_OF(odd)];
            for (int64_t i = 0; fabs(x) < 1 && i < k; i++)
                put(&b.tensor, i, j, x);
            put(&b.tensor, random_below(k), j, -x);
            put(&b.tensor, random_below(k), j, x);
        }
        check(a, &b.tensor, TW_F32, how, &options);
        free_matrix(&b);
    }
    tw_sparse_free(a);
}

TEST(inf_and_nan_stay_in_their_token) {
    for_each_kernel(check_odd_tokens);
}

TEST(a_product_of_bytes_plans_for_itself_on_either_side) {
    tw_sparse *a = with_int8(random_sparse(70, 130, 0.2, UNIFORM), ANY), *transposed;
    matrix b = random_matrix(TW_U8, 130, 40, BY_COLUMNS),
           c = random_matrix(TW_I32, 70, 40, BY_ROWS);
    for (int64_t i = 0; i < 130; i++)
        put(&b.tensor, i, i % 40, draw(ANY, 0, UINT8_MAX));
    OK(tw_matmul(a, TW_LEFT, &b.tensor, &c.tensor, NULL, NULL));
    compare(a, &b.tensor, &c.tensor, "left");
    const tw_tensor x = tw_tensor_transpose(&b.tensor), y = tw_tensor_transpose(&c.tensor);
    put(&b.tensor, 5, 5, UINT8_MAX);
    OK(tw_sparse_transpose(a, &transposed));
    OK(tw_matmul(transposed, TW_RIGHT, &x, &y, NULL, NULL));
    compare(a, &b.tensor, &c.tensor, "right");
    free_matrix(&b);
    free_matrix(&c);
    tw_sparse_free(transposed);
    tw_sparse_free(a);
}

TEST(what_would_not_be_exact_is_refused) {
    const int64_t k = TW_MOST_INT32_TERMS + 1;
    tw_sparse *plain = random_sparse(1, k, 2, UNIFORM), *a;
    OK(tw_sparse_quantize(plain, &a));
    matrix b = random_matrix(TW_U8, k, 1, BY_ROWS);
    int64_t sum;
    tw_tensor c = tw_matrix_view(&sum, TW_I64, 1, 1);
    REFUSED(tw_matmul(plain, TW_LEFT, &b.tensor, &c, NULL, NULL), TW_ERROR_TYPE, "is quantized");
    tw_epilogue doubled = TW_EPILOGUE_INIT;
    doubled.alpha = 2;
    REFUSED(tw_matmul(a, TW_LEFT, &b.tensor, &c, &doubled, NULL), TW_ERROR_VALUE, "no epilogue");
    c.dtype = TW_I32;
    REFUSED(tw_matmul(a, TW_LEFT, &b.tensor, &c, NULL, NULL), TW_ERROR_LIMIT, "65793 entries");
    c.dtype = TW_F32;
    REFUSED(tw_matmul(a, TW_LEFT, &b.tensor, &c, NULL, NULL), TW_ERROR_TYPE, "int32 or int64");
    free_matrix(&b);
    tw_sparse_free(plain);
    tw_sparse_free(a);
}

int test_int8(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_tail_of_columns_of_rows_and_of_the_sum),
        cmocka_unit_test(extreme_values_do_not_saturate),
        cmocka_unit_test(sums_up_to_int32_fit_and_longer_ones_are_split),
        cmocka_unit_test(inf_and_nan_stay_in_their_token),
        cmocka_unit_test(a_product_of_bytes_plans_for_itself_on_either_side),
        cmocka_unit_test(what_would_not_be_exact_is_refused)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
