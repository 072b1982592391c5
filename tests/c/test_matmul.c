/* Products through the public calls: examples, seeded random problems, threads and refusals. */
#include <jansson.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "support.h"
#include "tensor/element.h"

static tw_tensor vector_of(const double *x, int64_t length) {
    return tw_tensor_view(x, TW_F64, 1, &length);
}

static void multiply_once(tw_sparse *a, tw_side side, tw_tensor b, tw_tensor c,
                          const tw_epilogue *e) {
    OK(tw_matmul(a, side, &b, &c, e, NULL));
    tw_sparse_free(a);
}

TEST(worked_examples) {
    double c[2] = {NAN, NAN};
    multiply_once(small_csr(1, 2, (int32_t[]){0, 2}, (int32_t[]){1, 1}, (double[]){2, 3}), TW_LEFT,
                  vector_of((double[]){10, 100}, 2), vector_of(c, 1), NULL);
    assert_true(c[0] == 500);

    static const int32_t unsorted[] = {3, 0, 1, 2}; /* in read-only memory */
    static const double values[] = {4, 1, 2, 3};
    multiply_once(small_csr(1, 4, (int32_t[]){0, 4}, unsorted, values), TW_LEFT,
                  vector_of((double[]){1, 10, 100, 1000}, 4), vector_of(c, 1), NULL);
    assert_true(c[0] == 4321);

    multiply_once(small_csr(2, 1, (int32_t[]){0, 1, 2}, (int32_t[]){0, 0}, (double[]){5, 6}),
                  TW_RIGHT, tw_matrix_view((double[]){1, 2, 3, 4}, TW_F64, 2, 2),
                  tw_matrix_view(c, TW_F64, 2, 1), NULL);
    assert_true(c[0] == 17 && c[1] == 39);

    tw_epilogue e = TW_EPILOGUE_INIT;
    e.alpha = 2;
    e.beta = 0.5;
    c[0] = 10;
    multiply_once(small_csr(1, 1, (int32_t[]){0, 1}, (int32_t[]){0}, (double[]){2}), TW_LEFT,
                  vector_of((double[]){3}, 1), vector_of(c, 1), &e);
    assert_true(c[0] == 17);

    c[0] = c[1] = NAN;
    multiply_once(small_csr(2, 1, (int32_t[]){0, 0, 0}, NULL, NULL), TW_LEFT,
                  vector_of((double[]){3}, 1), vector_of(c, 2), NULL);
    assert_true(c[0] == 0 && c[1] == 0);
}

static int64_t random_length(int64_t most) {
    return random_below(12) ? 1 + random_below(1 + random_below(most)) : 0;
}

static int64_t maybe_pinned(int64_t most) {
    return most > 0 && random_below(3) == 0 ? 1 + random_below(most) : 0;
}

TEST(random_problems) {
    static const char *const kernels[] = {NULL, NULL, "sparse", "direct", "dense"};
    static const double densities[] = {0, 0.01, 0.05, 0.2, 0.6, 1};
    enum { TRIALS = 700 };
    int planned = 0;
    tw_target *ipu;
    OK(tw_target_open("ipu-mk2", &ipu));
    for (int trial = 0; trial < TRIALS; trial++) {
        seed(trial);
        const int64_t m = random_length(300), k = random_length(300), n = random_length(150);
        const tw_dtype dtype = (tw_dtype)(TW_F32 + random_below(4));
        tw_sparse *a =
            random_sparse(m, k, densities[random_below(6)], (pattern_kind)random_below(PATTERNS));
        matrix b = random_matrix(dtype, k, n, (layout)random_below(LAYOUTS));
        matrix c = random_matrix(dtype, m, n, (layout)random_below(LAYOUTS));
        matrix bias = random_matrix(dtype, m, 1, (layout)random_below(LAYOUTS));
        tw_tensor vector = bias.tensor;
        vector.rank = 1;
        const tw_epilogue e = {sizeof e,
                               random_below(2) ? 1 : random_real(),
                               random_below(2) ? 0 : random_real(),
                               random_below(2) ? NULL : &vector,
                               random_below(2) ? -INFINITY : 0,
                               .max = random_below(4) ? INFINITY : 0.5};
        tw_matmul_options options = TW_MATMUL_OPTIONS_INIT;
        options.kernel = kernels[random_below(5)];
        options.n_split = maybe_pinned(tw_min(n, 4));
        options.bands = maybe_pinned(tw_min(k, 9));
        options.panel = maybe_pinned(100);
        options.block_rows = maybe_pinned(100);
        options.passes = maybe_pinned(tw_min(n, 3));
        options.k_split = options.bands || random_below(4) ? 0 : tw_min(k, 2);
        options.block_size = random_below(4) ? 0 : 4 << random_below(3);
        options.target = dtype != TW_F64 && random_below(8) == 0 ? ipu : NULL;
        OK(tw_set_num_threads(2 + (int)random_below(4) - !options.k_split));
        planned += check_product(a, random_below(2) ? TW_LEFT : TW_RIGHT, &b.tensor, &c.tensor,
                                 random_below(2) ? &e : NULL, &options);
        free_matrix(&b);
        free_matrix(&c);
        free_matrix(&bias);
        tw_sparse_free(a);
    }
    OK(tw_set_num_threads(0));
    tw_target_free(ipu);
    assert_true(planned > TRIALS * 3 / 4);
}

