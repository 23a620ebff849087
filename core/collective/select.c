/*
 * The one place that chooses an algorithm, by an operation's kind, size and place and by where the
 * ranks are. All ranks choose alike. Sums are in rank order under each of the host's algorithms, so
 * the choice never changes a bit.
 */
#include "core/collective/collective.h"
#include "core/collective/device/comm.h"
#include "core/collective/host/host.h"

/* Above this, sending everything to everyone costs more than a second hop does. */
enum { ONE_HOP_BYTES = 96 << 10 };
/* Records that ranks compare are this small. They are mostly equal, and so relayed as one. */
enum { RECORD_BYTES = 1 << 10 };

bool gwi_is_small(const gw_group *group, size_t bytes) {
    return bytes <= group->frame_bytes - sizeof(gwi_header) &&
           bytes * (size_t)(group->size - 1) <= ONE_HOP_BYTES;
}

bool gwi_op_is_eager(const gw_group *group, const gwi_op *op, size_t trailer) {
    if (op->device || op->produce)
        return false;
    const gwi_operand *operand = op->operands;
    /* With counts, a rank knows only its own part of an all-to-all. */
    if (op->kind == GWI_ALL_TO_ALL ? operand->bounds != NULL : op->count != 1 || operand->rows)
        return false;
    const bool is_whole = op->kind == GWI_ALL_REDUCE || op->kind == GWI_BROADCAST;
    const size_t bytes =
        trailer + (is_whole ? gwi_operand_bytes(operand)
                            : gwi_operand_longest(operand, group->size) * operand->element_bytes);
    /* A relay carries what is for all ranks once, however many they are. */
    const size_t relayed = op->kind == GWI_BROADCAST    ? GWI_SMALLEST_FRAME - sizeof(gwi_header)
                           : op->kind == GWI_ALL_GATHER ? RECORD_BYTES
                                                        : 0;
    return gwi_is_small(group, bytes) || (!group->topology.is_flat && bytes <= relayed);
}

/*
 * Sending each shard straight to its owner connects all pairs, so only a flat group may. There it
 * wins unless a chain's busiest node sends less. Costs are in bytes for an element.
 */
static bool takes_chain(const gw_group *group, const gwi_op *op) {
    const gwi_topology *topology = &group->topology;
    if (topology->nodes == 1 || !op->count)
        return false;
    if (!topology->is_flat || gwi_op_is_narrowed(group, op))
        return true;
    const double ranks = group->size, local = topology->largest_node,
                 back = (double)gwi_dtype_size(gwi_chain_dtype(group, op, true)),
                 there = (double)gwi_dtype_size(gwi_chain_dtype(group, op, false));
    const double straight =
        (op->kind == GWI_ALL_REDUCE ? 2 : 1) * back * local * (ranks - local) / ranks;
    return there + (topology->nodes > 2 ? back : 0) < straight;
}

static gw_status run_on_host(gw_group *group, const gwi_op *op) {
    const gwi_topology *topology = &group->topology;
    switch (op->kind) {
    case GWI_ALL_REDUCE:
    case GWI_REDUCE_SCATTER:
        if (op->shared)
            return gwi_direct_reduce(group, op);
        return takes_chain(group, op) ? gwi_chain_reduce(group, op)
                                      : gwi_pipelined_reduce(group, op);
    case GWI_ALL_GATHER:
        return gwi_all_gather_in_place(group, op);
    case GWI_BROADCAST:
        return gwi_ring_broadcast(group, op);
    case GWI_SPARSE_ALL_REDUCE:
        /* Only the chain merges a node's rows before they leave it. */
        return topology->nodes > 1 && (!topology->is_flat || topology->largest_node > 1)
                   ? gwi_sparse_chain_reduce(group, op)
                   : gwi_sparse_all_reduce(group, op);
    default:
        return gwi_pairwise(group, op);
    }
}

/* The communicator then chooses between NCCL and the way through the host. */
static gw_status run_on_device(gwi_device_comm *comm, const gwi_op *op) {
    const bool is_dense_sum = op->kind == GWI_ALL_REDUCE || op->kind == GWI_REDUCE_SCATTER;
    if (is_dense_sum && gwi_op_is_narrowed(comm->group, op))
        return gwi_comm_coalesce(comm, op);
    switch (op->kind) {
    case GWI_ALL_REDUCE:
        return gwi_comm_all_reduce(comm, op);
    case GWI_REDUCE_SCATTER:
        return gwi_comm_reduce_scatter(comm, op);
    case GWI_ALL_GATHER:
        return gwi_comm_all_gather(comm, op);
    case GWI_BROADCAST:
        return gwi_comm_broadcast(comm, op);
    case GWI_SPARSE_ALL_REDUCE:
        return gwi_comm_sparse_all_reduce(comm, op);
    default:
        return gwi_comm_pairwise(comm, op);
    }
}

gw_status gwi_op_run(gw_group *group, const gwi_op *op) {
    if (!op->device)
        return run_on_host(group, op);
    gwi_op part = *op;
    if (op->host_count) {
        part.count = op->host_count;
        GWI_TRY(run_on_host(group, &part));
        part.operands += op->host_count;
        part.count = op->count - op->host_count;
    }
    return run_on_device(group->team->comm, &part);
}
