/* Sampled products. */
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

PyMethodDef sddmm_methods[] = {
    {"sddmm", sddmm, METH_VARARGS, NULL}, {"plan_sddmm", plan_sddmm, METH_VARARGS, NULL}, {0}};
