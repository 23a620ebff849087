/*
 * Dense reductions. NCCL does the arithmetic that it has and gets right, on values that have been
 * scaled first. For all the rest, and through the host, each rank collects the raw values of its
 * shard and reduces them with our own kernel, which gives the bits of the CPU's.
 */
#include "core/collective/device/comm.h"

#include "core/device/batch.h"

enum {
    MANY_RANKS = 256, /* a launch of our kernel has room for few more addresses */
    HOST_SCRATCH_BYTES = 4 << 20,
    NCCL_SCRATCH_BYTES = 32 << 20 /* enough for a call to run near its full speed */
};

/* One operand's reduction, which goes a piece of each shard at a time. */
typedef struct {
    gwi_device_comm *comm;
    const gwi_op *op; /* of that operand alone */
    gwi_arithmetic arithmetic;
    size_t unit; /* bytes in an element */
    char *output;
    size_t longest, piece; /* in elements */
} reduction;

static reduction plan(gwi_device_comm *comm, const gwi_op *op) {
    const gw_group *group = comm->group;
    const size_t unit = op->operands->element_bytes,
                 room = comm->watchdog ? NCCL_SCRATCH_BYTES : HOST_SCRATCH_BYTES,
                 longest = op->kind == GWI_ALL_REDUCE
                               ? op->operands->shards.elements
                               : gwi_operand_longest(op->operands, group->size);
    return (reduction){
        comm,
        op,
        op->arithmetic,
        unit,
        gwi_op_route(group, op, group->rank).receive,
        longest,
        gwi_round_up(GWI_MIN(longest, room / (size_t)group->size / unit), GWI_CACHE_LINE / unit)};
}

/* This rank's values for the piece of `rank` that starts `done` elements in. */
static gwi_transfer_span piece_for(const reduction *all, int rank, size_t done) {
    const gwi_route route = gwi_op_route(all->comm->group, all->op, rank);
    const size_t length = route.send_bytes / all->unit;
    if (done >= length)
        return (gwi_transfer_span){0};
    return (gwi_transfer_span){route.send + done * all->unit, NULL,
                               GWI_MIN(all->piece, length - done)};
}

static gw_status reduce_with_kernel(const reduction *all) {
    gwi_device_comm *comm = all->comm;
    gw_group *group = comm->group;
    gwi_team *team = group->team;
    char *scratch = NULL;
    if (group->size > 1)
        GWI_TRY(gwi_comm_reserve(comm, GWI_SCRATCH_PIECES,
                                 all->piece * all->unit * (size_t)group->size, &scratch));
    for (size_t done = 0; done < all->longest; done += all->piece) {
        const gwi_transfer_span own = piece_for(all, group->rank, done);
        GWI_EACH_PEER (group, rank) {
            const gwi_transfer_span theirs = piece_for(all, rank, done);
            char *room = scratch + (size_t)rank * all->piece * all->unit;
            team->sources[rank] = room;
            team->routes[rank] = (gwi_route){theirs.source, room, theirs.elements * all->unit,
                                             own.elements * all->unit};
        }
        GWI_TRY(gwi_comm_exchange(comm, team->routes));
        if (!own.elements)
            continue;
        team->sources[group->rank] = own.source;
        team->targets[0] = all->output + done * all->unit;
        const gwi_reduce_job job = gwi_team_reduce_job(group, all->arithmetic, 1);
        GWI_TRY(comm->device->ops->reduce(comm->stream, &job, own.elements));
    }
    return GW_OK;
}

bool gwi_comm_reduces_in_nccl(const gwi_device_comm *comm, gwi_arithmetic arithmetic) {
    return comm->watchdog && gwi_nccl_can_reduce(arithmetic.dtype, arithmetic.reduction);
}

gw_status gwi_comm_reduce_scatter(gwi_device_comm *comm, const gwi_op *op) {
    const size_t ranks = (size_t)comm->group->size;
    const gwi_operand *operand = op->operands;
    if (op->count != 1 || op->may_have_holes)
        return gwi_comm_coalesce(comm, op);
    const reduction all = plan(comm, op);
    const bool mostly_padding =
        operand->bounds && ranks < MANY_RANKS && all.longest * ranks > 2 * operand->shards.elements;
    if (!gwi_comm_reduces_in_nccl(comm, op->arithmetic) || mostly_padding)
        return all.longest ? reduce_with_kernel(&all) : GW_OK;
    /* NCCL takes equal shards, and the input must not change: so scaled, padded copies go. */
    if (op->arithmetic.scale != 1 || !gwi_comm_is_even(comm, operand))
        return gwi_comm_coalesce(comm, op);
    const gwi_nccl_call call = {GWI_NCCL_REDUCE_SCATTER,
                                operand->data,
                                all.output,
                                all.longest,
                                op->arithmetic.dtype,
                                .reduction = op->arithmetic.reduction};
    const size_t moved = all.longest * all.unit * (ranks - 1);
    GWI_TRY(gwi_comm_add(comm, call, moved, moved));
    return gwi_comm_launch(comm);
}

/* Not ncclAvg, which rounds the scale to the element's type: a third is 0.2% high in bfloat16. */
static gw_status all_reduce_in_nccl(gwi_device_comm *comm, const gwi_op *op) {
    const size_t ranks = (size_t)comm->group->size;
    const gwi_arithmetic arithmetic = op->arithmetic;
    gwi_batch batch;
    gwi_batch_start(&batch, comm->device, comm->stream);
    for (const gwi_operand *each = op->operands; each < op->operands + op->count; each++) {
        const size_t elements = each->shards.elements,
                     moved = 2 * (gwi_operand_bytes(each) / ranks) * (ranks - 1);
        gwi_batch_scale(&batch, arithmetic.dtype, arithmetic.scale, each->data, each->data,
                        elements);
        const gwi_nccl_call call = {GWI_NCCL_ALL_REDUCE, each->data,
                                    each->data,          elements,
                                    arithmetic.dtype,    .reduction = arithmetic.reduction};
        GWI_TRY(gwi_comm_add(comm, call, moved, moved));
    }
    GWI_TRY(gwi_batch_finish(&batch));
    return gwi_comm_launch(comm);
}

static gw_status all_reduce_one(gwi_device_comm *comm, gwi_op op) {
    const reduction all = plan(comm, &op);
    if (!all.longest)
        return GW_OK;
    /* Sending everything to everyone saves the second hop, and between two ranks costs nothing. */
    if (comm->group->size <= 2 || gwi_is_small(comm->group, gwi_operand_bytes(op.operands)))
        return reduce_with_kernel(&all);
    op.kind = GWI_REDUCE_SCATTER;
    op.count = 1;
    GWI_TRY(gwi_comm_reduce_scatter(comm, &op));
    op.kind = GWI_ALL_GATHER;
    return gwi_comm_all_gather(comm, &op);
}

gw_status gwi_comm_all_reduce(gwi_device_comm *comm, const gwi_op *op) {
    if (gwi_comm_reduces_in_nccl(comm, op->arithmetic))
        return all_reduce_in_nccl(comm, op);
    for (gwi_op one = *op; one.operands < op->operands + op->count; one.operands++)
        GWI_TRY(all_reduce_one(comm, one));
    return GW_OK;
}
