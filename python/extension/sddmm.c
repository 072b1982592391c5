/* Sampled products, softmax and attention. */
#include "bridge.h"

/* By a pattern, or by a plan. */
static PyObject *sddmm(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *by;
    tw_tensor x, y;
    tw_dtype dtype;
    double scale;
    tw_run_options run;
    tw_sparse *a = NULL, *result = NULL;
    tw_plan *plan = NULL;
    if (!PyArg_ParseTuple(args, "OO&O&idO&", &by, take_input, &x, take_input, &y, &dtype, &scale,
                          take_run_options, &run) ||
        !(PyCapsule_IsValid(by, "plan") ? take_plan(by, &plan) : take_sparse(by, &a)))
        return NULL;
    tw_status status;
    WITHOUT_GIL(status, plan ? tw_run_sddmm(plan, &x, &y, scale, &run, &result)
                             : tw_sddmm(a, &x, &y, dtype, scale, &run, &result));
    return give_sparse(status, result);
}

static PyObject *plan_sddmm(PyObject *Py_UNUSED(module), PyObject *args) {
    tw_sparse *a;
    tw_tensor x, y;
    int transposed_y;
    tw_dtype dtype;
    planner_options options;
    if (!PyArg_ParseTuple(args, "O&O&O&piO&", take_sparse, &a, take_layout, &x, take_layout, &y,
                          &transposed_y, &dtype, take_planner_options, &options))
        return NULL;
    if (transposed_y)
        y = tw_tensor_transpose(&y);
    tw_plan *plan = NULL;
    tw_status status;
    WITHOUT_GIL(status, tw_plan_sddmm(a, &x, &y, dtype, &options.options, &plan));
    return give_plan(status, plan);
}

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
    tw_tensor layout;
    tw_attention_options options;
} attender;

static int take_attender(PyObject *object, void *into) {
    attender *by = into;
    by->plan = NULL;
    by->options = (tw_attention_options)TW_ATTENTION_OPTIONS_INIT;
    if (!PyTuple_Check(object))
        return take_plan(object, &by->plan);
    return PyArg_ParseTuple(object, "O&(LLpd)", take_input, &by->layout, &by->options.block_rows,
                            &by->options.block_columns, &by->options.causal, &by->options.scale);
}

static PyObject *attention(PyObject *Py_UNUSED(module), PyObject *args) {
    attender by;
    tw_tensor q, k, v, out;
    if (!PyArg_ParseTuple(args, "O&O&O&O&O&", take_attender, &by, take_input, &q, take_input, &k,
                          take_input, &v, take_output, &out))
        return NULL;
    tw_status status;
    WITHOUT_GIL(status, by.plan ? tw_run_attention(by.plan, &q, &k, &v, &out, NULL)
                                : tw_attention(&q, &k, &v, &by.layout, &out, &by.options, NULL));
    return give_none(status);
}

static PyObject *plan_attention(PyObject *Py_UNUSED(module), PyObject *args) {
    attender by = {0};
    tw_tensor q, k, v, out;
    if (!PyArg_ParseTuple(args, "O&O&O&O&O&", take_attender, &by, take_input, &q, take_input, &k,
                          take_input, &v, take_input, &out))
        return NULL;
    tw_plan *plan = NULL;
    tw_status status;
    WITHOUT_GIL(status, tw_plan_attention(&q, &k, &v, &by.layout, &out, &by.options, &plan));
    return give_plan(status, plan);
}

PyMethodDef sddmm_methods[] = {{"sddmm", sddmm, METH_VARARGS, NULL},
                               {"plan_sddmm", plan_sddmm, METH_VARARGS, NULL},
                               {"softmax", softmax, METH_VARARGS, NULL},
                               {"softmax_gradient", softmax_gradient, METH_VARARGS, NULL},
                               {"attention", attention, METH_VARARGS, NULL},
                               {"plan_attention", plan_attention, METH_VARARGS, NULL},
                               {0}};
