/* Reductions. Each call takes a list of them, as _core.pyi lays one out. */
#include "bridge.h"

#include <stdlib.h>

typedef struct {
    Py_ssize_t count;
    tw_reduction *reductions;
    tw_tensor *x, *out, *placement, *out_placement; /* `count` of each, in one allocation */
} job;

static bool take_reduction(PyObject *tuple, const job *j, Py_ssize_t i) {
    tw_reduction *r = &j->reductions[i];
    PyObject *placement, *out_placement;
    *r = (tw_reduction){.size = sizeof *r, .x = &j->x[i], .out = &j->out[i]};
    if (!PyArg_ParseTuple(tuple, "iKO&O&idpOO", &r->op, &r->axes, take_input, r->x, take_input,
                          r->out, &r->partials, &r->scale, &r->update, &placement, &out_placement))
        return false;
    r->placement = placement == Py_None ? NULL : &j->placement[i];
    r->out_placement = out_placement == Py_None ? NULL : &j->out_placement[i];
    return (!r->placement || take_input(placement, &j->placement[i])) &&
           (!r->out_placement || take_input(out_placement, &j->out_placement[i]));
}

static void free_job(job *j) {
    free(j->reductions);
    free(j->x);
}

/* Called without a list, it cleans up after a bad later argument. */
static int take_job(PyObject *list, void *into) {
    job *j = into;
    const Py_ssize_t count = list ? PyList_Size(list) : -1;
    bool taken = count >= 0;
    if (taken) {
        *j = (job){.count = count,
                   .reductions = malloc((size_t)count * sizeof *j->reductions + 1),
                   .x = malloc(4 * (size_t)count * sizeof *j->x + 1)};
        taken = j->reductions && j->x;
    }
    if (taken) {
        j->out = j->x + count;
        j->placement = j->out + count;
        j->out_placement = j->placement + count;
    } else if (count >= 0) {
        PyErr_NoMemory();
    }
    for (Py_ssize_t i = 0; taken && i < count; i++)
        taken = take_reduction(PyList_GetItem(list, i), j, i);
    if (!taken)
        free_job(j);
    return taken ? Py_CLEANUP_SUPPORTED : 0;
}

static PyObject *reduce(PyObject *Py_UNUSED(module), PyObject *list) {
    job j = {0};
    if (!take_job(list, &j))
        return NULL;
    tw_status status;
    WITHOUT_GIL(status, tw_reduce(j.reductions, j.count, NULL));
    free_job(&j);
    return give_none(status);
}

static PyObject *reduce_sparse(PyObject *Py_UNUSED(module), PyObject *args) {
    tw_sparse *a;
    PyObject *tuple;
    tw_reduction r;
    tw_tensor tensors[4];
    const job j = {1, &r, tensors, tensors + 1, tensors + 2, tensors + 3};
    if (!PyArg_ParseTuple(args, "O&O", take_sparse, &a, &tuple) || !take_reduction(tuple, &j, 0))
        return NULL;
    tw_status status;
    WITHOUT_GIL(status, tw_sparse_reduce(a, &r, NULL));
    return give_none(status);
}

static bool add_axis(PyObject *number, int rank, uint64_t *axes) {
    int overflow = 1;
    const long axis = PyLong_CheckExact(number) ? PyLong_AsLongAndOverflow(number, &overflow) : 0;
    if (overflow || axis < -rank || axis >= rank || *axes >> (axis + rank) % rank & 1)
        return false;
    *axes |= 1ULL << (axis + rank) % rank;
    return true;
}

static bool take_axes(PyObject *given, int rank, uint64_t *axes) {
    *axes = given == Py_None && rank ? UINT64_MAX >> (64 - rank) : 0;
    if (!PyTuple_CheckExact(given))
        return given == Py_None || add_axis(given, rank, axes);
    bool taken = true;
    for (Py_ssize_t i = 0; taken && i < PyTuple_Size(given); i++)
        taken = add_axis(PyTuple_GetItem(given, i), rank, axes);
    return taken;
}

/* The common call, without Python's share: after a large array has swept the caches, that takes a
 * hundred microseconds. It gives None for arguments that Python must look at. */
