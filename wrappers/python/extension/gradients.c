/* The work for each parameter in every step. */
#include "wrappers/python/extension/extension.h"

#include "core/base/nontemporal.h"

typedef struct {
    char *data;
    size_t used, capacity;
} record;

static bool append(record *self, const void *data, size_t bytes) {
    if (self->used + bytes > self->capacity) {
        const size_t capacity = 2 * (self->used + bytes) + 4096;
        char *larger = realloc(self->data, capacity);
        if (!larger)
            return false;
        *self = (record){larger, self->used, capacity};
    }
    if (bytes)
        memcpy(self->data + self->used, data, bytes);
    self->used += bytes;
    return true;
}

/* A tensor's record is this, then its shape, then its strides. */
typedef struct {
    int64_t address, place, type, dimensions;
} form;

static form form_of(const dl_tensor *view) {
    return (form){(int64_t)(intptr_t)gwp_data(view),
                  (int64_t)view->device_type << 32 | (uint32_t)view->device_id,
                  (int64_t)view->lanes << 16 | view->code << 8 | view->bits, view->ndim};
}

static bool append_view(record *self, const dl_tensor *view) {
    const form head = form_of(view);
    const size_t bytes = (size_t)view->ndim * sizeof(int64_t);
    return append(self, &head, sizeof head) && append(self, view->shape, bytes) &&
           append(self, view->strides, bytes);
}

PyObject *gwp_describe(PyObject *module, PyObject *const *arguments, Py_ssize_t count) {
    (void)module;
    const Py_ssize_t length = gwp_expect(count, 1) ? PyList_Size(arguments[0]) : -1;
    if (length < 0)
        return NULL;
    record all = {0};
    bool known = true;
    for (Py_ssize_t i = 0; i < length && known; i++) {
        dl_tensor view;
        known = gwp_view(PyList_GetItem(arguments[0], i), &view) && append_view(&all, &view);
    }
    PyObject *result =
        known ? PyBytes_FromStringAndSize(all.data, (Py_ssize_t)all.used) : Py_NewRef(Py_None);
    free(all.data);
    return result;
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

PyObject *gwp_find_gradients(PyObject *module, PyObject *const *arguments, Py_ssize_t count) {
    (void)module;
    const Py_ssize_t length = gwp_expect(count, 5) ? PyList_Size(arguments[0]) : -1;
    const form *wanted = length < 0 ? NULL : (const form *)PyBytes_AsString(arguments[1]);
    void *addresses;
    if (!wanted || !gwp_address(arguments[3], &addresses))
        return NULL;
    const bool some_are_sparse = arguments[2] == Py_True;
    PyObject *others = PyList_New(0);
    for (Py_ssize_t i = 0; i < length && others; i++, wanted = next_form(wanted)) {
        PyObject *gradient = gwp_gradient_of(PyList_GetItem(arguments[0], i));
        const int64_t *shape = (const int64_t *)(wanted + 1);
        dl_tensor view;
        const bool usable = gradient && gwp_plain_view(gradient, some_are_sparse, &view) &&
                            is_laid_out_as(&view, *wanted, shape, shape + wanted->dimensions);
        ((void **)addresses)[i] = usable ? gwp_data(&view) : NULL;
        if (!gradient || PyList_Append(arguments[4], gradient) < 0 ||
            (!usable && !gwp_append_index(others, i)))
            Py_CLEAR(others);
        Py_XDECREF(gradient);
    }
    return others;
}

PyObject *gwp_copy_past_cache(PyObject *module, PyObject *const *arguments, Py_ssize_t count) {
    (void)module;
    if (!gwp_expect(count, 2))
        return NULL;
    dl_tensor target, source;
    if (!gwp_plain_view(arguments[1], false, &source) || source.device_type != DL_CPU ||
        !gwp_view(arguments[0], &target) ||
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