typedef struct {
    const tw_plan *plan;
    const tw_tensor *b;
    matrix c;
    tw_run_options run;
    tw_status status;
} runner;

static void *run_plan(void *context) {
    runner *r = context;
    r->status = tw_run_matmul(r->plan, r->b, &r->c.tensor, NULL, &r->run);
    return NULL;
}

TEST(a_shared_plan_gives_the_same_bits_on_any_threads) {
    enum { M = 400, K = 300, N = 70, RUNNERS = 4 };
    seed(2);
    tw_sparse *a = random_sparse(M, K, 0.2, POWER_LAW);
    matrix b = random_matrix(TW_F32, K, N, BY_ROWS);
    const tw_tensor c = tw_matrix_view(NULL, TW_F32, M, N);
    tw_plan *plan;
    OK(tw_set_num_threads(6));
    OK(tw_plan_matmul(a, TW_LEFT, &b.tensor, &c, NULL, &plan));
    OK(tw_set_num_threads(0));
    tw_sparse_free(a);
    runner runners[RUNNERS];
    pthread_t threads[RUNNERS];
    for (int i = 0; i < RUNNERS; i++) {
        runners[i] = (runner){plan, &b.tensor, random_matrix(TW_F32, M, N, BY_ROWS),
                              TW_RUN_OPTIONS_INIT, TW_OK};
        runners[i].run.threads = i + 1;
        assert_int_equal(pthread_create(&threads[i], NULL, run_plan, &runners[i]), 0);
    }
    for (int i = 0; i < RUNNERS; i++) {
        pthread_join(threads[i], NULL);
        OK(runners[i].status);
        assert_memory_equal(runners[i].c.tensor.data, runners[0].c.tensor.data, runners[0].c.bytes);
    }
    for (int i = 0; i < RUNNERS; i++)
        free_matrix(&runners[i].c);
    free_matrix(&b);
    tw_plan_free(plan);
}

static int64_t planned_figure(const tw_sparse *a, int64_t n, const char *key) {
    const tw_tensor b = tw_matrix_view(NULL, TW_F32, tw_sparse_columns(a), n);
    const tw_tensor c = tw_matrix_view(NULL, TW_F32, tw_sparse_rows(a), n);
    tw_plan *plan;
    char *text;
    OK(tw_plan_matmul(a, TW_LEFT, &b, &c, NULL, &plan));
    OK(tw_plan_describe(plan, TW_JSON, &text));
    json_t *report = json_loads(text, 0, NULL);
    assert_true(json_is_integer(json_object_get(report, key)));
    int64_t figure = json_integer_value(json_object_get(report, key));
    json_decref(report);
    tw_text_free(text);
    tw_plan_free(plan);
    return figure;
}

