/* Products from borrowed arrays that lie between guard pages, and the plans that use earns. */
#include <stdlib.h>
#include <string.h>

#include "format/arrays.h"
#include "support.h"
#include "tensor/element.h"

/* Unsorted, with repeats. */
typedef struct {
    tw_sparse_arrays arrays;
    guarded outer, inner, values;
    int64_t lines, extent;
} borrowed;

/* Large matrices have a few hubs. */
static int64_t random_length(int64_t lines, int64_t longest) {
    if (lines < 10000 || random_below(200))
        return random_below(longest + 1);
    return random_below(2) ? 510 + random_below(5) : random_below(1100);
}

static borrowed random_arrays(int64_t rows, int64_t columns, int64_t longest, tw_dtype dtype) {
    tw_sparse_arrays a = {(tw_format)(TW_CSR + random_below(3)), rows, columns,
                          .index_type = random_below(2) ? TW_I32 : TW_I64, .value_type = dtype};
    const int64_t lines = a.format == TW_CSC ? columns : rows, extent = rows + columns - lines;
    int64_t *ends = calloc((size_t)lines + 1, sizeof *ends);
    for (int64_t line = 0; extent && line < lines; line++)
        ends[line + 1] = a.count += random_length(lines, longest);
    const size_t size = tw_dtype_size(a.index_type);
    borrowed x = {a,
                  guard((size_t)(a.format == TW_COO ? a.count : lines + 1) * size, random_below(2)),
                  guard((size_t)a.count * size, random_below(2)),
                  guard((size_t)a.count * tw_dtype_size(dtype), random_below(2)),
                  lines,
                  extent};
    for (int64_t line = 0; a.format != TW_COO && line <= lines; line++)
        tw_set_index(x.outer.data, a.index_type, line, ends[line]);
    for (int64_t i = 0; i < a.count; i++) {
        if (a.format == TW_COO)
            tw_set_index(x.outer.data, a.index_type, i, random_below(lines));
        tw_set_index(x.inner.data, a.index_type, i, random_below(extent));
        tw_set_real(x.values.data, dtype, i, (double)(random_below(5) - 2));
    }
    free(ends);
    x.arrays.outer = x.outer.data;
    x.arrays.inner = x.inner.data;
    x.arrays.values = x.values.data;
    return x;
}

static void free_arrays(const borrowed *x) {
    unguard(x->outer);
    unguard(x->inner);
    unguard(x->values);
}

static matrix whole_numbers(tw_dtype dtype, int64_t rows, int64_t columns) {
    const matrix x = random_matrix(dtype, rows, columns,
                                   random_below(2) ? BY_ROWS : (layout)random_below(LAYOUTS));
    for (int64_t i = 0; i < rows * columns; i++)
        put(&x.tensor, i / columns, i % columns, (double)(random_below(7) - 3));
    return x;
}

/* Adds A B, or the product of A's transpose, to a row-major array. */
static void add_product(const tw_sparse_arrays *a, bool transposed, const tw_tensor *b, double *c) {
    const int64_t n = b->shape[1];
    for (int64_t i = 0, line = 0; i < a->count; i++) {
        while (a->format != TW_COO && tw_get_index(a->outer, a->index_type, line + 1) <= i)
            line++;
        const int64_t ends[] = {a->format == TW_COO ? tw_get_index(a->outer, a->index_type, i)
                                                    : line,
                                tw_get_index(a->inner, a->index_type, i)};
        const bool swapped = (a->format == TW_CSC) != transposed;
        for (int64_t j = 0; j < n; j++)
            c[ends[swapped] * n + j] +=
                tw_get_real(a->values, a->value_type, i) * get(b, ends[!swapped], j);
    }
}

static tw_status multiply(const tw_sparse_arrays *a, bool right, const matrix *b, const matrix *c,
                          const tw_epilogue *e) {
    const tw_tensor x = right ? tw_tensor_transpose(&b->tensor) : b->tensor;
    const tw_tensor y = right ? tw_tensor_transpose(&c->tensor) : c->tensor;
    return tw_matmul_arrays(a, right ? TW_RIGHT : TW_LEFT, &x, &y, e, NULL);
}

