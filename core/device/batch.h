/* Collects many small copies and sums within a device's memory, so that they share launches. */
#pragma once

#include "core/device/device.h"

enum { GWI_BATCH_SPANS = 256 };

/* Its spans run in any order. The first failure is kept for gwi_batch_finish(). */
typedef struct {
    const gwi_device *device;
    gwi_stream stream;
    gw_status status;
    gwi_convert_job job;
    gwi_transfer_span spans[GWI_BATCH_SPANS];
} gwi_batch;

/* A null `device` is the host, where copies are made at once and there are no sums. */
void gwi_batch_start(gwi_batch *batch, const gwi_device *device, gwi_stream stream);
/* Keeps every bit. Addresses and `bytes` are even. A null `source` is zeros. */
void gwi_batch_copy(gwi_batch *batch, void *target, const void *source, size_t bytes);
/* On a device, and always in a launch. `target` may be `source`. A scale of 1 keeps every bit. */
void gwi_batch_scale(gwi_batch *batch, gw_dtype dtype, double scale, void *target,
                     const void *source, size_t elements);
/* The same from one type to another. */
void gwi_batch_convert(gwi_batch *batch, gw_dtype to, void *target, gw_dtype from,
                       const void *source, size_t elements);
void gwi_batch_add(gwi_batch *batch, gw_dtype dtype, void *sum, const void *term, size_t elements);
/* Queues what is left. The batch may then be used again. */
gw_status gwi_batch_finish(gwi_batch *batch);
