/* Sums of 16-bit gradients, kept in float32 behind their rounded copy. */
#pragma once

#include "core/device/device.h"
#include "core/runtime/context.h"

/* Where `master` does not round to `sum`, the caller has overwritten that, and it wins. */
typedef struct {
    gw_dtype dtype;
    size_t elements;
    const void *term;
    void *sum, *master;
} gwi_accumulation;

/* A null `device` is the host, where it cannot fail. */
gw_status gwi_accumulate(const gw_context *context, const gwi_device *device, gwi_stream stream,
                         const gwi_accumulation *job);

gw_status gwi_tensor_accumulate(const gw_context *context, const gw_tensor *term, gw_tensor *sum,
                                gw_tensor *master, gw_stream stream);
