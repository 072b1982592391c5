/* Aggregation and graph attention, with their gradients, on operands between guard pages. */
#include <stdlib.h>
#include <string.h>

#include "support.h"

enum { MOST = 1 << 15 }; /* elements in an operand */

static tw_dtype random_type(void) {
    return random_below(2) ? TW_F32 : TW_F64;
}

/* Mostly with contiguous rows, which kernels read in place. */
static matrix random_rows(tw_dtype dtype, int64_t rows, int64_t columns) {
    static const layout in_place[] = {BY_ROWS, PADDED, MISALIGNED};
    return random_matrix(dtype, rows, columns,
                         random_below(4) ? in_place[random_below(3)]
                                         : (layout)random_below(LAYOUTS));
}

/* The first targets get most of the edges. */
static matrix random_edges(int64_t sources, int64_t targets, int64_t count) {
    const matrix edges =
        random_matrix(random_below(2) ? TW_I32 : TW_I64, 2, count, (layout)random_below(LAYOUTS));
    for (int64_t e = 0; e < count; e++) {
        put(&edges.tensor, 0, e, (double)random_below(sources));
        put(&edges.tensor, 1, e, (double)random_below(1 + random_below(1 + random_below(targets))));
    }
    return edges;
}

static tw_graph *graph_of(const tw_tensor *edges, int64_t sources, int64_t targets) {
    const tw_graph_options options = {sizeof options, sources, targets,
                                      .remember = (int)random_below(2)};
    tw_graph *graph;
    OK(tw_graph_from_edges(edges, &options, NULL, &graph));
    return graph;
}

static tw_tensor as_vector(const matrix *column) {
    tw_tensor vector = column->tensor;
    vector.rank = 1;
    return vector;
}

static void check_and_free(matrix *x, const double *wanted) {
    const int64_t columns = x->tensor.shape[1];
    for (int64_t i = 0; i < x->tensor.shape[0] * columns; i++)
        assert_true(fabs(get(&x->tensor, i / columns, i % columns) - wanted[i]) <=
                    (x->tensor.dtype == TW_F64 ? 1e-12 : 1e-4) * (1 + fabs(wanted[i])));
    free_matrix(x);
}

/* Small whole numbers, so that terms tie. */
static void round_elements(const tw_tensor *x) {
    for (int64_t i = 0, columns = x->shape[1]; i < x->shape[0] * columns; i++)
        put(x, i / columns, i % columns, round(3 * get(x, i / columns, i % columns)));
}

static void check_aggregation(tw_reduce_op op, int64_t sources, int64_t targets, int64_t count,
                              int64_t width) {
    const tw_dtype dtype = random_type();
    const bool weighted = random_below(2), compares = op == TW_MIN || op == TW_MAX;
    matrix edges = random_edges(sources, targets, count), x = random_rows(dtype, sources, width),
           w = random_rows(dtype, count, 1), g = random_rows(dtype, targets, width),
           out = random_rows(dtype, targets, width), once = random_rows(dtype, targets, width),
           at_x = random_rows(dtype, sources, width), at_w = random_rows(dtype, count, 1);
    round_elements(&x.tensor);
    round_elements(&w.tensor);
    const tw_tensor weights = as_vector(&w), at_weights = as_vector(&at_w);
    const tw_aggregation a = {sizeof a, op, &x.tensor, .weights = weighted ? &weights : NULL};
    tw_graph *graph = graph_of(&edges.tensor, sources, targets);
    OK(tw_aggregate(graph, &a, &out.tensor, NULL));
    OK(tw_aggregate_edges(&edges.tensor, &a, &once.tensor, NULL));
    OK(tw_aggregate_gradient(graph, &a, &g.tensor, &at_x.tensor, weighted ? &at_weights : NULL,
                             NULL));

    struct {
        double out[MOST], terms[MOST], at_x[MOST], at_w[MOST]; /* `terms` share the gradient */
    } *wanted = calloc(1, sizeof *wanted);
    for (int pass = 0; pass < 2; pass++) {
        for (int64_t i = 0; i < count * width; i++) {
            const int64_t e = i / width, j = i % width, source = (int64_t)get(&edges.tensor, 0, e),
                          target = (int64_t)get(&edges.tensor, 1, e);
            const double weight = weighted ? get(&weights, e, 0) : 1,
                         term = weight * get(&x.tensor, source, j);
            double *result = &wanted->out[target * width + j],
                   *terms = &wanted->terms[target * width + j];
            if (pass == 0 && compares &&
                (*terms == 0 || (op == TW_MAX ? term > *result : term < *result))) {
                *result = term;
                *terms = 1 + (term == 0);
            } else if (pass == 0) {
                *result += op == TW_SUM    ? term
                           : op == TW_MEAN ? (term - *result) / (*terms + 1)
                                           : 0;
                *terms = op == TW_SUM ? 1 : *terms + (op == TW_MEAN || term == *result);
            } else if (!compares || term == *result) {
                wanted->at_x[source * width + j] += get(&g.tensor, target, j) / *terms * weight;
                wanted->at_w[e] += get(&g.tensor, target, j) / *terms * get(&x.tensor, source, j);
            }
        }
    }
    check_and_free(&out, wanted->out);
    check_and_free(&once, wanted->out);
    check_and_free(&at_x, wanted->at_x);
    if (weighted)
        check_and_free(&at_w, wanted->at_w);
    matrix *const rest[] = {&edges, &x, &w, &g, &at_w};
    for (int i = 0; i < TW_COUNT_OF(rest) - weighted; i++)
        free_matrix(rest[i]);
    free(wanted);
    tw_graph_free(graph);
}

