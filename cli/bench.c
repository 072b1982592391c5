/* tilewise bench: what sparsity buys on one matrix. */
#include <float.h>
#include <stdlib.h>

#include "cli.h"

enum { WIDTH, DTYPE, RANDOM, SPARSITY, SHOW_PLAN };

enum {
    DENSE_SIDE = 2048, /* a larger dense product runs at the rate of one this size */
    FEWEST_RUNS = 5,
    MOST_RANDOM_ELEMENTS = 1 << 28,
};
static const double TIMING_SECONDS = 0.4;

static tw_tensor random_matrix(int64_t rows, int64_t columns, double sparsity, tw_dtype dtype) {
    tw_tensor x;
    check(tw_tensor_create(TW_F64, 2, (int64_t[]){rows, columns}, &x));
    for (int64_t i = 0; i < rows * columns; i++)
        ((double *)x.data)[i] = drand48() < sparsity ? 0 : 2 * drand48() - 1;
    convert(&x, dtype);
    return x;
}

static tw_sparse *random_layer(int64_t rows, int64_t columns, double sparsity) {
    tw_tensor dense = random_matrix(rows, columns, sparsity, TW_F32);
    tw_sparse *a;
    check(tw_sparse_from_dense(&dense, &a));
    tw_tensor_free(&dense);
    return a;
}

static tw_sparse *take_matrix(const arguments *args) {
    const char *shape = args->values[RANDOM];
    if (!shape == !args->file_count || (!shape && args->values[SPARSITY]))
        fail_usage(args->command, "give either a file, or --random with its --sparsity");
    if (!shape)
        return read_sparse(args->files[0]);
    char *end;
    int64_t rows = strtoll(shape, &end, 10), columns = *end == 'x' ? strtoll(end + 1, &end, 10) : 0;
    if (*end || rows < 1 || columns < 1 || rows > MOST_RANDOM_ELEMENTS / columns)
        fail_usage(args->command,
                   "--random takes a shape such as 2048x512, of at most %d elements, "
                   "not '%s'",
                   MOST_RANDOM_ELEMENTS, shape);
    double sparsity = real_option(args, SPARSITY, 0.9);
    if (sparsity < 0 || sparsity > 1)
        fail_usage(args->command, "--sparsity is a share from 0 to 1, not %g", sparsity);
    return random_layer(rows, columns, sparsity);
}

static double element(const void *array, tw_dtype dtype, int64_t i) {
    return dtype == TW_F32 ? ((const float *)array)[i] : ((const double *)array)[i];
}

/* Every element of C, against the plain loop in f64 and the error bound of a sum. */
static void verify(const tw_sparse *a, const tw_tensor *b, const tw_tensor *c) {
    const int64_t n = b->shape[1], *pointers;
    const int32_t *columns;
    const void *values;
    const bool single = b->dtype == TW_F32;
    tw_sparse *exact;
    check(tw_sparse_cast(a, TW_F64, &exact));
    check(tw_sparse_csr(exact, &pointers, &columns, &values));
    for (int64_t row = 0; row < c->shape[0]; row++) {
        for (int64_t j = 0; j < n; j++) {
            double sum = 0, size = single ? FLT_MIN : DBL_MIN;
            for (int64_t entry = pointers[row]; entry < pointers[row + 1]; entry++) {
                double term = element(values, TW_F64, entry) *
                              element(b->data, b->dtype, columns[entry] * n + j);
                sum += term;
                size += fabs(term);
            }
            double got = element(c->data, c->dtype, row * n + j);
            double terms = (double)(pointers[row + 1] - pointers[row] + 1);
            if (isfinite(size) &&
                !(fabs(got - sum) <= terms * size * (single ? FLT_EPSILON : DBL_EPSILON)))
                fail("element (%" PRId64 ", %" PRId64 ") of the %s product is %g, but %g in f64%s",
                     row, j, tw_dtype_name(c->dtype), got, sum, single ? ": try --dtype f64" : "");
        }
    }
    tw_sparse_free(exact);
}

typedef struct {
    tw_plan *plan;
    double planning, running; /* seconds; running is the shortest of many */
} timing;

