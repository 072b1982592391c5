/* Every public call that can fail, short of memory. Operands are small whole numbers, so results
 * are exact whichever plan is made. */
#include <stdio.h>
#include <string.h>

#include "folder.h"
#include "scarce.h"

enum { SIDE = 48, WIDTH = 20, BLOCK = 8, BLOCKS = SIDE / BLOCK };

static float pattern[SIDE][SIDE], operand[SIDE * SIDE], result[SIDE * SIDE];
static bool mask[BLOCKS][BLOCKS];
static tw_target *machine; /* NULL, or five tiles without caches */

static tw_tensor view(const float *data, int64_t rows, int64_t columns) {
    return tw_matrix_view(data, TW_F32, rows, columns);
}

static void take_result(void) {
    outcome(result, sizeof result);
    memset(result, 0, sizeof result);
}

static void take_text(char *text) {
    outcome(text, strlen(text));
    tw_text_free(text);
}

static void take_matrix(tw_sparse *a) {
    const int64_t *pointers;
    const int32_t *columns;
    const void *values;
    RETRIED(tw_sparse_csr(a, &pointers, &columns, &values));
    outcome(pointers, (size_t)(tw_sparse_rows(a) + 1) * sizeof *pointers);
    outcome(columns, (size_t)tw_sparse_entries(a) * sizeof *columns);
    outcome(values, (size_t)tw_sparse_entries(a) * tw_dtype_size(tw_sparse_dtype(a)));
    tw_sparse_free(a);
}

static void take_tensor(tw_tensor *x) {
    outcome(x->data, (size_t)(x->shape[0] * x->strides[0]));
    tw_tensor_free(x);
}

static void take_plan(tw_plan *plan) {
    for (tw_notation notation = TW_TEXT; notation <= TW_SVG; notation++) {
        char *text;
        RETRIED(tw_plan_describe(plan, notation, &text));
        take_text(text);
    }
    tw_plan_free(plan);
}

static tw_sparse *example(void) {
    const tw_tensor dense = view(*pattern, SIDE, SIDE);
    tw_sparse *a;
    RETRIED(tw_sparse_from_dense(&dense, &a));
    return a;
}

static void conversions(void) {
    static int64_t outer[SIDE * SIDE], inner[SIDE * SIDE], positions[SIDE * SIDE];
    tw_sparse *a = example(), *turned, *b;
    for (tw_format format = TW_CSR; format <= TW_BSR; format++) {
        tw_sparse_arrays s = {format, SIDE,   SIDE,  2,     3,     tw_sparse_entries(a),
                              TW_I64, TW_F32, outer, inner, result};
        RETRIED(tw_sparse_transpose(a, &turned));
        if (format == TW_BSR)
            RETRIED(tw_sparse_count_blocks(turned, 2, 3, &s.count));
        RETRIED(tw_sparse_to_arrays(turned, &s));
        RETRIED(tw_sparse_from_arrays(&s, positions, &b));
        take_matrix(b);
        take_matrix(turned);
    }
    const tw_tensor values = tw_tensor_view(operand, TW_F32, 1, (int64_t[]){tw_sparse_entries(a)}),
                    dense = view(result, SIDE, SIDE),
                    blocks = tw_matrix_view(mask, TW_BOOL, BLOCKS, BLOCKS);
    RETRIED(tw_sparse_transpose(a, &turned));
    RETRIED(tw_sparse_with_values(turned, &values, &b));
    RETRIED(tw_sparse_to_dense(b, &dense));
    RETRIED(tw_sparse_scatter(b, &dense));
    take_matrix(b);
    RETRIED(tw_sparse_cast(turned, TW_BF16, &b));
    take_matrix(b);
    const tw_blocks s = {sizeof s, SIDE, SIDE, BLOCK, BLOCK, &blocks, &dense, TW_F64, TW_LOWER};
    RETRIED(tw_sparse_from_mask(&s, &b));
    take_matrix(b);
    tw_tensor copy;
    RETRIED(tw_tensor_create(TW_F16, 2, dense.shape, &copy));
    RETRIED(tw_tensor_copy(&dense, &copy));
    take_tensor(&copy);
    take_result();
    tw_sparse_free(turned);
    tw_sparse_free(a);
}

static void read_back(const char *path) {
    tw_read_options options = TW_READ_OPTIONS_INIT;
    for (int shared = 0; shared < 2; shared++) {
        tw_file_share share = {.part = 1, .parts = 2};
        tw_sparse *a;
        tw_tensor x;
        options.share = shared ? &share : NULL;
        RETRIED(tw_sparse_read(path, &options, &a));
        take_matrix(a);
        RETRIED(tw_tensor_read(path, &options, &x));
        take_tensor(&x);
    }
}

