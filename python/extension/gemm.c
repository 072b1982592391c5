/* Products of dense stacks. */
#include "bridge.h"

static PyObject *gemm(PyObject *Py_UNUSED(module), PyObject *args) {
    tw_tensor a, b, c;
    double alpha, beta;
    PyObject *by;
    tw_plan *plan = NULL;
    if (!PyArg_ParseTuple(args, "O&O&O&ddO", take_input, &a, take_input, &b, take_output, &c,
                          &alpha, &beta, &by) ||
        (by != Py_None && !take_plan(by, &plan)))
        return NULL;
    tw_status status;
    WITHOUT_GIL(status, plan ? tw_run_gemm(plan, &a, &b, &c, alpha, beta, NULL)
                             : tw_gemm(&a, &b, &c, alpha, beta, NULL));
    return give_none(status);
}

static PyObject *plan_gemm(PyObject *Py_UNUSED(module), PyObject *args) {
    tw_tensor a, b, c;
    tw_gemm_options options = TW_GEMM_OPTIONS_INIT;
    if (!PyArg_ParseTuple(args, "O&O&O&O&zp", take_input, &a, take_input, &b, take_input, &c,
                          take_target, &options.target, &options.strategy, &options.trace))
        return NULL;
    tw_plan *plan = NULL;
    tw_status status;
    WITHOUT_GIL(status, tw_plan_gemm(&a, &b, &c, &options, &plan));
    return give_plan(status, plan);
}

PyMethodDef gemm_methods[] = {
    {"gemm", gemm, METH_VARARGS, NULL}, {"plan_gemm", plan_gemm, METH_VARARGS, NULL}, {0}};
