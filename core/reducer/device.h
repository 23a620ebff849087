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
    gw_group *group; /* with the communicator; null if no bucket is on the device */
    gwi_storage *arena;
    gwi_stream stream; /* of the call that is being made */
    gwi_event *tail;   /* behind all packing so far, in whichever streams */
    gwi_host_copies host_copies;

    /* For launches.c. */
    int launched;         /* the next bucket, as a place in the order */
    bool expects_no_more; /* in this window */
    bool has_ended_a_window;
    int active;              /* the ranks that had data in the last */
    gwi_device_block shards; /* this rank's, of the averages */
    size_t shards_used;
    gwi_block operands, votes;
} gwi_reducer_device;

/* Sets `reducer->device`, which needs freeing even after a failure. */
gw_status gwi_reducer_device_create(gw_reducer *reducer, size_t arena_bytes);
void gwi_reducer_device_free(gw_reducer *reducer);

/* Both do nothing without a `device`. The first starts a call, and its failure changes nothing. */
gw_status gwi_reducer_device_enter(gw_reducer *reducer, gw_stream stream);
/* Ends a call that packed. `may_be_freed` says that it read memory which the library may free. */
gw_status gwi_reducer_device_leave(gw_reducer *reducer, gw_stream stream, bool may_be_freed);

/* Lets the window's end wait for all that its buckets have queued. */
gw_status gwi_reducer_device_end(gw_reducer *reducer, gwi_completion *completion);

/* ---- launches.c. Without NCCL they do nothing. A failure fails the group. ---- */

/* Notes that the caller has given a gradient, and whether that was added to its buffer. */
void gwi_launches_note_given(gwi_bucket_entry *entry, bool was_added);
/* Launches the buckets that are ready, in order. Waits for no rank. */
gw_status gwi_launches_advance(gw_reducer *reducer);
/* Launches the rest, and agrees with the other ranks on what the window held. Collective. */
gw_status gwi_launches_finish(gw_reducer *reducer);
/* Whether a launch has begun to overwrite the buffers. */
bool gwi_launches_have_begun(const gw_reducer *reducer);

/* ---- host_copies.c ---- */

/* Between windows: gives room to the parameters that are offloaded by now. */
gw_status gwi_host_copies_arrange(gw_reducer *reducer);
/* Queues the downloads of some entries, behind the stream that is `reducing` them. */
gw_status gwi_host_copies_fill(const gwi_bucket *bucket, gwi_stream reducing,
                               bool (*chosen)(const gwi_bucket_entry *entry));
/* Holds `stream` back behind those downloads. With `ends_window`, the fingerprints follow them. */
gw_status gwi_host_copies_join(gw_reducer *reducer, gwi_stream stream, bool ends_window);
void gwi_host_copies_free(gw_reducer *reducer);
