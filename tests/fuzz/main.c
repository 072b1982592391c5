/* TILEWISE_FUZZ names the target. */
#include "fuzz.h"

static const struct {
    const char *name;
    void (*run)(input in);
} targets[] = {{"mtx", fuzz_matrix},    {"smtx", fuzz_matrix},       {"npy", fuzz_matrix},
               {"target", fuzz_target}, {"findings", fuzz_findings}, {"partition", fuzz_partition},
               {"arrays", fuzz_arrays}, {"blocks", fuzz_blocks},     {"edges", fuzz_edges},
               {"layers", fuzz_layers}, {"stacks", fuzz_stacks}};

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t count) {
    const char *wanted = getenv("TILEWISE_FUZZ");
    size_t i = 0;
    while (!wanted || strcmp(wanted, targets[i].name) != 0)
        REQUIRE(++i < sizeof targets / sizeof *targets);
    targets[i].run((input){bytes, count});
    return 0;
}

int64_t next_byte(input *in) {
    return in->count ? (in->count--, *in->bytes++) : 0;
}

int64_t next_number(input *in) {
    const int64_t byte = next_byte(in);
    if (byte < 0xf0)
        return byte % 24 - (byte > 0xe0 ? 12 : 0);
    return (int64_t)((UINT64_C(1) << next_byte(in) % 64) - 8 + (uint64_t)byte % 16);
}

bool accepted(tw_status status) {
    REQUIRE(status == TW_OK || *tw_last_error());
    return status == TW_OK;
}

enum { SMALL = 64, WIDTH = 3 };

static void check_product(const tw_sparse *a, const tw_matmul_options *options) {
    const int64_t m = tw_sparse_rows(a), k = tw_sparse_columns(a);
    static float dense[SMALL * SMALL], b[SMALL * WIDTH], c[SMALL * WIDTH];
    for (int i = 0; i < SMALL * WIDTH; i++)
        b[i] = (float)(1 + i % 7);
    const tw_tensor x = tw_matrix_view(b, TW_F32, k, WIDTH),
                    y = tw_matrix_view(c, TW_F32, m, WIDTH);
    const tw_tensor whole = tw_matrix_view(dense, TW_F32, m, k);
    tw_sparse *single = NULL;
    tw_plan *plan = NULL;
    char *text = NULL;
    if (accepted(tw_sparse_cast(a, TW_F32, &single)) &&
        accepted(tw_plan_matmul(single, TW_LEFT, &x, &y, options, &plan)) &&
        accepted(tw_run_matmul(plan, &x, &y, NULL, NULL))) {
        REQUIRE(tw_sparse_to_dense(single, &whole) == TW_OK);
        REQUIRE(tw_plan_describe(plan, TW_JSON, &text) == TW_OK);
        for (int64_t i = 0; i < m * WIDTH; i++) {
            double sum = 0, size = 0;
            for (int64_t j = 0; j < k; j++) {
                const double term = (double)dense[i / WIDTH * k + j] * b[j * WIDTH + i % WIDTH];
                sum += term;
                size += fabs(term);
            }
            REQUIRE(!(size < 1e38) || fabs(c[i] - sum) <= 1e-5 * size + 1e-37);
        }
    }
    tw_text_free(text);
    tw_plan_free(plan);
    tw_sparse_free(single);
}

void check_matrix(const tw_sparse *a, const tw_matmul_options *options) {
    const int64_t m = tw_sparse_rows(a), k = tw_sparse_columns(a), *pointers;
    const int32_t *columns;
    REQUIRE(tw_sparse_csr(a, &pointers, &columns, NULL) == TW_OK);
    REQUIRE(pointers[0] == 0 && pointers[m] == tw_sparse_entries(a));
    for (int64_t row = 0; row < m; row++) {
        REQUIRE(pointers[row] <= pointers[row + 1]);
        for (int64_t i = pointers[row], before = -1; i < pointers[row + 1]; before = columns[i++])
            REQUIRE(before < columns[i] && columns[i] < k);
    }
    if (m <= SMALL && k <= SMALL)
        check_product(a, options);
}
