/*
 * The part of a reducer that lies on its list's GPU. Gradients are packed in the caller's stream,
 * and a bucket is reduced in the comm's, behind an event, while the backward pass goes on.
 */
#ifndef GWI_REDUCER_ON_DEVICE_H
#define GWI_REDUCER_ON_DEVICE_H

#include "core/collective/device/coalesced.h"
#include "core/reducer/reducer.h"

/* Averages that an offloaded step will need go down to the host as their buckets finish. */
typedef struct {
    char *pinned; /* a fingerprint for each slot, then the gradients; null if none are wanted */
    gwi_device_block fingerprints;
    gwi_stream stream;
    bool has_stream;
} gwi_mirrors;

typedef struct gwi_on_device {
    const gwi_device *device;
    gwi_storage *arena;
    gwi_stream stream; /* of the call that is being made */
    gwi_event *tail;   /* behind all packing so far, in whichever streams */
    gwi_run_scratch scratch;
    gwi_mirrors mirrors;
} gwi_on_device;

/* Sets `reducer->on_device`, which needs freeing even after a failure. */
gw_status gwi_on_device_create(gw_reducer *reducer, size_t arena_bytes);
void gwi_on_device_free(gw_reducer *reducer);

/* Starts a call in `stream`. A failure changes nothing. */
gw_status gwi_on_device_enter(gw_reducer *reducer, gw_stream stream);
/* Starts such a call, and adds those of its gradients that are on the device to their sums. */
gw_status gwi_on_device_take(gw_reducer *reducer, int32_t count, const int32_t *indices,
                             gw_tensor *const *gradients, bool final, gw_stream stream);

/* The run() of a bucket on the device. */
gw_status gwi_bucket_run_on_device(gwi_collective *collective);

/* Between windows: gives room to the parameters that are offloaded by now. */
gw_status gwi_mirrors_arrange(gw_reducer *reducer);
/* Starts the downloads of a bucket that has been reduced. */
gw_status gwi_mirrors_fill(const gwi_bucket *bucket);
/* Waits for those of the window. */
gw_status gwi_mirrors_settle(gw_reducer *reducer);
void gwi_mirrors_free(gw_reducer *reducer);

#endif
