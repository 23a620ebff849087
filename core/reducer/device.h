/*
 * The part of a reducer that lies on its list's GPU. Gradients are packed in the caller's stream,
 * and a bucket is reduced in the communicator's, behind an event, while the backward pass goes on.
 */
#pragma once

#include "core/device/pinned.h"
#include "core/reducer/reducer.h"

/* Averages that an offloaded step will need go down to the host as their buckets finish. */
typedef struct {
    gwi_pinned *pinned; /* each entry's fingerprint, then the gradients; or null */
    gwi_device_block fingerprints;
    gwi_stream stream;
} gwi_host_copies;

typedef struct gwi_reducer_device {
    const gwi_device *device;
    gwi_storage *arena;
    gwi_stream stream; /* of the call that is being made */
    gwi_event *tail;   /* behind all packing so far, in whichever streams */
    gwi_host_copies host_copies;
} gwi_reducer_device;

/* Sets `reducer->device`, which needs freeing even after a failure. */
gw_status gwi_reducer_device_create(gw_reducer *reducer, size_t arena_bytes);
void gwi_reducer_device_free(gw_reducer *reducer);

/* Both do nothing without a `device`. The first starts a call, and its failure changes nothing. */
gw_status gwi_reducer_device_enter(gw_reducer *reducer, gw_stream stream);
/* Ends a call that packed. `may_be_freed` says that it read memory which the library may free. */
gw_status gwi_reducer_device_leave(gw_reducer *reducer, gw_stream stream, bool may_be_freed);

/* Between windows: gives room to the parameters that are offloaded by now. */
gw_status gwi_host_copies_arrange(gw_reducer *reducer);
/* Starts the downloads of a bucket that has been reduced. */
gw_status gwi_host_copies_fill(const gwi_bucket *bucket);
/* Waits for those of the window. */
gw_status gwi_host_copies_await(gw_reducer *reducer);
void gwi_host_copies_free(gw_reducer *reducer);
