/* Messages of dense host tensors, in one call each way. */
#include "wrappers/python/extension/extension.h"

/* Signals are handled between waits. */
static const double SLICE_SECONDS = 0.1;

/* If there is a `room`, the entry's size is taken from it, and must fit. */
static gw_tensor *entry_for(PyObject *value, int64_t *room) {
    dl_tensor view;
    if (!gwp_plain_view(value, true, &view) || view.device_type != DL_CPU)
        return NULL;
    if (room) {
        const int64_t bytes = gwp_bytes(&view);
        if (bytes < 0 || bytes > *room)
            return NULL;
        *room -= bytes;
    }
    return gwp_wrap_view(value, &view);
}

/* A tensor of the same type and shape, with no memory to speak of. */
static gw_tensor *outline_of(const gw_tensor *entry) {
    static const int64_t zeros[GW_MAX_DIMENSIONS];
    gw_tensor_info info = {.size = sizeof info};
    gw_tensor *made = NULL;
    if (entry && gw_tensor_describe(entry, &info) == GW_OK)
        (void)gw_tensor_wrap((void *)zeros, info.dtype, info.dimensions, info.shape, zeros, NULL,
                             &made);
    return made;
}

/* A reply is checked against `outline`, which unlike `message` holds none of torch's memory. */
static bool add_value(gw_message *message, gw_message *outline, PyObject *value, int64_t *room) {
    if (value == Py_None)
        return gw_message_add(message, NULL, 0) == GW_OK &&
               gw_message_add(outline, NULL, 0) == GW_OK;
    gw_tensor *entry = entry_for(value, room), *shape = outline_of(entry);
    const int wanted = shape ? gwp_requires_gradient(value) : -1;
    PyErr_Clear();
    const gw_entry_flags flags = wanted ? GW_NEEDS_GRADIENT : 0;
    const bool added = wanted >= 0 && gw_message_add(outline, shape, flags) == GW_OK &&
                       gw_message_add(message, entry, flags | (room ? GW_TRANSIENT : 0)) == GW_OK;
    (void)gw_release(shape);
    (void)gw_release(entry);
    return added;
}

/* Appends (outline, request, bytes) to `results`, or sets an exception. It consumes `outline`. */
static void start(gw_channel *channel, gw_message *message, gw_message *outline, long long bytes,
                  PyObject *results) {
    gw_request *request = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    const gw_status status = gw_channel_send(channel, message, 0, &request);
    if (status == GW_OK && gw_request_wait(request, 0) == GW_OK) {
        (void)gw_release(request);
        request = NULL;
    }
    PyEval_RestoreThread(thread);
    PyObject *started = gwp_succeeded(status) ? Py_BuildValue("NNL", PyLong_FromVoidPtr(outline),
                                                              PyLong_FromVoidPtr(request), bytes)
                                              : NULL;
    if (!started || PyList_Append(results, started) < 0) {
        (void)gw_release(request);
        (void)gw_release(outline);
    }
    Py_XDECREF(started);
}

PyObject *gwp_send(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *values, *limit, *results;
    void *channel;
    if (!PyArg_ParseTuple(arguments, "O&O!OO", gwp_address, &channel, &PyTuple_Type, &values,
                          &limit, &results))
        return NULL;
    const bool copies = limit != Py_None;
    const int64_t all_room = copies ? PyLong_AsLongLong(limit) : 0;
    if (PyErr_Occurred())
        return NULL;
    int64_t room = all_room;
    gw_message *message = NULL, *outline = NULL;
    bool packed =
        room >= 0 && gw_message_create(&message) == GW_OK && gw_message_create(&outline) == GW_OK;
    for (Py_ssize_t i = 0; i < PyTuple_Size(values) && packed; i++)
        packed = add_value(message, outline, PyTuple_GetItem(values, i), copies ? &room : NULL);
    if (packed)
        start(channel, message, outline, all_room - room, results);
    else
        (void)gw_release(outline);
    (void)gw_release(message);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

PyObject *gwp_receive(PyObject *Py_UNUSED(module), PyObject *handle) {
    void *channel;
    gw_message *message = NULL;
    if (!gwp_address(handle, &channel) || !gwp_succeeded(gw_message_create(&message)))
        return NULL;
    gw_request *request = NULL;
    gw_status status;
    do {
        PyThreadState *thread = PyEval_SaveThread();
        status = request ? GW_OK : gw_channel_receive(channel, message, NULL, 0, &request);
        if (status == GW_OK)
            status = gw_request_wait(request, SLICE_SECONDS);
        PyEval_RestoreThread(thread);
    } while (status == GW_PENDING && PyErr_CheckSignals() == 0);
    const bool arrived = status != GW_PENDING && gwp_succeeded(status);
    (void)gw_release(request);
    if (arrived)
        return PyLong_FromVoidPtr(message);
    (void)gw_release(message);
    return NULL;
}

/* 1 if it has put the entry in `values`, 0 if that is not for us, or -1 with an exception. */
static int read_entry(gw_message *message, int32_t index, PyObject *values, PyObject *wanting,
                      gw_entry_flags *flags) {
    gw_tensor *entry = NULL;
    if (!gwp_succeeded(gw_message_get(message, index, &entry, flags)))
        return -1;
    (void)gw_release(entry); /* the message still holds it */
    if (entry && !gwp_is_dense_on_host(entry))
        return 0;
    PyObject *value = entry ? gwp_to_torch(entry) : Py_NewRef(Py_None);
    if (!value || PyList_SetItem(values, index, value) < 0)
        return -1;
    return *flags & GW_NEEDS_GRADIENT && !gwp_append_index(wanting, index) ? -1 : 1;
}

PyObject *gwp_read(PyObject *Py_UNUSED(module), PyObject *handle) {
    void *message;
    int32_t length = 0;
    if (!gwp_address(handle, &message) || !gwp_succeeded(gw_message_count(message, &length)))
        return NULL;
    PyObject *values = PyList_New(length), *wanting = PyList_New(0);
    gw_entry_flags flags = 0;
    int outcome = values && wanting ? 1 : -1;
    for (int32_t i = 0; i < length && outcome == 1; i++)
        outcome = read_entry(message, i, values, wanting, &flags);
    if (outcome == 1)
        return Py_BuildValue("NNi", values, wanting, flags);
    Py_XDECREF(values);
    Py_XDECREF(wanting);
    return outcome ? NULL : Py_NewRef(Py_None);
}
