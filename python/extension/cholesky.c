/* Cholesky factors and triangular solves. */
#include "bridge.h"

typedef struct {
    tw_factoring factoring;
    tw_tensor a;
    optional_array factor, info, logdet, b, x;
} operands;

static int take_operands(PyObject *tuple, void *into) {
    operands *o = into;
    int upper;
    if (!PyArg_ParseTuple(tuple, "pO&O&O&O&O&O&", &upper, take_input, &o->a, take_optional,
                          &o->factor, take_optional, &o->info, take_optional, &o->logdet,
                          take_optional, &o->b, take_optional, &o->x))
        return 0;
    o->factoring = (tw_factoring){sizeof(tw_factoring),
                                  upper ? TW_UPPER : TW_LOWER,
                                  &o->a,
                                  o->factor.tensor,
                                  o->info.tensor,
                                  o->logdet.tensor,
                                  o->b.tensor,
                                  o->x.tensor};
    return 1;
}

static PyObject *cholesky(PyObject *Py_UNUSED(module), PyObject *args) {
    operands o;
    PyObject *by;
    tw_plan *plan = NULL;
    tw_run_options run;
    if (!PyArg_ParseTuple(args, "O&OO&", take_operands, &o, &by, take_run_options, &run) ||
        (by != Py_None && !take_plan(by, &plan)))
        return NULL;
    tw_status status;
    WITHOUT_GIL(status,
                plan ? tw_run_cholesky(plan, &o.factoring, &run) : tw_cholesky(&o.factoring, &run));
    return give_none(status);
}

static PyObject *plan_cholesky(PyObject *Py_UNUSED(module), PyObject *args) {
    operands o;
    tw_cholesky_options options = TW_CHOLESKY_OPTIONS_INIT;
    if (!PyArg_ParseTuple(args, "O&O&Lip", take_operands, &o, take_target, &options.target,
                          &options.block_size, &options.strategy, &options.trace))
        return NULL;
    tw_plan *plan = NULL;
    tw_status status;
    WITHOUT_GIL(status, tw_plan_cholesky(&o.factoring, &options, &plan));
    return give_plan(status, plan);
}

static PyObject *create_cholesky_input(PyObject *Py_UNUSED(module), PyObject *capsule) {
    tw_plan *plan;
    tw_tensor a;
    return take_plan(capsule, &plan) ? give_tensor(tw_create_cholesky_input(plan, &a), &a) : NULL;
}

static PyObject *solve(PyObject *Py_UNUSED(module), PyObject *args) {
    tw_tensor l, b, x;
    int lower;
    tw_solve_options options = {.size = sizeof options};
    if (!PyArg_ParseTuple(args, "O&pO&O&|(ipp)", take_input, &l, &lower, take_input, &b,
                          take_output, &x, &options.side, &options.transpose,
                          &options.unit_diagonal))
        return NULL;
    const tw_triangle triangle = lower ? TW_LOWER : TW_UPPER;
    tw_status status;
    WITHOUT_GIL(status, options.side ? tw_solve_triangular(&l, triangle, &b, &x, &options, NULL)
                                     : tw_cho_solve(&l, triangle, &b, &x, NULL));
    return give_none(status);
}

static PyObject *cho_logdet(PyObject *Py_UNUSED(module), PyObject *args) {
    tw_tensor l, logdet;
    if (!PyArg_ParseTuple(args, "O&O&", take_input, &l, take_output, &logdet))
        return NULL;
    tw_status status;
    WITHOUT_GIL(status, tw_cho_logdet(&l, &logdet, NULL));
    return give_none(status);
}

static PyObject *invert(PyObject *Py_UNUSED(module), PyObject *args) {
    tw_tensor a, inverse;
    int upper, factored;
    if (!PyArg_ParseTuple(args, "O&ppO&", take_input, &a, &upper, &factored, take_output, &inverse))
        return NULL;
    const tw_triangle triangle = upper ? TW_UPPER : TW_LOWER;
    tw_status status;
    WITHOUT_GIL(status,
                (factored ? tw_cho_inverse : tw_inverse_positive)(&a, triangle, &inverse, NULL));
    return give_none(status);
}

static PyObject *gaussian(PyObject *Py_UNUSED(module), PyObject *args) {
    tw_tensor covariance, x, out;
    optional_array mean;
    int upper, factored, densities;
    if (!PyArg_ParseTuple(args, "O&ppO&O&O&p", take_input, &covariance, &upper, &factored,
                          take_optional, &mean, take_input, &x, take_output, &out, &densities))
        return NULL;
    const tw_gaussian g = {sizeof g, upper ? TW_UPPER : TW_LOWER, factored, &covariance,
                           mean.tensor};
    tw_status status;
    WITHOUT_GIL(status,
                (densities ? tw_gaussian_logpdf : tw_mahalanobis_squared)(&g, &x, &out, NULL));
    return give_none(status);
}

PyMethodDef cholesky_methods[] = {{"invert", invert, METH_VARARGS, NULL},
                                  {"gaussian", gaussian, METH_VARARGS, NULL},
                                  {"cholesky", cholesky, METH_VARARGS, NULL},
                                  {"plan_cholesky", plan_cholesky, METH_VARARGS, NULL},
                                  {"create_cholesky_input", create_cholesky_input, METH_O, NULL},
                                  {"solve", solve, METH_VARARGS, NULL},
                                  {"cho_logdet", cho_logdet, METH_VARARGS, NULL},
                                  {0}};
