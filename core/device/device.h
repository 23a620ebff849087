/* GPUs as the core sees them: opened on first use, and kept until the process ends. */
#ifndef GWI_DEVICE_H
#define GWI_DEVICE_H

#include "core/tensor.h"
#include "kernels/device.h"

typedef struct gwi_device {
    const gwi_device_ops *ops;
    int index;
    gwi_device_identity identity;
} gwi_device;

/* GPU `index`, or with -1 the thread's current one. GW_ERROR_UNAVAILABLE says what is missing. */
gw_status gwi_device_open(int index, const gwi_device **device);

/* The caller's stream as a flow. With GW_STREAM_NONE it is a stream of the library's own. */
gwi_flow gwi_device_flow(const gwi_device *device, gw_stream stream);

/* Holds back later work in `later` until `earlier` has done what it holds now. */
gw_status gwi_device_order(const gwi_device *device, gwi_flow earlier, gwi_flow later);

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

#endif