static timing time_product(const tw_sparse *a, int64_t n, tw_dtype dtype, const char *kernel) {
    tw_tensor b = random_matrix(tw_sparse_columns(a), n, 0, dtype), c;
    check(tw_tensor_create(dtype, 2, (int64_t[]){tw_sparse_rows(a), n}, &c));
    tw_matmul_options options = TW_MATMUL_OPTIONS_INIT;
    options.kernel = kernel;
    timing t = {.running = INFINITY};
    const double start = seconds_now();
    check(tw_plan_matmul(a, TW_LEFT, &b, &c, &options, &t.plan));
    double now = seconds_now();
    t.planning = now - start;
    for (int runs = 0; runs < FEWEST_RUNS || now - start < t.planning + TIMING_SECONDS; runs++) {
        double before = now;
        check(tw_run_matmul(t.plan, &b, &c, NULL, NULL));
        now = seconds_now();
        t.running = fmin(t.running, now - before);
    }
    if (!kernel)
        verify(a, &b, &c);
    tw_tensor_free(&b);
    tw_tensor_free(&c);
    return t;
}

/* Seconds for the same shape with every entry present. */
static double time_dense(int64_t rows, int64_t columns, int64_t n, tw_dtype dtype) {
    tw_sparse *part = random_layer(rows < DENSE_SIDE ? rows : DENSE_SIDE,
                                   columns < DENSE_SIDE ? columns : DENSE_SIDE, 0);
    timing t = time_product(part, n, dtype, "dense");
    double scale = (double)(rows * columns) / (double)tw_sparse_entries(part);
    tw_plan_free(t.plan);
    tw_sparse_free(part);
    return t.running * scale;
}

static void run(const arguments *args) {
    const int64_t n = integer_option(args, WIDTH, 1, 1 << 24, 256);
    const tw_dtype dtype = args->values[DTYPE] ? dtype_option(args, DTYPE) : TW_F32;
    if (dtype != TW_F32 && dtype != TW_F64)
        fail_usage(args->command, "--dtype takes f32 or f64, not '%s'", args->values[DTYPE]);
    tw_sparse *a = take_matrix(args);
    const int64_t rows = tw_sparse_rows(a), columns = tw_sparse_columns(a);
    if (!rows || !columns)
        fail("the matrix is %" PRId64 " x %" PRId64 ": there is nothing to time", rows, columns);
    const double entries = (double)tw_sparse_entries(a), elements = (double)(rows * columns);

    timing sparse = time_product(a, n, dtype, NULL);
    double dense = time_dense(rows, columns, n, dtype), gigaflops = 2e-9 * (double)n;
    printf("matrix    %" PRId64 " x %" PRId64 ", %.0f entries, %.2f%% zeros\n", rows, columns,
           entries, 100 * (1 - entries / elements));
    printf("product   n = %" PRId64 ", %s, %d threads, planned in %.3f ms\n", n,
           tw_dtype_name(dtype), tw_get_num_threads(), 1e3 * sparse.planning);
    printf("check     correct against f64\n");
    printf("sparse    %.4f ms, %.1f GFLOP/s\n", 1e3 * sparse.running,
           gigaflops * entries / sparse.running);
    printf("dense     %.4f ms, %.1f GFLOP/s%s\n", 1e3 * dense, gigaflops * elements / dense,
           rows > DENSE_SIDE || columns > DENSE_SIDE ? " (scaled up from a part of the matrix)"
                                                     : "");
    printf("speed-up  %.2fx over the dense kernel\n", dense / sparse.running);
    explain(sparse.plan, args->values[SHOW_PLAN], false, NULL);
    tw_plan_free(sparse.plan);
    tw_sparse_free(a);
}

const command bench_command = {
    .name = "bench",
    .synopsis = "A [OPTIONS]",
    .summary = "Time A B on a random B, and compare it with the dense kernel.",
    .details = "Times are the shortest of many runs. GFLOP/s counts two for each stored entry and\n"
               "column of B. The result is checked against a plain loop in f64.",
    .most_files = 1,
    .run = run,
    .options = {[WIDTH] = {"columns", 'n', "N", "columns of B (256)"},
                [DTYPE] = {"dtype", 0, "TYPE", "f32 (the default) or f64"},
                [RANDOM] = {"random", 0, "MxK", "generate A instead of reading it"},
                [SPARSITY] = {"sparsity", 0, "SHARE", "of zeros in a generated A (0.9)"},
                [SHOW_PLAN] = {"plan", 0, NULL, "print the plan too"}}};
