/* The work for each parameter in every step. */
#include "wrappers/python/extension/extension.h"

#include "core/base/nontemporal.h"

/* In a description, each tensor has this header, then its shape, then its strides. */
typedef struct {
    int64_t address, place, type, dimensions;
} form;

static form form_of(const dl_tensor *view) {
    return (form){(int64_t)(intptr_t)gwp_data(view),
                  (int64_t)view->device_type << 32 | (uint32_t)view->device_id,
                  (int64_t)view->lanes << 16 | view->code << 8 | view->bits, view->ndim};
}

static bool append_view(PyObject *description, const dl_tensor *view) {
    const Py_ssize_t used = PyByteArray_Size(description);
    const size_t bytes = sizeof(form) + 2 * (size_t)view->ndim * sizeof(int64_t);
    if (PyByteArray_Resize(description, used + (Py_ssize_t)bytes) < 0)
        return false;
    form *head = (form *)(PyByteArray_AsString(description) + used);
    int64_t *shape = (int64_t *)(head + 1);
    *head = form_of(view);
    for (int i = 0; i < view->ndim; i++) {
        shape[i] = view->shape[i];
        shape[view->ndim + i] = view->strides[i];
    }
    return true;
}

PyObject *gwp_describe(PyObject *Py_UNUSED(module), PyObject *tensors) {
    const Py_ssize_t length = PyList_Size(tensors);
    PyObject *description = length < 0 ? NULL : PyByteArray_FromStringAndSize(NULL, 0);
    for (Py_ssize_t i = 0; i < length && description; i++) {
        dl_tensor view;
        if (!gwp_view(PyList_GetItem(tensors, i), &view) || !append_view(description, &view))
            Py_CLEAR(description);
    }
    return description || PyErr_Occurred() ? description : Py_NewRef(Py_None);
}

static bool is_laid_out_as(const dl_tensor *view, form wanted, const int64_t *shape,
                           const int64_t *strides) {
    const form found = form_of(view);
    if (found.place != wanted.place || found.type != wanted.type ||
        found.dimensions != wanted.dimensions)
        return false;
    for (int i = 0; i < view->ndim; i++)
        if (view->shape[i] != shape[i] || (shape[i] > 1 && view->strides[i] != strides[i]))
            return false;
    return true;
}

static const form *next_form(const form *head) {
    return (const form *)((const int64_t *)(head + 1) + 2 * head->dimensions);
}

PyObject *gwp_find_gradients(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *weights, *description, *gradients;
    int some_are_sparse;
    void *addresses;
    if (!PyArg_ParseTuple(arguments, "O!YpO&O", &PyList_Type, &weights, &description,
                          &some_are_sparse, gwp_address, &addresses, &gradients))
        return NULL;
    const form *wanted = (const form *)PyByteArray_AsString(description);
    PyObject *others = PyList_New(0);
    for (Py_ssize_t i = 0; i < PyList_Size(weights) && others; i++, wanted = next_form(wanted)) {
        PyObject *gradient = gwp_gradient_of(PyList_GetItem(weights, i));
        const int64_t *shape = (const int64_t *)(wanted + 1);
        dl_tensor view;
        const bool usable = gradient && gwp_plain_view(gradient, some_are_sparse, &view) &&
                            is_laid_out_as(&view, *wanted, shape, shape + wanted->dimensions);
        ((void **)addresses)[i] = usable ? gwp_data(&view) : NULL;
        if (!gradient || PyList_Append(gradients, gradient) < 0 ||
            (!usable && !gwp_append_index(others, i)))
            Py_CLEAR(others);
        Py_XDECREF(gradient);
    }
    return others;
}

PyObject *gwp_copy_past_cache(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *to_tensor, *from_tensor;
    if (!PyArg_UnpackTuple(arguments, "copy_past_cache", 2, 2, &to_tensor, &from_tensor))
        return NULL;
    dl_tensor target, source;
    if (!gwp_plain_view(from_tensor, false, &source) || source.device_type != DL_CPU ||
        !gwp_view(to_tensor, &target) ||
        !is_laid_out_as(&source, form_of(&target), target.shape, target.strides))
        Py_RETURN_FALSE;
    const size_t bytes = (size_t)gwp_bytes(&target);
    char *to = gwp_data(&target);
    const char *from = gwp_data(&source);
    if (!bytes || !to || !from || (uintptr_t)to - (uintptr_t)from < bytes ||
        (uintptr_t)from - (uintptr_t)to < bytes)
        Py_RETURN_FALSE;
    PyThreadState *thread = PyEval_SaveThread();
    gwi_copy_nontemporal(to, from, bytes);
    PyEval_RestoreThread(thread);
    Py_RETURN_TRUE;
}