TEST(every_aggregation_at_every_width) {
    static const tw_reduce_op ops[] = {TW_SUM, TW_MEAN, TW_MIN, TW_MAX};
    seed(1);
    for (int64_t width = 0; width < 200; width += 1 + width / 20)
        for (int i = 0; i < TW_COUNT_OF(ops); i++)
            check_aggregation(ops[i], 1 + random_below(20), 1 + random_below(20), random_below(60),
                              width);
    for (int i = 0; i < TW_COUNT_OF(ops); i++) {
        check_aggregation(ops[i], 0, i, 0, 3);
        check_aggregation(ops[i], MOST / 2, 500, MOST,
                          2); /* on several threads, with prefetching */
    }
}

enum { QUERIES, KEYS, VALUES, MIX, BIAS, OPERANDS };

typedef struct {
    tw_graph_attention_options options;
    int64_t heads, depth, width;
    matrix edges, in[OPERANDS], gradient;
    double out[MOST], at[OPERANDS][MOST];
} attention;

static double leaky(double x, double slope) {
    return x > 0 ? x : slope * x;
}

/* An edge's score. Its derivatives, times `by`, are added to the gradients. */
static double score_of(attention *a, int64_t e, int64_t head, double by) {
    const int64_t source = (int64_t)get(&a->edges.tensor, 0, e),
                  target = (int64_t)get(&a->edges.tensor, 1, e), row = a->heads * a->depth;
    const tw_scoring scoring = a->options.scoring;
    const double slope = a->options.slope, scale = a->options.scale;
    double score = get(&a->in[BIAS].tensor, e, head);
    for (int64_t d = 0, j = head * a->depth; d < a->depth; d++, j++) {
        const double q = get(&a->in[QUERIES].tensor, target, j),
                     k = get(&a->in[KEYS].tensor, source, j),
                     mix = get(&a->in[MIX].tensor, head, d);
        score += scale * (scoring == TW_DOT   ? q * k
                          : scoring == TW_GAT ? q + k
                                              : mix * leaky(q + k, slope));
        by *= scoring == TW_GAT && score <= 0 ? slope : 1;
        const double additive = scoring == TW_GAT ? 1 : mix * (q + k > 0 ? 1 : slope);
        a->at[QUERIES][target * row + j] += by * scale * (scoring == TW_DOT ? k : additive);
        a->at[KEYS][source * row + j] += by * scale * (scoring == TW_DOT ? q : additive);
        a->at[MIX][j] += by * scale * leaky(q + k, slope);
    }
    a->at[BIAS][e * a->heads + head] += by;
    return scoring == TW_GAT ? leaky(score, slope) : score;
}