static tw_dtype maybe_other(tw_dtype dtype) {
    return random_below(5) ? dtype : (tw_dtype)(TW_F32 + random_below(4));
}

/* Whole numbers make every sum exact. */
static void check_random_product(int64_t m, int64_t k, int64_t n, int64_t longest) {
    const bool right = random_below(2), finished = !random_below(3);
    const tw_dtype dtype = random_below(2) ? TW_F32 : TW_F64;
    const borrowed a = random_arrays(right ? k : m, right ? m : k, longest, maybe_other(dtype));
    matrix b = whole_numbers(maybe_other(dtype), k, n), c = whole_numbers(dtype, m, n);
    matrix bias = random_matrix(dtype, m, 1, BY_ROWS);
    const tw_tensor vector = tw_tensor_view(bias.tensor.data, dtype, 1, &m);
    tw_epilogue e = TW_EPILOGUE_INIT;
    e.beta = 2;
    e.bias = &vector;
    e.min = -5;
    double *wanted = calloc((size_t)(m * n + 1), sizeof *wanted);
    for (int64_t i = 0; i < m * n; i++) {
        put(&bias.tensor, i / n, 0, (double)(i / n % 9));
        if (finished)
            wanted[i] = 2 * get(&c.tensor, i / n, i % n) + (double)(i / n % 9);
        else
            put(&c.tensor, i / n, i % n, NAN);
    }
    add_product(&a.arrays, right, &b.tensor, wanted);
    OK(multiply(&a.arrays, right, &b, &c, finished ? &e : NULL));
    for (int64_t i = 0; i < m * n; i++)
        if (get(&c.tensor, i / n, i % n) != (finished ? fmax(wanted[i], -5) : wanted[i]))
            fail_msg("element %ld of %ld x %ld x %ld is wrong", i, m, k, n);
    free(wanted);
    free_matrix(&b);
    free_matrix(&c);
    free_matrix(&bias);
    free_arrays(&a);
}

TEST(every_width_format_type_and_layout) {
    for (int trial = 0; trial < 1200; trial++) {
        seed(trial);
        check_random_product(random_below(24), random_below(24),
                             trial % 2 ? trial / 2 % 300 : trial / 2 % 4, random_below(2) ? 3 : 40);
    }
}

TEST(work_that_threads_share) {
    for (int trial = 0; trial < 24; trial++) {
        seed(trial);
        OK(tw_set_num_threads(2 + trial % 2));
        const int64_t n = (int64_t[]){1, 19, 70, 150}[trial % 4];
        check_random_product(200 + 8000 / n, 200 + 4000 / n, n, 12);
    }
    OK(tw_set_num_threads(0));
}

TEST(a_vector_times_many_irregular_lines) {
    for (int trial = 0; trial < 16; trial++) {
        seed(trial);
        OK(tw_set_num_threads(1 + trial % 2));
        check_random_product(25000 + trial, 24100, 1, trial % 4 < 2 ? 5 : 34);
    }
    OK(tw_set_num_threads(0));
}

TEST(a_bad_index_or_pointer_is_refused_before_anything_is_written) {
    for (int trial = 0; trial < 300; trial++) {
        seed(trial);
        const int64_t m = trial % 10 ? 5 + random_below(40) : 3000, k = m + 3;
        const borrowed a = random_arrays(m, k, 20, TW_F32);
        const tw_dtype type = a.arrays.index_type;
        const bool outer = random_below(2), pointer = outer && a.arrays.format != TW_COO;
        const int64_t limit = pointer ? a.arrays.count + 1 : outer ? a.lines : a.extent;
        const int64_t bad[] = {-1, limit, type == TW_I32 ? INT32_MIN : INT64_MIN,
                               type == TW_I32 ? INT32_MAX : (INT64_C(1) << 32) + 1};
        const int64_t length = pointer ? a.lines + 1 : a.arrays.count;
        const int64_t places[] = {0, length - 1, random_below(length)};
        tw_set_index(outer ? a.outer.data : a.inner.data, type, places[trial % 3],
                     bad[random_below(4)]);
        const bool right = random_below(2);
        matrix b = whole_numbers(TW_F32, right ? m : k, 2);
        matrix c = whole_numbers(TW_F32, right ? k : m, 2);
        char *before = memcpy(malloc(c.bytes), c.memory.data, c.bytes);
        REFUSED(multiply(&a.arrays, right, &b, &c, NULL), TW_ERROR_VALUE,
                pointer                     ? "pointers"
                : a.arrays.format == TW_COO ? "is outside"
                                            : "out of range");
        assert_memory_equal(before, c.memory.data, c.bytes);
        free(before);
        free_matrix(&b);
        free_matrix(&c);
        free_arrays(&a);
    }
}

