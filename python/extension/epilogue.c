/* Epilogues and norms, from the tuple of _epilogue.py. */
#include "bridge.h"

static bool view_optional(PyObject *array, viewer *look, tw_tensor *view,
                          const tw_tensor **tensor) {
    *tensor = array == Py_None ? NULL : view;
    return !*tensor || look(array, false, view);
}

bool view_norm(PyObject *const *fields, viewer *look, epilogue_arrays *e) {
    enum { NO_NORM, LAYER_NORM, RMS_NORM };
    const long kind = PyLong_AsLong(fields[0]);
    e->norm = (tw_norm){sizeof e->norm, kind == RMS_NORM, PyFloat_AsDouble(fields[1]), NULL, NULL};
    e->epilogue.norm = kind == NO_NORM ? NULL : &e->norm;
    return !PyErr_Occurred() && view_optional(fields[2], look, &e->norm_weight, &e->norm.weight) &&
           view_optional(fields[3], look, &e->norm_bias, &e->norm.bias);
}

bool view_epilogue(PyObject *tuple, viewer *look, epilogue_arrays *e) {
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
    return view_optional(fields[BIAS], look, &e->bias, &own->bias) &&
           view_optional(fields[SCALE], look, &e->scale, &own->scale) &&
           view_optional(fields[RESIDUAL], look, &e->residual, &own->residual) &&
           view_optional(fields[GATE], look, &e->gate, &own->gate) &&
           view_norm(fields + NORM, look, e);
}
