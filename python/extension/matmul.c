/* Products. multiply() is the call whose overhead counts, so it takes its arguments by hand. */
#include "bridge.h"

#include <stdlib.h>

/* A matrix, or one for each item, and their side; or a plan. */
typedef struct {
    tw_sparse *a;
    const tw_sparse **each;
    int64_t count;
    tw_side side;
    tw_plan *plan;
    tw_run_options run;
    bool vetted; /* Python has settled the types */
} multiplier;

const tw_sparse **take_each_sparse(PyObject *tuple) {
    const Py_ssize_t count = PyTuple_Size(tuple);
    const tw_sparse **each = (const tw_sparse **)calloc((size_t)count + 1, sizeof(tw_sparse *));
    if (!each)
        PyErr_NoMemory();
    for (Py_ssize_t i = 0; each && i < count; i++) {
        if (!take_sparse(PyTuple_GetItem(tuple, i), (void *)&each[i])) {
            free((void *)each);
            return NULL;
        }
    }
    return each;
}

static PyObject *run(const multiplier *by, const tw_tensor *b, const tw_tensor *c,
                     const tw_epilogue *epilogue) {
    const tw_dtype own = by->count ? tw_sparse_dtype(*by->each)
                         : by->a   ? tw_sparse_dtype(by->a)
                                   : c->dtype;
    const bool narrows = own != c->dtype && tw_dtype_size(own) >= tw_dtype_size(c->dtype);
    if (!by->vetted && (narrows || b->dtype != c->dtype))
        Py_RETURN_FALSE;
    tw_status status;
    WITHOUT_GIL(status, by->plan ? tw_run_matmul(by->plan, b, c, epilogue, &by->run)
                        : by->each
                            ? tw_matmul_each(by->each, by->count, by->side, b, c, epilogue, NULL)
                            : tw_matmul(by->a, by->side, b, c, epilogue, NULL));
    if (status == TW_ERROR_TYPE || status == TW_ERROR_OVERLAP)
        Py_RETURN_FALSE;
    return status == TW_OK ? Py_NewRef(Py_True) : raise_failure(status);
}

static PyObject *finish_and_run(const multiplier *by, const tw_tensor *b, const tw_tensor *c,
                                PyObject *steps) {
    if (steps == Py_None)
        return run(by, b, c, NULL);
    epilogue_arrays e;
    if (view_epilogue(steps, &e))
        return run(by, b, c, &e.epilogue);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_False);
}

static PyObject *multiply(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    enum { HANDLE, SIDE, B, C, EPILOGUE, COUNTS, VETTED, ARGUMENTS };
    if (count != ARGUMENTS)
        return PyErr_Format(PyExc_TypeError, "multiply takes %d arguments", ARGUMENTS);
    tw_tensor b, c;
    if (!view_array(args[B], false, &b) || !view_array(args[C], true, &c))
        Py_RETURN_FALSE;
    multiplier by = {.side = (tw_side)PyLong_AsLong(args[SIDE]), .vetted = args[VETTED] == Py_True};
    if (PyTuple_Check(args[HANDLE])) {
        by.count = PyTuple_Size(args[HANDLE]);
        by.each = take_each_sparse(args[HANDLE]);
        PyObject *done = by.each ? finish_and_run(&by, &b, &c, args[EPILOGUE]) : NULL;
        free((void *)by.each);
        return done;
    }
    bool known = PyCapsule_IsValid(args[HANDLE], "plan") ? take_plan(args[HANDLE], &by.plan)
                                                         : take_sparse(args[HANDLE], &by.a);
    return known && take_run_options(args[COUNTS], &by.run)
               ? finish_and_run(&by, &b, &c, args[EPILOGUE])
               : NULL;
}

int take_planner_options(PyObject *tuple, void *into) {
    planner_options *all = into;
    tw_matmul_options *o = &all->options;
    PyObject *partition;
    *o = (tw_matmul_options)TW_MATMUL_OPTIONS_INIT;
    if (!PyArg_ParseTuple(tuple, "O&iidppOizLLLLLLL", take_target, &o->target, &o->effort,
                          &o->partials, &o->memory_proportion, &o->reorder, &o->trace, &partition,
                          &o->strips, &o->kernel, &o->block_size, &o->passes, &o->n_split,
                          &o->k_split, &o->bands, &o->panel, &o->block_rows))
        return 0;
    o->partition = partition == Py_None ? NULL : &all->partition;
    return !o->partition || take_input(partition, &all->partition);
}

static PyObject *plan_matmul(PyObject *Py_UNUSED(module), PyObject *args) {
    tw_sparse *a;
    tw_side side;
    tw_tensor b, c;
    planner_options options;
    if (!PyArg_ParseTuple(args, "O&iO&O&O&", take_sparse, &a, &side, take_layout, &b, take_layout,
                          &c, take_planner_options, &options))
        return NULL;
    tw_plan *plan = NULL;
    tw_status status;
    WITHOUT_GIL(status, tw_plan_matmul(a, side, &b, &c, &options.options, &plan));
    return give_plan(status, plan);
}

PyMethodDef matmul_methods[] = {
    {"multiply", (PyCFunction)(void (*)(void))multiply, METH_FASTCALL, NULL},
    {"plan_matmul", plan_matmul, METH_VARARGS, NULL},
    {0}};
