/* The module's table of functions. */
#include "wrappers/python/extension/extension.h"

/* Changes whenever a function's arguments or results do. The package loads no other version. */
enum { INTERFACE = 4 };

int gwp_address(PyObject *number, void **address) {
    *address = PyLong_AsVoidPtr(number);
    return *address || !PyErr_Occurred();
}

bool gwp_append_index(PyObject *list, Py_ssize_t index) {
    PyObject *number = PyLong_FromSsize_t(index);
    const bool appended = number && PyList_Append(list, number) == 0;
    Py_XDECREF(number);
    return appended;
}

static PyMethodDef functions[] = {
    {"link", gwp_link, METH_VARARGS, NULL},
    {"wrap", gwp_wrap, METH_O, NULL},
    {"unwrap", gwp_unwrap, METH_O, NULL},
    {"describe", gwp_describe, METH_O, NULL},
    {"find_gradients", gwp_find_gradients, METH_VARARGS, NULL},
    {"copy_past_cache", gwp_copy_past_cache, METH_VARARGS, NULL},
    {"lend_threads", gwp_lend_threads, METH_VARARGS, NULL},
    {"send", gwp_send, METH_VARARGS, NULL},
    {"receive", gwp_receive, METH_O, NULL},
    {"read", gwp_read, METH_O, NULL},
    {0},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "gradwire_torch", .m_size = -1,
                                 .m_methods = functions};

PyMODINIT_FUNC PyInit_gradwire_torch(void);

PyMODINIT_FUNC PyInit_gradwire_torch(void) {
    PyObject *module = PyModule_Create(&definition);
    if (module && PyModule_AddIntConstant(module, "INTERFACE", INTERFACE) < 0)
        Py_CLEAR(module);
    return module;
}
