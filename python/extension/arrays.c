/* NumPy's arrays as tensors. Reading their fields takes a tenth of the buffer protocol's time. */
#include "bridge.h"

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <numpy/arrayobject.h>
#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

static PyArray_Descr *bfloat16;

int import_numpy(PyObject *module) {
    PyObject *fields =
        PyArray_ImportNumPyAPI() == 0 ? Py_BuildValue("[(ss)]", "bfloat16", "V2") : NULL;
    const int made = fields && PyArray_DescrConverter(fields, &bfloat16);
    Py_XDECREF(fields);
    return made ? PyModule_AddObjectRef(module, "BFLOAT16", (PyObject *)bfloat16) : -1;
}

static tw_dtype dtype_of(const PyArrayObject *array) {
    switch (PyArray_ISNOTSWAPPED(array) ? PyArray_TYPE(array) : NPY_NOTYPE) {
    case NPY_FLOAT: return TW_F32;
    case NPY_DOUBLE: return TW_F64;
    case NPY_HALF: return TW_F16;
    case NPY_VOID: return PyArray_EquivTypes(PyArray_DESCR(array), bfloat16) ? TW_BF16 : 0;
    case NPY_BOOL: return TW_BOOL;
    case NPY_BYTE: return TW_I8;
    case NPY_SHORT: return TW_I16;
    case NPY_UBYTE: return TW_U8;
    case NPY_USHORT: return TW_U16;
    case NPY_INT:
    case NPY_LONG:
    case NPY_LONGLONG: return PyArray_ITEMSIZE(array) == 4 ? TW_I32 : TW_I64;
    case NPY_UINT:
    case NPY_ULONG:
    case NPY_ULONGLONG: return PyArray_ITEMSIZE(array) == 4 ? TW_U32 : TW_U64;
    default: return 0;
    }
}

bool view_array(PyObject *object, bool writable, tw_tensor *tensor) {
    const PyArrayObject *array = (PyArrayObject *)object;
    if (!PyArray_CheckExact(object) || (writable && !PyArray_ISWRITEABLE(array)))
        return false;
    tensor->data = PyArray_DATA(array);
    tensor->dtype = dtype_of(array);
    tensor->rank = PyArray_NDIM(array);
    for (int axis = 0; axis < tensor->rank; axis++) {
        tensor->shape[axis] = PyArray_DIM(array, axis);
        tensor->strides[axis] = PyArray_STRIDE(array, axis);
    }
    return true;
}

static PyObject *array_for(const tw_tensor *tensor, void *memory) {
    static const int types[] = {
        [TW_F32] = NPY_FLOAT, [TW_F64] = NPY_DOUBLE, [TW_F16] = NPY_HALF,   [TW_I32] = NPY_INT32,
        [TW_I64] = NPY_INT64, [TW_BOOL] = NPY_BOOL,  [TW_I8] = NPY_INT8,    [TW_I16] = NPY_INT16,
        [TW_U8] = NPY_UINT8,  [TW_U16] = NPY_UINT16, [TW_U32] = NPY_UINT32, [TW_U64] = NPY_UINT64};
    npy_intp shape[TW_MAX_RANK], strides[TW_MAX_RANK];
    for (int axis = 0; axis < tensor->rank; axis++) {
        shape[axis] = tensor->shape[axis];
        strides[axis] = memory ? tensor->strides[axis] : 0;
    }
    PyArray_Descr *type = tensor->dtype == TW_BF16
                              ? (PyArray_Descr *)Py_NewRef((PyObject *)bfloat16)
                              : PyArray_DescrFromType(types[tensor->dtype]);
    return PyArray_NewFromDescr(&PyArray_Type, type, tensor->rank, shape, memory ? strides : NULL,
                                memory, memory ? NPY_ARRAY_WRITEABLE : 0, NULL);
}

PyObject *new_array(tw_tensor *tensor) {
    PyObject *array = array_for(tensor, NULL);
    if (array)
        view_array(array, true, tensor);
    return array;
}

static void free_memory(PyObject *capsule) {
    tw_tensor_free(&(tw_tensor){.data = PyCapsule_GetPointer(capsule, NULL)});
}

PyObject *give_tensor(tw_status status, tw_tensor *tensor) {
    if (status != TW_OK)
        return raise_failure(status);
    PyObject *owner = PyCapsule_New(tensor->data, NULL, free_memory);
    PyObject *array = owner ? array_for(tensor, tensor->data) : NULL;
    if (!owner)
        tw_tensor_free(tensor);
    else if (!array)
        Py_DECREF(owner);
    else if (PyArray_SetBaseObject((PyArrayObject *)array, owner) != 0)
        Py_CLEAR(array);
    return array;
}

PyObject *scalar_or_array(PyObject *array) {
    return PyArray_Return((PyArrayObject *)array);
}

static int take_array(PyObject *array, bool writable, tw_tensor *tensor) {
    if (view_array(array, writable, tensor))
        return 1;
    PyErr_SetString(PyExc_TypeError,
                    writable ? "expected a writable ndarray" : "expected an ndarray");
    return 0;
}

int take_input(PyObject *array, void *tensor) {
    return take_array(array, false, tensor);
}

