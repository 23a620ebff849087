/* The memory that tensors view, with a reference count. */
#pragma once

#include "core/base/object.h"
#include "core/device/device.h"
#include "transport/shm/heap.h"

typedef struct gwi_storage {
    gwi_object object;
    char *data;      /* null if the memory is the caller's */
    gwi_block block; /* behind `data`, if that is private memory of the host */
    /* If other ranks can map it: the segment of this rank's heap that holds it, and its job. */
    const gwi_region *segment;
    const gw_context *context;
    gw_deleter_fn deleter;
    void *deleter_user;
} gwi_storage;

/* Zeros that are ready for any stream. A null `device` is the host's private memory. */
gw_status gwi_storage_create(const gwi_device *device, size_t bytes, const char *purpose,
                             gwi_storage **storage);
/*
 * Device memory that is usable in `stream` at once and not zeroed. It is freed behind what the
 * device's default stream then holds: work in other streams must have ended by then. A null
 * `device` gives the host's zeros.
 */
gw_status gwi_device_storage(const gwi_device *device, gwi_stream stream, size_t bytes,
                             const char *purpose, gwi_storage **storage);
/* Storage whose release calls `deleter`, which a failure does not. */
gw_status gwi_storage_adopt(gw_deleter_fn deleter, void *user, gwi_storage **storage);
