/* Moving device memory as it is. */
#include "core/collective/device/comm.h"

gw_status gwi_comm_copy(gwi_device_comm *comm, void *target, const void *source, size_t bytes) {
    return bytes && target != source ? comm->device->ops->copy(comm->stream, target, source, bytes)
                                     : GW_OK;
}

gw_status gwi_comm_call(gwi_device_comm *comm, const gwi_nccl_call *call, size_t sent,
                        size_t received) {
    gwi_count(&comm->group->context->bytes_sent, sent);
    gwi_count(&comm->group->context->bytes_received, received);
    return gwi_watchdog_call(comm->watchdog, call);
}

gw_status gwi_comm_exchange(gwi_device_comm *comm, gwi_route *routes) {
    size_t sent = 0, received = 0;
    routes[comm->group->rank] = (gwi_route){0};
    GWI_EACH_PEER (comm->group, rank) {
        sent += routes[rank].send_bytes;
        received += routes[rank].receive_bytes;
    }
    if (!sent && !received)
        return GW_OK;
    if (!comm->watchdog)
        return gwi_comm_exchange_through_host(comm, routes);
    return gwi_comm_call(comm, &(gwi_nccl_call){GWI_NCCL_EXCHANGE, .routes = routes}, sent,
                         received);
}

gw_status gwi_comm_pairwise(gwi_device_comm *comm, const gwi_op *op) {
    const gw_group *group = comm->group;
    gwi_route *routes = group->team->routes, *own = &routes[group->rank];
    for (int rank = 0; rank < group->size; rank++)
        routes[rank] = gwi_op_route(group, op, rank);
    GWI_TRY(gwi_comm_copy(comm, own->receive, own->send, own->receive_bytes));
    return gwi_comm_exchange(comm, routes);
}

bool gwi_comm_is_even(const gwi_device_comm *comm, const gwi_operand *operand) {
    const int ranks = comm->group->size;
    return operand->shards.first == 0 &&
           gwi_operand_longest(operand, ranks) * (size_t)ranks == operand->shards.elements;
}

gw_status gwi_comm_all_gather(gwi_device_comm *comm, const gwi_op *op) {
    const gw_group *group = comm->group;
    const gwi_route own = gwi_op_route(group, op, group->rank);
    if (!comm->watchdog || !own.send_bytes || !gwi_comm_is_even(comm, op->operands))
        return gwi_comm_pairwise(comm, op);
    GWI_TRY(gwi_comm_copy(comm, own.receive, own.send, own.send_bytes));
    const gwi_nccl_call call = {GWI_NCCL_ALL_GATHER, own.receive, op->operands->data,
                                own.send_bytes, .dtype = GW_UINT8};
    const size_t moved = own.send_bytes * (size_t)(group->size - 1);
    return gwi_comm_call(comm, &call, moved, moved);
}

gw_status gwi_comm_broadcast(gwi_device_comm *comm, const gwi_op *op) {
    const gw_group *group = comm->group;
    const bool is_root = group->rank == op->root,
               is_last = (group->rank + 1) % group->size == op->root;
    for (gwi_op one = *op; one.operands < op->operands + op->count; one.operands++) {
        char *data = one.operands->data;
        const size_t bytes = gwi_operand_bytes(one.operands);
        const gwi_nccl_call call = {GWI_NCCL_BROADCAST, data, data, bytes, .dtype = GW_UINT8,
                                    .root = op->root};
        GWI_TRY(comm->watchdog && bytes
                    ? gwi_comm_call(comm, &call, is_last ? 0 : bytes, is_root ? 0 : bytes)
                    : gwi_comm_pairwise(comm, &one));
    }
    return GW_OK;
}
