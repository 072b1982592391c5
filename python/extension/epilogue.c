/* Epilogues and norms. A model's every layer passes through here, so arguments are taken by hand.
 */
#include "bridge.h"

static bool view_optional(PyObject *array, tw_tensor *view, const tw_tensor **tensor) {
    *tensor = array == Py_None ? NULL : view;
    return !*tensor || view_array(array, false, view);
}

/* From a kind, epsilon, a weight and a bias. */
static bool view_norm(PyObject *const *fields, epilogue_arrays *e) {
    enum { NO_NORM, LAYER_NORM, RMS_NORM };
    const long kind = PyLong_AsLong(fields[0]);
    e->norm = (tw_norm){sizeof e->norm, kind == RMS_NORM, PyFloat_AsDouble(fields[1]), NULL, NULL};
    e->epilogue.norm = kind == NO_NORM ? NULL : &e->norm;
    return view_optional(fields[2], &e->norm_weight, &e->norm.weight) &&
           view_optional(fields[3], &e->norm_bias, &e->norm.bias);
}

bool view_epilogue(PyObject *tuple, epilogue_arrays *e) {
    enum { ALPHA, BETA, BIAS, MIN, MAX, ACTIVATION, SCALE, RESIDUAL, GATE, NORM, ALL = NORM + 4 };
    tw_epilogue *own = &e->epilogue;
    *own = (tw_epilogue)TW_EPILOGUE_INIT;
    if (tuple == Py_None)
        return true;
    PyObject *fields[ALL];
    for (int i = 0; i < ALL; i++)
        if (!(fields[i] = PyTuple_GetItem(tuple, i)))
            return false;
    double *const numbers[] = {
        [ALPHA] = &own->alpha, [BETA] = &own->beta, [MIN] = &own->min, [MAX] = &own->max};
    for (int i = ALPHA; i <= MAX; i++)
        if (numbers[i] && (*numbers[i] = PyFloat_AsDouble(fields[i])) == -1 && PyErr_Occurred())
            return false;
    own->activation = (tw_activation)PyLong_AsLong(fields[ACTIVATION]);
    return view_optional(fields[BIAS], &e->bias, &own->bias) &&
           view_optional(fields[SCALE], &e->scale, &own->scale) &&
           view_optional(fields[RESIDUAL], &e->residual, &own->residual) &&
           view_optional(fields[GATE], &e->gate, &own->gate) && view_norm(fields + NORM, e) &&
           !PyErr_Occurred();
}

static PyObject *normalize(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    enum { X, Y, NORM, ARGUMENTS = NORM + 4 };
    tw_tensor x, y;
    epilogue_arrays e;
    if (count != ARGUMENTS || !view_array(args[X], false, &x) || !view_array(args[Y], true, &y) ||
        !view_norm(args + NORM, &e) || PyErr_Occurred())
        return PyErr_Format(PyExc_TypeError, "expected x, y, a kind, eps, a weight and a bias");
    tw_status status;
    WITHOUT_GIL(status, tw_normalize(&x, &y, &e.norm, NULL));
    return give_none(status);
}

PyMethodDef epilogue_methods[] = {
    {"normalize", (PyCFunction)(void (*)(void))normalize, METH_FASTCALL, NULL}, {0}};
