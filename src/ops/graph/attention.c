/* Graph attention and its gradients, as sweeps. */
#include "base/memory.h"
#include "ops/graph/graph.h"
#include "ops/graph/operands.h"
#include "ops/graph/sweep.h"
#include "tensor/element.h"

typedef struct {
    const tw_sorted_edges *graph;
    tw_operands operands;
    tw_graph_attention_args args;
    tw_rows partials; /* each unit's part of the gradient at the mix */
} call;

static tw_graph_attention_args args_for(const call *c, const tw_unit *u) {
    tw_graph_attention_args a = c->args;
    a.edges = u->edges;
    a.origins = u->origins ? u->origins : c->graph->numbers;
    a.scratch = u->scratch;
    return a;
}

static void run_forward(const void *context, const tw_unit *u) {
    const tw_graph_attention_args a = args_for(context, u);
    u->kernel->attend(&a);
}

static void run_to_targets(const void *context, const tw_unit *u) {
    tw_graph_attention_args a = args_for(context, u);
    a.at.mix.data = tw_row(((const call *)context)->partials, u->number);
    u->kernel->attend_to_targets(&a);
}

static void run_to_sources(const void *context, const tw_unit *u) {
    const tw_graph_attention_args a = args_for(context, u);
    u->kernel->attend_to_sources(&a);
}

static const tw_sweep forward = {"attend", false, run_forward},
                      to_targets = {"gradient at the targets", false, run_to_targets},
                      to_sources = {"gradient at the sources", true, run_to_sources};

static tw_status take_options(call *c, const tw_graph_attention_options *options) {
    tw_graph_attention_options o = TW_GRAPH_ATTENTION_OPTIONS_INIT;
    tw_graph_attention_args *a = &c->args;
    TW_TRY(tw_take_options(&o, options, "options"));
    if (o.scoring < TW_DOT || o.scoring > TW_GATV2)
        return TW_FAIL(TW_ERROR_VALUE, "scoring: %d is no tw_scoring", (int)o.scoring);
    if (o.scoring == TW_GAT && a->depth != 1)
        return TW_FAIL(TW_ERROR_VALUE,
                       "keys has a depth of %" PRId64 ", but GAT's scores add one number a head",
                       a->depth);
    if (!(o.dropout >= 0 && o.dropout <= 1))
        return TW_FAIL(TW_ERROR_VALUE, "dropout is %g, outside 0 to 1", o.dropout);
    if (isinf((float)o.scale) || !isfinite((float)o.slope))
        return TW_FAIL(TW_ERROR_VALUE, "scale is %g and slope %g: both must be finite in f32",
                       o.scale, o.slope);
    const double usual = o.scoring == TW_DOT ? 1 / sqrt((double)tw_max(a->depth, 1)) : 1;
    a->scoring = o.scoring;
    a->scale = isnan(o.scale) ? usual : o.scale;
    a->slope = o.slope;
    a->dropout = o.dropout;
    a->seed = o.seed;
    return TW_OK;
}

static tw_tensor rows_like(int rank, int64_t second, int64_t third) {
    return (tw_tensor){.rank = rank, .shape = {0, second, third}};
}

/* The operands, or the gradients at them. */
static tw_status add_operands(call *c, const tw_graph_operands *given, bool written) {
    tw_graph_attention_args *a = &c->args;
    tw_attention_rows *rows = written ? &a->at : &a->in;
    const int64_t targets = c->graph->pattern->rows, sources = c->graph->pattern->columns;
    const tw_tensor keys = rows_like(3, a->heads, a->depth),
                    values = rows_like(3, a->heads, a->value_depth),
                    mix = rows_like(2, a->depth, 0), bias = rows_like(2, a->heads, 0);
#define OPERAND(member, ...)                                                                       \
    (tw_operand){given->member, written ? "at." #member : #member, &rows->member,                  \
                 .written = written, __VA_ARGS__}
    TW_TRY(tw_add_operand(&c->operands, OPERAND(keys), sources, &keys));
    TW_TRY(tw_add_operand(&c->operands, OPERAND(queries), targets, &keys));
    TW_TRY(tw_add_operand(&c->operands, OPERAND(values), sources, &values));
    if (a->scoring == TW_GATV2)
        TW_TRY(tw_add_operand(&c->operands, OPERAND(mix, .one_row = true), a->heads, &mix));
    if (given->bias)
        TW_TRY(tw_add_operand(&c->operands,
                              OPERAND(bias, .zeroed = written && c->graph->omits_loops),
                              c->graph->listed, &bias));
#undef OPERAND
    return TW_OK;
}

