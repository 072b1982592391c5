/* A network's layers. Every layer of every pass comes through here, so arguments are taken by hand,
 * and PyTorch's tensors are viewed without an array in between. */
#include "bridge.h"

/* DLPack's DLTensor, and its table of functions for a type of tensor, in version 1. */
typedef struct {
    char *data;
    int32_t device_type, device, rank;
    uint8_t kind, bits;
    uint16_t lanes;
    const int64_t *shape, *strides;
    uint64_t offset;
} dlpack_tensor;

typedef struct {
    uint32_t major, minor;
    void *earlier, *allocate, *to_managed, *from_managed;
    int (*view)(void *tensor, dlpack_tensor *out);
} dlpack_functions;

enum { DLPACK_CPU = 1, DLPACK_FLOAT = 2, DLPACK_BFLOAT = 4, DLPACK_BOOL = 6 };

static const dlpack_functions *dlpack;

static PyObject *know_tensors(PyObject *Py_UNUSED(module), PyObject *capsule) {
    const dlpack_functions *given = PyCapsule_GetPointer(capsule, "dlpack_exchange_api");
    while (given && given->major != 1)
        given = given->earlier;
    if (!given || !given->view)
        return PyErr_Format(PyExc_ImportError, "this PyTorch does not offer DLPack's version 1");
    dlpack = given;
    Py_RETURN_NONE;
}

static tw_dtype type_of(const dlpack_tensor *x) {
    if (x->kind == DLPACK_FLOAT)
        return x->bits == 32 ? TW_F32 : x->bits == 64 ? TW_F64 : TW_F16;
    return x->kind == DLPACK_BFLOAT ? TW_BF16 : x->kind == DLPACK_BOOL ? TW_BOOL : (tw_dtype)0;
}

/* The caller has made sure that it is a plain, strided tensor. */
static bool view_tensor(PyObject *tensor, bool Py_UNUSED(writable), tw_tensor *view) {
    dlpack_tensor x;
    if (dlpack->view(tensor, &x))
        return false;
    if (!(view->dtype = type_of(&x)) || x.rank > TW_MAX_RANK || x.device_type != DLPACK_CPU) {
        PyErr_Format(PyExc_TypeError, "a layer takes floats on the CPU, with at most %d axes",
                     TW_MAX_RANK);
        return false;
    }
    view->rank = x.rank;
    view->data = x.data ? x.data + x.offset : NULL;
    bool empty = false;
    for (int axis = 0; axis < x.rank; axis++) {
        view->shape[axis] = x.shape[axis];
        empty |= x.shape[axis] == 0;
        view->strides[axis] = x.strides[axis] * (x.bits / 8);
    }
    if (!x.data && !empty)
        PyErr_Format(PyExc_ValueError, "a tensor has no memory behind its elements");
    return x.data || empty;
}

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
    if (!PyArg_ParseTuple(args, "O&O&Lp", take_sparse, &w, take_geometry, &o, &o.width, &o.trains))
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
    {"know_tensors", know_tensors, METH_O, NULL},
    {"attend", (PyCFunction)(void (*)(void))attend, METH_FASTCALL, NULL},
    {"run_layer", (PyCFunction)(void (*)(void))run_layer, METH_FASTCALL, NULL},
    {"normalize", (PyCFunction)(void (*)(void))normalize, METH_FASTCALL, NULL},
    {"fold_batch_norm", (PyCFunction)(void (*)(void))fold_batch_norm, METH_FASTCALL, NULL},
    {"plan_layer", plan_layer, METH_VARARGS, NULL},
    {"predict_layer", predict_layer, METH_VARARGS, NULL},
    {"layer_weight", layer_weight, METH_O, NULL},
    {0}};
