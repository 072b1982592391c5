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

static tw_dtype dtype_of(PyArray_Descr *type) {
    switch (PyArray_ISNBO(type->byteorder) ? type->type_num : NPY_NOTYPE) {
    case NPY_FLOAT: return TW_F32;
    case NPY_DOUBLE: return TW_F64;
    case NPY_HALF: return TW_F16;
    case NPY_VOID: return PyArray_EquivTypes(type, bfloat16) ? TW_BF16 : 0;
    case NPY_BOOL: return TW_BOOL;
    case NPY_BYTE: return TW_I8;
    case NPY_SHORT: return TW_I16;
    case NPY_UBYTE: return TW_U8;
    case NPY_USHORT: return TW_U16;
    case NPY_INT:
    case NPY_LONG:
    case NPY_LONGLONG: return PyDataType_ELSIZE(type) == 4 ? TW_I32 : TW_I64;
    case NPY_UINT:
    case NPY_ULONG:
    case NPY_ULONGLONG: return PyDataType_ELSIZE(type) == 4 ? TW_U32 : TW_U64;
    default: return 0;
    }
}

bool view_array(PyObject *object, bool writable, tw_tensor *tensor) {
    const PyArrayObject *array = (PyArrayObject *)object;
    if (!PyArray_CheckExact(object) || (writable && !PyArray_ISWRITEABLE(array)))
        return false;
    tensor->data = PyArray_DATA(array);
    tensor->dtype = dtype_of(PyArray_DESCR(array));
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

PyObject *array_on(const tw_tensor *view, PyObject *owner) {
    static double nothing; /* NumPy would allocate for a null address */
    PyObject *array = array_for(view, view->data ? view->data : &nothing);
    if (!array)
        Py_DECREF(owner);
    else if (PyArray_SetBaseObject((PyArrayObject *)array, owner) != 0)
        Py_CLEAR(array);
    return array;
}

static void free_memory(PyObject *capsule) {
    tw_tensor_free(&(tw_tensor){.data = PyCapsule_GetPointer(capsule, NULL)});
}

PyObject *give_tensor(tw_status status, tw_tensor *tensor) {
    if (status != TW_OK)
        return raise_failure(status);
    PyObject *owner = PyCapsule_New(tensor->data, NULL, free_memory);
    if (!owner)
        tw_tensor_free(tensor);
    return owner ? array_on(tensor, owner) : NULL;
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

/* A vector on `owner`'s memory, from an address, a length and a dtype. */
static PyObject *view_memory(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *owner, *address;
    Py_ssize_t length;
    PyArray_Descr *type;
    if (!PyArg_ParseTuple(args, "OO!nO!", &owner, &PyLong_Type, &address, &length,
                          &PyArrayDescr_Type, &type))
        return NULL;
    tw_tensor view =
        tw_tensor_view(PyLong_AsVoidPtr(address), dtype_of(type), 1, &(int64_t){length});
    return array_on(&view, Py_NewRef(owner));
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

PyMethodDef array_methods[] = {{"view_memory", view_memory, METH_VARARGS, NULL},
                               {"same_bits", same_bits, METH_VARARGS, NULL},
                               {"checksum", checksum, METH_VARARGS, NULL},
                               {0}};
