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

static PyObject *write_text(PyObject *Py_UNUSED(module), PyObject *args) {
    const char *path, *text;
    if (!PyArg_ParseTuple(args, "ys", &path, &text))
        return NULL;
    tw_status status;
    WITHOUT_GIL(status, tw_text_write(path, text));
    return give_none(status);
}

PyMethodDef file_methods[] = {{"write_text", write_text, METH_VARARGS, NULL},
                              {"read_sparse", read_sparse, METH_VARARGS, NULL},
                              {"write_sparse", write_sparse, METH_VARARGS, NULL},
                              {0}};