static void reading(void) {
    static const char *const names[] = {"sparse.mtx.gz", "array.mtx", "a.smtx", "a.npy"};
    for (int i = 0; i < TW_COUNT_OF(names); i++)
        read_back(names[i]);
}

static void take_file(const char *path) {
    static char bytes[1 << 16];
    FILE *file = fopen(path, "rb");
    outcome(bytes, fread(bytes, 1, sizeof bytes, file));
    fclose(file);
}

static void writing(void) {
    const tw_tensor x = view(operand, 3, 5), turned = tw_tensor_transpose(&x);
    tw_sparse *a = example();
    RETRIED(tw_sparse_write("sparse.mtx.gz", a));
    take_file("sparse.mtx.gz");
    RETRIED(tw_sparse_write("a.npy", a));
    take_file("a.npy");
    RETRIED(tw_tensor_write("array.mtx", &turned));
    take_file("array.mtx");
    remove("a.smtx");
    RETRIED(tw_check_destination("a.smtx", NULL));
    RETRIED(tw_bytes_write("a.smtx", "old", 3));
    RETRIED(tw_text_write("a.smtx", "2, 4, 3\n0 1 3\n2 0 3\n"));
    take_file("a.smtx");
    tw_sparse_free(a);
}

static void targets(void) {
    tw_target *target;
    char *text;
    double cycles[2];
    RETRIED(tw_set_num_threads(2));
    RETRIED(tw_target_open("host", &target));
    RETRIED(tw_target_describe(target, TW_JSON, &text));
    write_text("target.json", text);
    take_text(text);
    tw_target_free(target);
    RETRIED(tw_target_open("target.json", &target));
    RETRIED(tw_target_describe(target, TW_TEXT, &text));
    take_text(text);
    RETRIED(tw_balanced_reduction_cycles(target, TW_SUM, TW_F32, 2, 100, 0, cycles, cycles + 1));
    outcome(cycles, sizeof cycles);
    tw_target_free(target);
}

static void products(void) {
    const tw_tensor b = view(operand, SIDE, WIDTH), c = view(result, SIDE, WIDTH),
                    x = view(operand, WIDTH, SIDE), y = view(result, WIDTH, SIDE);
    tw_sparse *a = example();
    RETRIED(tw_matmul(a, TW_LEFT, &b, &c, NULL, NULL));
    take_result();
    tw_epilogue epilogue = TW_EPILOGUE_INIT;
    epilogue.residual = &x;
    epilogue.norm = &(tw_norm)TW_NORM_INIT;
    RETRIED(tw_matmul(a, TW_RIGHT, &x, &y, &epilogue, NULL));
    RETRIED(tw_normalize(&x, &y, NULL, NULL));
    take_result();
    const int64_t batch[] = {2, SIDE, WIDTH / 2};
    const tw_tensor bs = tw_tensor_view(b.data, b.dtype, 3, batch),
                    cs = tw_tensor_view(c.data, c.dtype, 3, batch);
    const tw_sparse *const each[] = {a, a};
    RETRIED(tw_matmul_each(each, 2, TW_LEFT, &bs, &cs, NULL, NULL));
    take_result();
    RETRIED(tw_sparse_expect_any_width(a));
    RETRIED(tw_matmul(a, TW_RIGHT, &x, &y, NULL, NULL));
    take_result();
    tw_sparse_free(a);
}

/* Enough products to pay for a plan, and then for one of their own width. */
static void earned_plans(void) {
    tw_sparse *a = example();
    const tw_run_options checked = {sizeof checked, .check = &(tw_check){0}};
    for (int i = 0; i < 8; i++) {
        const tw_tensor x = view(operand, WIDTH + (i > 1), SIDE),
                        y = view(result, WIDTH + (i > 1), SIDE);
        RETRIED(tw_matmul(a, TW_RIGHT, &x, &y, NULL, i ? &checked : NULL));
        take_result();
    }
    tw_sparse_free(a);
}

static void borrowed_arrays(void) {
    int32_t pointers[] = {0, 1, 2}, indices[] = {1, 0};
    const tw_tensor b = view(operand, 2, WIDTH), c = view(result, 2, WIDTH);
    for (tw_format format = TW_CSR; format <= TW_BSR; format++) {
        const tw_sparse_arrays a = {format, 2,      2,        1,       1,      2,
                                    TW_I32, TW_F32, pointers, indices, operand};
        RETRIED(tw_matmul_arrays(&a, TW_LEFT, &b, &c, NULL, NULL));
        take_result();
    }
}

