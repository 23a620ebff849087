/*
 * The optional extension of gradwire.torch: its work for each tensor, without Python's overhead.
 * It takes only the common cases, and answers None for the rest, which Python then handles or
 * refuses. gradwire/torch/_extension.py documents the functions.
 *
 * It uses CPython's stable ABI and DLPack's C exchange table, so no version of either is built in.
 */
#ifndef GWP_EXTENSION_H
#define GWP_EXTENSION_H

#define Py_LIMITED_API 0x030A0000
#include <Python.h>

#include "core/tensor/dlpack.h"
#include "gradwire.h"

#include <stdbool.h>

/*
 * The headers of 3.12 and 3.13 take no reference in these, whatever Py_LIMITED_API says. An older
 * Python would run out of references to None, and abort.
 */
#undef Py_RETURN_NONE
#undef Py_RETURN_TRUE
#undef Py_RETURN_FALSE
#undef Py_RETURN_NOTIMPLEMENTED
#define Py_RETURN_NONE  return Py_NewRef(Py_None)
#define Py_RETURN_TRUE  return Py_NewRef(Py_True)
#define Py_RETURN_FALSE return Py_NewRef(Py_False)

typedef PyObject *gwp_function(PyObject *module, PyObject *arguments);

/* Each of these sets an exception if it fails. The first is a converter for "O&". */
int gwp_address(PyObject *number, void **address);
bool gwp_append_index(PyObject *list, Py_ssize_t index);
bool gwp_succeeded(gw_status status);

/* A dense tensor's memory, valid until Python code next runs. If false, no exception is set. */
bool gwp_view(PyObject *tensor, dl_tensor *view);
/*
 * The same for any object, if it is a tensor whose memory holds its values as they are. A sparse
 * one is refused either way, but slowly unless it was expected.
 */
bool gwp_plain_view(PyObject *object, bool may_be_sparse, dl_tensor *view);
/* An attribute of a tensor, or null with an exception. */
PyObject *gwp_gradient_of(PyObject *tensor);
/* 1, 0, or -1 with an exception. */
int gwp_requires_gradient(PyObject *tensor);

static inline char *gwp_data(const dl_tensor *view) {
    return view->data ? (char *)view->data + view->byte_offset : NULL;
}

/* The size of its elements in all, or -1 if that overflows. */
int64_t gwp_bytes(const dl_tensor *view);

/* A handle that holds a plain host tensor's storage. If null, no exception is set. */
gw_tensor *gwp_wrap_view(PyObject *tensor, const dl_tensor *view);
bool gwp_is_dense_on_host(const gw_tensor *tensor);
/* Torch's view of such a tensor, or null with an exception. */
PyObject *gwp_to_torch(gw_tensor *tensor);

/* Takes DLPack's table, last_error(), and torch's Tensor, Parameter, strided, int8 and uint8. */
gwp_function gwp_link;
gwp_function gwp_wrap, gwp_unwrap;
gwp_function gwp_describe, gwp_find_gradients, gwp_copy_past_cache;
gwp_function gwp_send, gwp_receive, gwp_read;

#endif
