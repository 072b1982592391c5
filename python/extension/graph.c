/* Graphs, aggregation and graph attention. */
#include "bridge.h"

DEFINE_HANDLE(graph)

static PyObject *graph_from_edges(PyObject *Py_UNUSED(module), PyObject *args) {
    tw_tensor edges;
    tw_graph_options o = TW_GRAPH_OPTIONS_INIT;
    if (!PyArg_ParseTuple(args, "O&LLLpp", take_input, &edges, &o.sources, &o.targets, &o.loops,
                          &o.keep_loops, &o.remember))
        return NULL;
    tw_graph *graph = NULL;
    tw_status status;
    WITHOUT_GIL(status, tw_graph_from_edges(&edges, &o, NULL, &graph));
    return give_graph(status, graph);
}

static PyObject *graph_from_sparse(PyObject *Py_UNUSED(module), PyObject *capsule) {
    tw_sparse *a;
    if (!take_sparse(capsule, &a))
        return NULL;
    tw_graph *graph = NULL;
    tw_status status;
    WITHOUT_GIL(status, tw_graph_from_sparse(a, &graph));
    return give_graph(status, graph);
}

static PyObject *set_graph_cache(PyObject *Py_UNUSED(module), PyObject *number) {
    long long bytes;
    return PyArg_Parse(number, "L", &bytes) ? give_none(tw_set_graph_cache(bytes)) : NULL;
}

static PyObject *graph_counts(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    const tw_graph_counts counts = tw_get_graph_counts();
    return Py_BuildValue("{sLsL}", "sorted", (long long)counts.sorted, "recognised",
                         (long long)counts.recognised);
}

typedef struct {
    tw_aggregation aggregation;
    optional_array x, weights;
} terms;

static int take_terms(PyObject *tuple, void *into) {
    terms *t = into;
    tw_aggregation *a = &t->aggregation;
    *a = (tw_aggregation)TW_AGGREGATION_INIT;
    if (!PyArg_ParseTuple(tuple, "iO&O&dp", &a->op, take_optional, &t->x, take_optional,
                          &t->weights, &a->loop_weight, &a->normalize))
        return 0;
    a->x = t->x.tensor;
    a->weights = t->weights.tensor;
    return 1;
}

/* Over a graph, or an edge list. */
static PyObject *aggregate(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *over;
    tw_graph *graph = NULL;
    tw_tensor edges, out;
    terms t;
    if (!PyArg_ParseTuple(args, "OO&O&", &over, take_terms, &t, take_output, &out) ||
        !(view_array(over, false, &edges) || take_graph(over, &graph)))
        return NULL;
    tw_status status;
    WITHOUT_GIL(status, graph ? tw_aggregate(graph, &t.aggregation, &out, NULL)
                              : tw_aggregate_edges(&edges, &t.aggregation, &out, NULL));
    return give_none(status);
}

static PyObject *aggregate_gradient(PyObject *Py_UNUSED(module), PyObject *args) {
    tw_graph *graph;
    terms t;
    tw_tensor at_out;
    optional_array at_x, at_weights;
    if (!PyArg_ParseTuple(args, "O&O&O&O&O&", take_graph, &graph, take_terms, &t, take_input,
                          &at_out, take_optional, &at_x, take_optional, &at_weights))
        return NULL;
    tw_status status;
    WITHOUT_GIL(status, tw_aggregate_gradient(graph, &t.aggregation, &at_out, at_x.tensor,
                                              at_weights.tensor, NULL));
    return give_none(status);
}

typedef struct {
    tw_graph_operands operands;
    optional_array arrays[5];
} heads;

static int take_heads(PyObject *tuple, void *into) {
    heads *h = into;
    optional_array *a = h->arrays;
    if (!PyArg_ParseTuple(tuple, "O&O&O&O&O&", take_optional, a, take_optional, a + 1,
                          take_optional, a + 2, take_optional, a + 3, take_optional, a + 4))
        return 0;
    h->operands =
        (tw_graph_operands){a[0].tensor, a[1].tensor, a[2].tensor, a[3].tensor, a[4].tensor};
    return 1;
}

/* With a last argument, `out` is the gradient at the result, and that receives the operands'. */
static PyObject *graph_attention(PyObject *Py_UNUSED(module), PyObject *args) {
    tw_graph *graph;
    tw_graph_attention_options o = TW_GRAPH_ATTENTION_OPTIONS_INIT;
    heads in, at;
    tw_tensor out;
    at.operands.values = NULL;
    if (!PyArg_ParseTuple(args, "O&O&(idddK)O&|O&", take_graph, &graph, take_heads, &in, &o.scoring,
                          &o.scale, &o.slope, &o.dropout, &o.seed, take_input, &out, take_heads,
                          &at))
        return NULL;
    tw_status status;
    WITHOUT_GIL(status,
                at.operands.values
                    ? tw_graph_attention_gradient(graph, &in.operands, &out, &at.operands, &o, NULL)
                    : tw_graph_attention(graph, &in.operands, &out, &o, NULL));
    return give_none(status);
}

PyMethodDef graph_methods[] = {{"graph_from_edges", graph_from_edges, METH_VARARGS, NULL},
                               {"graph_from_sparse", graph_from_sparse, METH_O, NULL},
                               {"set_graph_cache", set_graph_cache, METH_O, NULL},
                               {"graph_counts", graph_counts, METH_NOARGS, NULL},
                               {"aggregate", aggregate, METH_VARARGS, NULL},
                               {"aggregate_gradient", aggregate_gradient, METH_VARARGS, NULL},
                               {"graph_attention", graph_attention, METH_VARARGS, NULL},
                               {0}};