TEST(an_output_among_the_arrays_is_refused_and_blocks_are_taken) {
    int32_t pointers[] = {0, 1, 2}, indices[] = {1, 0};
    float values[] = {1, 2, 3, 4}, x[] = {10, 100}, y[2] = {0};
    tw_sparse_arrays a = {TW_CSR, 2, 2, 2, 2, 2, TW_I32, TW_F32, pointers, indices, values};
    const tw_tensor b = tw_matrix_view(x, TW_F32, 2, 1), c = tw_matrix_view(y, TW_F32, 2, 1);
    void *const arrays[] = {pointers + 1, indices, values};
    for (int i = 0; i < TW_COUNT_OF(arrays); i++) {
        const tw_tensor over = tw_matrix_view(arrays[i], TW_F32, 2, 1);
        REFUSED(tw_matmul_arrays(&a, TW_LEFT, &b, &over, NULL, NULL), TW_ERROR_OVERLAP, "sparse");
    }
    a.format = TW_BSR;
    a.count = 1;
    a.inner = indices + 1;
    OK(tw_matmul_arrays(&a, TW_LEFT, &b, &c, NULL, NULL));
    assert_true(y[0] == 210 && y[1] == 430);
}

/* A checked run has the matrix planned at once, as much use would. */
TEST(a_product_keeps_its_bits_once_it_is_planned) {
    static const int64_t widths[] = {1, 1, 1, 2, 4, 13, 16, 45, 70};
    static const double densities[] = {0.01, 0.1, 0.5, 0.9};
    for (int trial = 0; trial < 150; trial++) {
        seed(trial);
        const int64_t m = 1 + random_below(300), k = random_below(2) ? m : 1 + random_below(300);
        const int64_t n = widths[trial % TW_COUNT_OF(widths)];
        const double density = n < 48 ? densities[random_below(4)] : 0.01;
        const tw_dtype dtype = (tw_dtype)(TW_F32 + random_below(3));
        const bool right = random_below(2);
        tw_sparse *a = random_sparse(m, k, density, (pattern_kind)random_below(PATTERNS));
        const layout how = random_below(2) ? BY_ROWS : (layout)random_below(LAYOUTS);
        matrix b = right ? random_matrix(dtype, n, m, how) : random_matrix(dtype, k, n, how);
        matrix c = right ? random_matrix(dtype, n, k, how) : random_matrix(dtype, m, n, how);
        OK(tw_matmul(a, right ? TW_RIGHT : TW_LEFT, &b.tensor, &c.tensor, NULL, NULL));
        char *first = memcpy(malloc(c.bytes), c.memory.data, c.bytes);
        put(&c.tensor, 0, 0, NAN);
        tw_check check = {0};
        const tw_run_options checked = {sizeof checked, .check = &check};
        OK(tw_matmul(a, right ? TW_RIGHT : TW_LEFT, &b.tensor, &c.tensor, NULL, &checked));
        assert_true(check.peak_tile_bytes > 0);
        assert_memory_equal(first, c.memory.data, c.bytes);
        free(first);
        free_matrix(&b);
        free_matrix(&c);
        tw_sparse_free(a);
    }
}

int test_arrays(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_width_format_type_and_layout),
        cmocka_unit_test(work_that_threads_share),
        cmocka_unit_test(a_vector_times_many_irregular_lines),
        cmocka_unit_test(a_bad_index_or_pointer_is_refused_before_anything_is_written),
        cmocka_unit_test(an_output_among_the_arrays_is_refused_and_blocks_are_taken),
        cmocka_unit_test(a_product_keeps_its_bits_once_it_is_planned)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
