/* Sampled products. */
#include "bridge.h"

#include <stdlib.h>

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

/* A list that takes over all the matrices, even if it cannot be made. */
static PyObject *give_each_sparse(tw_sparse **each, Py_ssize_t count) {
    PyObject *list = PyList_New(count);
    for (Py_ssize_t i = 0; i < count; i++) {
        if (!list) {
            tw_sparse_free(each[i]);
            continue;
        }
        PyObject *item = give_sparse(TW_OK, each[i]);
        if (!item || PyList_SetItem(list, i, item) != 0)
            Py_CLEAR(list);
    }
    return list;
}

static PyObject *sddmm_each(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *handles;
    tw_tensor x, y;
    tw_dtype dtype;
    double scale;
    if (!PyArg_ParseTuple(args, "O!O&O&id", &PyTuple_Type, &handles, take_input, &x, take_input, &y,
                          &dtype, &scale))
        return NULL;
    const Py_ssize_t count = PyTuple_Size(handles);
    const tw_sparse **each = take_each_sparse(handles);
    tw_sparse **results =
        each ? (tw_sparse **)calloc((size_t)count + 1, sizeof(tw_sparse *)) : NULL;
    PyObject *list = each && !results ? PyErr_NoMemory() : NULL;
    if (results) {
        tw_status status;
        WITHOUT_GIL(status, tw_sddmm_each(each, count, &x, &y, dtype, scale, NULL, results));
        list = status == TW_OK ? give_each_sparse(results, count) : raise_failure(status);
    }
    free((void *)each);
    free((void *)results);
    return list;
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

PyMethodDef sddmm_methods[] = {{"sddmm", sddmm, METH_VARARGS, NULL},
                               {"sddmm_each", sddmm_each, METH_VARARGS, NULL},
                               {"plan_sddmm", plan_sddmm, METH_VARARGS, NULL},
                               {0}};
