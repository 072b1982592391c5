/* The module tilewise._mpi. Its functions are listed, with their types, in _mpi.pyi.
 *
 * It holds a copy of the library of its own, so that tilewise._core never needs MPI. The matrices
 * and targets that _core made are only read here. A communicator comes as its Fortran number, which
 * spares the build mpi4py's headers. */
#include <errno.h>

#include "bridge.h"
#include "tilewise_mpi.h"

static int take_comm(PyObject *number, void *comm) {
    int fortran;
    if (!PyArg_Parse(number, "i", &fortran))
        return 0;
    *(MPI_Comm *)comm = MPI_Comm_f2c(fortran);
    return 1;
}

/* The result of a collective call. A failure is marked, as one that all the ranks know of. */
static PyObject *give_agreed(tw_status status, MPI_Comm comm) {
    if (status == TW_OK)
        Py_RETURN_NONE;
    raise_failure(status);
    PyObject *type, *error, *trace;
    PyErr_Fetch(&type, &error, &trace);
    PyErr_NormalizeException(&type, &error, &trace);
    PyObject *number = PyLong_FromLong(MPI_Comm_c2f(comm));
    if (number)
        PyObject_SetAttrString(error, "_agreed_on", number);
    Py_XDECREF(number);
    PyErr_Restore(type, error, trace);
    return NULL;
}

DEFINE_HANDLE(mpi_matrix)
DEFINE_HANDLE(mpi_plan)

static PyObject *agree(PyObject *Py_UNUSED(module), PyObject *args) {
    MPI_Comm comm;
    tw_status status = TW_OK;
    const char *message = NULL;
    int cause = 0;
    if (!PyArg_ParseTuple(args, "O&|iyi", take_comm, &comm, &status, &message, &cause))
        return NULL;
    WITHOUT_GIL(status, (errno = cause, tw_mpi_agree(comm, status, message)));
    return give_agreed(status, comm);
}

static PyObject *distribute(PyObject *Py_UNUSED(module), PyObject *args) {
    MPI_Comm comm;
    tw_sparse *rows;
    tw_mpi_matrix_options o = TW_MPI_MATRIX_OPTIONS_INIT;
    optional_array partition;
    if (!PyArg_ParseTuple(args, "O&O&LppO&dK", take_comm, &comm, take_sparse, &rows, &o.columns,
                          &o.keep_runs, &o.conformal, take_optional, &partition, &o.imbalance,
                          &o.seed))
        return NULL;
    o.partition = partition.tensor;
    tw_mpi_matrix *a;
    tw_status status;
    WITHOUT_GIL(status, tw_mpi_distribute(comm, rows, &o, &a));
    return status == TW_OK ? give_mpi_matrix(status, a) : give_agreed(status, comm);
}

static PyObject *share_of(PyObject *Py_UNUSED(module), PyObject *args) {
    tw_mpi_matrix *a;
    tw_mpi_axis axis;
    if (!PyArg_ParseTuple(args, "O&i", take_mpi_matrix, &a, &axis))
        return NULL;
    const tw_mpi_share s = tw_mpi_share_of(a, axis);
    return Py_BuildValue("LLLLN", (long long)s.length, (long long)s.first, (long long)s.given,
                         (long long)s.held, PyLong_FromVoidPtr((void *)s.ids));
}

static PyObject *move(PyObject *Py_UNUSED(module), PyObject *args) {
    MPI_Comm comm;
    tw_mpi_matrix *a;
    tw_mpi_axis axis;
    int backwards;
    tw_tensor from, to;
    if (!PyArg_ParseTuple(args, "O&O&ipO&O&", take_comm, &comm, take_mpi_matrix, &a, &axis,
                          &backwards, take_input, &from, take_output, &to))
        return NULL;
    tw_status status;
    WITHOUT_GIL(status, (backwards ? tw_mpi_from_plan : tw_mpi_to_plan)(a, axis, &from, &to));
    return give_agreed(status, comm);
}

/* From (network, ending, message_bytes). */
static int take_mpi_options(PyObject *tuple, void *into) {
    tw_mpi_options *o = into;
    *o = (tw_mpi_options)TW_MPI_OPTIONS_INIT;
    return PyArg_ParseTuple(tuple, "O&iL", take_target, &o->network, &o->ending, &o->message_bytes);
}

static PyObject *plan_matmul(PyObject *Py_UNUSED(module), PyObject *args) {
    MPI_Comm comm;
    tw_mpi_matrix *a;
    int transposed;
    tw_tensor b, c;
    tw_mpi_options options;
    planner_options host;
    if (!PyArg_ParseTuple(args, "O&O&pO&O&O&O&", take_comm, &comm, take_mpi_matrix, &a, &transposed,
                          take_layout, &b, take_layout, &c, take_mpi_options, &options,
                          take_planner_options, &host))
        return NULL;
    options.host = &host.options;
    tw_mpi_plan *plan;
    tw_status status;
    WITHOUT_GIL(status, tw_mpi_plan_matmul(a, transposed, &b, &c, &options, &plan));
    return status == TW_OK ? give_mpi_plan(status, plan) : give_agreed(status, comm);
}

static PyObject *run_matmul(PyObject *Py_UNUSED(module), PyObject *args) {
    MPI_Comm comm;
    tw_mpi_plan *plan;
    tw_tensor b, c;
    tw_epilogue e = TW_EPILOGUE_INIT;
    optional_array bias;
    if (!PyArg_ParseTuple(args, "O&O&O&O&ddO&dd", take_comm, &comm, take_mpi_plan, &plan,
                          take_input, &b, take_output, &c, &e.alpha, &e.beta, take_optional, &bias,
                          &e.min, &e.max))
        return NULL;
    e.bias = bias.tensor;
    tw_status status;
    WITHOUT_GIL(status, tw_mpi_run_matmul(plan, &b, &c, &e, NULL));
    return give_agreed(status, comm);
}

