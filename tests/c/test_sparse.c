/* Sparse matrices from and to the caller's arrays. */
#include <stdlib.h>
#include <string.h>

#include "format/sparse.h"
#include "support.h"

static void assert_same_elements(const tw_sparse *a, const tw_sparse *b) {
    matrix x = random_matrix(TW_F64, tw_sparse_rows(a), tw_sparse_columns(a), BY_ROWS);
    matrix y = random_matrix(TW_F64, tw_sparse_rows(a), tw_sparse_columns(a), REVERSED);
    OK(tw_sparse_to_dense(a, &x.tensor));
    OK(tw_sparse_to_dense(b, &y.tensor));
    for (int64_t row = 0; row < tw_sparse_rows(a); row++)
        for (int64_t column = 0; column < tw_sparse_columns(a); column++)
            assert_true(get(&x.tensor, row, column) == get(&y.tensor, row, column));
    free_matrix(&x);
    free_matrix(&y);
}

static void check_round_trip(const tw_sparse *a, tw_format format, tw_dtype index_type) {
    tw_sparse_arrays arrays = {.format = format,
                               .rows = tw_sparse_rows(a),
                               .columns = tw_sparse_columns(a),
                               .count = tw_sparse_entries(a),
                               .index_type = index_type,
                               .value_type = TW_F64};
    int64_t outer =
        format == TW_COO ? arrays.count : (format == TW_CSC ? arrays.columns : arrays.rows) + 1;
    int64_t values = arrays.count;
    if (format == TW_BSR) {
        arrays.block_rows = 2;
        arrays.block_columns = 3;
        OK(tw_sparse_count_blocks(a, 2, 3, &arrays.count));
        outer = arrays.rows / 2 + 1;
        values = 6 * arrays.count;
    }
    const guarded memory[] = {guard((size_t)outer * tw_dtype_size(index_type), true),
                              guard((size_t)arrays.count * tw_dtype_size(index_type), true),
                              guard((size_t)values * sizeof(double), true)};
    arrays.outer = memory[0].data;
    arrays.inner = memory[1].data;
    arrays.values = memory[2].data;
    tw_sparse *back;
    OK(tw_sparse_to_arrays(a, &arrays));
    OK(tw_sparse_from_arrays(&arrays, NULL, &back));
    assert_int_equal(tw_sparse_entries(back), values);
    assert_same_elements(a, back);
    tw_sparse_free(back);
    for (int i = 0; i < TW_COUNT_OF(memory); i++)
        unguard(memory[i]);
}

TEST(every_format_comes_back_exactly) {
    for (int trial = 0; trial < 60; trial++) {
        seed(trial);
        tw_sparse *a = random_sparse(6 * random_below(9), 6 * random_below(9), 0.15,
                                     (pattern_kind)(trial % PATTERNS));
        tw_sparse *turned;
        OK(tw_sparse_transpose(a, &turned));
        for (tw_format format = TW_CSR; format <= TW_BSR; format++)
            check_round_trip(trial % 3 ? a : turned, format, trial % 2 ? TW_I32 : TW_I64);
        tw_sparse_free(a);
        tw_sparse_free(turned);
    }
}

TEST(entries_are_sorted_summed_and_traced) {
    int64_t positions[4];
    tw_sparse *a;
    OK(tw_sparse_from_arrays(&(tw_sparse_arrays){TW_COO, 2, 3, 0, 0, 4, TW_I64, TW_F32,
                                                 (int64_t[]){1, 0, 1, 0}, (int64_t[]){2, 1, 2, 0},
                                                 (float[]){1, 0, 4, 8}},
                             positions, &a));
    const int64_t *pointers;
    const int32_t *columns;
    const void *values;
    OK(tw_sparse_csr(a, &pointers, &columns, &values));
    assert_memory_equal(positions, ((int64_t[]){2, 1, 2, 0}), sizeof positions);
    assert_memory_equal(pointers, ((int64_t[]){0, 2, 3}), 3 * sizeof *pointers);
    assert_memory_equal(columns, ((int32_t[]){0, 1, 2}), 3 * sizeof *columns);
    assert_memory_equal(values, ((float[]){8, 0, 5}), 3 * sizeof(float));
    tw_sparse_free(a);
}

static tw_status import_csr(int32_t second_pointer, int32_t last_column) {
    tw_sparse *a = NULL;
    tw_status status = tw_sparse_from_arrays(
        &(tw_sparse_arrays){TW_CSR, 3, 4, 0, 0, 3, TW_I32, TW_F64,
                            (int32_t[]){0, second_pointer, 2, 3}, (int32_t[]){0, 1, last_column},
                            (double[]){1, 2, 3}},
        NULL, &a);
    tw_sparse_free(a);
    return status;
}

TEST(bad_arrays_are_refused_by_row) {
    OK(import_csr(1, 3));
    REFUSED(import_csr(1, -1), TW_ERROR_VALUE, "row 2");
    REFUSED(import_csr(1, 4), TW_ERROR_VALUE, "row 2");
    REFUSED(import_csr(3, 3), TW_ERROR_VALUE, "row 1");
    tw_sparse *a;
    REFUSED(tw_sparse_from_arrays(&(tw_sparse_arrays){.format = TW_COO,
                                                      .rows = INT64_C(1) << 31,
                                                      .columns = 1,
                                                      .index_type = TW_I32,
                                                      .value_type = TW_F32},
                                  NULL, &a),
            TW_ERROR_LIMIT, "2147483647");
}

TEST(new_values_share_the_schedule) {
    tw_sparse *a = small_csr(2, 2, (int32_t[]){0, 1, 2}, (int32_t[]){1, 0}, (double[]){1, 2}),
              *fresh;
    double c[2] = {0};
    const tw_tensor x = tw_tensor_view((double[]){5, 7}, TW_F64, 1, (int64_t[]){2});
    const tw_tensor y = tw_tensor_view(c, TW_F64, 1, (int64_t[]){2});
    OK(tw_matmul(a, TW_LEFT, &x, &y, NULL, NULL));
    const int64_t searched = tw_get_planning_counts().searched;
    OK(tw_sparse_with_values(a, &x, &fresh));
    OK(tw_matmul(fresh, TW_LEFT, &x, &y, NULL, NULL));
    assert_true(c[0] == 35 && c[1] == 35);
    assert_ptr_equal(fresh->csr->pattern, a->csr->pattern);
    assert_int_equal(tw_get_planning_counts().searched, searched);
    OK(tw_matmul(a, TW_LEFT, &x, &y, NULL, NULL));
    assert_true(c[0] == 7 && c[1] == 10);
    tw_sparse_free(a);
    tw_sparse_free(fresh);
}

int test_sparse(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_format_comes_back_exactly),
                                       cmocka_unit_test(entries_are_sorted_summed_and_traced),
                                       cmocka_unit_test(bad_arrays_are_refused_by_row),
                                       cmocka_unit_test(new_values_share_the_schedule)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
