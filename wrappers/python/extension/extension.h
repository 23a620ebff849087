/*
 * The optional extension of gradwire.torch: its work for each tensor, without Python's overhead.
 * It takes only the common cases, and answers None for the rest, which Python then handles or
 * refuses. Its functions take and return handles as numbers.
 *
 * It uses CPython's stable ABI and DLPack's C exchange table, so no version of either is built in.
 */
#pragma once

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

/* link(DLPack's table, last_error, and torch's Tensor, Parameter, strided, int8 and uint8) */
gwp_function gwp_link;
/* wrap(tensor) gives a new handle that holds its storage, and unwrap(handle) torch's view. */
gwp_function gwp_wrap, gwp_unwrap;
/* describe(tensors): a bytearray that changes with their addresses, types, places or layouts. */
gwp_function gwp_describe;
/*
 * find_gradients(weights, description, some_are_sparse, addresses, gradients) appends each .grad
 * to `gradients`, and puts its address in the C array `addresses`. It gives the positions of those
 * that are missing or unlike the `description` of their weights, which get null.
 */
gwp_function gwp_find_gradients;
/* copy_past_cache(target, source): a non-temporal copy between compact host tensors, or False. */
gwp_function gwp_copy_past_cache;
/*
 * lend_threads(GOMP_parallel, omp_get_max_threads, omp_get_thread_num), given as addresses, makes
 * that runtime the calling thread's parallel-for.
 */
gwp_function gwp_lend_threads;
/*
 * send(channel, values, room, started) sends in place if `room` is None, or else up to that many
 * bytes as transient. If it does, it appends a new message of the same types and shapes, a new
 * request or 0 if the send is complete, and the transient bytes. Ctrl-C could lose a return value.
 */
gwp_function gwp_send;
/* receive(channel) gives a new message. An interruption leaves the receive posted. */
gwp_function gwp_receive;
/* read(message) is as in gradwire/torch/channel/_message.py. */
gwp_function gwp_read;