static PyObject *plan_reduce(PyObject *Py_UNUSED(module), PyObject *args) {
    MPI_Comm comm;
    tw_tensor x, out;
    tw_reduction r = {.size = sizeof r, .x = &x, .out = &out};
    tw_mpi_options options;
    if (!PyArg_ParseTuple(args, "O&(iKO&O&idp)O&", take_comm, &comm, &r.op, &r.axes, take_input, &x,
                          take_input, &out, &r.partials, &r.scale, &r.update, take_mpi_options,
                          &options))
        return NULL;
    tw_mpi_plan *plan;
    tw_status status;
    WITHOUT_GIL(status, tw_mpi_plan_reduce(comm, &r, &options, &plan));
    return status == TW_OK ? give_mpi_plan(status, plan) : give_agreed(status, comm);
}

static PyObject *run_reduce(PyObject *Py_UNUSED(module), PyObject *args) {
    MPI_Comm comm;
    tw_mpi_plan *plan;
    tw_tensor x, out;
    if (!PyArg_ParseTuple(args, "O&O&O&O&", take_comm, &comm, take_mpi_plan, &plan, take_input, &x,
                          take_output, &out))
        return NULL;
    tw_status status;
    WITHOUT_GIL(status, tw_mpi_run_reduce(plan, &x, &out, NULL));
    return give_agreed(status, comm);
}

static PyObject *describe_plan(PyObject *Py_UNUSED(module), PyObject *args) {
    tw_mpi_plan *plan;
    tw_notation notation;
    if (!PyArg_ParseTuple(args, "O&i", take_mpi_plan, &plan, &notation))
        return NULL;
    char *text = NULL;
    const tw_status status = tw_mpi_plan_describe(plan, notation, &text);
    return give_text(status, text);
}

static PyObject *read_share(PyObject *Py_UNUSED(module), PyObject *args) {
    const char *path;
    int dense;
    tw_file_share share = {0};
    if (!PyArg_ParseTuple(args, "ypLLi", &path, &dense, &share.part, &share.parts, &share.axis))
        return NULL;
    tw_read_options options = TW_READ_OPTIONS_INIT;
    options.share = &share;
    tw_sparse *a = NULL;
    tw_tensor x;
    tw_status status;
    WITHOUT_GIL(status,
                dense ? tw_tensor_read(path, &options, &x) : tw_sparse_read(path, &options, &a));
    return Py_BuildValue("NL", dense ? give_tensor(status, &x) : give_sparse(status, a),
                         (long long)share.length);
}

static PyObject *write_runs(PyObject *Py_UNUSED(module), PyObject *args) {
    MPI_Comm comm;
    const char *path;
    tw_tensor run;
    int axis;
    if (!PyArg_ParseTuple(args, "O&yO&i", take_comm, &comm, &path, take_input, &run, &axis))
        return NULL;
    tw_status status;
    WITHOUT_GIL(status, tw_mpi_tensor_write(comm, path, &run, axis));
    return give_agreed(status, comm);
}

static PyObject *set_num_threads(PyObject *Py_UNUSED(module), PyObject *count) {
    int threads;
    return PyArg_Parse(count, "i", &threads) ? give_none(tw_set_num_threads(threads)) : NULL;
}

static PyMethodDef methods[] = {{"agree", agree, METH_VARARGS, NULL},
                                {"distribute", distribute, METH_VARARGS, NULL},
                                {"share_of", share_of, METH_VARARGS, NULL},
                                {"move", move, METH_VARARGS, NULL},
                                {"plan_matmul", plan_matmul, METH_VARARGS, NULL},
                                {"run_matmul", run_matmul, METH_VARARGS, NULL},
                                {"plan_reduce", plan_reduce, METH_VARARGS, NULL},
                                {"run_reduce", run_reduce, METH_VARARGS, NULL},
                                {"describe_plan", describe_plan, METH_VARARGS, NULL},
                                {"read_share", read_share, METH_VARARGS, NULL},
                                {"write_runs", write_runs, METH_VARARGS, NULL},
                                {"set_num_threads", set_num_threads, METH_O, NULL},
                                {0}};

static int fill(PyObject *module) {
    char library[MPI_MAX_LIBRARY_VERSION_STRING];
    MPI_Get_library_version(library, &(int){0});
    const bool filled = import_numpy(module) == 0 &&
                        PyModule_AddStringConstant(module, "LIBRARY", library) == 0 &&
                        PyModule_AddIntConstant(module, "ERROR_VALUE", TW_ERROR_VALUE) == 0 &&
                        PyModule_AddIntConstant(module, "ERROR_TYPE", TW_ERROR_TYPE) == 0 &&
                        PyModule_AddIntConstant(module, "ERROR_MEMORY", TW_ERROR_MEMORY) == 0 &&
                        PyModule_AddIntConstant(module, "ERROR_IO", TW_ERROR_IO) == 0;
    return filled ? 0 : -1;
}

static PyModuleDef_Slot slots[] = {{Py_mod_exec, (void *)fill}, {0}};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "tilewise._mpi",
                                 .m_methods = methods, .m_slots = slots};

PyMODINIT_FUNC PyInit__mpi(void) {
    return PyModuleDef_Init(&definition);
}