int take_output(PyObject *array, void *tensor) {
    return take_array(array, true, tensor);
}

int take_optional(PyObject *array, void *optional) {
    optional_array *o = optional;
    o->tensor = array == Py_None ? NULL : &o->view;
    return !o->tensor || take_input(array, &o->view);
}

int take_run_options(PyObject *counts, void *options) {
    tw_tensor array; /* an initializer would clear a kilobyte of shape and strides */
    array.data = NULL;
    const int taken = counts == Py_None || take_output(counts, &array);
    *(tw_run_options *)options =
        (tw_run_options){.size = sizeof(tw_run_options), .check = array.data};
    return taken;
}

int take_layout(PyObject *pair, void *tensor) {
    tw_dtype dtype;
    PyObject *lengths;
    if (!PyArg_ParseTuple(pair, "iO!", &dtype, &PyTuple_Type, &lengths))
        return 0;
    int64_t shape[TW_MAX_RANK];
    const int rank = (int)PyTuple_Size(lengths);
    for (int axis = 0; axis < rank && axis < TW_MAX_RANK; axis++)
        if (!PyArg_Parse(PyTuple_GetItem(lengths, axis), "L", &shape[axis]))
            return 0;
    *(tw_tensor *)tensor = tw_tensor_view(NULL, dtype, rank, shape);
    return 1;
}

/* An array on `owner`'s memory, with strides that count elements, as PyTorch's do. Every tensor
 * operand passes through here, so the arguments are taken by hand. */
static PyObject *view_memory(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    enum { OWNER, ADDRESS, SHAPE, STEPS, DTYPE, ARGUMENTS };
    if (count != ARGUMENTS || !PyArray_DescrCheck(args[DTYPE]))
        return PyErr_Format(PyExc_TypeError, "expected an owner, address, shape, steps and dtype");
    PyArray_Descr *type = (PyArray_Descr *)args[DTYPE];
    void *address = PyLong_AsVoidPtr(args[ADDRESS]);
    const Py_ssize_t rank = PyTuple_Size(args[SHAPE]);
    if (rank > TW_MAX_RANK)
        return PyErr_Format(PyExc_ValueError, "a tensor has more than %d axes", TW_MAX_RANK);
    npy_intp shape[TW_MAX_RANK], strides[TW_MAX_RANK];
    bool empty = false;
    for (Py_ssize_t axis = 0; axis < rank; axis++) {
        PyObject *step = PyTuple_GetItem(args[STEPS], axis);
        if (!step)
            return NULL;
        shape[axis] = PyLong_AsSsize_t(PyTuple_GetItem(args[SHAPE], axis));
        strides[axis] = PyLong_AsSsize_t(step) * PyDataType_ELSIZE(type);
        empty |= shape[axis] == 0;
    }
    if (PyErr_Occurred())
        return NULL;
    if (!address && !empty)
        return PyErr_Format(PyExc_ValueError, "a tensor has no memory behind its elements");
    static double nothing; /* NumPy would allocate for a null address */
    Py_INCREF(args[DTYPE]);
    PyObject *array = PyArray_NewFromDescr(&PyArray_Type, type, (int)rank, shape, strides,
                                           address ? address : &nothing, NPY_ARRAY_WRITEABLE, NULL);
    if (array && PyArray_SetBaseObject((PyArrayObject *)array, Py_NewRef(args[OWNER])) != 0)
        Py_CLEAR(array);
    return array;
}

/* Whether two arrays are contiguous, and hold the same bits in the same type. */
static PyObject *same_bits(PyObject *Py_UNUSED(module), PyObject *args) {
    PyArrayObject *a, *b;
    if (!PyArg_ParseTuple(args, "O!O!", &PyArray_Type, &a, &PyArray_Type, &b))
        return NULL;
    bool same = PyArray_IS_C_CONTIGUOUS(a) && PyArray_IS_C_CONTIGUOUS(b) &&
                PyArray_SAMESHAPE(a, b) && PyArray_EquivArrTypes(a, b);
    const size_t bytes = (size_t)PyArray_NBYTES(a);
    if (same && PyArray_DATA(a) != PyArray_DATA(b))
        WITHOUT_GIL(same, memcmp(PyArray_DATA(a), PyArray_DATA(b), bytes) == 0);
    return PyBool_FromLong(same);
}

/* Of a contiguous array's bytes, after those whose checksum is the seed. */
static PyObject *checksum(PyObject *Py_UNUSED(module), PyObject *args) {
    PyArrayObject *a;
    unsigned long long seed;
    if (!PyArg_ParseTuple(args, "O!K", &PyArray_Type, &a, &seed))
        return NULL;
    if (!PyArray_IS_C_CONTIGUOUS(a))
        return PyErr_Format(PyExc_ValueError, "expected a contiguous array");
    return PyLong_FromUnsignedLongLong(
        XXH3_64bits_withSeed(PyArray_DATA(a), (size_t)PyArray_NBYTES(a), seed));
}

PyMethodDef array_methods[] = {
    {"view_memory", (PyCFunction)(void (*)(void))view_memory, METH_FASTCALL, NULL},
    {"same_bits", same_bits, METH_VARARGS, NULL},
    {"checksum", checksum, METH_VARARGS, NULL},
    {0}};
