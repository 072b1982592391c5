/* What the extension's files share. The extension only carries arguments across: the library's
 * handles travel in capsules, NumPy arrays as tensors, and all policy is in Python. */
#ifndef TW_PYTHON_BRIDGE_H
#define TW_PYTHON_BRIDGE_H

#include <Python.h>
#include <stdbool.h>

#include "tilewise.h"

/* From Python 3.12 on, the headers take these objects to be immortal even under 3.11's stable ABI.
 * On 3.11 each return would then lose a reference, until the interpreter aborted. */
#undef Py_RETURN_NONE
#undef Py_RETURN_TRUE
#undef Py_RETURN_FALSE
#undef Py_RETURN_NOTIMPLEMENTED
#define Py_RETURN_NONE return Py_NewRef(Py_None)
#define Py_RETURN_TRUE return Py_NewRef(Py_True)
#define Py_RETURN_FALSE return Py_NewRef(Py_False)
#define Py_RETURN_NOTIMPLEMENTED return Py_NewRef(Py_NotImplemented)

extern PyMethodDef array_methods[], sparse_methods[], file_methods[], plan_methods[],
    matmul_methods[], reduce_methods[], sddmm_methods[], attention_methods[], partition_methods[],
    cholesky_methods[], gemm_methods[], graph_methods[], layer_methods[], tensor_methods[];

/* Lets this thread's library calls run Python's signal handlers, and stop if one raises. */
void watch_signals(void);

/* Evaluates a library call into `status` while other Python threads run. */
#define WITHOUT_GIL(status, call)                                                                  \
    do {                                                                                           \
        watch_signals();                                                                           \
        PyThreadState *saved = PyEval_SaveThread();                                                \
        (status) = (call);                                                                         \
        PyEval_RestoreThread(saved);                                                               \
    } while (0)

/* Gives the module LinAlgError, a subclass of NumPy's. */
int add_exceptions(PyObject *module);

/* Raises what fits a failed call, and returns NULL. */
PyObject *raise_failure(tw_status status);

/* Each gives the result of a call as a new reference, taking it over, or raises the failure. */
PyObject *give_none(tw_status status);
PyObject *give_text(tw_status status, char *text);
PyObject *give_sparse(tw_status status, tw_sparse *a);
PyObject *give_plan(tw_status status, tw_plan *plan);
PyObject *give_target(tw_status status, tw_target *target);

/* Converters for PyArg_ParseTuple's "O&". */
int take_sparse(PyObject *capsule, void *a);
int take_plan(PyObject *capsule, void *plan);
int take_target(PyObject *capsule, void *target);

/* The matrices of a tuple of capsules, in memory that the caller frees; or NULL, having raised. */
const tw_sparse **take_each_sparse(PyObject *tuple);

/* Defines both for a kind of handle. */
#define DEFINE_HANDLE(kind)                                                                        \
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

/* Views a plain NumPy array, and is false for anything else. A type that the library lacks comes as
 * dtype 0. The caller's arguments keep the array alive. */
bool view_array(PyObject *array, bool writable, tw_tensor *tensor);

/* Views a tensor that the caller knows to be PyTorch's, or raises. */
bool view_tensor(PyObject *tensor, bool writable, tw_tensor *view);

/* `view_array` as converters. */
int take_input(PyObject *array, void *tensor);
int take_output(PyObject *array, void *tensor);

/* One that may be None: `tensor` is then NULL. */
typedef struct {
    tw_tensor view;
    const tw_tensor *tensor;
} optional_array;
int take_optional(PyObject *array, void *optional);

/* An array of memory that `owner` keeps alive. It takes that reference over. */
PyObject *array_on(const tw_tensor *view, PyObject *owner);

/* An array of the memory of a tensor that tw_tensor_free can release, which it takes over. */
PyObject *give_tensor(tw_status status, tw_tensor *tensor);

/* A new array, viewed in `tensor`, whose dtype, rank and shape are set. */
PyObject *new_array(tw_tensor *tensor);

/* An array of no dimensions as a scalar, and any other as it is. It takes the reference over. */
PyObject *scalar_or_array(PyObject *array);

/* Also gives the module BFLOAT16, the dtype that stands for bf16. */
int import_numpy(PyObject *module);

/* An epilogue, with the views that it points to. */
typedef struct {
    tw_epilogue epilogue;
    tw_norm norm;
    tw_tensor bias, scale, residual, gate, norm_weight, norm_bias;
} epilogue_arrays;

/* From None or the tuple of _epilogue.py, and from its last four items. False, perhaps with no
 * exception, unless `look` can view the operands. */
typedef bool viewer(PyObject *operand, bool writable, tw_tensor *tensor);
bool view_epilogue(PyObject *tuple, viewer *look, epilogue_arrays *epilogue);
bool view_norm(PyObject *const *items, viewer *look, epilogue_arrays *epilogue);

/* A checked run's counts from an int64 array of three, or none from None. */
int take_run_options(PyObject *counts, void *options);

/* From the tuple that _options.py makes. */
typedef struct {
    tw_matmul_options options;
    tw_tensor partition;
} planner_options;
int take_planner_options(PyObject *tuple, void *options);

/* A row-major layout without memory, from (dtype, shape). */
int take_layout(PyObject *pair, void *tensor);

#endif
