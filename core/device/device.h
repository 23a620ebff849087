/* GPUs as the core sees them: opened on first use, and kept until the process ends. */
#pragma once

#include "core/base/deadline.h"
#include "core/base/memory.h"
#include "kernels/device.h"

typedef struct gwi_device {
    const gwi_device_ops *ops;
    int index;
    gwi_device_identity identity;
    gwi_stream own_stream; /* all threads share it, so never wait for a stream or rank there */
    double timeout;        /* GRADWIRE_TIMEOUT's */
} gwi_device;

/* GPU `index`, or with -1 the current one, else 0. GW_ERROR_UNAVAILABLE says what is missing. */
gw_status gwi_device_open(int index, const gwi_device **device);

/* The thread's current GPU, else the only one that is open, else null. It starts nothing new. */
gw_status gwi_device_current(const gwi_device **device);

/* The same as gwi_device_open() for a device as the API names it. The host gives null. */
gw_status gwi_device_resolve(gw_device kind, int index, const gwi_device **device);

/* The stream that a caller names. With GW_STREAM_NONE it is a stream of the library's own. A null
 * `device` gives zeros. */
gwi_stream gwi_device_stream(const gwi_device *device, gw_stream stream);

static inline gwi_stream gwi_default_stream(const gwi_device *device) {
    return gwi_device_stream(device, 0);
}

/* A new event, recorded behind what `stream` holds now. */
gw_status gwi_device_mark(const gwi_device *device, gwi_stream stream, gwi_event **event);
/* Sets `*event` to null, which it may be already. */
void gwi_event_destroy(const gwi_device *device, gwi_event **event);
/* Destroys a stream of the library's, unless it is still zeros. */
void gwi_stream_destroy(const gwi_device *device, gwi_stream stream);
/* Holds back later work in `later` until `earlier` has done what it holds now. */
gw_status gwi_device_order(const gwi_device *device, gwi_stream earlier, gwi_stream later);

/* For waits that have no context: the longest timeout that was noted, else the default. */
gwi_deadline gwi_device_deadline(const gwi_device *device);
void gwi_device_note_timeout(double seconds);

/* Call between polls, with the seconds since the first. */
void gwi_device_pause(double waited);
/* Blocks the host until the device has reached `event`. */
gw_status gwi_device_await(const gwi_device *device, gwi_event *event, gwi_deadline deadline);
/* The same, for all that `stream` holds now. A null `device`, the host, holds nothing. */
gw_status gwi_device_drain(const gwi_device *device, gwi_stream stream, gwi_deadline deadline);

/*
 * Copy between a device and any host memory, through a few pinned buffers, after what `stream`
 * holds. Both return when the copy is done.
 */
gw_status gwi_device_download(const gwi_device *device, gwi_stream stream, void *host,
                              const void *memory, size_t bytes);
gw_status gwi_device_upload(const gwi_device *device, gwi_stream stream, void *memory,
                            const void *host, size_t bytes);

static inline gw_device gwi_device_kind(const gwi_device *device) {
    return device ? GW_DEVICE_CUDA : GW_DEVICE_CPU;
}

static inline int gwi_device_index(const gwi_device *device) {
    return device ? device->index : 0;
}
