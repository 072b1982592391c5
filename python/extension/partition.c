/* Partitions. */
#include "bridge.h"

/* From (strips, block size). */
static int take_strips(PyObject *pair, void *into) {
    tw_partition_options *options = into;
    *options = (tw_partition_options)TW_PARTITION_OPTIONS_INIT;
    return PyArg_ParseTuple(pair, "iL", &options->strips, &options->block_size);
}

static PyObject *partition(PyObject *Py_UNUSED(module), PyObject *args) {
    tw_sparse *a;
    int64_t parts;
    tw_partition_options options;
    if (!PyArg_ParseTuple(args, "O&LO&dK", take_sparse, &a, &parts, take_strips, &options,
                          &options.imbalance, &options.seed))
        return NULL;
    tw_tensor result;
    tw_status status;
    WITHOUT_GIL(status, tw_partition(a, parts, &options, &result));
    return give_tensor(status, &result);
}

static PyObject *score_partition(PyObject *Py_UNUSED(module), PyObject *args) {
    tw_sparse *a;
    tw_tensor given;
    tw_partition_options options;
    if (!PyArg_ParseTuple(args, "O&O&O&", take_sparse, &a, take_input, &given, take_strips,
                          &options))
        return NULL;
    tw_partition_score score;
    tw_status status;
    WITHOUT_GIL(status, tw_score_partition(a, &given, &options, &score));
    return status == TW_OK
               ? Py_BuildValue("LLd", (long long)score.parts, (long long)score.cut, score.imbalance)
               : raise_failure(status);
}

static PyObject *write_hypergraph(PyObject *Py_UNUSED(module), PyObject *args) {
    const char *path;
    tw_sparse *a;
    tw_partition_options options;
    if (!PyArg_ParseTuple(args, "yO&O&", &path, take_sparse, &a, take_strips, &options))
        return NULL;
    tw_status status;
    WITHOUT_GIL(status, tw_hypergraph_write(path, a, &options));
    return give_none(status);
}

static PyObject *read_partition(PyObject *Py_UNUSED(module), PyObject *bytes) {
    const char *path;
    if (!PyArg_Parse(bytes, "y", &path))
        return NULL;
    tw_tensor result;
    tw_status status;
    WITHOUT_GIL(status, tw_partition_read(path, &result));
    return give_tensor(status, &result);
}

PyMethodDef partition_methods[] = {{"partition", partition, METH_VARARGS, NULL},
                                   {"score_partition", score_partition, METH_VARARGS, NULL},
                                   {"write_hypergraph", write_hypergraph, METH_VARARGS, NULL},
                                   {"read_partition", read_partition, METH_O, NULL},
                                   {0}};
