/* Sparse matrices, in and out. */
#include "bridge.h"

/* A tw_sparse_arrays, from (format, shape, block shape, outer, inner, values). The arrays are
 * contiguous, and the caller has checked that their lengths agree. */
typedef struct {
    tw_sparse_arrays arrays;
    operand outer, inner, values;
} held_arrays;

static bool take_arrays(PyObject *tuple, held_arrays *held) {
    tw_sparse_arrays *a = &held->arrays;
    if (!PyArg_ParseTuple(tuple, "i(LL)(LL)O&O&O&", &a->format, &a->rows, &a->columns,
                          &a->block_rows, &a->block_columns, take_input, &held->outer, take_input,
                          &held->inner, take_input, &held->values))
        return false;
    a->count = held->inner.tensor.shape[0];
    a->index_type = held->inner.tensor.dtype;
    a->value_type = held->values.tensor.dtype;
    a->outer = held->outer.tensor.data;
    a->inner = held->inner.tensor.data;
    a->values = held->values.tensor.data;
    return true;
}

static void release_arrays(held_arrays *held) {
    release(&held->outer);
    release(&held->inner);
    release(&held->values);
}

static PyObject *from_arrays(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *tuple;
    operand positions = {0};
    held_arrays held;
    if (!PyArg_ParseTuple(args, "O|O&", &tuple, take_output, &positions))
        return NULL;
    PyObject *result = NULL;
    if (take_arrays(tuple, &held)) {
        tw_sparse *a = NULL;
        tw_status status;
        WITHOUT_GIL(status, tw_sparse_from_arrays(&held.arrays, positions.tensor.data, &a));
        release_arrays(&held);
        result = give_sparse(status, a);
    }
    release(&positions);
    return result;
}

static PyObject *to_arrays(PyObject *Py_UNUSED(module), PyObject *args) {
    tw_sparse *a;
    PyObject *tuple;
    held_arrays held;
    if (!PyArg_ParseTuple(args, "O&O", take_sparse, &a, &tuple) || !take_arrays(tuple, &held))
        return NULL;
    tw_status status;
    WITHOUT_GIL(status, tw_sparse_to_arrays(a, &held.arrays));
    release_arrays(&held);
    return give_none(status);
}

static PyObject *count_blocks(PyObject *Py_UNUSED(module), PyObject *args) {
    tw_sparse *a;
    int64_t rows, columns, count;
    if (!PyArg_ParseTuple(args, "O&(LL)", take_sparse, &a, &rows, &columns))
        return NULL;
    tw_status status;
    WITHOUT_GIL(status, tw_sparse_count_blocks(a, rows, columns, &count));
    return status == TW_OK ? PyLong_FromLongLong(count) : raise_failure(status);
}

static PyObject *from_dense(PyObject *Py_UNUSED(module), PyObject *array) {
    operand dense;
    if (!take_input(array, &dense))
        return NULL;
    tw_sparse *a = NULL;
    tw_status status;
    WITHOUT_GIL(status, tw_sparse_from_dense(&dense.tensor, &a));
    release(&dense);
    return give_sparse(status, a);
}

static PyObject *to_dense(PyObject *Py_UNUSED(module), PyObject *args) {
    tw_sparse *a;
    operand dense;
    if (!PyArg_ParseTuple(args, "O&O&", take_sparse, &a, take_output, &dense))
        return NULL;
    tw_status status;
    WITHOUT_GIL(status, tw_sparse_to_dense(a, &dense.tensor));
    release(&dense);
    return give_none(status);
}

static PyObject *with_values(PyObject *Py_UNUSED(module), PyObject *args) {
    tw_sparse *a, *fresh = NULL;
    operand values;
    if (!PyArg_ParseTuple(args, "O&O&", take_sparse, &a, take_input, &values))
        return NULL;
    tw_status status;
    WITHOUT_GIL(status, tw_sparse_with_values(a, &values.tensor, &fresh));
    release(&values);
    return give_sparse(status, fresh);
}

static PyObject *cast(PyObject *Py_UNUSED(module), PyObject *args) {
    tw_sparse *a, *fresh = NULL;
    tw_dtype dtype;
    if (!PyArg_ParseTuple(args, "O&i", take_sparse, &a, &dtype))
        return NULL;
    tw_status status;
    WITHOUT_GIL(status, tw_sparse_cast(a, dtype, &fresh));
    return give_sparse(status, fresh);
}

static PyObject *transpose(PyObject *Py_UNUSED(module), PyObject *capsule) {
    tw_sparse *a, *turned = NULL;
    if (!take_sparse(capsule, &a))
        return NULL;
    tw_status status = tw_sparse_transpose(a, &turned);
    return give_sparse(status, turned);
}

static PyObject *measure(PyObject *Py_UNUSED(module), PyObject *capsule) {
    tw_sparse *a;
    if (!take_sparse(capsule, &a))
        return NULL;
    return Py_BuildValue("(LL)Li", (long long)tw_sparse_rows(a), (long long)tw_sparse_columns(a),
                         (long long)tw_sparse_entries(a), (int)tw_sparse_dtype(a));
}

static PyObject *csr_addresses(PyObject *Py_UNUSED(module), PyObject *capsule) {
    tw_sparse *a;
    if (!take_sparse(capsule, &a))
        return NULL;
    const int64_t *pointers;
    const int32_t *columns;
    const void *values;
    tw_status status;
    WITHOUT_GIL(status, tw_sparse_csr(a, &pointers, &columns, &values));
    if (status != TW_OK)
        return raise_failure(status);
    return Py_BuildValue("NNN", PyLong_FromVoidPtr((void *)pointers),
                         PyLong_FromVoidPtr((void *)columns), PyLong_FromVoidPtr((void *)values));
}

PyMethodDef sparse_methods[] = {{"from_arrays", from_arrays, METH_VARARGS, NULL},
                                {"to_arrays", to_arrays, METH_VARARGS, NULL},
                                {"count_blocks", count_blocks, METH_VARARGS, NULL},
                                {"from_dense", from_dense, METH_O, NULL},
                                {"to_dense", to_dense, METH_VARARGS, NULL},
                                {"with_values", with_values, METH_VARARGS, NULL},
                                {"cast", cast, METH_VARARGS, NULL},
                                {"transpose", transpose, METH_O, NULL},
                                {"measure", measure, METH_O, NULL},
                                {"csr_addresses", csr_addresses, METH_O, NULL},
                                {0}};
