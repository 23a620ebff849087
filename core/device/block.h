/* Scratch that grows and is freed in the order of a stream. A null device is the host. */
#pragma once

#include "core/device/device.h"

/* Starts as zeros. */
typedef struct {
    char *data;
    size_t bytes;
    gwi_block on_host;
} gwi_device_block;

/* Makes room for `bytes`, and keeps the first `kept`. The rest of new memory is zeros. */
gw_status gwi_device_block_grow(gwi_device_block *block, const gwi_device *device,
                                gwi_stream stream, size_t bytes, size_t kept, const char *purpose);
/* All work on the block must have ended, or come before what `stream` gets next. */
void gwi_device_block_free(gwi_device_block *block, const gwi_device *device, gwi_stream stream);
