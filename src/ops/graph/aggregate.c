/* Neighbour aggregation and its gradients, as sweeps.
 *
 * A minimum is the negated maximum of the negated terms. Normalising, and the gradient of a mean,
 * scale each node: a first sweep leaves those scales in the shared bytes. The gradient of a maximum
 * leaves its peak rows there, and so needs nothing from the forward pass. */
#include "base/sizes.h"
#include "ops/graph/graph.h"
#include "ops/graph/operands.h"
#include "ops/graph/sweep.h"
#include "tensor/element.h"

typedef struct {
    const tw_sorted_edges *graph;
    tw_aggregation given;
    tw_operands operands;
    tw_tensor matrix_values;
    const tw_tensor *shaped;                        /* some operand with a row for each node */
    int64_t width, size;                            /* elements in a row; bytes in one */
    tw_rows x, weights, out, at_x, at_weights;      /* `out` may be the gradient there */
    char sign[sizeof(double)], one[sizeof(double)]; /* in the type of the arithmetic */
} call;

static bool compares(const call *c) {
    return c->given.op == TW_MIN || c->given.op == TW_MAX;
}

static tw_rows constant(const char *number) {
    return (tw_rows){(char *)number, 0};
}

static tw_rows scales_of(const call *c, const tw_unit *u) {
    return (tw_rows){u->shared, c->size};
}

static tw_rows peaks_of(const call *c, const tw_unit *u) {
    return (tw_rows){u->shared, 2 * c->width * c->size};
}

static int64_t number_of(const call *c, int64_t entry) {
    return c->graph->numbers ? c->graph->numbers[entry] : entry;
}

static inline double weight_of(tw_rows weights, tw_dtype dtype, double otherwise, int64_t edge) {
    return edge < 0 ? otherwise : tw_get_real(tw_row(weights, edge), dtype, 0);
}

/* Starts a kernel's arguments, with each entry weighed by its edge and its far node's scale. Edges'
 * weights are gathered into the unit's scratch. */
static tw_gather_args weigh(const call *c, const tw_unit *u, tw_gather_op op, tw_rows scales) {
    tw_gather_args a = {u->edges,
                        op,
                        c->width,
                        .weights = scales.data,
                        .node_step = scales.stride,
                        .scales = constant(c->sign)};
    if (!c->given.weights)
        return a;
    const tw_dtype dtype = c->operands.dtype;
    const tw_rows weights = c->weights;
    const double loop_weight = c->given.loop_weight;
    const int64_t *origins = u->origins, *numbers = c->graph->numbers;
    const int64_t first = a.edges.pointers[a.edges.first], end = a.edges.pointers[a.edges.end];
    char *to = u->scratch;
    for (int64_t e = first; e < end; e++) {
        const int64_t entry = origins ? origins[e] : e;
        tw_set_real(to, dtype, e - first,
                    weight_of(weights, dtype, loop_weight, numbers ? numbers[entry] : entry) *
                        tw_get_real(tw_row(scales, a.edges.indices[e]), dtype, 0));
    }
    a.weights = to;
    a.entry_step = c->size;
    a.node_step = 0;
    return a;
}

static void run_scales(const void *context, const tw_unit *u) {
    const call *c = context;
    const int64_t *pointers = u->edges.pointers;
    const bool weighted = c->given.normalize && c->given.weights;
    for (int64_t row = u->edges.first; row < u->edges.end; row++) {
        double degree = weighted ? 0 : (double)(pointers[row + 1] - pointers[row]);
        for (int64_t e = pointers[row]; weighted && e < pointers[row + 1]; e++)
            degree +=
                weight_of(c->weights, c->operands.dtype, c->given.loop_weight, number_of(c, e));
        tw_set_real(u->shared, c->operands.dtype, row,
                    degree == 0 ? 0 : 1 / (c->given.normalize ? sqrt(degree) : degree));
    }
}

static void run_gather(const void *context, const tw_unit *u) {
    const call *c = context;
    const tw_gather_op op = compares(c)              ? TW_GATHER_MAX
                            : c->given.op == TW_MEAN ? TW_GATHER_MEAN
                                                     : TW_GATHER_SUM;
    const tw_rows scales = c->given.normalize ? scales_of(c, u) : constant(c->sign);
    tw_gather_args a = weigh(c, u, op, scales);
    a.far = c->x;
    a.out = c->out;
    a.scales = scales;
    u->kernel->gather(&a);
}

