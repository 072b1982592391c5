/* A network's layers. Every layer of every pass comes through here, so arguments are taken by hand,
 * and PyTorch's tensors are viewed without an array in between. */
#include "bridge.h"

#include <string.h>

static PyObject *refuse_arguments(void) {
    return PyErr_Occurred() ? NULL : PyErr_Format(PyExc_TypeError, "wrong number of arguments");
}

static PyObject *run_layer(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    enum { PLAN, X, Y, EPILOGUE, ARGUMENTS };
    tw_plan *plan;
    tw_tensor x, y;
    epilogue_arrays e;
    if (count != ARGUMENTS || !take_plan(args[PLAN], &plan) || !view_tensor(args[X], false, &x) ||
        !view_tensor(args[Y], true, &y) || !view_epilogue(args[EPILOGUE], view_tensor, &e))
        return refuse_arguments();
    tw_status status;
    WITHOUT_GIL(status, tw_run_layer(plan, &x, &y, &e.epilogue, NULL));
    return give_none(status);
}

static PyObject *normalize(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    enum { X, Y, NORM, ARGUMENTS = NORM + 4 };
    tw_tensor x, y;
    epilogue_arrays e;
    if (count != ARGUMENTS || !view_tensor(args[X], false, &x) || !view_tensor(args[Y], true, &y) ||
        !view_norm(args + NORM, view_tensor, &e))
        return refuse_arguments();
    tw_status status;
    WITHOUT_GIL(status, tw_normalize(&x, &y, &e.norm, NULL));
    return give_none(status);
}

/* A mask of booleans is the layout, and any other a bias. */
static PyObject *attend(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    enum { Q, K, V, OUT, MASK, CAUSAL, SCALE, ARGUMENTS };
    tw_tensor x[CAUSAL];
    if (count != ARGUMENTS)
        return refuse_arguments();
    const bool masked = args[MASK] != Py_None;
    for (int i = Q; i < MASK + masked; i++)
        if (!view_tensor(args[i], i == OUT, &x[i]))
            return NULL;
    const tw_tensor *layout = masked && x[MASK].dtype == TW_BOOL ? &x[MASK] : NULL;
    tw_attention_options options = TW_ATTENTION_OPTIONS_INIT;
    options.bias = masked && !layout ? &x[MASK] : NULL;
    options.causal = PyObject_IsTrue(args[CAUSAL]);
    options.scale = args[SCALE] == Py_None ? options.scale : PyFloat_AsDouble(args[SCALE]);
    if (PyErr_Occurred())
        return NULL;
    tw_status status;
    WITHOUT_GIL(status, tw_attention(&x[Q], &x[K], &x[V], layout, &x[OUT], &options, NULL));
    return give_none(status);
}

static PyObject *fold_batch_norm(PyObject *Py_UNUSED(module), PyObject *const *args,
                                 Py_ssize_t count) {
    enum { OUT, BIAS, MEAN, VARIANCE, NORM, ARGUMENTS = NORM + 4 };
    tw_tensor views[NORM];
    epilogue_arrays e;
    if (count != ARGUMENTS || !view_norm(args + NORM, view_tensor, &e))
        return refuse_arguments();
    const bool biased = args[BIAS] != Py_None;
    for (int i = OUT; i < NORM; i++)
        if ((i != BIAS || biased) && !view_tensor(args[i], i == OUT, &views[i]))
            return NULL;
    return give_none(tw_fold_batch_norm(&views[MEAN], &views[VARIANCE], &e.norm,
                                        biased ? &views[BIAS] : NULL, &views[OUT]));
}

/* A tuple of vectors, end to end in a contiguous one. PyTorch's call takes tens of microseconds
 * once a product has emptied the caches. */
