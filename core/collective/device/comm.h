/*
 * A group's device communicator moves device memory between its ranks, in a stream of its own:
 * through NCCL if each rank has a GPU to itself, and else through the host. It is entered only
 * after the header check, since a mismatched NCCL call can corrupt memory.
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
    bool busy;              /* between gwi_ops_begin() and gwi_ops_end() */
    bool aborted;           /* after a failure; the stream has been drained if it could be */
    bool stuck;             /* it could not */
    gwi_watchdog *watchdog; /* which makes the calls to NCCL; null if data goes through the host */
    gwi_device_block scratch[GWI_SCRATCHES];
    gwi_pinned *staging[2];         /* for the way through the host */
    gwi_iovec *packing, *unpacking; /* scratch for coalescing, by rank */
    gwi_transfer_span *spans;       /* scratch: two for each rank */
} gwi_device_comm;

/* ---- Algorithms, for select.c. They queue work in the stream. ---- */

gw_status gwi_comm_all_reduce(gwi_device_comm *comm, const gwi_op *op);
gw_status gwi_comm_broadcast(gwi_device_comm *comm, const gwi_op *op);
gw_status gwi_comm_pairwise(gwi_device_comm *comm, const gwi_op *op);
/* These two take one operand. */
gw_status gwi_comm_reduce_scatter(gwi_device_comm *comm, const gwi_op *op);
gw_status gwi_comm_all_gather(gwi_device_comm *comm, const gwi_op *op);
/* Either of them on many operands, so that a thousand small shards cost the calls of one. */
gw_status gwi_comm_coalesce(gwi_device_comm *comm, const gwi_op *op);
/* It waits for the device, to learn how many rows there are. */
gw_status gwi_comm_sparse_all_reduce(gwi_device_comm *comm, const gwi_op *op);

/* ---- What they share ---- */

/* Contents are lost if it has to grow. */
gw_status gwi_comm_reserve(gwi_device_comm *comm, int which, size_t bytes, char **memory);
/* Waits for the stream, on this rank alone. */
gw_status gwi_comm_drain(gwi_device_comm *comm);
/* A copy of memory that may be empty or already in place. */
gw_status gwi_comm_copy(gwi_device_comm *comm, void *target, const void *source, size_t bytes);
/* Calls NCCL, and counts the bytes that this rank sends and receives. */
gw_status gwi_comm_call(gwi_device_comm *comm, const gwi_nccl_call *call, size_t sent,
                        size_t received);
/* Moves what the route to each peer holds. */
gw_status gwi_comm_exchange(gwi_device_comm *comm, gwi_route *routes);
gw_status gwi_comm_exchange_through_host(gwi_device_comm *comm, const gwi_route *routes);
/* Whether the shards are equally long and in rank order, as NCCL's own calls need. */
bool gwi_comm_is_even(const gwi_device_comm *comm, const gwi_operand *operand);