static void run_peaks(const void *context, const tw_unit *u) {
    const call *c = context;
    tw_gather_args a = weigh(c, u, TW_GATHER_PEAKS, constant(c->sign));
    a.near = c->out;
    a.far = c->x;
    a.out = peaks_of(c, u);
    u->kernel->gather(&a);
}

/* Each entry's gradient takes the place of its weight in the scratch, and goes on to its edge. */
static void run_at_weights(const void *context, const tw_unit *u) {
    const call *c = context;
    tw_gather_args a =
        weigh(c, u, compares(c) ? TW_GATHER_SHARES : TW_GATHER_SUM, constant(c->sign));
    a.near = compares(c) ? peaks_of(c, u) : c->out;
    a.far = c->x;
    a.out = (tw_rows){u->scratch, c->size};
    a.scales = c->given.op == TW_MEAN ? scales_of(c, u) : constant(c->one);
    u->kernel->sample(&a);
    const int64_t first = a.edges.pointers[a.edges.first];
    for (int64_t e = first; e < a.edges.pointers[a.edges.end]; e++)
        if (number_of(c, e) >= 0)
            tw_set_real(tw_row(c->at_weights, number_of(c, e)), c->operands.dtype, 0,
                        tw_get_real(u->scratch, c->operands.dtype, e - first));
}

static void run_at_x(const void *context, const tw_unit *u) {
    const call *c = context;
    const bool scaled = c->given.normalize || c->given.op == TW_MEAN;
    tw_gather_args a = weigh(c, u, compares(c) ? TW_GATHER_SHARES : TW_GATHER_SUM,
                             scaled ? scales_of(c, u) : constant(c->sign));
    a.near = c->x;
    a.far = compares(c) ? peaks_of(c, u) : c->out;
    a.out = c->at_x;
    if (c->given.normalize)
        a.scales = scales_of(c, u);
    u->kernel->gather(&a);
}

static const tw_sweep scales = {"scales", false, run_scales},
                      gather = {"gather", false, run_gather}, peaks = {"peaks", false, run_peaks},
                      to_weights = {"gradient at the weights", false, run_at_weights},
                      to_x = {"gradient at x", true, run_at_x};

static const tw_tensor a_vector = {.rank = 1};

/* Checks the aggregation, and adds its operands. Without x, `shaped` gives the shape of a row. */
static tw_status begin(call *c, const tw_graph *graph, const tw_aggregation *aggregation,
                       const tw_tensor *shaped) {
    TW_REQUIRE(graph);
    TW_REQUIRE(aggregation);
    *c = (call){&graph->sorted, .given = TW_AGGREGATION_INIT};
    tw_aggregation *given = &c->given;
    const tw_pattern *pattern = c->graph->pattern;
    TW_TRY(tw_take_options(given, aggregation, "aggregation"));
    if (given->op != TW_SUM && given->op != TW_MEAN && !compares(c))
        return TW_FAIL(TW_ERROR_VALUE, "op must be sum, mean, min or max");
    if (given->normalize && (given->op != TW_SUM || pattern->rows != pattern->columns))
        return TW_FAIL(TW_ERROR_VALUE, "normalize needs a sum, and as many targets as sources");
    c->shaped = given->x ? given->x : shaped;
    if (given->x || !shaped || compares(c))
        TW_TRY(tw_add_operand(&c->operands, (tw_operand){given->x, "x", .rows = &c->x},
                              pattern->columns, given->x));
    if (!given->weights && graph->matrix) {
        c->matrix_values =
            tw_tensor_view(graph->matrix->values, graph->matrix->dtype, 1, &pattern->entries);
        given->weights = &c->matrix_values;
    }
    if (!given->weights)
        return TW_OK;
    return tw_add_operand(&c->operands,
                          (tw_operand){given->weights, "weights", .rows = &c->weights},
                          c->graph->listed, &a_vector);
}