static PyObject *reduce_plainly(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *array, *axes;
    tw_reduction r = TW_REDUCTION_INIT;
    tw_tensor x, out;
    int keepdims;
    if (!PyArg_ParseTuple(args, "OiOp", &array, &r.op, &axes, &keepdims))
        return NULL;
    if (!view_array(array, false, &x) || !x.dtype || x.dtype == TW_BF16 ||
        !take_axes(axes, x.rank, &r.axes))
        Py_RETURN_NONE;
    out.dtype = tw_reduce_dtype(r.op, x.dtype);
    out.rank = 0;
    for (int axis = 0; axis < x.rank; axis++)
        if (keepdims || !(r.axes >> axis & 1))
            out.shape[out.rank++] = r.axes >> axis & 1 ? 1 : x.shape[axis];
    PyObject *result = new_array(&out);
    if (!result)
        return NULL;
    r.x = &x;
    r.out = &out;
    tw_status status;
    WITHOUT_GIL(status, tw_reduce(&r, 1, NULL));
    if (status == TW_OK)
        return scalar_or_array(result);
    Py_DECREF(result);
    return raise_failure(status);
}

static PyObject *plan_reduce(PyObject *Py_UNUSED(module), PyObject *args) {
    job j = {0};
    tw_reduce_options options = TW_REDUCE_OPTIONS_INIT;
    if (!PyArg_ParseTuple(args, "O&O&ii", take_job, &j, take_target, &options.target,
                          &options.middle_stages, &options.ending))
        return NULL;
    tw_plan *plan = NULL;
    tw_status status;
    WITHOUT_GIL(status, tw_plan_reduce(j.reductions, j.count, &options, &plan));
    free_job(&j);
    return give_plan(status, plan);
}

static PyObject *run_reduce(PyObject *Py_UNUSED(module), PyObject *args) {
    job j = {0};
    tw_plan *plan;
    tw_run_options run;
    if (!PyArg_ParseTuple(args, "O&O&O&", take_job, &j, take_plan, &plan, take_run_options, &run))
        return NULL;
    tw_status status;
    WITHOUT_GIL(status, tw_run_reduce(plan, j.x, j.out, &run));
    free_job(&j);
    return give_none(status);
}

static PyObject *reduce_op_names(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    PyObject *names = PyList_New(TW_ANY);
    for (tw_reduce_op op = TW_SUM; names && op <= TW_ANY; op++) {
        PyObject *name = PyUnicode_FromString(tw_reduce_op_name(op));
        if (!name || PyList_SetItem(names, op - TW_SUM, name) != 0)
            Py_CLEAR(names);
    }
    return names;
}

static PyObject *reduce_dtype(PyObject *Py_UNUSED(module), PyObject *args) {
    tw_reduce_op op;
    tw_dtype dtype;
    return PyArg_ParseTuple(args, "ii", &op, &dtype) ? PyLong_FromLong(tw_reduce_dtype(op, dtype))
                                                     : NULL;
}

static PyObject *balanced_reduction_cycles(PyObject *Py_UNUSED(module), PyObject *args) {
    tw_target *target;
    tw_reduce_op op;
    tw_dtype partials;
    int64_t tiles, values;
    int update;
    if (!PyArg_ParseTuple(args, "O&iiLLp", take_target, &target, &op, &partials, &tiles, &values,
                          &update))
        return NULL;
    double exchange, compute;
    tw_status status = tw_balanced_reduction_cycles(target, op, partials, tiles, values, update,
                                                    &exchange, &compute);
    return status == TW_OK ? Py_BuildValue("dd", exchange, compute) : raise_failure(status);
}

PyMethodDef reduce_methods[] = {
    {"reduce", reduce, METH_O, NULL},
    {"reduce_sparse", reduce_sparse, METH_VARARGS, NULL},
    {"reduce_plainly", reduce_plainly, METH_VARARGS, NULL},
    {"plan_reduce", plan_reduce, METH_VARARGS, NULL},
    {"run_reduce", run_reduce, METH_VARARGS, NULL},
    {"reduce_op_names", reduce_op_names, METH_NOARGS, NULL},
    {"reduce_dtype", reduce_dtype, METH_VARARGS, NULL},
    {"balanced_reduction_cycles", balanced_reduction_cycles, METH_VARARGS, NULL},
    {0}};