TEST(plans_are_small_and_scratch_does_not_grow_with_n) {
    static const double densities[] = {0.004, 0.03, 0.15, 0.3, 0.9};
    seed(3);
    for (int i = 0; i < PATTERNS * TW_COUNT_OF(densities); i++) {
        tw_sparse *a =
            random_sparse(700, 500, densities[i / PATTERNS], (pattern_kind)(i % PATTERNS));
        const int64_t csr_bytes = 8 * tw_sparse_entries(a) + 4 * (tw_sparse_rows(a) + 1);
        for (int64_t n = 1; n <= 1024; n *= 4)
            assert_in_range(planned_figure(a, n, "plan_bytes"), 1, 2 * csr_bytes);
        assert_in_range(planned_figure(a, 1 << 30, "scratch_bytes"), 1, 4 << 20);
        tw_sparse_free(a);
    }
}

TEST(measured_traced_and_drawn_plans) {
    seed(5);
    tw_sparse *a = random_sparse(90, 120, 0.2, POWER_LAW);
    matrix b = random_matrix(TW_F32, 120, 20, BY_COLUMNS),
           c = random_matrix(TW_F32, 90, 20, BY_ROWS);
    tw_matmul_options options = TW_MATMUL_OPTIONS_INIT;
    options.effort = TW_MEASURE;
    options.trace = 1;
    for (options.bands = 0; options.bands < 6; options.bands += 4) {
        assert_true(check_product(a, TW_LEFT, &b.tensor, &c.tensor, NULL, &options));
        tw_plan *plan;
        OK(tw_plan_matmul(a, TW_LEFT, &b.tensor, &c.tensor, &options, &plan));
        for (tw_notation notation = TW_TEXT; notation <= TW_SVG; notation++) {
            char *text;
            OK(tw_plan_describe(plan, notation, &text));
            assert_non_null(strstr(text, notation == TW_SVG ? "Bands" : "measured_seconds"));
            tw_text_free(text);
        }
        tw_plan_free(plan);
    }
    assert_int_equal(tw_get_planning_counts().findings, 2);
    tw_findings_clear();
    free_matrix(&b);
    free_matrix(&c);
    tw_sparse_free(a);
}

TEST(a_small_job_stays_on_one_tile) {
    tw_sparse *a = random_sparse(16, 16, 0.2, UNIFORM);
    OK(tw_set_num_threads(8));
    assert_int_equal(planned_figure(a, 8, "tiles_used"), 1);
    OK(tw_set_num_threads(0));
    tw_sparse_free(a);
}