static void quantized(void) {
    const tw_tensor b = view(operand, SIDE, WIDTH), c = view(result, SIDE, WIDTH);
    tw_sparse *a = example(), *transposed, *rounded, *given, *narrow;
    RETRIED(tw_sparse_transpose(a, &transposed));
    RETRIED(tw_sparse_quantize(transposed, &rounded));
    RETRIED(tw_matmul(rounded, TW_LEFT, &b, &c, NULL, NULL));
    take_result();
    const int8_t *bytes;
    assert_true(tw_sparse_quantized(rounded, &bytes, NULL));
    const tw_tensor values = tw_tensor_view(bytes, TW_I8, 1, (int64_t[]){tw_sparse_entries(a)});
    RETRIED(tw_sparse_with_quantized(a, &values, NULL, &given));
    RETRIED(tw_sparse_cast(given, TW_F16, &narrow));
    tw_plan *plan;
    tw_sparse *back;
    RETRIED(tw_plan_layer(narrow, NULL, &plan));
    RETRIED(tw_layer_weight(plan, &back));
    tw_plan_free(plan);
    take_matrix(back);
    take_matrix(narrow);
    take_matrix(given);
    take_matrix(rounded);
    tw_sparse_free(transposed);
    tw_sparse_free(a);
}

static void layers(void) {
    const tw_tensor x = tw_tensor_view(operand, TW_F32, 3, (int64_t[]){2, SIDE / 3, WIDTH + 2}),
                    y = tw_tensor_view(result, TW_F32, 3, (int64_t[]){2, SIDE, WIDTH}),
                    vector = tw_tensor_view(operand, TW_F32, 1, (int64_t[]){SIDE}),
                    folded = view(result, 2, SIDE);
    tw_layer_options layer = TW_LAYER_OPTIONS_INIT;
    layer.axes = 1;
    layer.kernel[0] = 3;
    tw_sparse *a = example(), *back;
    tw_plan *plan;
    double gain;
    RETRIED(tw_predict_layer(a, &layer, &gain));
    outcome(&gain, sizeof gain);
    RETRIED(tw_plan_layer(a, &layer, &plan));
    tw_sparse_free(a);
    RETRIED(tw_run_layer(plan, &x, &y, NULL, NULL));
    take_result();
    RETRIED(tw_layer_weight(plan, &back));
    take_matrix(back);
    tw_plan_free(plan);
    RETRIED(tw_fold_batch_norm(&vector, &vector, NULL, NULL, &folded));
    take_result();
}

static tw_matmul_options options = TW_MATMUL_OPTIONS_INIT;

static void planned_product(void) {
    const tw_tensor b = view(operand, SIDE, WIDTH), c = view(result, SIDE, WIDTH);
    const tw_run_options checked = {sizeof checked, .check = &(tw_check){0}};
    tw_sparse *a = example();
    tw_plan *plan;
    RETRIED(tw_plan_matmul(a, TW_LEFT, &b, &c, &options, &plan));
    RETRIED(tw_run_matmul(plan, &b, &c, NULL, &checked));
    take_result();
    if (options.trace) /* a report makes most of the allocations, and all kinds share its code */
        take_plan(plan);
    else
        tw_plan_free(plan);
    tw_sparse_free(a);
}

static void measuring(void) {
    tw_findings_clear();
    const tw_tensor b = view(operand, SIDE, 1), c = view(result, SIDE, 1);
    tw_matmul_options measured = TW_MATMUL_OPTIONS_INIT;
    measured.effort = TW_MEASURE;
    measured.kernel = "dense";
    tw_sparse *a = example();
    tw_plan *plan;
    RETRIED(tw_plan_matmul(a, TW_LEFT, &b, &c, &measured, &plan));
    RETRIED(tw_run_matmul(plan, &b, &c, NULL, NULL));
    take_result();
    tw_plan_free(plan);
    tw_sparse_free(a);
}

static void saved_findings(void) {
    RETRIED(tw_findings_save("findings.json"));
    take_file("findings.json");
    tw_findings_clear();
    RETRIED(tw_findings_load("findings.json"));
}

/* It is slow, and the next telling makes the call again, so a failure is not retried. */
static void calibration(void) {
    tw_target *target;
    let_allocations_fail();
    if (!ran_short(tw_calibrate(0.001, &target), "tw_calibrate"))
        tw_target_free(target);
}

