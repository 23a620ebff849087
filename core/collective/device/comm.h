/*
 * A group's device communicator moves device memory between its ranks, in a stream of its own:
 * through NCCL if each rank has a GPU to itself, and else through the host. It is entered only
 * once the ranks agree on what they do, since a mismatched NCCL call can corrupt memory.
 */
#pragma once

#include "core/collective/device/watchdog.h"
#include "core/collective/team.h"
#include "core/device/block.h"
#include "core/device/pinned.h"

enum {
    GWI_SCRATCH_PIECES,
    GWI_SCRATCH_MERGED,
    GWI_SCRATCH_NARROWED,
    GWI_SCRATCH_COALESCED,
    GWI_SCRATCHES
};

typedef struct gwi_device_comm {
    gwi_object object;
    gw_group *group;
    const gwi_device *device;
    gwi_stream stream;
    gwi_event *tail;        /* scratch, for holding other streams back */
    bool aborted;           /* after a failure; the stream has been drained if it could be */
    bool stuck;             /* it could not */
    gwi_watchdog *watchdog; /* which makes the calls to NCCL; null if data goes through the host */
    gwi_device_block scratch[GWI_SCRATCHES];
    gwi_pinned *staging[2];         /* for the way through the host */
    gwi_iovec *packing, *unpacking; /* scratch for coalescing, by rank */
    gwi_block small_operands;       /* scratch, of an all-gather */
    gwi_block calls;                /* to NCCL, that the next launch makes */
    size_t call_count;
} gwi_device_comm;

/* ---- Algorithms, for select.c. They queue work in the stream. ---- */

gw_status gwi_comm_all_reduce(gwi_device_comm *comm, const gwi_op *op);
gw_status gwi_comm_broadcast(gwi_device_comm *comm, const gwi_op *op);
gw_status gwi_comm_pairwise(gwi_device_comm *comm, const gwi_op *op);
gw_status gwi_comm_reduce_scatter(gwi_device_comm *comm, const gwi_op *op);
gw_status gwi_comm_all_gather(gwi_device_comm *comm, const gwi_op *op);
/* It waits for the device, to learn how many rows there are. */
gw_status gwi_comm_sparse_all_reduce(gwi_device_comm *comm, const gwi_op *op);

/* ---- What they share ---- */

/* Contents are lost if it has to grow. */
gw_status gwi_comm_reserve(gwi_device_comm *comm, int which, size_t bytes, char **memory);
/* Waits for the stream, on this rank alone. */
gw_status gwi_comm_drain(gwi_device_comm *comm);
/* A copy of memory that may be empty or already in place. */
gw_status gwi_comm_copy(gwi_device_comm *comm, void *target, const void *source, size_t bytes);
/* Adds a call to the next launch, and counts the bytes that this rank sends and receives. */
gw_status gwi_comm_add(gwi_device_comm *comm, gwi_nccl_call call, size_t sent, size_t received);
/* Launches those, if there are any, as one group. */
gw_status gwi_comm_launch(gwi_device_comm *comm);
/* Whether NCCL does this arithmetic. Its scale must then be applied first. */
bool gwi_comm_reduces_in_nccl(const gwi_device_comm *comm, gwi_arithmetic arithmetic);
/* A reduce-scatter or all-gather through scratch: a thousand small shards cost the calls of one. */
gw_status gwi_comm_coalesce(gwi_device_comm *comm, const gwi_op *op);
/* One round of that for a sum with a wire type: `room` bytes of each rank's `packing`. */
gw_status gwi_comm_reduce_narrowed(gwi_device_comm *comm, const gwi_op *op, size_t room);
/* Moves what the route to each peer holds. */
gw_status gwi_comm_exchange(gwi_device_comm *comm, gwi_route *routes);
gw_status gwi_comm_exchange_through_host(gwi_device_comm *comm, const gwi_route *routes);
/* Whether the shards are equally long and in rank order, as NCCL's own calls need. */
bool gwi_comm_is_even(const gwi_device_comm *comm, const gwi_operand *operand);
