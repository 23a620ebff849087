#include "core/device/device.h"

#include "core/base/object.h"
#include "core/base/settings.h"
#include "core/device/module.h"

#include <sched.h>

static gwi_device devices[GWI_MOST_DEVICES];
static pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER;
static _Atomic double longest_timeout;

static gw_status start(const gwi_device_ops *ops, int index) {
    gwi_device device = {.ops = ops, .index = index, .timeout = GWI_DEFAULT_TIMEOUT};
    GWI_TRY(gwi_setting_seconds("GRADWIRE_TIMEOUT", &device.timeout));
    GWI_TRY(ops->identify(index, &device.identity));
    GWI_TRY(ops->load_kernels(index));
    GWI_TRY(ops->stream_create(index, &device.own_stream));
    devices[index] = device;
    return GW_OK;
}

static gw_status open_index(const gwi_device_module *module, int index, const gwi_device **device) {
    const int count = GWI_MIN(module->devices, GWI_MOST_DEVICES);
    if (index < 0 || index >= count)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "GPU %d does not exist: this process sees %d", index,
                        count);
    GWI_SCOPED_LOCK(&opening);
    GWI_TRY(devices[index].ops ? GW_OK : start(module->ops, index));
    *device = &devices[index];
    return GW_OK;
}

gw_status gwi_device_current(const gwi_device **device) {
    gwi_device_module module;
    int index, open = 0;
    GWI_TRY(gwi_device_module_open(&module));
    GWI_TRY(module.ops->current(&index));
    if (index >= 0)
        return open_index(&module, index, device);
    *device = NULL;
    GWI_SCOPED_LOCK(&opening);
    for (index = 0; index < GWI_MOST_DEVICES; index++)
        if (devices[index].ops)
            *device = open++ ? NULL : &devices[index];
    return GW_OK;
}

gw_status gwi_device_open(int index, const gwi_device **device) {
    gwi_device_module module;
    GWI_TRY(gwi_device_module_open(&module));
    if (index != -1)
        return open_index(&module, index, device);
    GWI_TRY(module.ops->current(&index));
    return open_index(&module, GWI_MAX(index, 0), device);
}

gw_status gwi_device_resolve(gw_device kind, int index, const gwi_device **device) {
    if (kind == GW_DEVICE_CUDA)
        return gwi_device_open(index, device);
    if (kind != GW_DEVICE_CPU)
        return GWI_FAIL(GW_ERROR_UNSUPPORTED,
                        "device type %d is not supported, only the host and CUDA", kind);
    *device = NULL;
    return GW_OK;
}

gwi_stream gwi_device_stream(const gwi_device *device, gw_stream stream) {
    if (!device)
        return (gwi_stream){0};
    return stream == GW_STREAM_NONE ? device->own_stream : (gwi_stream){device->index, stream};
}

gw_status gwi_device_mark(const gwi_device *device, gwi_stream stream, gwi_event **event) {
    gwi_event *made;
    GWI_TRY(device->ops->event_create(stream.device, &made));
    const gw_status status = device->ops->record(stream, made);
    if (status == GW_OK)
        *event = made;
    else
        device->ops->event_destroy(made);
    return status;
}

void gwi_event_destroy(const gwi_device *device, gwi_event **event) {
    if (*event)
        device->ops->event_destroy(*event);
    *event = NULL;
}

void gwi_stream_destroy(const gwi_device *device, gwi_stream stream) {
    if (stream.handle)
        device->ops->stream_destroy(stream);
}

gw_status gwi_device_order(const gwi_device *device, gwi_stream earlier, gwi_stream later) {
    if (earlier.device == later.device && earlier.handle == later.handle)
        return GW_OK;
    gwi_event *event;
    GWI_TRY(gwi_device_mark(device, earlier, &event));
    const gw_status status = device->ops->wait(later, event);
    device->ops->event_destroy(event);
    return status;
}

gwi_deadline gwi_device_deadline(const gwi_device *device) {
    return gwi_within(longest_timeout > 0 ? longest_timeout : device->timeout);
}

void gwi_device_note_timeout(double seconds) {
    for (double known = longest_timeout; known < seconds;)
        if (atomic_compare_exchange_weak(&longest_timeout, &known, seconds))
            break;
}

/* A device cannot wake a thread. Sleeping for a share of the time waited bounds the delay. */
void gwi_device_pause(double waited) {
    if (waited < 200e-6)
        sched_yield();
    else
        gwi_sleep(GWI_MIN(waited / 32, 1e-3));
}

gw_status gwi_device_await(const gwi_device *device, gwi_event *event, gwi_deadline deadline) {
    const double since = gwi_now();
    gw_status status;
    while ((status = device->ops->query(event)) == GW_PENDING) {
        if (deadline.check)
            GWI_TRY(deadline.check(deadline.user, since));
        const double waited = gwi_now() - since;
        if (waited >= deadline.seconds)
            return GWI_FAIL(GW_ERROR_TIMEOUT, "GPU %d has not finished its work after %g s",
                            device->index, deadline.seconds);
        gwi_device_pause(waited);
    }
    return status;
}

gw_status gwi_device_drain(const gwi_device *device, gwi_stream stream, gwi_deadline deadline) {
    if (!device)
        return GW_OK;
    gwi_event *event;
    GWI_TRY(gwi_device_mark(device, stream, &event));
    const gw_status status = gwi_device_await(device, event, deadline);
    device->ops->event_destroy(event);
    return status;
}
