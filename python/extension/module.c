/* The module tilewise._core. Its functions are listed, with their types, in _core.pyi. */
#include "bridge.h"

static PyObject *set_num_threads(PyObject *Py_UNUSED(module), PyObject *count) {
    int threads;
    return PyArg_Parse(count, "i", &threads) ? give_none(tw_set_num_threads(threads)) : NULL;
}

static PyObject *get_num_threads(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    return PyLong_FromLong(tw_get_num_threads());
}

static PyMethodDef methods[] = {{"set_num_threads", set_num_threads, METH_O, NULL},
                                {"get_num_threads", get_num_threads, METH_NOARGS, NULL},
                                {0}};

static const struct {
    const char *name;
    int value;
} constants[] = {{"F32", TW_F32},
                 {"F64", TW_F64},
                 {"F16", TW_F16},
                 {"BF16", TW_BF16},
                 {"I32", TW_I32},
                 {"I64", TW_I64},
                 {"BOOL", TW_BOOL},
                 {"I8", TW_I8},
                 {"I16", TW_I16},
                 {"U8", TW_U8},
                 {"U16", TW_U16},
                 {"U32", TW_U32},
                 {"U64", TW_U64},
                 {"CSR", TW_CSR},
                 {"CSC", TW_CSC},
                 {"COO", TW_COO},
                 {"BSR", TW_BSR},
                 {"LEFT", TW_LEFT},
                 {"RIGHT", TW_RIGHT},
                 {"GELU", TW_GELU},
                 {"GELU_TANH", TW_GELU_TANH},
                 {"SILU", TW_SILU},
                 {"TEXT", TW_TEXT},
                 {"JSON", TW_JSON},
                 {"SVG", TW_SVG},
                 {"ESTIMATE", TW_ESTIMATE},
                 {"MEASURE", TW_MEASURE},
                 {"ROW_STRIPS", TW_ROW_STRIPS},
                 {"COLUMN_STRIPS", TW_COLUMN_STRIPS},
                 {"NO_STRIPS", TW_NO_STRIPS},
                 {"WHOLE", TW_WHOLE},
                 {"LOWER", TW_LOWER},
                 {"UPPER", TW_UPPER}};

static int fill(PyObject *module) {
    if (import_numpy(module) != 0 || add_exceptions(module) != 0)
        return -1;
    PyMethodDef *const tables[] = {
        array_methods,    sparse_methods, file_methods,  plan_methods,      matmul_methods,
        layer_methods,    reduce_methods, sddmm_methods, attention_methods, partition_methods,
        cholesky_methods, gemm_methods,   graph_methods, tensor_methods};
    for (size_t i = 0; i < sizeof tables / sizeof(PyMethodDef *); i++)
        if (PyModule_AddFunctions(module, tables[i]) != 0)
            return -1;
    for (size_t i = 0; i < sizeof constants / sizeof *constants; i++)
        if (PyModule_AddIntConstant(module, constants[i].name, constants[i].value) != 0)
            return -1;
    return PyModule_AddStringConstant(module, "VERSION", tw_version());
}

static PyModuleDef_Slot slots[] = {{Py_mod_exec, (void *)fill}, {0}};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "tilewise._core",
                                 .m_methods = methods, .m_slots = slots};

PyMODINIT_FUNC PyInit__core(void) {
    return PyModuleDef_Init(&definition);
}