/* The passes give the total, the result, and the gradients. */
static void attend_by_hand(attention *a, int64_t target, int64_t head) {
    const int64_t row = a->heads * a->width;
    double total = 0, *out = a->out + target * row;
    for (int pass = 0; pass < 3; pass++) {
        for (int64_t e = 0; e < a->edges.tensor.shape[1]; e++) {
            if ((int64_t)get(&a->edges.tensor, 1, e) != target)
                continue;
            const int64_t source = (int64_t)get(&a->edges.tensor, 0, e);
            const double weight = exp(score_of(a, e, head, 0));
            double at_score = 0;
            total += pass == 0 ? weight : 0;
            for (int64_t j = head * a->width; pass && j < (head + 1) * a->width; j++) {
                const double value = get(&a->in[VALUES].tensor, source, j),
                             g = pass == 2 ? get(&a->gradient.tensor, target, j) : 0;
                out[j] += pass == 1 ? weight / total * value : 0;
                a->at[VALUES][source * row + j] += weight / total * g;
                at_score += weight / total * g * (value - out[j]);
            }
            score_of(a, e, head, at_score);
        }
    }
}

static tw_tensor in_heads(const matrix *x, int64_t heads) {
    const tw_tensor *t = &x->tensor;
    const int64_t depth = t->shape[1] / heads;
    return (tw_tensor){t->data, t->dtype, 3, .shape = {t->shape[0], heads, depth},
                       .strides = {t->strides[0], depth * t->strides[1], t->strides[1]}};
}

static tw_graph_operands operands_of(const attention *a, const matrix *x, tw_tensor views[MIX]) {
    for (int i = 0; i < MIX; i++)
        views[i] = in_heads(&x[i], a->heads);
    return (tw_graph_operands){&views[QUERIES], &views[KEYS], &views[VALUES],
                               a->options.scoring == TW_GATV2 ? &x[MIX].tensor : NULL,
                               &x[BIAS].tensor};
}

static void check_attention(tw_scoring scoring, int64_t heads, int64_t count) {
    attention *a = calloc(1, sizeof *a);
    const tw_dtype dtype = random_type();
    const int64_t sources = 1 + random_below(9), targets = 1 + random_below(9);
    a->options = (tw_graph_attention_options){sizeof a->options, scoring, 0.5, .slope = 0.25};
    a->heads = heads;
    a->depth = scoring == TW_GAT ? 1 : random_below(1 + 80 / heads);
    a->width = random_below(1 + 80 / heads);
    a->edges = random_edges(sources, targets, count);
    a->gradient = random_rows(dtype, targets, heads * a->width);
    const int64_t shapes[OPERANDS][2] = {{targets, heads * a->depth},
                                         {sources, heads * a->depth},
                                         {sources, heads * a->width},
                                         {heads, a->depth},
                                         {count, heads}};
    matrix out = random_rows(dtype, targets, heads * a->width), at[OPERANDS];
    for (int i = 0; i < OPERANDS; i++) {
        a->in[i] = random_rows(dtype, shapes[i][0], shapes[i][1]);
        at[i] = random_rows(dtype, shapes[i][0], shapes[i][1]);
    }
    tw_tensor views[2][MIX];
    const tw_tensor result = in_heads(&out, heads), gradient = in_heads(&a->gradient, heads);
    const tw_graph_operands in = operands_of(a, a->in, views[0]), to = operands_of(a, at, views[1]);
    tw_graph *graph = graph_of(&a->edges.tensor, sources, targets);
    OK(tw_graph_attention(graph, &in, &result, &a->options, NULL));
    OK(tw_graph_attention_gradient(graph, &in, &gradient, &to, &a->options, NULL));
    for (int64_t i = 0; i < targets * heads; i++)
        attend_by_hand(a, i / heads, i % heads);
    check_and_free(&out, a->out);
    for (int i = 0; i < OPERANDS; i++) {
        if (i == MIX && scoring != TW_GATV2)
            free_matrix(&at[i]);
        else
            check_and_free(&at[i], a->at[i]);
        free_matrix(&a->in[i]);
    }
    free_matrix(&a->edges);
    free_matrix(&a->gradient);
    tw_graph_free(graph);
    free(a);
}