TEST(bad_operands_are_refused) {
    double x[24] = {0};
    tw_sparse *a = random_sparse(3, 4, 1, UNIFORM);
    const tw_tensor b = tw_matrix_view(x, TW_F64, 4, 2), c = tw_matrix_view(x + 8, TW_F64, 3, 2);
    tw_tensor bad = tw_matrix_view(x + 7, TW_F64, 3, 2);
    REFUSED(tw_matmul(a, TW_LEFT, &b, &bad, NULL, NULL), TW_ERROR_OVERLAP, "dense operand");
    REFUSED(tw_matmul(a, TW_LEFT, &bad, &c, NULL, NULL), TW_ERROR_VALUE, "(3, 4) by shape (3, 2)");
    REFUSED(tw_matmul(a, TW_LEFT, &b, &b, NULL, NULL), TW_ERROR_VALUE, "output has shape (4, 2)");
    REFUSED(tw_matmul(NULL, TW_LEFT, &b, &c, NULL, NULL), TW_ERROR_VALUE, "NULL");
    REFUSED(tw_matmul(a, TW_LEFT, NULL, &c, NULL, NULL), TW_ERROR_VALUE, "NULL");
    REFUSED(tw_matmul(a, 0, &b, &c, NULL, NULL), TW_ERROR_VALUE, "side");
    bad = tw_matrix_view(x + 8, TW_I32, 3, 2);
    REFUSED(tw_matmul(a, TW_LEFT, &b, &bad, NULL, NULL), TW_ERROR_TYPE, "int32");
    bad = c;
    bad.strides[0] = 0;
    REFUSED(tw_matmul(a, TW_LEFT, &b, &bad, NULL, NULL), TW_ERROR_VALUE, "overlap each other");

    tw_epilogue e = TW_EPILOGUE_INIT;
    bad = vector_of(x + 16, 2);
    e.bias = &bad;
    REFUSED(tw_matmul(a, TW_LEFT, &b, &c, &e, NULL), TW_ERROR_VALUE, "bias has shape (2,)");
    e = (tw_epilogue){sizeof e, 1, 0, NULL, 1, .max = 0};
    REFUSED(tw_matmul(a, TW_LEFT, &b, &c, &e, NULL), TW_ERROR_VALUE, "clamp");
    tw_run_options run = {sizeof run, .workspace = x + 16, .workspace_bytes = 8};
    REFUSED(tw_matmul(a, TW_LEFT, &b, &c, NULL, &run), TW_ERROR_VALUE, "workspace");

    tw_plan *plan;
    tw_matmul_options options = TW_MATMUL_OPTIONS_INIT;
    options.kernel = "fastest";
    REFUSED(tw_plan_matmul(a, TW_LEFT, &b, &c, &options, &plan), TW_ERROR_VALUE,
            "no kernel \"fastest\"");
    options = (tw_matmul_options){.size = sizeof options, .bands = 5};
    REFUSED(tw_plan_matmul(a, TW_LEFT, &b, &c, &options, &plan), TW_ERROR_VALUE, "bands is 5");
    OK(tw_plan_matmul(a, TW_LEFT, &b, &c, NULL, &plan));
    const tw_tensor b1 = vector_of(x, 4), c1 = vector_of(x + 8, 3);
    REFUSED(tw_run_matmul(plan, &b1, &c1, NULL, NULL), TW_ERROR_VALUE, "plan is for n = 2");
    tw_plan *layer;
    OK(tw_plan_layer(a, NULL, &layer));
    REFUSED(tw_run_matmul(layer, &b1, &c1, NULL, NULL), TW_ERROR_VALUE, "use tw_run_layer");
    tw_plan_free(layer);
    tw_plan_free(plan);
    tw_sparse_free(a);
}

/* One row of x w^T, with the epilogue's alpha, scale and bias. */
static double before_gating(const tw_sparse *w, const tw_tensor *x, const tw_epilogue *e,
                            int64_t token, int64_t row) {
    const int64_t *pointers;
    const int32_t *columns;
    const void *values;
    OK(tw_sparse_csr(w, &pointers, &columns, &values));
    double sum = 0;
    for (int64_t entry = pointers[row]; entry < pointers[row + 1]; entry++)
        sum += tw_get_real(values, tw_sparse_dtype(w), entry) * get(x, token, columns[entry]);
    return e->alpha * (e->scale ? get(e->scale, row, 0) : 1) * sum +
           (e->bias ? get(e->bias, row, 0) : 0);
}

static void check_gated(const tw_sparse *w, const tw_plan *plan, int64_t tokens) {
    const tw_dtype dtype = tw_sparse_dtype(w);
    const int64_t outputs = tw_sparse_rows(w) / 2;
    matrix x = random_matrix(dtype, tokens, tw_sparse_columns(w), (layout)random_below(LAYOUTS));
    matrix y = random_matrix(dtype, tokens, outputs, (layout)random_below(LAYOUTS));
    matrix residual = random_matrix(dtype, tokens, outputs, (layout)random_below(LAYOUTS));
    matrix bias = random_matrix(dtype, 2 * outputs, 1, PADDED),
           scale = random_matrix(dtype, 2 * outputs, 1, BY_ROWS);
    tw_tensor vectors[] = {bias.tensor, scale.tensor};
    vectors[0].rank = vectors[1].rank = 1;
    tw_epilogue e = TW_EPILOGUE_INIT;
    e.alpha = random_below(3) ? 1 : -0.5;
    e.bias = random_below(2) ? &vectors[0] : NULL;
    e.scale = random_below(3) ? NULL : &vectors[1];
    e.residual = random_below(3) ? NULL : &residual.tensor;
    e.activation = TW_SILU;
    OK(tw_run_layer(plan, &x.tensor, &y.tensor, &e, NULL));
    const double tolerance = dtype == TW_F64 ? 1e-12 : dtype == TW_F32 ? 1e-4 : 0.02;
    for (int64_t i = 0; i < tokens * outputs; i++) {
        const int64_t token = i / outputs, row = i % outputs;
        const double own = before_gating(w, &x.tensor, &e, token, 2 * row) +
                           (e.residual ? get(e.residual, token, row) : 0);
        const double wanted =
            own / (1 + exp(-own)) * before_gating(w, &x.tensor, &e, token, 2 * row + 1);
        assert_true(fabs(get(&y.tensor, token, row) - wanted) <= tolerance * (1 + fabs(wanted)));
    }
    e.gate = &residual.tensor;
    REFUSED(tw_run_layer(plan, &x.tensor, &y.tensor, &e, NULL), TW_ERROR_VALUE, "no gate besides");
    matrix *const all[] = {&x, &y, &residual, &bias, &scale};
    for (int i = 0; i < TW_COUNT_OF(all); i++)
        free_matrix(all[i]);
}

