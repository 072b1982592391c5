/* PyTorch's tensors, read through DLPack's table of C functions. That needs no libtorch, and takes
 * a fifth of the time of their Python attributes. */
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

enum { DLPACK_CPU = 1 };
enum { DLPACK_INT, DLPACK_UINT, DLPACK_FLOAT, DLPACK_BFLOAT = 4, DLPACK_BOOL = 6, DLPACK_KINDS };

/* The table lives as long as the process. */
static const dlpack_functions *functions_of(PyObject *tensor) {
    PyObject *capsule = PyObject_GetAttrString(tensor, "__dlpack_c_exchange_api__");
    const dlpack_functions *given =
        capsule ? PyCapsule_GetPointer(capsule, "dlpack_exchange_api") : NULL;
    Py_XDECREF(capsule);
    while (given && given->major != 1)
        given = given->earlier;
    if (given && given->view)
        return given;
    PyErr_SetString(PyExc_ImportError, "tilewise takes the tensors of PyTorch 2.10 or later");
    return NULL;
}

static tw_dtype type_of(const dlpack_tensor *x) {
    static const tw_dtype by_bytes[DLPACK_KINDS][9] = {
        [DLPACK_INT] = {[1] = TW_I8, [2] = TW_I16, [4] = TW_I32, [8] = TW_I64},
        [DLPACK_UINT] = {[1] = TW_U8, [2] = TW_U16, [4] = TW_U32, [8] = TW_U64},
        [DLPACK_FLOAT] = {[2] = TW_F16, [4] = TW_F32, [8] = TW_F64},
        [DLPACK_BFLOAT] = {[2] = TW_BF16},
        [DLPACK_BOOL] = {[1] = TW_BOOL}};
    const bool listed = x->kind < DLPACK_KINDS && x->bits <= 64 && x->lanes == 1;
    return listed ? by_bytes[x->kind][x->bits / 8] : (tw_dtype)0;
}

static bool refuse(PyObject *tensor, const char *message, const char *attribute) {
    PyObject *value = PyObject_GetAttrString(tensor, attribute);
    if (value)
        PyErr_Format(PyExc_TypeError, message, value);
    Py_XDECREF(value);
    return false;
}

bool view_tensor(PyObject *tensor, bool Py_UNUSED(writable), tw_tensor *view) {
    static const dlpack_functions *dlpack;
    dlpack_tensor x;
    if ((!dlpack && !(dlpack = functions_of(tensor))) || dlpack->view(tensor, &x))
        return false;
    if (!(view->dtype = type_of(&x)))
        return refuse(tensor, "a tensor holds %S, which this call cannot take", "dtype");
    if (x.device_type != DLPACK_CPU)
        return refuse(tensor, "a tensor is on the device %S, not the CPU", "device");
    if (x.rank > TW_MAX_RANK) {
        PyErr_Format(PyExc_ValueError, "a tensor has more than %d axes", TW_MAX_RANK);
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

static PyObject *array_of_tensor(PyObject *Py_UNUSED(module), PyObject *tensor) {
    tw_tensor view;
    return view_tensor(tensor, true, &view) ? array_on(&view, Py_NewRef(tensor)) : NULL;
}

PyMethodDef tensor_methods[] = {{"view_tensor", array_of_tensor, METH_O, NULL}, {0}};
