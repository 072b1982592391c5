/* Readers and writers under the sanitizers. The Python tests compare them with SciPy and NumPy. */
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "folder.h"
#include "support.h"

TEST(values_read_back_exactly) {
    static const char *const names[] = {"a.mtx", "a.mtx.gz", "a.npy", "a.NPY.gz"};
    seed(5);
    for (int i = 0; i < LAYOUTS * TW_COUNT_OF(names); i++) {
        matrix x = random_matrix(i % 3 ? TW_F64 : TW_F32, 7, 5, (layout)(i % LAYOUTS));
        put(&x.tensor, 1, 1, 1 / 3.0);
        put(&x.tensor, 2, 2, 0);
        put(&x.tensor, 3, 3, -INFINITY);
        tw_sparse *a;
        tw_tensor back;
        OK(tw_tensor_write(names[i / LAYOUTS], &x.tensor));
        OK(tw_sparse_read(names[i / LAYOUTS], NULL, &a));
        assert_int_equal(tw_sparse_entries(a), 34);
        OK(tw_sparse_write(names[i % 4], a));
        OK(tw_tensor_read(names[i % 4], NULL, &back));
        for (int j = 0; j < 35; j++)
            assert_true(get(&back, j / 5, j % 5) == get(&x.tensor, j / 5, j % 5));
        tw_tensor_free(&back);
        tw_sparse_free(a);
        free_matrix(&x);
    }
}

TEST(a_missing_file_sets_errno) {
    tw_sparse *a;
    REFUSED(tw_sparse_read("absent.mtx", NULL, &a), TW_ERROR_IO, "absent.mtx");
    assert_int_equal(errno, ENOENT);
}

static void damage_and_read(const char *clean, size_t count) {
    for (int trial = 0; trial < 1500; trial++) {
        char bytes[512];
        memcpy(bytes, clean, count);
        for (int64_t i = random_below(3); i >= 0; i--)
            bytes[random_below((int64_t)count)] = "0129-. \n%e,(\xff"[random_below(14)];
        write_bytes("damaged", bytes, trial % 4 ? count : (size_t)random_below((int64_t)count));
        tw_sparse *a = NULL;
        if (tw_sparse_read("damaged", NULL, &a) != TW_OK)
            assert_non_null(strstr(tw_last_error(), "damaged"));
        tw_sparse_free(a);
    }
}

TEST(a_damaged_file_is_read_or_refused_by_name) {
    static const char *const texts[] = {
        "%%MatrixMarket matrix coordinate real symmetric\n%\n3 3 2\n1 1 1.5\n3 1 -2e1\n",
        "%%MatrixMarket matrix array integer skew-symmetric\n3 3\n1\n2\n3\n",
        "2, 4, 3\n0 1 3\n2 0 3\n"};
    seed(6);
    for (int i = 0; i < TW_COUNT_OF(texts); i++)
        damage_and_read(texts[i], strlen(texts[i]));
    const tw_tensor x = tw_matrix_view((float[]){1, 0, 3, 4, 5, 6}, TW_F32, 2, 3);
    OK(tw_tensor_write("clean.npy", &x));
    char bytes[512];
    FILE *file = fopen("clean.npy", "rb");
    size_t count = fread(bytes, 1, sizeof bytes, file);
    fclose(file);
    damage_and_read(bytes, count);
}

int test_files(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(values_read_back_exactly),
                                       cmocka_unit_test(a_missing_file_sets_errno),
                                       cmocka_unit_test(a_damaged_file_is_read_or_refused_by_name)};
    return cmocka_run_group_tests(tests, enter_folder, remove_folder);
}