static tw_status check_heads(const tw_tensor *x, const char *name) {
    TW_TRY(tw_check_input(x, name));
    if (x->rank != 3)
        return TW_FAIL(TW_ERROR_VALUE, "%s has shape %s, but must be [nodes, heads, depth]", name,
                       tw_show_shape(x->rank, x->shape).text);
    if (tw_max(x->shape[1], 1) * tw_max(x->shape[2], 1) > TW_MAX_DEPTH)
        return TW_FAIL(TW_ERROR_LIMIT, "%s has shape %s, with rows past the limit of %d", name,
                       tw_show_shape(x->rank, x->shape).text, TW_MAX_DEPTH);
    return TW_OK;
}

/* `out` is written, or is the gradient there. */
static tw_status begin(call *c, const tw_graph *graph, const tw_graph_operands *operands,
                       tw_operand out, const tw_graph_attention_options *options) {
    TW_REQUIRE(graph);
    TW_REQUIRE(operands);
    TW_TRY(check_heads(operands->keys, "keys"));
    TW_TRY(check_heads(operands->values, "values"));
    *c = (call){&graph->sorted, .args = {.heads = operands->keys->shape[1],
                                         .depth = operands->keys->shape[2],
                                         .value_depth = operands->values->shape[2]}};
    TW_TRY(take_options(c, options));
    if ((c->args.scoring == TW_GATV2) != (operands->mix != NULL))
        return TW_FAIL(TW_ERROR_VALUE, "mix is needed for GATv2's scores, and for no others");
    TW_TRY(add_operands(c, operands, false));
    return tw_add_operand(&c->operands, out, c->graph->pattern->rows, operands->values);
}

static int64_t row_bytes_of(const call *c) {
    return c->args.heads * (c->args.depth + c->args.value_depth) *
           (int64_t)tw_dtype_size(c->operands.dtype);
}

static tw_status execute(call *c, const tw_sweep *first, const tw_sweep *second,
                         const tw_run_options *run) {
    tw_target host;
    TW_TRY(tw_take_target(NULL, &host));
    const int64_t widest = tw_max(c->args.depth, c->args.value_depth);
    tw_sweeps problem = {{first, second},
                         c->operands.dtype,
                         row_bytes_of(c),
                         .piece_bytes = widest * (int64_t)tw_dtype_size(c->operands.dtype)};
    problem.scratch_bytes = tw_graph_kernel_for(&host, &problem)->attention_scratch_bytes(&c->args);
    TW_TRY(tw_open_operands(&c->operands));
    return tw_run_sweeps(c->graph->pattern, &problem, c, run);
}

tw_status tw_graph_attention(const tw_graph *graph, const tw_graph_operands *operands,
                             const tw_tensor *out, const tw_graph_attention_options *options,
                             const tw_run_options *run) {
    call c;
    TW_TRY(begin(&c, graph, operands, (tw_operand){out, "out", &c.args.out, .written = true},
                 options));
    return tw_close_operands(&c.operands, execute(&c, &forward, NULL, run));
}

/* The notes grow with the edges, so no thread keeps them as scratch. */
static tw_status differentiate(call *c, const tw_run_options *run) {
    tw_graph_attention_args *a = &c->args;
    const tw_dtype dtype = c->operands.dtype;
    const int64_t size = (int64_t)tw_dtype_size(dtype);
    const int64_t units = tw_count_units(c->graph->pattern, row_bytes_of(c));
    const int64_t mixed = a->scoring == TW_GATV2 ? a->heads * a->depth : 0;
    a->notes.stride = 2 * a->heads * size;
    c->partials.stride = mixed * size;
    if (!(a->notes.data = tw_allocate(c->graph->pattern->entries, (size_t)a->notes.stride)) ||
        !(c->partials.data = tw_allocate(units, (size_t)c->partials.stride)))
        return TW_ERROR_MEMORY;
    tw_prefer_huge_pages(a->notes.data, c->graph->pattern->entries, (size_t)a->notes.stride);
    TW_TRY(execute(c, &to_targets, &to_sources, run));
    for (int64_t i = 0; i < mixed; i++) {
        double sum = 0;
        for (int64_t unit = 0; unit < units; unit++)
            sum += tw_get_real(tw_row(c->partials, unit), dtype, i);
        tw_set_real(a->at.mix.data, dtype, i, sum);
    }
    return TW_OK;
}

tw_status tw_graph_attention_gradient(const tw_graph *graph, const tw_graph_operands *operands,
                                      const tw_tensor *at_out, const tw_graph_operands *at,
                                      const tw_graph_attention_options *options,
                                      const tw_run_options *run) {
    TW_REQUIRE(at);
    call c;
    TW_TRY(
        begin(&c, graph, operands, (tw_operand){at_out, "at_out", .rows = &c.args.out}, options));
    if (!at->bias != !operands->bias || !at->mix != !operands->mix)
        return TW_FAIL(TW_ERROR_VALUE, "at must have a tensor for each operand, and no others");
    TW_TRY(add_operands(&c, at, true));
    const tw_status status = differentiate(&c, run);
    free(c.args.notes.data);
    free(c.partials.data);
    return tw_close_operands(&c.operands, status);
}
