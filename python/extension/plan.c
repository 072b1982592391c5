/* Targets, and what all plans share. */
#include "bridge.h"

static PyObject *open_target(PyObject *Py_UNUSED(module), PyObject *args) {
    const char *name;
    if (!PyArg_ParseTuple(args, "y", &name))
        return NULL;
    tw_target *target = NULL;
    tw_status status = tw_target_open(name, &target);
    return give_target(status, target);
}

static PyObject *describe_target(PyObject *Py_UNUSED(module), PyObject *capsule) {
    tw_target *target;
    if (!take_target(capsule, &target))
        return NULL;
    char *text = NULL;
    tw_status status = tw_target_describe(target, TW_JSON, &text);
    return give_text(status, text);
}

static PyObject *describe_plan(PyObject *Py_UNUSED(module), PyObject *args) {
    tw_plan *plan;
    tw_notation notation;
    if (!PyArg_ParseTuple(args, "O&i", take_plan, &plan, &notation))
        return NULL;
    char *text = NULL;
    tw_status status = tw_plan_describe(plan, notation, &text);
    return give_text(status, text);
}

PyMethodDef plan_methods[] = {{"open_target", open_target, METH_VARARGS, NULL},
                              {"describe_target", describe_target, METH_O, NULL},
                              {"describe_plan", describe_plan, METH_VARARGS, NULL},
                              {0}};
