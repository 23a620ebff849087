/*
 * The one place that chooses an algorithm, by an operation's kind, size and place and by where the
 * ranks are. All ranks choose alike. Sums are in rank order under each of the host's algorithms, so
 * the choice never changes a bit.
 */
#include "core/collective/collective.h"
#include "core/collective/device/comm.h"
#include "core/collective/host/chain.h"
#include "core/collective/host/host.h"

/* Above this, sending everything to everyone costs more than a second hop does. */
enum { ONE_HOP_BYTES = 96 << 10 };

bool gwi_is_small(const gw_group *group, size_t bytes) {
    return bytes <= group->frame_bytes - sizeof(gwi_header) &&
           bytes * (size_t)(group->size - 1) <= ONE_HOP_BYTES;
}

bool gwi_op_is_eager(const gw_group *group, const gwi_op *op, size_t trailer) {
    if (op->device || op->produce)
        return false;
    const gwi_operand *operand = op->operands;
    if (op->kind == GWI_ALL_REDUCE || op->kind == GWI_BROADCAST)
        return op->count == 1 && gwi_is_small(group, gwi_operand_bytes(operand) + trailer);
    /* With counts, a rank knows only its own part of an all-to-all. */
    const bool all_know_sizes =
        op->kind == GWI_ALL_TO_ALL ? !operand->bounds : op->count == 1 && !operand->rows;
    return all_know_sizes &&
           gwi_is_small(group, gwi_operand_longest(operand, group->size) * operand->element_bytes +
                                   trailer);
}

/* A chain sends fewer bytes between hosts, but takes time to fill. Small operands share frames. */
static gw_status reduce_across_hosts(gw_group *group, const gwi_op *op) {
    gwi_block *memory = &group->team->operands;
    GWI_TRY(gwi_block_reserve(memory, op->count, sizeof(gwi_operand), "a reduction"));
    gwi_operand *unchained = memory->data;
    gwi_op rest = *op;
    rest.operands = unchained;
    rest.count = 0;
    for (const gwi_operand *each = op->operands; each < op->operands + op->count; each++) {
        const gwi_chain chain = gwi_chain_plan(group, op, each);
        if (chain.saves_bytes && (op->count == 1 || each->shards.elements >= chain.chunk))
            GWI_TRY(gwi_chain_reduce(&chain));
        else
            unchained[rest.count++] = *each;
    }
    return gwi_pipelined_reduce(group, &rest);
}

static gw_status run_on_host(gw_group *group, const gwi_op *op) {
    switch (op->kind) {
    case GWI_ALL_REDUCE:
    case GWI_REDUCE_SCATTER:
        if (op->shared)
            return gwi_direct_reduce(group, op);
        return group->shares_memory ? gwi_pipelined_reduce(group, op)
                                    : reduce_across_hosts(group, op);
    case GWI_ALL_GATHER:
        return gwi_all_gather_in_place(group, op);
    case GWI_BROADCAST:
        return gwi_ring_broadcast(group, op);
    case GWI_SPARSE_ALL_REDUCE:
        return gwi_sparse_all_reduce(group, op);
    default:
        return gwi_pairwise(group, op);
    }
}

/* The communicator then chooses between NCCL and the way through the host. */
static gw_status run_on_device(gwi_device_comm *comm, const gwi_op *op) {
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
