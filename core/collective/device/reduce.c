/*
 * Dense reductions. NCCL does the arithmetic that it has and gets right, on values that have been
 * scaled first. For all the rest, and through the host, each rank collects the raw values of its
 * shard and reduces them with our own kernel, which gives the bits of the CPU's.
 */
#include "core/collective/device/comm.h"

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

/* Room for a piece of each rank. */
static gw_status reserve_pieces(const reduction *all, char **scratch) {
    const size_t bytes = all->piece * all->unit * (size_t)all->comm->group->size;
    return gwi_comm_reserve(all->comm, GWI_SCRATCH_PIECES, bytes, scratch);
}

static gw_status reduce_with_kernel(const reduction *all) {
    gwi_device_comm *comm = all->comm;
    gw_group *group = comm->group;
    gwi_team *team = group->team;
    char *scratch = NULL;
    if (group->size > 1)
        GWI_TRY(reserve_pieces(all, &scratch));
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

static bool suits_nccl(const gwi_device_comm *comm, gwi_arithmetic arithmetic) {
    return comm->watchdog && gwi_nccl_can_reduce(arithmetic.dtype, arithmetic.reduction);
}

/* Not ncclAvg, which rounds the scale to the element's type: a third is 0.2% high in bfloat16. */
static gw_status scale(const reduction *all, const gwi_transfer_span *spans, size_t count) {
    const gwi_arithmetic arithmetic = all->arithmetic;
    const gwi_convert_job job = {
        arithmetic.dtype, arithmetic.dtype, arithmetic.scale, false, count, spans};
    return all->comm->device->ops->convert(all->comm->stream, &job);
}

static gw_status scatter_evenly(const reduction *all, const void *input, void *output,
                                size_t count) {
    const gwi_nccl_call call = {GWI_NCCL_REDUCE_SCATTER,
                                input,
                                output,
                                count,
                                .dtype = all->arithmetic.dtype,
                                .reduction = all->arithmetic.reduction};
    const size_t moved = count * all->unit * (size_t)(all->comm->group->size - 1);
    return gwi_comm_call(all->comm, &call, moved, moved);
}

/* NCCL takes equal shards, and the input must not change: so scaled, padded copies go instead. */
static gw_status scatter_copies(const reduction *all) {
    gwi_device_comm *comm = all->comm;
    const gw_group *group = comm->group;
    char *scratch;
    GWI_TRY(reserve_pieces(all, &scratch));
    for (size_t done = 0; done < all->longest; done += all->piece) {
        const size_t padded =
            gwi_round_up(GWI_MIN(all->piece, all->longest - done), GWI_CACHE_LINE / all->unit);
        size_t spans = 0;
        for (int rank = 0; rank < group->size; rank++) {
            const gwi_transfer_span piece = piece_for(all, rank, done);
            const size_t length = piece.elements;
            char *copy = scratch + (size_t)rank * padded * all->unit;
            if (length)
                comm->spans[spans++] = (gwi_transfer_span){piece.source, copy, length};
            if (length < padded)
                comm->spans[spans++] =
                    (gwi_transfer_span){NULL, copy + length * all->unit, padded - length};
        }
        GWI_TRY(scale(all, comm->spans, spans));
        char *reduced = scratch + (size_t)group->rank * padded * all->unit;
        GWI_TRY(scatter_evenly(all, scratch, reduced, padded));
        const size_t own = piece_for(all, group->rank, done).elements;
        if (own)
            GWI_TRY(gwi_comm_copy(comm, all->output + done * all->unit, reduced, own * all->unit));
    }
    return GW_OK;
}

gw_status gwi_comm_reduce_scatter(gwi_device_comm *comm, const gwi_op *op) {
    const size_t ranks = (size_t)comm->group->size;
    const reduction all = plan(comm, op);
    if (!all.longest)
        return GW_OK;
    const bool mostly_padding =
        ranks < MANY_RANKS && all.longest * ranks > 2 * op->operands->shards.elements;
    if (!suits_nccl(comm, op->arithmetic) || mostly_padding)
        return reduce_with_kernel(&all);
    if (op->arithmetic.scale == 1 && gwi_comm_is_even(comm, op->operands))
        return scatter_evenly(&all, op->operands->data, all.output, all.longest);
    return scatter_copies(&all);
}

static gw_status all_reduce_in_nccl(const reduction *all) {
    const size_t ranks = (size_t)all->comm->group->size, elements = all->longest;
    if (all->arithmetic.scale != 1)
        GWI_TRY(scale(all, &(gwi_transfer_span){all->output, all->output, elements}, 1));
    const gwi_nccl_call call = {GWI_NCCL_ALL_REDUCE,
                                all->output,
                                all->output,
                                elements,
                                .dtype = all->arithmetic.dtype,
                                .reduction = all->arithmetic.reduction};
    const size_t moved = 2 * (elements * all->unit / ranks) * (ranks - 1);
    return gwi_comm_call(all->comm, &call, moved, moved);
}

static gw_status all_reduce_one(gwi_device_comm *comm, gwi_op op) {
    const reduction all = plan(comm, &op);
    if (!all.longest)
        return GW_OK;
    if (suits_nccl(comm, op.arithmetic))
        return all_reduce_in_nccl(&all);
    /* Sending everything to everyone saves the second hop, and between two ranks costs nothing. */
    if (comm->group->size <= 2 || gwi_is_small(comm->group, gwi_operand_bytes(op.operands)))
        return reduce_with_kernel(&all);
    op.kind = GWI_REDUCE_SCATTER;
    GWI_TRY(gwi_comm_reduce_scatter(comm, &op));
    op.kind = GWI_ALL_GATHER;
    return gwi_comm_all_gather(comm, &op);
}

gw_status gwi_comm_all_reduce(gwi_device_comm *comm, const gwi_op *op) {
    for (gwi_op one = *op; one.operands < op->operands + op->count; one.operands++)
        GWI_TRY(all_reduce_one(comm, one));
    return GW_OK;
}