static void partitions(void) {
    tw_sparse *a = example();
    tw_tensor parts, again;
    tw_partition_score score;
    RETRIED(tw_partition(a, 3, NULL, &parts));
    RETRIED(tw_partition_write("parts", &parts));
    RETRIED(tw_partition_read("parts", &again));
    RETRIED(tw_score_partition(a, &again, NULL, &score));
    RETRIED(tw_hypergraph_write("hypergraph", a, NULL));
    outcome(&score.cut, sizeof score.cut);
    take_file("hypergraph");
    take_tensor(&parts);
    take_tensor(&again);
    tw_sparse_free(a);
}

static void sampled(void) {
    const tw_tensor x = view(operand, SIDE, WIDTH), y = view(operand, WIDTH, SIDE);
    tw_sparse *a = example(), *scores, *weights, *gradient;
    tw_plan *plan;
    RETRIED(tw_sddmm(a, &x, &y, TW_F32, 1, NULL, &scores));
    RETRIED(tw_softmax(scores, 0.125, NULL, &weights));
    RETRIED(tw_softmax_gradient(weights, scores, 0.125, NULL, &gradient));
    take_matrix(scores);
    take_matrix(weights);
    take_matrix(gradient);
    const tw_tensor xs = tw_tensor_view(x.data, x.dtype, 3, (int64_t[]){2, SIDE, WIDTH / 2}),
                    ys = tw_tensor_view(y.data, y.dtype, 3, (int64_t[]){2, WIDTH / 2, SIDE});
    const tw_sparse *const each[] = {a, a};
    tw_sparse *sampled_each[2];
    RETRIED(tw_sddmm_each(each, 2, &xs, &ys, TW_F32, 1, NULL, sampled_each));
    take_matrix(sampled_each[0]);
    take_matrix(sampled_each[1]);
    RETRIED(tw_plan_sddmm(a, &x, &y, TW_F64, &options, &plan));
    RETRIED(tw_run_sddmm(plan, &x, &y, 2, NULL, &scores));
    take_matrix(scores);
    take_plan(plan);
    tw_sparse_free(a);
}

static void attention(void) {
    const tw_tensor q = view(operand, SIDE, WIDTH), out = view(result, SIDE, WIDTH),
                    blocks = tw_matrix_view(mask, TW_BOOL, BLOCKS, BLOCKS);
    tw_plan *plan;
    RETRIED(tw_attention(&q, &q, &q, &blocks, &out, NULL, NULL));
    take_result();
    tw_tensor at[3];
    for (int i = 0; i < 3; i++)
        at[i] = tw_matrix_view((char *)out.data + i * out.strides[0] * (SIDE / 3), out.dtype,
                               SIDE / 3, WIDTH);
    const tw_tensor few = view(operand, SIDE / 3, WIDTH);
    RETRIED(tw_attention_gradient(&few, &few, &few, NULL, &few, at, at + 1, at + 2, NULL, NULL));
    take_result();
    RETRIED(tw_plan_attention(&q, &q, &q, &blocks, &out, NULL, &plan));
    RETRIED(tw_run_attention(plan, &q, &q, &q, &out, NULL));
    take_result();
    take_plan(plan);
}

static void reductions(void) {
    const tw_tensor x = view(operand, SIDE, SIDE), out = view(result, 1, SIDE),
                    tiles = tw_matrix_view((int32_t[]){0, 1, 2, 3, 4, 0}, TW_I32, 3, 2);
    const tw_reduce_options staged = {sizeof staged, machine, 1, 0};
    tw_reduction r = {sizeof r, TW_SUM, 0, 1, &x, &out, NAN, 0, NULL, NULL};
    tw_plan *plan;
    RETRIED(tw_reduce(&r, 1, NULL));
    take_result();
    tw_sparse *a = example(), *scaled;
    const tw_tensor diagonal = tw_tensor_view(result, TW_F32, 1, (int64_t[]){SIDE});
    RETRIED(tw_sparse_scale(a, &x, 0, 0, &scaled));
    RETRIED(tw_sparse_diagonal(scaled, 0, &diagonal));
    take_result();
    r.op = TW_MAX;
    RETRIED(tw_sparse_reduce(scaled, &r, NULL));
    take_result();
    tw_sparse_free(scaled);
    tw_sparse_free(a);
    r.op = TW_SUM;
    r.placement = &tiles;
    RETRIED(tw_plan_reduce(&r, 1, &staged, &plan));
    RETRIED(tw_run_reduce(plan, &x, &out, NULL));
    take_result();
    take_plan(plan);
}