static tw_status execute(call *c, tw_sweeps problem, const tw_run_options *run) {
    const tw_dtype dtype = c->operands.dtype;
    tw_pattern *pattern = c->graph->pattern;
    c->size = (int64_t)tw_dtype_size(dtype);
    c->width = 1;
    for (int axis = 1; axis < c->shaped->rank; axis++)
        c->width *= c->shaped->shape[axis];
    tw_set_real(c->one, dtype, 0, 1);
    tw_set_real(c->sign, dtype, 0, c->given.op == TW_MIN ? -1 : 1);
    problem.dtype = dtype;
    problem.scratch_bytes_an_entry = c->given.weights ? c->size : 0;
    const bool has_peaks = problem.sweeps[0] == &peaks;
    if (!tw_multiply(c->width, (1 + has_peaks) * c->size, &problem.row_bytes) ||
        problem.row_bytes > (INT64_MAX >> 8) / (pattern->rows + 1))
        return TW_FAIL(TW_ERROR_LIMIT, "x has rows of %" PRId64 " elements: too many", c->width);
    problem.piece_bytes = c->width * c->size;
    if (problem.sweeps[0])
        problem.shared_bytes = pattern->rows * (has_peaks ? problem.row_bytes : c->size);
    tw_status status = tw_open_operands(&c->operands);
    if (status == TW_OK)
        status = tw_run_sweeps(pattern, &problem, c, run);
    return tw_close_operands(&c->operands, status);
}

tw_status tw_aggregate(const tw_graph *graph, const tw_aggregation *aggregation,
                       const tw_tensor *out, const tw_run_options *run) {
    call c;
    TW_TRY(begin(&c, graph, aggregation, NULL));
    TW_TRY(tw_add_operand(&c.operands, (tw_operand){out, "out", &c.out, .written = true},
                          c.graph->pattern->rows, c.shaped));
    return execute(&c, (tw_sweeps){.sweeps = {c.given.normalize ? &scales : NULL, &gather}}, run);
}

tw_status tw_aggregate_edges(const tw_tensor *edges, const tw_aggregation *aggregation,
                             const tw_tensor *out, const tw_run_options *run) {
    TW_REQUIRE(aggregation);
    tw_aggregation given = TW_AGGREGATION_INIT;
    TW_TRY(tw_take_options(&given, aggregation, "aggregation"));
    TW_TRY(tw_check_input(given.x, "x"));
    TW_TRY(tw_check_output(out, "out"));
    TW_TRY(tw_check_input(edges, "edge_index"));
    TW_TRY(tw_check_apart(out, "out", edges, "edge_index"));
    if (!given.x->rank || !out->rank)
        return TW_FAIL(TW_ERROR_VALUE, "x and out must have a row for each node, not be scalars");
    const tw_graph_options options = {.sources = given.x->shape[0], .targets = out->shape[0]};
    tw_graph *graph;
    TW_TRY(tw_make_graph(edges, &options, given.weights != NULL, run, &graph));
    const tw_status status = tw_aggregate(graph, &given, out, run);
    tw_graph_free(graph);
    return status;
}

tw_status tw_aggregate_gradient(const tw_graph *graph, const tw_aggregation *aggregation,
                                const tw_tensor *at_out, const tw_tensor *at_x,
                                const tw_tensor *at_weights, const tw_run_options *run) {
    TW_REQUIRE(at_out);
    call c;
    TW_TRY(begin(&c, graph, aggregation, at_weights ? NULL : at_out));
    const tw_pattern *pattern = c.graph->pattern;
    if (at_weights && (c.given.normalize || !c.given.weights))
        return TW_FAIL(TW_ERROR_VALUE, "at_weights needs weights that are not normalized");
    TW_TRY(tw_add_operand(&c.operands, (tw_operand){at_out, "at_out", .rows = &c.out},
                          pattern->rows, c.shaped));
    if (at_x)
        TW_TRY(tw_add_operand(&c.operands, (tw_operand){at_x, "at_x", &c.at_x, .written = true},
                              pattern->columns, c.shaped));
    if (at_weights)
        TW_TRY(tw_add_operand(&c.operands,
                              (tw_operand){at_weights, "at_weights", &c.at_weights, .written = true,
                                           .zeroed = c.graph->omits_loops},
                              c.graph->listed, &a_vector));
    const bool scaled = c.given.normalize || c.given.op == TW_MEAN;
    const tw_sweep *first = compares(&c) ? &peaks : scaled ? &scales : NULL;
    return execute(
        &c, (tw_sweeps){.sweeps = {first, at_weights ? &to_weights : NULL, at_x ? &to_x : NULL}},
        run);
}
