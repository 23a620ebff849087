/*
 * The back end for weights and gradients on a device, and state on the host. The device
 * measures the gradients. The host's kernels do the rest, fed through a few
 * pinned buffers.
 *
 * Weights come down in every step, behind the host's work, so one that the caller has overwritten
 * counts just as it does on the host.
 */
#pragma once

#include "core/device/staging.h"
#include "core/optimizer/step.h"

/* While the host updates one chunk, the last goes up and the next comes down. */
enum { GWI_OFFLOAD_CHUNKS = 3, GWI_MOST_TASKS = 1024 };

/* Rows `begin` to `end` of a part, for one of the host's threads. */
typedef struct {
    const gwi_part *part;
    size_t begin, end;
    size_t weights, gradient; /* where they lie in the chunk; the second unless the host has it */
} gwi_offload_task;

/*
 * A chunk lies alike on the device and in pinned memory: its weights in the first half, its
 * gradients in the second. However many tensors or rows they come from, each crosses in one copy.
 */
typedef struct {
    char *on_device;
    size_t count, weight_bytes, gradient_bytes;
    gwi_offload_task tasks[GWI_MOST_TASKS];
} gwi_chunk;

typedef struct gwi_offload {
    const gwi_device *device;
    const gw_optimizer *optimizer;
    gw_context *context;
    gwi_stream down, up;
    gwi_error failure; /* of an update that was left halfway */

    size_t half_bytes; /* of each chunk */
    int sized_for;     /* so many groups of the optimizer */
    gwi_device_block on_device;
    gwi_pinned *pinned[GWI_OFFLOAD_CHUNKS];
    gwi_chunk chunks[GWI_OFFLOAD_CHUNKS];

    gwi_block rows; /* of the sparse gradients */
    gwi_block fingerprints;
    gwi_device_block device_fingerprints;
} gwi_offload;

/* Accepts null. */
void gwi_offload_free(gwi_offload *offload);

/* Makes room for the next function. */
gw_status gwi_offload_reserve_gradients(const gwi_step *step);
/* Points parts at the gradients that the host has: sparse rows, and copies that still hold. */
gw_status gwi_offload_find_gradients(const gwi_step *step);

/* Updates the parts chunk by chunk, and returns once they are back on the device. */
gw_status gwi_offload_update(gwi_offload *offload, const gwi_part *parts, size_t count);