static void factors(void) {
    static float definite[SIDE][SIDE], lower[SIDE * SIDE];
    for (int i = 0; i < SIDE; i++)
        definite[i][i] = 4;
    const tw_tensor a = view(*definite, SIDE, SIDE), l = view(lower, SIDE, SIDE),
                    b = view(operand, SIDE, 2), x = view(result, SIDE, 2),
                    logdet = tw_tensor_view(result + 2 * SIDE, TW_F32, 0, NULL);
    const tw_factoring f = {sizeof f, TW_LOWER, &a, &l, NULL, NULL, &b, &x};
    const tw_cholesky_options dealt = {sizeof dealt, machine, 16, TW_DEALT, 1};
    tw_plan *plan;
    tw_tensor input;
    RETRIED(tw_cholesky(&f, NULL));
    take_result();
    RETRIED(tw_solve_triangular(&l, TW_LOWER, &b, &x, NULL, NULL));
    take_result();
    RETRIED(tw_cho_solve(&l, TW_LOWER, &b, &x, NULL));
    RETRIED(tw_cho_logdet(&l, &logdet, NULL));
    take_result();
    const tw_tensor square = view(result, SIDE, SIDE), points = view(operand, 2, SIDE),
                    each = tw_tensor_view(result, TW_F32, 1, (int64_t[]){2});
    const tw_gaussian gaussian = {sizeof gaussian, TW_LOWER, 0, &a, &points};
    RETRIED(tw_inverse_positive(&a, TW_LOWER, &square, NULL));
    take_result();
    RETRIED(tw_cho_inverse(&l, TW_LOWER, &square, NULL));
    take_result();
    RETRIED(tw_mahalanobis_squared(&gaussian, &points, &each, NULL));
    take_result();
    RETRIED(tw_gaussian_logpdf(&gaussian, &points, &each, NULL));
    take_result();
    RETRIED(tw_plan_cholesky(&f, &dealt, &plan));
    RETRIED(tw_create_cholesky_input(plan, &input));
    RETRIED(tw_run_cholesky(plan, &f, NULL));
    take_result();
    take_plan(plan);
    tw_tensor_free(&input);
}

static void dense_products(void) {
    const tw_tensor a = view(*pattern, SIDE, SIDE), b = view(operand, SIDE, WIDTH),
                    c = view(result, SIDE, WIDTH);
    tw_plan *plan;
    RETRIED(tw_gemm(&a, &b, &c, 2, 0, NULL));
    take_result();
    RETRIED(tw_plan_gemm(&a, &b, &c, &(tw_gemm_options){sizeof(tw_gemm_options), machine, NULL, 1},
                         &plan));
    RETRIED(tw_run_gemm(plan, &a, &b, &c, 2, 0, NULL));
    take_result();
    take_plan(plan);
}

/* The operands are transposed, so that each is copied. */
static void graphs(void) {
    enum { EDGES = 200, HEADS = 2, DEPTH = 3, ROW = HEADS * DEPTH, ALL = SIDE * ROW };
    int32_t ends[2][EDGES];
    for (int i = 0; i < 2 * EDGES; i++)
        ends[i % 2][i / 2] = (int32_t)(i * i % 53 % SIDE);
    tw_tensor rows[5];
    for (int i = 0; i < 5; i++) {
        const tw_tensor stored = tw_tensor_view(i ? result + (i - 1) * ALL : operand, TW_F32, 3,
                                                (int64_t[]){DEPTH, HEADS, SIDE});
        rows[i] = tw_tensor_transpose(&stored);
    }
    const tw_tensor edges = tw_matrix_view(ends, TW_I32, 2, EDGES), *x = rows,
                    weights = tw_tensor_view(operand, TW_F32, 1, (int64_t[]){EDGES}),
                    at_weights = tw_tensor_view(result + 4 * ALL, TW_F32, 1, (int64_t[]){EDGES}),
                    mix = view(operand, HEADS, DEPTH), at_mix = view(result, HEADS, DEPTH),
                    dense = view(pattern[0], SIDE, SIDE);
    const tw_graph_options remembered = {sizeof remembered, SIDE, SIDE, SIDE, .remember = 1};
    const tw_aggregation greatest = {sizeof greatest, TW_MAX, x, .weights = &weights};
    const tw_graph_attention_options how = {sizeof how, TW_GATV2, 1, 0.5, 0.5, 1};
    const tw_graph_operands in = {x, x, x, .mix = &mix},
                            at = {rows + 2, rows + 3, rows + 4, .mix = &at_mix};
    tw_graph *graph;
    RETRIED(tw_aggregate_edges(&edges, &greatest, rows + 1, NULL));
    RETRIED(tw_graph_from_edges(&edges, &remembered, NULL, &graph));
    RETRIED(tw_aggregate_gradient(graph, &greatest, x, rows + 2, &at_weights, NULL));
    RETRIED(tw_graph_attention(graph, &in, rows + 3, &how, NULL));
    take_result();
    RETRIED(tw_graph_attention_gradient(graph, &in, x, &at, &how, NULL));
    take_result();
    tw_graph_free(graph);
    RETRIED(tw_set_graph_cache(TW_GRAPH_CACHE_BYTES));
    tw_sparse *a, *transpose;
    RETRIED(tw_sparse_from_dense(&dense, &a));
    RETRIED(tw_sparse_transpose(a, &transpose));
    RETRIED(tw_graph_from_sparse(transpose, &graph));
    tw_sparse_free(a);
    tw_sparse_free(transpose);
    const tw_aggregation sum = {sizeof sum, TW_SUM, .x = x};
    RETRIED(tw_aggregate(graph, &sum, rows + 1, NULL));
    take_result();
    tw_graph_free(graph);
}