TEST(a_gated_layer_multiplies_pairs_of_rows) {
    static const tw_dtype types[] = {TW_F32, TW_F64, TW_F16, TW_BF16};
    tw_layer_options options = TW_LAYER_OPTIONS_INIT;
    tw_plan *plan;
    options.gated = 1;
    seed(9);
    for (int i = 0; i < 24; i++) {
        tw_sparse *given = random_sparse(2 + 2 * random_below(150), 1 + random_below(60), 0.3,
                                         (pattern_kind)random_below(PATTERNS)),
                  *w;
        OK(tw_sparse_cast(given, types[i % 4], &w));
        options.width = i % 3 * i % 17;
        OK(tw_plan_layer(w, &options, &plan));
        check_gated(w, plan, 1);
        check_gated(w, plan, 1 + random_below(i % 5 ? 40 : 200));
        tw_plan_free(plan);
        tw_sparse_free(w);
        tw_sparse_free(given);
    }
    tw_sparse *odd = random_sparse(3, 4, 0.5, UNIFORM);
    REFUSED(tw_plan_layer(odd, &options, &plan), TW_ERROR_VALUE, "in pairs, but w has 3");
    options.axes = 1;
    REFUSED(tw_plan_layer(odd, &options, &plan), TW_ERROR_VALUE, "cannot be gated");
    tw_sparse_free(odd);
}

TEST(a_matrix_serves_many_widths_from_its_cache) {
    seed(4);
    tw_sparse *a = random_sparse(40, 50, 0.3, UNIFORM);
    for (int64_t n = 1; n < 300; n += 1 + n / 9) {
        matrix b = random_matrix(TW_F64, 50, n, BY_ROWS), c = random_matrix(TW_F64, 40, n, BY_ROWS);
        matrix checked = random_matrix(TW_F64, 40, n, BY_ROWS);
        OK(tw_matmul(a, TW_LEFT, &b.tensor, &c.tensor, NULL, NULL));
        assert_true(check_product(a, TW_LEFT, &b.tensor, &checked.tensor, NULL, NULL));
        for (int64_t i = 0; i < 40 * n; i++)
            assert_true(fabs(get(&c.tensor, i / n, i % n) - get(&checked.tensor, i / n, i % n)) <
                        1e-13);
        free_matrix(&b);
        free_matrix(&c);
        free_matrix(&checked);
    }
    tw_sparse_free(a);
}

int test_matmul(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(worked_examples),
        cmocka_unit_test(random_problems),
        cmocka_unit_test(a_shared_plan_gives_the_same_bits_on_any_threads),
        cmocka_unit_test(plans_are_small_and_scratch_does_not_grow_with_n),
        cmocka_unit_test(measured_traced_and_drawn_plans),
        cmocka_unit_test(a_small_job_stays_on_one_tile),
        cmocka_unit_test(bad_operands_are_refused),
        cmocka_unit_test(a_gated_layer_multiplies_pairs_of_rows),
        cmocka_unit_test(a_matrix_serves_many_widths_from_its_cache)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