static PyObject *concatenate(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    enum { OUT, PARTS, ARGUMENTS };
    tw_tensor out, part;
    if (count != ARGUMENTS || !view_tensor(args[OUT], true, &out))
        return refuse_arguments();
    const int64_t size = (int64_t)tw_dtype_size(out.dtype);
    bool fits = out.rank == 1 && out.strides[0] == size;
    int64_t done = 0;
    for (Py_ssize_t i = 0; fits && i < PyTuple_Size(args[PARTS]); i++) {
        if (!view_tensor(PyTuple_GetItem(args[PARTS], i), false, &part))
            return NULL;
        fits = part.rank == 1 && part.dtype == out.dtype && part.shape[0] <= out.shape[0] - done;
        const int64_t run = fits && part.strides[0] == size ? part.shape[0] : 1;
        for (int64_t j = 0; fits && j < part.shape[0]; j += run, done += run)
            memcpy((char *)out.data + done * size, (char *)part.data + j * part.strides[0],
                   (size_t)(run * size));
    }
    if (!PyErr_Occurred() && (!fits || done != out.shape[0]))
        PyErr_SetString(PyExc_ValueError, "a bias does not have one element for each output");
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

/* A tuple with five numbers for each axis: see _geometry.py. */
static int take_geometry(PyObject *numbers, void *options) {
    tw_layer_options *o = options;
    int64_t *const fields[] = {o->kernel, o->stride, o->dilation, o->padding_before,
                               o->padding_after};
    o->axes = (int)(PyTuple_Size(numbers) / 5);
    for (int i = 0; i < 5 * o->axes && o->axes <= TW_MAX_IMAGE_AXES; i++)
        fields[i % 5][i / 5] = PyLong_AsLongLong(PyTuple_GetItem(numbers, i));
    return !PyErr_Occurred();
}

static PyObject *plan_layer(PyObject *Py_UNUSED(module), PyObject *args) {
    tw_sparse *w;
    tw_layer_options o = TW_LAYER_OPTIONS_INIT;
    if (!PyArg_ParseTuple(args, "O&O&Lp|L", take_sparse, &w, take_geometry, &o, &o.width, &o.trains,
                          &o.gated))
        return NULL;
    tw_plan *plan = NULL;
    tw_status status;
    WITHOUT_GIL(status, tw_plan_layer(w, &o, &plan));
    return give_plan(status, plan);
}

static PyObject *predict_layer(PyObject *Py_UNUSED(module), PyObject *args) {
    tw_sparse *w;
    tw_layer_options o = TW_LAYER_OPTIONS_INIT;
    if (!PyArg_ParseTuple(args, "O&O&Lp", take_sparse, &w, take_geometry, &o, &o.width, &o.trains))
        return NULL;
    double gain;
    tw_status status;
    WITHOUT_GIL(status, tw_predict_layer(w, &o, &gain));
    return status == TW_OK ? PyFloat_FromDouble(gain) : raise_failure(status);
}

static PyObject *layer_weight(PyObject *Py_UNUSED(module), PyObject *capsule) {
    tw_plan *plan;
    if (!take_plan(capsule, &plan))
        return NULL;
    tw_sparse *w = NULL;
    tw_status status;
    WITHOUT_GIL(status, tw_layer_weight(plan, &w));
    return give_sparse(status, w);
}

PyMethodDef layer_methods[] = {
    {"attend", (PyCFunction)(void (*)(void))attend, METH_FASTCALL, NULL},
    {"run_layer", (PyCFunction)(void (*)(void))run_layer, METH_FASTCALL, NULL},
    {"normalize", (PyCFunction)(void (*)(void))normalize, METH_FASTCALL, NULL},
    {"fold_batch_norm", (PyCFunction)(void (*)(void))fold_batch_norm, METH_FASTCALL, NULL},
    {"concatenate", (PyCFunction)(void (*)(void))concatenate, METH_FASTCALL, NULL},
    {"plan_layer", plan_layer, METH_VARARGS, NULL},
    {"predict_layer", predict_layer, METH_VARARGS, NULL},
    {"layer_weight", layer_weight, METH_O, NULL},
    {0}};
