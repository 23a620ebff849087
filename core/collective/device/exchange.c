/* Moving device memory as it is. */
#include "core/collective/device/comm.h"

#include "core/device/batch.h"

/* From this size on, an operand is worth NCCL calls of its own. */
enum { IN_PLACE_BYTES = 256 << 10 };

gw_status gwi_comm_copy(gwi_device_comm *comm, void *target, const void *source, size_t bytes) {
    return bytes && target != source ? comm->device->ops->copy(comm->stream, target, source, bytes)
                                     : GW_OK;
}

gw_status gwi_comm_add(gwi_device_comm *comm, gwi_nccl_call call, size_t sent, size_t received) {
    if (!call.count)
        return GW_OK;
    GWI_TRY(gwi_block_grow(&comm->calls, comm->call_count + 1, sizeof call,
                           comm->call_count * sizeof call, "calls to NCCL"));
    ((gwi_nccl_call *)comm->calls.data)[comm->call_count++] = call;
    gwi_count(&comm->group->context->bytes_sent, sent);
    gwi_count(&comm->group->context->bytes_received, received);
    return GW_OK;
}

gw_status gwi_comm_launch(gwi_device_comm *comm) {
    const size_t count = comm->call_count;
    comm->call_count = 0;
    return count ? gwi_watchdog_launch(comm->watchdog, comm->calls.data, count) : GW_OK;
}

/* Through the host the routes are moved at once, and through NCCL by the next launch. */
static gw_status add_routes(gwi_device_comm *comm, gwi_route *routes) {
    routes[comm->group->rank] = (gwi_route){0};
    if (!comm->watchdog)
        return gwi_comm_exchange_through_host(comm, routes);
    GWI_EACH_PEER (comm->group, rank) {
        const gwi_route route = routes[rank];
        const gwi_nccl_call send = {GWI_NCCL_SEND,    route.send, NULL,
                                    route.send_bytes, GW_UINT8,   .rank = rank},
                            receive = {GWI_NCCL_RECEIVE,    NULL,     route.receive,
                                       route.receive_bytes, GW_UINT8, .rank = rank};
        GWI_TRY(gwi_comm_add(comm, send, send.count, 0));
        GWI_TRY(gwi_comm_add(comm, receive, 0, receive.count));
    }
    return GW_OK;
}

gw_status gwi_comm_exchange(gwi_device_comm *comm, gwi_route *routes) {
    GWI_TRY(add_routes(comm, routes));
    return gwi_comm_launch(comm);
}

static gw_status add_pairwise(gwi_device_comm *comm, const gwi_op *op) {
    const gw_group *group = comm->group;
    gwi_route *routes = group->team->routes, *own = &routes[group->rank];
    for (int rank = 0; rank < group->size; rank++)
        routes[rank] = gwi_op_route(group, op, rank);
    GWI_TRY(gwi_comm_copy(comm, own->receive, own->send, own->receive_bytes));
    return add_routes(comm, routes);
}

gw_status gwi_comm_pairwise(gwi_device_comm *comm, const gwi_op *op) {
    for (gwi_op two = *op; two.operands < op->operands + op->count; two.operands += 2)
        GWI_TRY(add_pairwise(comm, &two));
    return gwi_comm_launch(comm);
}

static gw_status add_broadcast(gwi_device_comm *comm, char *data, size_t bytes, int root) {
    const gw_group *group = comm->group;
    const bool is_last = (group->rank + 1) % group->size == root;
    return gwi_comm_add(
        comm, (gwi_nccl_call){GWI_NCCL_BROADCAST, data, data, bytes, GW_UINT8, .rank = root},
        is_last ? 0 : bytes, group->rank == root ? 0 : bytes);
}

gw_status gwi_comm_broadcast(gwi_device_comm *comm, const gwi_op *op) {
    for (gwi_op one = *op; one.operands < op->operands + op->count; one.operands++)
        GWI_TRY(comm->watchdog ? add_broadcast(comm, one.operands->data,
                                               gwi_operand_bytes(one.operands), op->root)
                               : add_pairwise(comm, &one));
    return gwi_comm_launch(comm);
}

bool gwi_comm_is_even(const gwi_device_comm *comm, const gwi_operand *operand) {
    const int ranks = comm->group->size;
    return operand->shards.first == 0 &&
           gwi_operand_longest(operand, ranks) * (size_t)ranks == operand->shards.elements;
}

/* Of one operand, where it lies. Uneven shards are a broadcast each, as in PyTorch. */
static gw_status add_all_gather(gwi_device_comm *comm, const gwi_op *op) {
    const gw_group *group = comm->group;
    if (!comm->watchdog)
        return add_pairwise(comm, op);
    const gwi_route own = gwi_op_route(group, op, group->rank);
    const size_t moved = own.send_bytes * (size_t)(group->size - 1);
    if (gwi_comm_is_even(comm, op->operands))
        return gwi_comm_add(comm,
                            (gwi_nccl_call){GWI_NCCL_ALL_GATHER, own.send, op->operands->data,
                                            own.send_bytes, .dtype = GW_UINT8},
                            moved, moved);
    GWI_TRY(gwi_comm_copy(comm, own.receive, own.send, own.send_bytes));
    for (int rank = 0; rank < group->size; rank++) {
        const gwi_route shard = gwi_op_route(group, op, rank);
        GWI_TRY(add_broadcast(comm, shard.receive, shard.receive_bytes, rank));
    }
    return GW_OK;
}

/* Large operands are gathered in place. The rest go through scratch, in the same launch. */
gw_status gwi_comm_all_gather(gwi_device_comm *comm, const gwi_op *op) {
    if (op->count == 1 && !op->operands->rows) {
        GWI_TRY(add_all_gather(comm, op));
        return gwi_comm_launch(comm);
    }
    GWI_TRY(
        gwi_block_reserve(&comm->small_operands, op->count, sizeof(gwi_operand), "an all-gather"));
    gwi_operand *small = comm->small_operands.data;
    gwi_op rest = {.kind = GWI_ALL_GATHER, .operands = small};
    const int rank = comm->group->rank;
    gwi_batch batch;
    gwi_batch_start(&batch, comm->device, comm->stream);
    for (gwi_op one = *op; one.operands < op->operands + op->count; one.operands++) {
        const gwi_operand *each = one.operands;
        if (!each->rows && gwi_operand_bytes(each) >= IN_PLACE_BYTES) {
            GWI_TRY(add_all_gather(comm, &one));
            continue;
        }
        small[rest.count++] = *each;
        if (each->own)
            gwi_batch_copy(&batch, gwi_operand_place(each, rank), each->own,
                           gwi_operand_shard_bytes(each, rank));
    }
    GWI_TRY(gwi_batch_finish(&batch));
    GWI_TRY(gwi_comm_coalesce(comm, &rest));
    return gwi_comm_launch(comm);
}
