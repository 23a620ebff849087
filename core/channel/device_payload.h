/*
 * The device payload: the GPU tensors of a channel's messages, in one direction. A small one is
 * staged through pinned memory and follows the rest of the message through the lane, so that its
 * send completes before the peer receives, as on the host. A large one goes through the device
 * communicator of a group that is kept for this direction.
 *
 * A transfer must never block, but these steps do. So each is a deferred task: it runs on the
 * thread of that group's queue, and the transfer polls for its end.
 */
#pragma once

#include "core/channel/packer.h"
#include "core/collective/collective.h"
#include "core/device/pinned.h"

/* What a lane in shared memory holds. */
enum { GWI_MOST_IN_LANE = 512 << 10 };

typedef struct gwi_device_payload gwi_device_payload;
typedef gw_status (*gwi_deferred_task)(gwi_device_payload *payload);

/* Starts as zeros. */
struct gwi_device_payload {
    gwi_collective work; /* the task under way, if `task` is set */
    gwi_deferred_task task;
    const gwi_device *device;
    gw_group *group; /* of the two ends; set once all else here is */
    gwi_stream stream;
    bool has_stream;
    bool stuck;         /* the GPU did not finish in time, and may still use `pinned` */
    gwi_pinned *pinned; /* staging for a payload that fits the lane */

    /* Of the transfer under way. */
    const gw_message *message;
    int part, parts;
    gwi_event *ready; /* of a send: the tensors hold their values once the GPU has reached it */
    size_t bytes;
    bool sends;
};

/* Binds the payload to `device`, or checks that it is. `sender` is a rank of `pair`. */
gw_status gwi_payload_open(gwi_device_payload *payload, gw_group *pair, int sender,
                           const gwi_device *device);
void gwi_payload_close(gwi_device_payload *payload);

/* Starts on the packer's message, which has GPU tensors. If they fit the lane, they become its
 * tail. */
void gwi_payload_attach(gwi_device_payload *payload, gwi_packer *packer, gwi_event *ready);

static inline bool gwi_payload_fits_lane(const gwi_device_payload *payload) {
    return payload->bytes <= GWI_MOST_IN_LANE;
}

/* Whether the receiver has begun to receive a payload that does not fit the lane. */
bool gwi_payload_receiver_is_ready(const gwi_device_payload *payload);

/*
 * Each starts a deferred task on its first call, and returns GW_PENDING until that has ended. The
 * first moves the tensors to or from the packer's tail if they fit the lane, else to or from the
 * peer.
 */
gw_status gwi_payload_move(gwi_device_payload *payload);
/* Completes the partitioned entries. Collective over `gather_group`. */
gw_status gwi_payload_gather(gwi_device_payload *payload, gw_group *gather_group);
/* Whether a task is under way. It fails when the channel does, but may take a while to stop. */
bool gwi_payload_is_in_use(gwi_device_payload *payload);