static void story(void **state) {
    tell_with_each_failure((void (*)(void)) * state, 1);
}

/* Each telling times real products, for a good part of a second. */
TEST(calibration_in_part) {
    tell_with_each_failure(calibration, 83);
}

/* The time grows with the square of a story's allocations, so the traced search is a short one. */
TEST(products_of_every_kind) {
    const tw_matmul_options kinds[] = {
        {.kernel = "direct"},
        {.kernel = "dense"},
        {.target = machine, .n_split = 1, .k_split = 1, .bands = 1, .trace = 1},
        {.block_size = 4},
        {.target = machine, .bands = 4, .k_split = 2},
        {.target = machine, .strips = TW_ROW_STRIPS},
        {.target = machine, .strips = TW_COLUMN_STRIPS}};
    for (int i = 0; i < TW_COUNT_OF(kinds); i++) {
        options = kinds[i];
        options.size = sizeof options;
        options.reorder = 1;
        tell_with_each_failure(planned_product, 1);
    }
    options = (tw_matmul_options)TW_MATMUL_OPTIONS_INIT;
}

static int begin(void **state) {
    char *text;
    seed(1);
    for (int i = 0; i < SIDE * SIDE; i++) {
        pattern[i / SIDE][i % SIDE] = random_below(8) ? 0 : (float)(1 + i % 3);
        operand[i] = (float)random_below(4);
        mask[i / BLOCKS % BLOCKS][i % BLOCKS] = random_below(2);
    }
    const int failed = enter_folder(state);
    OK(tw_target_open("host", &machine)); /* hwloc looks once, and does not check its allocations */
    tw_target_free(machine);
    OK(tw_target_open("ipu-mk2", &machine));
    OK(tw_target_describe(machine, TW_JSON, &text));
    char *tiles = strstr(text, "1472");
    memset(tiles, ' ', 3);
    tiles[3] = '5';
    write_text("five.json", text);
    tw_text_free(text);
    tw_target_free(machine);
    OK(tw_target_open("five.json", &machine));
    return failed;
}

static int end(void **state) {
    tw_target_free(machine);
    return remove_folder(state);
}

#define STORY(name)                                                                                \
    { #name, story, NULL, NULL, (void *)(name) }

int main(int count, char **words) {
    if (count > 1)
        cmocka_set_test_filter(words[1]);
    const struct CMUnitTest tests[] = {STORY(conversions),
                                       STORY(writing),
                                       STORY(reading),
                                       STORY(targets),
                                       STORY(products),
                                       STORY(layers),
                                       cmocka_unit_test(products_of_every_kind),
                                       STORY(measuring),
                                       STORY(saved_findings),
                                       cmocka_unit_test(calibration_in_part),
                                       STORY(partitions),
                                       STORY(sampled),
                                       STORY(attention),
                                       STORY(reductions),
                                       STORY(factors),
                                       STORY(dense_products),
                                       STORY(graphs),
                                       STORY(earned_plans),
                                       STORY(borrowed_arrays),
                                       STORY(quantized)};
    return cmocka_run_group_tests(tests, begin, end);
}
