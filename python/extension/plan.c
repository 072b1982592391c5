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

static PyObject *calibrate(PyObject *Py_UNUSED(module), PyObject *number) {
    double seconds;
    if (!PyArg_Parse(number, "d", &seconds))
        return NULL;
    tw_target *target = NULL;
    tw_status status;
    WITHOUT_GIL(status, tw_calibrate(seconds, &target));
    return give_target(status, target);
}

static PyObject *save_findings(PyObject *Py_UNUSED(module), PyObject *bytes) {
    const char *path;
    return PyArg_Parse(bytes, "y", &path) ? give_none(tw_findings_save(path)) : NULL;
}

static PyObject *load_findings(PyObject *Py_UNUSED(module), PyObject *bytes) {
    const char *path;
    return PyArg_Parse(bytes, "y", &path) ? give_none(tw_findings_load(path)) : NULL;
}

static PyObject *clear_findings(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    tw_findings_clear();
    Py_RETURN_NONE;
}

static PyObject *planning_counts(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    const tw_planning_counts counts = tw_get_planning_counts();
    return Py_BuildValue("LLLL", (long long)counts.searched, (long long)counts.reused,
                         (long long)counts.measured, (long long)counts.findings);
}

PyMethodDef plan_methods[] = {{"calibrate", calibrate, METH_O, NULL},
                              {"save_findings", save_findings, METH_O, NULL},
                              {"load_findings", load_findings, METH_O, NULL},
                              {"clear_findings", clear_findings, METH_NOARGS, NULL},
                              {"planning_counts", planning_counts, METH_NOARGS, NULL},
                              {"open_target", open_target, METH_VARARGS, NULL},
                              {"describe_target", describe_target, METH_O, NULL},
                              {"describe_plan", describe_plan, METH_VARARGS, NULL},
                              {0}};
