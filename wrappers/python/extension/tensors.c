/* Torch's tensors as Gradwire's, and back. */
#include "wrappers/python/extension/extension.h"

/* DLPack's table for C callers. A function that fails gives -1, with a Python exception. */
typedef struct {
    uint32_t major, minor;
    void *older, *allocate, *export_managed;
    int (*import_managed)(dl_versioned *managed, void **object);
    int (*view)(void *object, dl_tensor *view);
} dl_exchange;

static struct {
    const dl_exchange *exchange;
    PyObject *tensor, *parameter, *strided, *int8, *uint8;
} torch;

enum { DTYPE, GRAD, IS_NEG, LAYOUT, REQUIRES_GRAD, UNTYPED_STORAGE, NAMES };
static PyObject *names[NAMES], *last_error;

PyObject *gwp_link(PyObject *Py_UNUSED(module), PyObject *arguments) {
    static const char *const texts[NAMES] = {"dtype",  "grad",          "is_neg",
                                             "layout", "requires_grad", "untyped_storage"};
    PyObject *table;
    /* The objects are kept for good, through the tuple. */
    if (!PyArg_ParseTuple(Py_NewRef(arguments), "OOOOOOO", &table, &last_error, &torch.tensor,
                          &torch.parameter, &torch.strided, &torch.int8, &torch.uint8))
        return NULL;
    torch.exchange = PyCapsule_GetPointer(table, "dlpack_exchange_api");
    if (!torch.exchange || torch.exchange->major != 1 || !torch.exchange->view)
        return PyErr_Format(PyExc_ValueError, "there is no DLPack table of version 1 with views");
    for (int i = 0; i < NAMES; i++) {
        names[i] = PyUnicode_InternFromString(texts[i]);
        if (!names[i])
            return NULL;
    }
    Py_RETURN_NONE;
}

bool gwp_succeeded(gw_status status) {
    if (status == GW_OK)
        return true;
    PyObject *error = PyObject_CallFunction(last_error, "i", status);
    if (error)
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(error);
    return false;
}

PyObject *gwp_gradient_of(PyObject *tensor) {
    return PyObject_GetAttr(tensor, names[GRAD]);
}

int gwp_requires_gradient(PyObject *tensor) {
    PyObject *answer = PyObject_GetAttr(tensor, names[REQUIRES_GRAD]);
    const int result = answer ? answer == Py_True : -1;
    Py_XDECREF(answer);
    return result;
}

bool gwp_view(PyObject *tensor, dl_tensor *view) {
    if (torch.exchange->view(tensor, view) == 0)
        return view->strides || !view->ndim;
    PyErr_Clear();
    return false;
}

/* Whether `answer` is the `wanted` object. It consumes the reference. */
static bool is(PyObject *answer, const PyObject *wanted) {
    if (!answer)
        PyErr_Clear();
    const bool same = answer == wanted;
    Py_XDECREF(answer);
    return same;
}

int64_t gwp_bytes(const dl_tensor *view) {
    int64_t bytes = view->bits / 8;
    for (int i = 0; i < view->ndim; i++)
        if (__builtin_mul_overflow(bytes, view->shape[i], &bytes))
            return -1;
    return bytes;
}

/* DLPack describes torch's integers of fewer than 8 bits as bytes. */
static bool has_its_own_type(PyObject *tensor, const dl_tensor *view) {
    return view->bits != 8 || (view->code != DL_INT && view->code != DL_UINT) ||
           is(PyObject_GetAttr(tensor, names[DTYPE]),
              view->code == DL_INT ? torch.int8 : torch.uint8);
}

/* DLPack does not show a pending negation, and gives torch's lazy zeros no memory. */
bool gwp_plain_view(PyObject *object, bool may_be_sparse, dl_tensor *view) {
    const PyObject *type = (PyObject *)Py_TYPE(object);
    return (type == torch.tensor || type == torch.parameter) &&
           (!may_be_sparse || is(PyObject_GetAttr(object, names[LAYOUT]), torch.strided)) &&
           is(PyObject_CallMethodObjArgs(object, names[IS_NEG], NULL), Py_False) &&
           gwp_view(object, view) && (view->data || gwp_bytes(view) == 0) &&
           has_its_own_type(object, view);
}

/* The last release may come from a call that does not hold the GIL. */
static void drop_storage(dl_legacy *managed) {
    const PyGILState_STATE state = PyGILState_Ensure();
    Py_DECREF(managed->manager);
    PyGILState_Release(state);
    free(managed);
}

/* The storage is held, not the tensor, which may be given another. */
gw_tensor *gwp_wrap_view(PyObject *tensor, const dl_tensor *view) {
    dl_legacy *managed = malloc(sizeof *managed);
    PyObject *storage =
        managed ? PyObject_CallMethodObjArgs(tensor, names[UNTYPED_STORAGE], NULL) : NULL;
    if (!storage) {
        PyErr_Clear();
        free(managed);
        return NULL;
    }
    *managed = (dl_legacy){*view, storage, drop_storage};
    gw_tensor *made = NULL;
    if (gw_tensor_from_dlpack(managed, GW_DLPACK_LEGACY, &made) != GW_OK)
        drop_storage(managed);
    return made;
}

bool gwp_is_dense_on_host(const gw_tensor *tensor) {
    gw_tensor_info info = {.size = sizeof info};
    return gw_tensor_describe(tensor, &info) == GW_OK && info.layout == GW_DENSE &&
           info.device == GW_DEVICE_CPU;
}

PyObject *gwp_to_torch(gw_tensor *tensor) {
    void *managed = NULL, *object = NULL;
    if (!gwp_succeeded(gw_tensor_to_dlpack(tensor, GW_DLPACK_VERSIONED, &managed)) ||
        torch.exchange->import_managed(managed, &object) != 0)
        return NULL;
    return object;
}

PyObject *gwp_wrap(PyObject *Py_UNUSED(module), PyObject *tensor) {
    dl_tensor view;
    const bool suits = gwp_plain_view(tensor, true, &view) && view.device_type == DL_CPU;
    gw_tensor *made = suits ? gwp_wrap_view(tensor, &view) : NULL;
    return made ? PyLong_FromVoidPtr(made) : Py_NewRef(Py_None);
}

PyObject *gwp_unwrap(PyObject *Py_UNUSED(module), PyObject *handle) {
    void *tensor;
    if (!gwp_address(handle, &tensor))
        return NULL;
    return gwp_is_dense_on_host(tensor) ? gwp_to_torch(tensor) : Py_NewRef(Py_None);
}
