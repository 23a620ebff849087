/* What the files of core/offload share. */
#ifndef GWI_OPTIMIZER_OFFLOAD_ENGINE_H
#define GWI_OPTIMIZER_OFFLOAD_ENGINE_H

#include "core/device/block.h"
#include "core/optimizer/offload/offload.h"

/* While the host updates one chunk, the last goes up and the next comes down. */
enum { GWI_STAGES = 3, GWI_MOST_PIECES = 1024 };

/* Rows `begin` to `end` of a part: one task of the host's threads. */
typedef struct {
    const gwi_part *part;
    size_t begin, end;
    size_t weights, gradient; /* where they lie in the stage; the second unless the host has it */
} gwi_piece;

/*
 * Holds one chunk, on the device and in pinned memory alike: its weights in the first half, its
 * gradients in the second. However many tensors or rows they come from, each crosses in one copy.
 */
typedef struct {
    char *on_device, *on_host;
    gwi_event *arrived; /* on the host */
    gwi_event *sent;    /* back to the device, so that the stage is free */
    size_t count, weight_bytes, gradient_bytes;
    gwi_piece pieces[GWI_MOST_PIECES];
} gwi_stage;

struct gwi_offload {
    const gwi_device *device;
    gw_context *context;
    gwi_stream down, up;
    bool has_down, has_up;
    gwi_error failure; /* of an update that was left halfway */

    size_t half_bytes; /* of each stage */
    int sized_for;     /* so many groups of the optimizer */
    gwi_device_block staging;
    char *pinned;
    gwi_stage stages[GWI_STAGES];

    gwi_block rows; /* of the sparse gradients */
    gwi_block fingerprints;
    gwi_device_block device_fingerprints;
};

/* Makes room for the next function. */
gw_status gwi_offload_reserve_gradients(const gwi_plan *plan);
/* Points parts at the host's copies of their gradients: sparse rows, and mirrors that still hold.
 */
gw_status gwi_offload_find_gradients(const gwi_plan *plan);

/* Updates the parts chunk by chunk. */
gw_status gwi_offload_sweep(gwi_offload *offload, const gwi_part *parts, size_t count);

#endif