TEST(attention_with_every_scoring) {
    seed(2);
    for (int64_t heads = 1; heads < 36; heads += 1 + heads / 3)
        for (tw_scoring scoring = TW_DOT; scoring <= TW_GATV2; scoring++) {
            check_attention(scoring, heads, random_below(20));
            check_attention(scoring, heads, 100 + random_below(200)); /* rows of several chunks */
        }
}

TEST(bad_indices_and_arguments) {
    static const double bad[] = {-1, 7, INT32_MIN, INT32_MAX};
    seed(3);
    matrix x = random_rows(TW_F32, 7, 4), out = random_rows(TW_F32, 7, 4);
    tw_aggregation a = {sizeof a, TW_SUM, .x = &x.tensor};
    const double before = get(&out.tensor, 0, 0);
    for (int i = 0; i < 8; i++) {
        matrix edges = random_edges(7, 7, 20000);
        put(&edges.tensor, i % 2, i ? random_below(20000) : 19999, bad[i / 2]);
        REFUSED(tw_aggregate_edges(&edges.tensor, &a, &out.tensor, NULL), TW_ERROR_VALUE,
                i % 2 ? "out of range for 7 targets" : "out of range for 7 sources");
        free_matrix(&edges);
    }
    assert_true(get(&out.tensor, 0, 0) == before);
    const tw_tensor wraps = tw_matrix_view((int64_t[]){INT64_C(1) << 32, 0}, TW_I64, 2, 1),
                    loop = tw_matrix_view((int32_t[]){0, 0}, TW_I32, 2, 1), heads = in_heads(&x, 2),
                    result = in_heads(&out, 2);
    REFUSED(tw_aggregate_edges(&wraps, &a, &out.tensor, NULL), TW_ERROR_VALUE, "source 4294967296");
    REFUSED(tw_aggregate_edges(&x.tensor, &a, &out.tensor, NULL), TW_ERROR_TYPE, "int32 or int64");
    REFUSED(tw_aggregate_edges(&loop, &a, &x.tensor, NULL), TW_ERROR_OVERLAP, "out overlaps x");
    REFUSED(tw_aggregate_edges(&loop, &a, &result, NULL), TW_ERROR_VALUE, "must have (7, 4)");
    REFUSED(tw_aggregate(NULL, &a, &out.tensor, NULL), TW_ERROR_VALUE, "graph is NULL");
    tw_graph *graph = graph_of(&loop, 7, 7), *other;
    REFUSED(tw_graph_from_edges(&loop,
                                &(tw_graph_options){sizeof(tw_graph_options), 1, 1, .loops = 2},
                                NULL, &other),
            TW_ERROR_VALUE, "loops is 2");
    REFUSED(tw_aggregate_gradient(graph, &a, &x.tensor, NULL, &out.tensor, NULL), TW_ERROR_VALUE,
            "at_weights needs weights");
    a = (tw_aggregation){sizeof a, .op = TW_MAX};
    REFUSED(tw_aggregate_gradient(graph, &a, &x.tensor, &out.tensor, NULL, NULL), TW_ERROR_VALUE,
            "x is NULL");
    a.op = TW_PROD;
    REFUSED(tw_aggregate(graph, &a, &out.tensor, NULL), TW_ERROR_VALUE, "op must be");
    const tw_graph_operands in = {&heads, &heads, .values = &heads};
    tw_graph_attention_options options = {sizeof options, .scoring = (tw_scoring)0};
    REFUSED(tw_graph_attention(graph, &in, &result, &options, NULL), TW_ERROR_VALUE,
            "no tw_scoring");
    REFUSED(tw_graph_attention_gradient(graph, &in, &heads, &in, NULL, NULL), TW_ERROR_OVERLAP,
            "at.keys");
    REFUSED(tw_set_graph_cache(-1), TW_ERROR_VALUE, "negative");
    OK(tw_set_graph_cache(TW_GRAPH_CACHE_BYTES));
    tw_graph_free(graph);
    free_matrix(&x);
    free_matrix(&out);
}

int test_graph(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_aggregation_at_every_width),
                                       cmocka_unit_test(attention_with_every_scoring),
                                       cmocka_unit_test(bad_indices_and_arguments)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
