/*
 * Pinned buffers of a few fixed sizes, kept for the next user. Freeing one would wait for every
 * stream of its device, some of which may be waiting for another rank.
 */
#ifndef GWI_DEVICE_PINNED_H
#define GWI_DEVICE_PINNED_H

#include "core/device/device.h"

typedef struct gwi_pinned {
    char *data;
    size_t bytes;
    const gwi_device *device;
    struct gwi_pinned *next;
} gwi_pinned;

gw_status gwi_pinned_take(const gwi_device *device, size_t bytes, const char *purpose,
                          gwi_pinned **pinned);
/* The device must be done with it. Accepts null. */
void gwi_pinned_give_back(gwi_pinned *pinned);

#endif
