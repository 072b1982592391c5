/* The parsers. What they accept is then used. */
#include <sys/mman.h>
#include <unistd.h>

#include "fuzz.h"

static const char *as_file(input in) {
    static char path[32];
    static int file;
    if (!*path) {
        file = memfd_create("input", 0);
        snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    }
    REQUIRE(ftruncate(file, 0) == 0 && pwrite(file, in.bytes, in.count, 0) == (ssize_t)in.count);
    return path;
}

/* A matrix's shares hold as many rows and entries as it does. */
static void check_shares(const char *path, const tw_sparse *a, int axis) {
    enum { PARTS = 2 };
    tw_file_share share = {.parts = PARTS, .axis = axis};
    tw_read_options options = TW_READ_OPTIONS_INIT;
    options.share = &share;
    int64_t entries = 0, whole = 0;
    for (; share.part < PARTS; share.part++) {
        tw_sparse *part = NULL;
        tw_tensor dense = {0};
        if (accepted(tw_sparse_read(path, &options, &part))) {
            entries += tw_sparse_entries(part);
            whole++;
        }
        accepted(tw_tensor_read(path, &options, &dense));
        tw_sparse_free(part);
        tw_tensor_free(&dense);
    }
    REQUIRE(!a || whole < PARTS || entries == tw_sparse_entries(a));
}

void fuzz_matrix(input in) {
    const char *path = as_file(in);
    tw_sparse *a = NULL;
    tw_tensor dense = {0};
    if (accepted(tw_sparse_read(path, NULL, &a)))
        check_matrix(a, NULL);
    if (accepted(tw_tensor_read(path, NULL, &dense)) && a && dense.rank == 2)
        REQUIRE(dense.shape[0] == tw_sparse_rows(a) && dense.shape[1] == tw_sparse_columns(a));
    check_shares(path, a, (int)(in.count % 2));
    tw_sparse_free(a);
    tw_tensor_free(&dense);
}

enum { SIDE = 8 };

/* Positive definite. */
static tw_tensor example(void) {
    static float a[SIDE][SIDE];
    for (int i = 0; i < SIDE; i++)
        a[i][i] = 4, a[i][SIDE - 1 - i] = 1;
    return tw_matrix_view(a, TW_F32, SIDE, SIDE);
}

static void check_example(const tw_matmul_options *options) {
    const tw_tensor dense = example();
    tw_sparse *a;
    REQUIRE(tw_sparse_from_dense(&dense, &a) == TW_OK);
    check_matrix(a, options);
    tw_partition_score score;
    if (options && options->partition &&
        accepted(tw_score_partition(a, options->partition, NULL, &score)))
        REQUIRE(0 <= score.cut && score.cut <= SIDE);
    tw_sparse_free(a);
}

static void check_other_planners(const tw_target *target) {
    float result[SIDE][SIDE] = {0};
    const tw_tensor a = example(), sums = tw_matrix_view(result, TW_F32, 1, SIDE),
                    factor = tw_matrix_view(result, TW_F32, SIDE, SIDE);
    const tw_reduction r = {sizeof r, TW_SUM, 0, 1, &a, &sums, NAN, 0, NULL, NULL};
    const tw_factoring f = {sizeof f, TW_LOWER, &a, &factor, NULL, NULL, NULL, NULL};
    const tw_reduce_options reducing = {sizeof reducing, target, -1, 0};
    const tw_cholesky_options factoring = {sizeof factoring, target, 0, 0, 0};
    tw_plan *plans[2] = {0};
    if (accepted(tw_plan_reduce(&r, 1, &reducing, &plans[0])) &&
        accepted(tw_run_reduce(plans[0], &a, &sums, NULL)))
        REQUIRE(result[0][0] == 5 && result[0][SIDE - 1] == 5);
    if (accepted(tw_plan_cholesky(&f, &factoring, &plans[1])) &&
        accepted(tw_run_cholesky(plans[1], &f, NULL)))
        REQUIRE(fabs(result[SIDE - 1][0] - 0.5) < 1e-6);
    tw_plan_free(plans[0]);
    tw_plan_free(plans[1]);
}

void fuzz_target(input in) {
    tw_matmul_options options = TW_MATMUL_OPTIONS_INIT;
    tw_target *target, *again;
    char *text;
    if (!accepted(tw_target_open(as_file(in), &target)))
        return;
    REQUIRE(tw_target_describe(target, TW_JSON, &text) == TW_OK);
    REQUIRE(tw_target_open(as_file((input){(uint8_t *)text, strlen(text)}), &again) == TW_OK);
    options.target = target;
    check_example(&options);
    check_other_planners(target);
    tw_text_free(text);
    tw_target_free(target);
    tw_target_free(again);
}

void fuzz_findings(input in) {
    if (accepted(tw_findings_load(as_file(in))))
        check_example(NULL);
    else
        REQUIRE(tw_get_planning_counts().findings == 0);
    tw_findings_clear();
}

void fuzz_partition(input in) {
    tw_tensor partition;
    tw_target *target;
    if (!accepted(tw_partition_read(as_file(in), &partition)))
        return;
    REQUIRE(tw_target_open("ipu-mk2", &target) == TW_OK);
    tw_matmul_options options = TW_MATMUL_OPTIONS_INIT;
    options.partition = &partition;
    options.target = target;
    check_example(&options);
    tw_target_free(target);
    tw_tensor_free(&partition);
}
