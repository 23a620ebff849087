/* What sending and receiving have in common. Neither ever blocks, so any thread can drive them. */
#pragma once

#include "core/channel/channel.h"

typedef struct gwi_transfer gwi_transfer;

/* The first member of a send and of a receive. */
struct gwi_transfer {
    gwi_work work;
    gw_channel *channel;
    gwi_direction *direction;
    /* Moves a few frames. It sets `moved` if it did, and `needed` unless the transfer is done. */
    gw_status (*step)(gwi_transfer *transfer);
    bool begun, moved;
    bool payload_pending;     /* it has a device payload that has yet to move */
    const gwi_member *needed; /* the rank that it waits for, or null */
    const char *need;         /* what that rank must do, such as "send a message" */
    bool needs_lane;          /* and nothing but the channel's own lane can bring it */
    double waited, looked_at;
    double stalled; /* the part of `waited` since its caller last did something else */
};

gwi_transfer gwi_transfer_make(gw_channel *channel, gwi_direction *direction,
                               gw_status (*step)(gwi_transfer *transfer));

void gwi_transfer_await(gwi_transfer *transfer, const gw_group *group, int rank, const char *need);

/* Each takes one lane as far as it goes now. If there is more to do, it sets `needed`. */
gw_status gwi_transfer_push(gwi_transfer *transfer, gw_group *group, int rank, gwi_packer *packer);
/* `read` takes what it can of a frame into `packer`, and says how much that was. */
typedef gw_status (*gwi_frame_reader)(gwi_transfer *transfer, int rank, const char *frame,
                                      size_t bytes, size_t *used);
gw_status gwi_transfer_pull(gwi_transfer *transfer, gw_group *group, int rank,
                            const gwi_packer *packer, gwi_frame_reader read);

/* Takes the `status` of a device payload's step. If that is GW_PENDING, it sets `needed`. */
gw_status gwi_transfer_track(gwi_transfer *transfer, gw_status status);
/* Takes the device payload as far as it goes now, unless the transfer `needed` something else. */
gw_status gwi_transfer_move_payload(gwi_transfer *transfer);
