/* Files. Paths come as bytes. */
#include "bridge.h"

static PyObject *read_sparse(PyObject *Py_UNUSED(module), PyObject *args) {
    const char *path;
    if (!PyArg_ParseTuple(args, "y", &path))
        return NULL;
    tw_sparse *a = NULL;
    tw_status status;
    WITHOUT_GIL(status, tw_sparse_read(path, NULL, &a));
    return give_sparse(status, a);
}

static PyObject *write_sparse(PyObject *Py_UNUSED(module), PyObject *args) {
    const char *path;
    tw_sparse *a;
    if (!PyArg_ParseTuple(args, "yO&", &path, take_sparse, &a))
        return NULL;
    tw_status status;
    WITHOUT_GIL(status, tw_sparse_write(path, a));
    return give_none(status);
}

static PyObject *write_bytes(PyObject *Py_UNUSED(module), PyObject *args) {
    const char *path;
    Py_buffer bytes;
    if (!PyArg_ParseTuple(args, "yy*", &path, &bytes))
        return NULL;
    tw_status status;
    WITHOUT_GIL(status, tw_bytes_write(path, bytes.buf, (size_t)bytes.len));
    PyBuffer_Release(&bytes);
    return give_none(status);
}

static PyObject *check_destination(PyObject *Py_UNUSED(module), PyObject *bytes) {
    const char *path;
    return PyArg_Parse(bytes, "y", &path) ? give_none(tw_check_destination(path, NULL)) : NULL;
}

PyMethodDef file_methods[] = {{"write_bytes", write_bytes, METH_VARARGS, NULL},
                              {"check_destination", check_destination, METH_O, NULL},
                              {"read_sparse", read_sparse, METH_VARARGS, NULL},
                              {"write_sparse", write_sparse, METH_VARARGS, NULL},
                              {0}};
