/*
 * All of the library's pinned memory. Freeing it waits for every stream of its device, some of
 * which may be waiting for another rank, so buffers of the usual sizes go back to a pool instead.
 */
#pragma once

#include "core/device/device.h"

typedef struct gwi_pinned {
    char *data;
    size_t bytes;
    const gwi_device *device;
    gwi_event *event; /* for its user to record behind each copy; it is not reused before that */
    struct gwi_pinned *next;
} gwi_pinned;

gw_status gwi_pinned_take(const gwi_device *device, size_t bytes, const char *purpose,
                          gwi_pinned **pinned);
/* Keeps it for the next user of that size. Accepts null. */
void gwi_pinned_give_back(gwi_pinned *pinned);
/* For a size that depends on the model. It is freed only if its event is reached. Accepts null. */
void gwi_pinned_free(gwi_pinned *pinned, gwi_deadline deadline);
