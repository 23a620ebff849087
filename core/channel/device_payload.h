/*
 * The device payload: the GPU tensors of a channel's messages, in one direction.
 *
 * A small one is staged through pinned memory and follows the rest of the message through the lane,
 * so that its send completes before the peer receives, as on the host. A transfer must never block,
 * so those copies are a deferred task, on the thread of a group that is kept for this direction.
 *
 * A large one is posted, and then moves in a rendezvous of the two ends' callers: see rendezvous.c.
 */
#pragma once

#include "core/channel/packer.h"
#include "core/collective/collective.h"
#include "core/device/pinned.h"

/* What a lane in shared memory holds. */
enum { GWI_MOST_IN_LANE = 512 << 10 };

/* Of what a transfer leaves to a caller's thread. That thread has the payload while it is TAKEN. */
typedef enum {
    GWI_NOT_POSTED,
    GWI_MOVE_POSTED,
    GWI_GATHER_POSTED,
    GWI_TAKEN,
    GWI_LAUNCHED
} gwi_payload_stage;

/* Starts as zeros. */
typedef struct {
    gwi_work task; /* the deferred one, if `has_task` */
    bool has_task;
    const gwi_device *device;
    gw_group *group; /* of the two ends; set once all else here is */
    gwi_stream stream;
    bool has_stream;
    bool stuck;         /* the GPU did not finish in time, and may still use `pinned` */
    gwi_pinned *pinned; /* staging for a payload that fits the lane */

    /* Large payloads so far, and those that the receiver has announced on the group's lane. */
    uint64_t posted, announced;
    _Atomic gwi_payload_stage stage;
    atomic_bool is_matched; /* both ends have posted it, and this one knows */
    atomic_int polls;       /* by a caller that does not stay, since it was posted */

    /* Of the transfer under way. */
    const gw_message *message;
    int part, parts;
    gwi_event *ready; /* of a send: the tensors hold their values once the GPU has reached it */
    gwi_completion *completion; /* the transfer's */
    size_t bytes;
    bool sends;
} gwi_device_payload;

/* Binds the payload to `device`, or checks that it is. `sender` is a rank of `pair`. */
gw_status gwi_payload_open(gwi_device_payload *payload, gw_group *pair, int sender,
                           const gwi_device *device);
void gwi_payload_close(gwi_device_payload *payload);

/* Starts on the packer's message, which has GPU tensors. A small payload becomes its tail. */
void gwi_payload_attach(gwi_device_payload *payload, gwi_packer *packer, gwi_event *ready,
                        gwi_completion *completion);

static inline bool gwi_payload_fits_lane(const gwi_device_payload *payload) {
    return payload->bytes <= GWI_MOST_IN_LANE;
}

/*
 * Each starts something on its first call, and returns GW_PENDING until that is done. The first
 * moves the tensors: to or from the packer's tail if they fit the lane, else to or from the peer.
 * The second completes the partitioned entries.
 */
gw_status gwi_payload_move(gwi_device_payload *payload);
gw_status gwi_payload_gather(gwi_device_payload *payload);
/* After a failure: takes back what was posted, and says whether another thread is still at it. */
bool gwi_payload_is_in_use(gwi_device_payload *payload);

/* ---- For the thread that has taken it ---- */

/* Before and after the payload's own work: the sender's stream, and the checks of sparse rows. */
gw_status gwi_payload_begin(const gwi_device_payload *payload);
gw_status gwi_payload_end(const gwi_device_payload *payload);

/* The contiguous memory of each span in turn. `copy` is set if it was allocated for this. */
typedef gw_status (*gwi_span_visitor)(void *user, char *data, size_t bytes, void *copy);
gw_status gwi_payload_visit(const gwi_device_payload *payload, gwi_span_visitor visit, void *user);
