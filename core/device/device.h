/* GPUs as the core sees them: opened on first use, and kept until the process ends. */
#ifndef GWI_DEVICE_H
#define GWI_DEVICE_H

#include "core/tensor.h"
#include "kernels/device.h"

typedef struct gwi_device {
    const gwi_device_ops *ops;
    int index;
    gwi_device_identity identity;
    gwi_flow own_flow; /* never queue behind another stream or rank here: all threads share it */
    double timeout;    /* for waits that have no context */
} gwi_device;

/* GPU `index`, or with -1 the thread's current one. GW_ERROR_UNAVAILABLE says what is missing. */
gw_status gwi_device_open(int index, const gwi_device **device);

/* The same for a device as the API names it. The host gives null. */
gw_status gwi_device_resolve(gw_device kind, int index, const gwi_device **device);

/* The caller's stream as a flow. With GW_STREAM_NONE it is a stream of the library's own. */
gwi_flow gwi_device_flow(const gwi_device *device, gw_stream stream);

static inline gwi_flow gwi_default_flow(const gwi_device *device) {
    return gwi_device_flow(device, 0);
}

/* A new event, recorded behind what `flow` holds now. */
gw_status gwi_device_mark(const gwi_device *device, gwi_flow flow, gwi_event **event);
/* Holds back later work in `later` until `earlier` has done what it holds now. */
gw_status gwi_device_order(const gwi_device *device, gwi_flow earlier, gwi_flow later);

/* Call between polls, with the seconds since the first. */
void gwi_device_pause(double waited);
/* Polls, for at most `timeout` seconds and while `group`, which may be null, has not failed. */
gw_status gwi_device_await(const gwi_device *device, gwi_event *event, gw_group *group,
                           double timeout);
/* The same, for all that `flow` holds now. */
gw_status gwi_device_drain(const gwi_device *device, gwi_flow flow, gw_group *group,
                           double timeout);

/*
 * Copy between a device and any host memory, through a few pinned buffers, after what `flow`
 * holds. Both return when the copy is done.
 */
gw_status gwi_device_download(const gwi_device *device, gwi_flow flow, void *host,
                              const void *memory, size_t bytes);
gw_status gwi_device_upload(const gwi_device *device, gwi_flow flow, void *memory, const void *host,
                            size_t bytes);

/*
 * Device memory that is usable in `flow` at once and not zeroed. It is freed behind what the
 * device's default stream then holds: work in other streams must have ended by then.
 */
gw_status gwi_device_storage(const gwi_device *device, gwi_flow flow, size_t bytes,
                             const char *purpose, gwi_storage **storage);

/* A dense tensor of zeros, ready for any stream, or a sparse one with no rows. Null is the host. */
gw_status gwi_tensor_create_on(const gwi_device *device, gw_layout layout, gw_dtype dtype,
                               int dimensions, const int64_t *shape, gw_tensor **tensor);
gw_status gwi_tensor_copy(const gw_tensor *source, gw_tensor *target, gw_stream stream);

static inline gw_device gwi_device_kind(const gwi_device *device) {
    return device ? GW_DEVICE_CUDA : GW_DEVICE_CPU;
}

static inline int gwi_device_index(const gwi_device *device) {
    return device ? device->index : 0;
}

#endif
