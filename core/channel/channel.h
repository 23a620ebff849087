/*
 * A channel is a group of two ranks with a queue for each direction. Both ends derive the group's
 * id from the channel's name, so they open it without communicating.
 */
#pragma once

#include "core/channel/device_payload.h"
#include "core/channel/header.h"
#include "core/runtime/request.h"
#include "core/runtime/wait.h"
#include "core/tensor/buffer_pool.h"

extern const gwi_kind gwi_channel_kind;

/* Apart from the queue, only the running transfer touches it. */
typedef struct {
    gwi_queue queue;
    gw_channel *channel;
    _Atomic double checked_at;
    gwi_device_payload payload;
    char *header; /* room for a message's longest; only the pages that get used take memory */
} gwi_direction;

/* The slices on their way to and from another rank of the partition. */
typedef struct {
    gwi_packer out, in;
    uint64_t digest; /* that rank's, of the partitioned entries */
} gwi_slice_exchange;

struct gw_channel {
    gwi_object object;
    gwi_text label;
    gw_group *parent;
    struct gwi_channel_name *name; /* null until it is claimed */
    gw_group *pair;                /* the two ends */
    int peer;                      /* in `pair` */
    size_t max_message_bytes;
    size_t expected_header_bytes; /* of the last message received, if that was small; else 0 */
    const gwi_device *device;     /* where device tensors arrive; null for the current one */
    gwi_direction sends, receives;
    _Atomic(struct gwi_progress_thread *) progress_thread; /* null until its first request */
    /* That thread's: its list, its ticket for the lane, and until when that lets it skip polls. */
    gw_channel *next;
    uint32_t ticket;
    double idle_until;
    _Atomic(gw_group *) rendezvous; /* the two ends again, from the first large device payload on */
    gw_channel *next_with_rendezvous;
    bool has_peers_offer, awaits_ack;
    gwi_buffer_pool buffers, copies; /* for receives, and for sends of transient entries */
    pthread_mutex_t copies_lock;

    int part, parts;        /* 0 of 1 if there is no partition */
    gw_group *partition;    /* the caller's, or null */
    gw_group *gather_group; /* a duplicate of that for exchanging slices; fails with `pair` */
    gwi_slice_exchange exchanges[]; /* by rank in the partition */
};

gw_status gwi_channel_create(gw_group *group, int peer, const char *name,
                             const gw_channel_options *options, gw_channel **channel);
gw_status gwi_channel_send(gw_channel *channel, gw_message *message, gw_stream stream,
                           gw_request **request);
gw_status gwi_channel_receive(gw_channel *channel, gw_message *message, const gw_message *forward,
                              gw_request **request);

/* Sets up the queues of a channel that has its `pair`. */
void gwi_progress_init(gw_channel *channel);
/* After this, the progress thread no longer touches the channel. */
void gwi_progress_remove(gw_channel *channel);

/* Call before posting a large device payload. GW_PENDING means to try again. */
gw_status gwi_rendezvous_enlist(gw_channel *channel);
void gwi_rendezvous_remove(gw_channel *channel);
/* For a caller that waits for a transfer, and either `stays` a while or only polls. */
void gwi_rendezvous_seek(gwi_direction *direction, bool stays);
/* When that wait ends. */
void gwi_rendezvous_leave(const gwi_direction *direction);
/* For a caller that has started a send and is about to return. */
void gwi_rendezvous_linger(gwi_direction *direction);
