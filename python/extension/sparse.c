/* Sparse matrices, in and out. */
#include "bridge.h"

/* A tw_sparse_arrays, from (format, shape, block shape, outer, inner, values). The arrays are
 * contiguous, and the caller has checked that their lengths agree. */
static int take_arrays(PyObject *tuple, void *arrays) {
    tw_sparse_arrays *a = arrays;
    tw_tensor outer, inner, values;
    if (!PyArg_ParseTuple(tuple, "i(LL)(LL)O&O&O&", &a->format, &a->rows, &a->columns,
                          &a->block_rows, &a->block_columns, take_input, &outer, take_input, &inner,
                          take_input, &values))
        return 0;
    a->count = inner.shape[0];
    a->index_type = inner.dtype;
    a->value_type = values.dtype;
    a->outer = outer.data;
    a->inner = inner.data;
    a->values = values.data;
    return 1;
}

static PyObject *from_arrays(PyObject *Py_UNUSED(module), PyObject *args) {
    tw_sparse_arrays arrays;
    tw_tensor positions = {0};
    if (!PyArg_ParseTuple(args, "O&|O&", take_arrays, &arrays, take_output, &positions))
        return NULL;
    tw_sparse *a = NULL;
    tw_status status;
    WITHOUT_GIL(status, tw_sparse_from_arrays(&arrays, positions.data, &a));
    return give_sparse(status, a);
}

static PyObject *to_arrays(PyObject *Py_UNUSED(module), PyObject *args) {
    tw_sparse *a;
    tw_sparse_arrays arrays;
    if (!PyArg_ParseTuple(args, "O&O&", take_sparse, &a, take_arrays, &arrays))
        return NULL;
    tw_status status;
    WITHOUT_GIL(status, tw_sparse_to_arrays(a, &arrays));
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
    tw_tensor dense;
    if (!take_input(array, &dense))
        return NULL;
    tw_sparse *a = NULL;
    tw_status status;
    WITHOUT_GIL(status, tw_sparse_from_dense(&dense, &a));
    return give_sparse(status, a);
}

static PyObject *from_blocks(PyObject *Py_UNUSED(module), PyObject *args) {
    tw_tensor mask, values;
    PyObject *array;
    tw_blocks blocks = TW_BLOCKS_INIT;
    if (!PyArg_ParseTuple(args, "(LL)(LL)O&Oii", &blocks.rows, &blocks.columns, &blocks.block_rows,
                          &blocks.block_columns, take_input, &mask, &array, &blocks.dtype,
                          &blocks.triangle) ||
        (array != Py_None && !take_input(array, &values)))
        return NULL;
    blocks.mask = &mask;
    blocks.values = array == Py_None ? NULL : &values;
    tw_sparse *a = NULL;
    tw_status status;
    WITHOUT_GIL(status, tw_sparse_from_mask(&blocks, &a));
    return give_sparse(status, a);
}

static PyObject *scatter(PyObject *Py_UNUSED(module), PyObject *args) {
    tw_sparse *a;
    tw_tensor dense;
    if (!PyArg_ParseTuple(args, "O&O&", take_sparse, &a, take_output, &dense))
        return NULL;
    tw_status status;
    WITHOUT_GIL(status, tw_sparse_scatter(a, &dense));
    return give_none(status);
}

static PyObject *with_values(PyObject *Py_UNUSED(module), PyObject *args) {
    tw_sparse *a, *fresh = NULL;
    tw_tensor values;
    if (!PyArg_ParseTuple(args, "O&O&", take_sparse, &a, take_input, &values))
        return NULL;
    tw_status status;
    WITHOUT_GIL(status, tw_sparse_with_values(a, &values, &fresh));
    return give_sparse(status, fresh);
}

static PyObject *quantize(PyObject *Py_UNUSED(module), PyObject *capsule) {
    tw_sparse *a, *fresh = NULL;
    if (!take_sparse(capsule, &a))
        return NULL;
    tw_status status;
    WITHOUT_GIL(status, tw_sparse_quantize(a, &fresh));
    return give_sparse(status, fresh);
}

static PyObject *with_quantized(PyObject *Py_UNUSED(module), PyObject *args) {
    tw_sparse *a, *fresh = NULL;
    tw_tensor values, scales;
    if (!PyArg_ParseTuple(args, "O&O&O&", take_sparse, &a, take_input, &values, take_input,
                          &scales))
        return NULL;
    tw_status status;
    WITHOUT_GIL(status, tw_sparse_with_quantized(a, &values, &scales, &fresh));
    return give_sparse(status, fresh);
}

static PyObject *quantized_addresses(PyObject *Py_UNUSED(module), PyObject *capsule) {
    tw_sparse *a;
    const int8_t *values;
    const float *scales;
    if (!take_sparse(capsule, &a))
        return NULL;
    if (!tw_sparse_quantized(a, &values, &scales))
        Py_RETURN_NONE;
    return Py_BuildValue("NN", PyLong_FromVoidPtr((void *)values),
                         PyLong_FromVoidPtr((void *)scales));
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

static PyObject *scale(PyObject *Py_UNUSED(module), PyObject *args) {
    tw_sparse *a, *fresh = NULL;
    tw_tensor factors;
    int divide;
    tw_dtype dtype;
    if (!PyArg_ParseTuple(args, "O&O&pi", take_sparse, &a, take_input, &factors, &divide, &dtype))
        return NULL;
    tw_status status;
    WITHOUT_GIL(status, tw_sparse_scale(a, &factors, divide, dtype, &fresh));
    return give_sparse(status, fresh);
}

static PyObject *diagonal(PyObject *Py_UNUSED(module), PyObject *args) {
    tw_sparse *a;
    int64_t offset;
    tw_tensor out;
    if (!PyArg_ParseTuple(args, "O&LO&", take_sparse, &a, &offset, take_output, &out))
        return NULL;
    tw_status status;
    WITHOUT_GIL(status, tw_sparse_diagonal(a, offset, &out));
    return give_none(status);
}

static PyObject *transpose(PyObject *Py_UNUSED(module), PyObject *capsule) {
    tw_sparse *a, *transposed = NULL;
    if (!take_sparse(capsule, &a))
        return NULL;
    tw_status status = tw_sparse_transpose(a, &transposed);
    return give_sparse(status, transposed);
}

static PyObject *expect_any_width(PyObject *Py_UNUSED(module), PyObject *capsule) {
    tw_sparse *a;
    return take_sparse(capsule, &a) ? give_none(tw_sparse_expect_any_width(a)) : NULL;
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
                                {"from_blocks", from_blocks, METH_VARARGS, NULL},
                                {"scatter", scatter, METH_VARARGS, NULL},
                                {"with_values", with_values, METH_VARARGS, NULL},
                                {"quantize", quantize, METH_O, NULL},
                                {"with_quantized", with_quantized, METH_VARARGS, NULL},
                                {"quantized_addresses", quantized_addresses, METH_O, NULL},
                                {"cast", cast, METH_VARARGS, NULL},
                                {"scale", scale, METH_VARARGS, NULL},
                                {"diagonal", diagonal, METH_VARARGS, NULL},
                                {"transpose", transpose, METH_O, NULL},
                                {"expect_any_width", expect_any_width, METH_O, NULL},
                                {"measure", measure, METH_O, NULL},
                                {"csr_addresses", csr_addresses, METH_O, NULL},
                                {0}};
