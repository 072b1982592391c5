/* Products. multiply() is the call whose overhead counts, so it takes its arguments by hand. */
#include "bridge.h"

#include <stdlib.h>
#include <string.h>

/* A matrix, its arrays, or a matrix for each item, and their side; or a plan. */
typedef struct {
    tw_sparse *a;
    tw_sparse_arrays arrays;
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
    const tw_dtype own = by->count           ? tw_sparse_dtype(*by->each)
                         : by->a             ? tw_sparse_dtype(by->a)
                         : by->arrays.format ? by->arrays.value_type
                                             : c->dtype;
    const bool narrows = own != c->dtype && tw_dtype_size(own) >= tw_dtype_size(c->dtype);
    if (!by->vetted && (narrows || b->dtype != c->dtype))
        Py_RETURN_FALSE;
    tw_status status;
    WITHOUT_GIL(status, by->plan ? tw_run_matmul(by->plan, b, c, epilogue, &by->run)
                        : by->each
                            ? tw_matmul_each(by->each, by->count, by->side, b, c, epilogue, NULL)
                        : by->a ? tw_matmul(by->a, by->side, b, c, epilogue, NULL)
                                : tw_matmul_arrays(&by->arrays, by->side, b, c, epilogue, NULL));
    if (status == TW_ERROR_TYPE || status == TW_ERROR_OVERLAP)
        Py_RETURN_FALSE;
    return status == TW_OK ? Py_NewRef(Py_True) : raise_failure(status);
}

static PyObject *finish_and_run(const multiplier *by, const tw_tensor *b, const tw_tensor *c,
                                PyObject *steps) {
    if (steps == Py_None)
        return run(by, b, c, NULL);
    epilogue_arrays e;
    if (view_epilogue(steps, view_array, &e))
        return run(by, b, c, &e.epilogue);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_False);
}

static bool view_line(PyObject *array, tw_tensor *line) {
    return view_array(array, false, line) && line->rank == 1 &&
           (line->shape[0] < 2 || line->strides[0] == (int64_t)tw_dtype_size(line->dtype));
}

/* From (format, rows, columns, outer, inner, values). It is false, with or without an exception,
 * unless the arrays are contiguous and have the types and lengths that the library takes. */
static bool view_borrowed(PyObject *tuple, tw_sparse_arrays *a) {
    enum { FORMAT, ROWS, COLUMNS, OUTER, INNER, VALUES, ITEMS };
    tw_tensor outer, inner, values;
    if (PyTuple_Size(tuple) != ITEMS || !view_line(PyTuple_GetItem(tuple, OUTER), &outer) ||
        !view_line(PyTuple_GetItem(tuple, INNER), &inner) ||
        !view_line(PyTuple_GetItem(tuple, VALUES), &values))
        return false;
    *a = (tw_sparse_arrays){(tw_format)PyLong_AsLong(PyTuple_GetItem(tuple, FORMAT)),
                            PyLong_AsLongLong(PyTuple_GetItem(tuple, ROWS)),
                            PyLong_AsLongLong(PyTuple_GetItem(tuple, COLUMNS)),
                            .count = inner.shape[0],
                            .index_type = inner.dtype,
                            .value_type = values.dtype,
                            .outer = outer.data,
                            .inner = inner.data,
                            .values = values.data};
    if (PyErr_Occurred() || outer.dtype != inner.dtype || values.shape[0] != a->count ||
        (inner.dtype != TW_I32 && inner.dtype != TW_I64) || values.dtype < TW_F32 ||
        values.dtype > TW_BF16)
        return false;
    return a->format == TW_COO
               ? outer.shape[0] == a->count
               : outer.shape[0] > 0 &&
                     outer.shape[0] - 1 == (a->format == TW_CSR ? a->rows : a->columns);
}

static bool take_borrowed(PyObject *tuple, tw_sparse_arrays *a) {
    const bool viewed = view_borrowed(tuple, a);
    if (!viewed && !PyErr_Occurred())
        PyErr_SetString(PyExc_ValueError, "the sparse operand's arrays do not fit one another");
    return viewed;
}

/* SciPy allows spare room after the last entry, which Python then cuts off. */
static PyObject *can_borrow(PyObject *Py_UNUSED(module), PyObject *tuple) {
    tw_sparse_arrays a;
    if (!view_borrowed(tuple, &a))
        return PyErr_Occurred() ? NULL : Py_NewRef(Py_False);
    const int64_t lines = a.format == TW_CSR ? a.rows : a.columns;
    int32_t narrow = 0;
    int64_t wide = a.format == TW_COO ? a.count : 0;
    const size_t size = tw_dtype_size(a.index_type);
    if (a.format != TW_COO)
        memcpy(a.index_type == TW_I32 ? (void *)&narrow : &wide,
               (char *)a.outer + (size_t)lines * size, size);
    return PyBool_FromLong(narrow + wide == a.count);
}

static PyObject *from_borrowed(PyObject *Py_UNUSED(module), PyObject *tuple) {
    tw_sparse_arrays arrays;
    if (!take_borrowed(tuple, &arrays))
        return NULL;
    tw_sparse *a = NULL;
    tw_status status;
    WITHOUT_GIL(status, tw_sparse_from_arrays(&arrays, NULL, &a));
    return give_sparse(status, a);
}

static PyObject *multiply(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count) {
    enum { HANDLE, SIDE, B, C, EPILOGUE, COUNTS, VETTED, ARGUMENTS };
    if (count != ARGUMENTS)
        return PyErr_Format(PyExc_TypeError, "multiply takes %d arguments", ARGUMENTS);
    tw_tensor b, c;
    if (!view_array(args[B], false, &b) || !view_array(args[C], true, &c))
        Py_RETURN_FALSE;
    multiplier by = {.side = (tw_side)PyLong_AsLong(args[SIDE]), .vetted = args[VETTED] == Py_True};
    const bool several = PyTuple_Check(args[HANDLE]);
    if (several && PyTuple_Size(args[HANDLE]) && PyLong_Check(PyTuple_GetItem(args[HANDLE], 0)))
        return take_borrowed(args[HANDLE], &by.arrays) ? finish_and_run(&by, &b, &c, args[EPILOGUE])
                                                       : NULL;
    if (several) {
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
    {"from_borrowed", from_borrowed, METH_O, NULL},
    {"can_borrow", can_borrow, METH_O, NULL},
    {"plan_matmul", plan_matmul, METH_VARARGS, NULL},
    {0}};
