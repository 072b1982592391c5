/* Signals, failures as exceptions, and handles as capsules. */
#include "bridge.h"

#include <errno.h>
#include <unistd.h>

static PyObject *linalg_error;

int add_exceptions(PyObject *module) {
    PyObject *linalg = PyImport_ImportModule("numpy.linalg");
    PyObject *base = linalg ? PyObject_GetAttrString(linalg, "LinAlgError") : NULL;
    if (base)
        linalg_error = PyErr_NewExceptionWithDoc(
            "tilewise.LinAlgError", "A matrix is not positive definite, or is singular.", base,
            NULL);
    Py_XDECREF(base);
    Py_XDECREF(linalg);
    return linalg_error ? PyModule_AddObjectRef(module, "LinAlgError", linalg_error) : -1;
}

/* Python runs handlers on the main thread only, so no other waits for the GIL here. */
static int handler_raised(void *Py_UNUSED(context)) {
    if (gettid() != getpid())
        return false;
    const PyGILState_STATE gil = PyGILState_Ensure();
    const bool raised = PyErr_Occurred() || PyErr_CheckSignals() != 0;
    PyGILState_Release(gil);
    return raised;
}

/* A busy Python thread keeps the GIL for 5 ms, so the period bounds that cost at 5%. */
void watch_signals(void) {
    tw_set_interrupt_hook(handler_raised, NULL, 0.1);
}

PyObject *raise_failure(tw_status status) {
    const int cause = errno;
    if (PyErr_Occurred()) /* by a signal handler */
        return NULL;
    PyObject *message = PyUnicode_DecodeFSDefault(tw_last_error());
    if (!message)
        return NULL;
    if (status == TW_ERROR_IO) {
        PyObject *error = PyObject_CallFunction(PyExc_OSError, "iO", cause, message);
        if (error)
            PyErr_SetObject((PyObject *)Py_TYPE(error), error);
        Py_XDECREF(error);
    } else {
        PyErr_SetObject(status == TW_ERROR_TYPE          ? PyExc_TypeError
                        : status == TW_ERROR_MEMORY      ? PyExc_MemoryError
                        : status == TW_ERROR_PIVOT       ? linalg_error
                        : status == TW_ERROR_INTERRUPTED ? PyExc_KeyboardInterrupt
                                                         : PyExc_ValueError,
                        message);
    }
    Py_DECREF(message);
    return NULL;
}

PyObject *give_none(tw_status status) {
    return status == TW_OK ? Py_NewRef(Py_None) : raise_failure(status);
}

PyObject *give_text(tw_status status, char *text) {
    if (status != TW_OK)
        return raise_failure(status);
    PyObject *string = PyUnicode_FromString(text);
    tw_text_free(text);
    return string;
}

DEFINE_HANDLE(sparse)
DEFINE_HANDLE(plan)
DEFINE_HANDLE(target)
