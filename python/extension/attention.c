/* Softmax and attention. */
#include "bridge.h"

static PyObject *softmax(PyObject *Py_UNUSED(module), PyObject *args) {
    tw_sparse *scores, *result = NULL;
    double scale;
    if (!PyArg_ParseTuple(args, "O&d", take_sparse, &scores, &scale))
        return NULL;
    tw_status status;
    WITHOUT_GIL(status, tw_softmax(scores, scale, NULL, &result));
    return give_sparse(status, result);
}

static PyObject *softmax_gradient(PyObject *Py_UNUSED(module), PyObject *args) {
    tw_sparse *weights, *gradient, *result = NULL;
    double scale;
    if (!PyArg_ParseTuple(args, "O&O&d", take_sparse, &weights, take_sparse, &gradient, &scale))
        return NULL;
    tw_status status;
    WITHOUT_GIL(status, tw_softmax_gradient(weights, gradient, scale, NULL, &result));
    return give_sparse(status, result);
}

/* A plan, or a layout with its options. */
typedef struct {
    tw_plan *plan;
    optional_array layout, bias;
    tw_attention_options options;
} attender;

static int take_attender(PyObject *object, void *into) {
    attender *by = into;
    by->plan = NULL;
    by->options = (tw_attention_options)TW_ATTENTION_OPTIONS_INIT;
    if (!PyTuple_Check(object))
        return take_plan(object, &by->plan);
    tw_attention_options *o = &by->options;
    by->bias.tensor = NULL;
    const int taken =
        PyArg_ParseTuple(object, "O&(LLpd)|O&", take_optional, &by->layout, &o->block_rows,
                         &o->block_columns, &o->causal, &o->scale, take_optional, &by->bias);
    o->bias = by->bias.tensor;
    return taken;
}

static PyObject *attention(PyObject *Py_UNUSED(module), PyObject *args) {
    attender by;
    tw_tensor q, k, v, out;
    tw_run_options run = TW_RUN_OPTIONS_INIT;
    if (!PyArg_ParseTuple(args, "O&O&O&O&O&|O&", take_attender, &by, take_input, &q, take_input, &k,
                          take_input, &v, take_output, &out, take_run_options, &run))
        return NULL;
    tw_status status;
    WITHOUT_GIL(status, by.plan
                            ? tw_run_attention(by.plan, &q, &k, &v, &out, &run)
                            : tw_attention(&q, &k, &v, by.layout.tensor, &out, &by.options, &run));
    return give_none(status);
}

static PyObject *attention_gradient(PyObject *Py_UNUSED(module), PyObject *args) {
    attender by = {0};
    tw_tensor q, k, v, gradient, at[3];
    if (!PyArg_ParseTuple(args, "O&O&O&O&O&O&O&O&", take_attender, &by, take_input, &q, take_input,
                          &k, take_input, &v, take_input, &gradient, take_output, &at[0],
                          take_output, &at[1], take_output, &at[2]))
        return NULL;
    tw_status status;
    WITHOUT_GIL(status, tw_attention_gradient(&q, &k, &v, by.layout.tensor, &gradient, &at[0],
                                              &at[1], &at[2], &by.options, NULL));
    return give_none(status);
}

static PyObject *plan_attention(PyObject *Py_UNUSED(module), PyObject *args) {
    attender by = {0};
    tw_tensor q, k, v, out;
    if (!PyArg_ParseTuple(args, "O&O&O&O&O&O&", take_attender, &by, take_input, &q, take_input, &k,
                          take_input, &v, take_input, &out, take_target, &by.options.target))
        return NULL;
    tw_plan *plan = NULL;
    tw_status status;
    WITHOUT_GIL(status, tw_plan_attention(&q, &k, &v, by.layout.tensor, &out, &by.options, &plan));
    return give_plan(status, plan);
}

PyMethodDef attention_methods[] = {{"softmax", softmax, METH_VARARGS, NULL},
                                   {"softmax_gradient", softmax_gradient, METH_VARARGS, NULL},
                                   {"attention", attention, METH_VARARGS, NULL},
                                   {"attention_gradient", attention_gradient, METH_VARARGS, NULL},
                                   {"plan_attention", plan_attention, METH_VARARGS, NULL},
                                   {0}};
