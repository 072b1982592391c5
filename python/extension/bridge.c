#include "bridge.h"

#include <errno.h>

PyObject *raise_failure(tw_status status) {
    const int cause = errno;
    PyObject *message = PyUnicode_DecodeFSDefault(tw_last_error());
    if (!message)
        return NULL;
    if (status == TW_ERROR_IO) {
        PyObject *error = PyObject_CallFunction(PyExc_OSError, "iO", cause, message);
        if (error)
            PyErr_SetObject((PyObject *)Py_TYPE(error), error);
        Py_XDECREF(error);
    } else {
        PyErr_SetObject(status == TW_ERROR_TYPE     ? PyExc_TypeError
                        : status == TW_ERROR_MEMORY ? PyExc_MemoryError
                                                    : PyExc_ValueError,
                        message);
    }
    Py_DECREF(message);
    return NULL;
}

PyObject *give_none(tw_status status) {
    return status == TW_OK ? Py_NewRef(Py_None) : raise_failure(status);
}

PyObject *give_text(tw_status status, char *text) {
    if (status != TW_OK)
        return raise_failure(status);
    PyObject *string = PyUnicode_FromString(text);
    tw_text_free(text);
    return string;
}

#define HANDLE(kind)                                                                               \
    static void free_##kind(PyObject *capsule) {                                                   \
        tw_##kind##_free(PyCapsule_GetPointer(capsule, #kind));                                    \
    }                                                                                              \
    PyObject *give_##kind(tw_status status, tw_##kind *handle) {                                   \
        if (status != TW_OK)                                                                       \
            return raise_failure(status);                                                          \
        PyObject *capsule = PyCapsule_New(handle, #kind, free_##kind);                             \
        if (!capsule)                                                                              \
            tw_##kind##_free(handle);                                                              \
        return capsule;                                                                            \
    }                                                                                              \
    int take_##kind(PyObject *capsule, void *handle) {                                             \
        return (*(tw_##kind **)handle = PyCapsule_GetPointer(capsule, #kind)) != NULL;             \
    }

HANDLE(sparse)
HANDLE(plan)
HANDLE(target)

static tw_dtype dtype_of(const Py_buffer *buffer) {
    const char *format = buffer->format + (*buffer->format == '='); /* '=': not aligned */
    switch (*format) {
    case 'f': return TW_F32;
    case 'd': return TW_F64;
    case 'e': return TW_F16;
    case '?': return TW_BOOL;
    case 'i':
    case 'l':
    case 'q': return buffer->itemsize == 4 ? TW_I32 : TW_I64;
    default: return 0;
    }
}

static int hold(PyObject *array, operand *held, int flags) {
    if (!array) {
        release(held);
        return 0;
    }
    if (PyObject_GetBuffer(array, &held->buffer, flags) != 0)
        return 0;
    held->tensor.data = held->buffer.buf;
    held->tensor.dtype = dtype_of(&held->buffer);
    held->tensor.rank = held->buffer.ndim;
    for (int axis = 0; axis < held->buffer.ndim; axis++) {
        held->tensor.shape[axis] = held->buffer.shape[axis];
        held->tensor.strides[axis] = held->buffer.strides[axis];
    }
    return Py_CLEANUP_SUPPORTED;
}

int take_input(PyObject *array, void *held) {
    return hold(array, held, PyBUF_RECORDS_RO);
}

int take_output(PyObject *array, void *held) {
    return hold(array, held, PyBUF_RECORDS);
}

void release(operand *held) {
    PyBuffer_Release(&held->buffer);
}

int take_layout(PyObject *triple, void *tensor) {
    tw_tensor *layout = tensor;
    PyObject *shape, *strides;
    if (!PyArg_ParseTuple(triple, "iO!O!", &layout->dtype, &PyTuple_Type, &shape, &PyTuple_Type,
                          &strides))
        return 0;
    layout->data = NULL;
    layout->rank = (int)PyTuple_Size(shape);
    for (int axis = 0; axis < layout->rank && axis < TW_MAX_RANK; axis++) {
        PyObject *stride = PyTuple_GetItem(strides, axis);
        if (!stride || !PyArg_Parse(stride, "L", &layout->strides[axis]) ||
            !PyArg_Parse(PyTuple_GetItem(shape, axis), "L", &layout->shape[axis]))
            return 0;
    }
    return 1;
}
