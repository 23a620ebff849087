/* Carrying bytes as they are. */
#include "core/collective/device/state.h"

gw_status gwi_comm_copy(gwi_device_comm *comm, void *target, const void *source, size_t bytes) {
    if (!bytes || target == source)
        return GW_OK;
    return gwi_comm_outcome(comm, comm->device->ops->copy(comm->stream, target, source, bytes));
}

gw_status gwi_comm_call(gwi_device_comm *comm, const gwi_nccl_call *call, size_t sent,
                        size_t received) {
    gwi_count(&comm->group->context->bytes_sent, sent);
    gwi_count(&comm->group->context->bytes_received, received);
    return gwi_watchdog_call(comm->watchdog, call);
}

gw_status gwi_comm_exchange(gwi_device_comm *comm) {
    size_t sent = 0, received = 0;
    GWI_EACH_PEER (comm->group, rank) {
        gwi_member *member = &comm->group->members[rank];
        comm->routes[rank] =
            (gwi_route){member->send, member->receive, member->send_bytes, member->receive_bytes};
        sent += member->send_bytes;
        received += member->receive_bytes;
        member->send_bytes = member->receive_bytes = 0;
    }
    if (!sent && !received)
        return GW_OK;
    const gwi_nccl_call call = {GWI_NCCL_EXCHANGE, .routes = comm->routes};
    return gwi_comm_outcome(comm, comm->watchdog ? gwi_comm_call(comm, &call, sent, received)
                                                 : gwi_comm_stage(comm));
}

bool gwi_bounds_are_even(const size_t *bounds, int ranks) {
    for (int rank = 1; rank < ranks; rank++)
        if (bounds[rank + 1] - bounds[rank] != bounds[1] - bounds[0])
            return false;
    return true;
}

gw_status gwi_comm_gather(gwi_device_comm *comm, char *data, const size_t *bounds, size_t unit) {
    gw_group *group = comm->group;
    if (bounds[group->size] == bounds[0])
        return GW_OK;
    const char *own = data + bounds[group->rank] * unit;
    const size_t bytes = (bounds[group->rank + 1] - bounds[group->rank]) * unit;
    if (comm->watchdog && gwi_bounds_are_even(bounds, group->size)) {
        const gwi_nccl_call call = {GWI_NCCL_ALL_GATHER, own, data + bounds[0] * unit, bytes,
                                    .dtype = GW_UINT8};
        const size_t moved = bytes * (size_t)(group->size - 1);
        return gwi_comm_call(comm, &call, moved, moved);
    }
    GWI_EACH_PEER (group, rank) {
        gwi_member *member = &group->members[rank];
        member->send = own;
        member->send_bytes = bytes;
        member->receive = data + bounds[rank] * unit;
        member->receive_bytes = (bounds[rank + 1] - bounds[rank]) * unit;
    }
    return gwi_comm_exchange(comm);
}

gw_status gwi_comm_all_gather(gwi_device_comm *comm, void *data, const size_t *bounds) {
    return gwi_comm_outcome(comm, gwi_comm_gather(comm, data, bounds, 1));
}

gw_status gwi_comm_broadcast(gwi_device_comm *comm, void *data, size_t bytes, int root) {
    gw_group *group = comm->group;
    const bool is_root = group->rank == root;
    if (comm->watchdog && bytes) {
        const gwi_nccl_call call = {GWI_NCCL_BROADCAST, data,        data, bytes,
                                    .dtype = GW_UINT8,  .root = root};
        const bool is_last = (group->rank + 1) % group->size == root;
        return gwi_comm_outcome(
            comm, gwi_comm_call(comm, &call, is_last ? 0 : bytes, is_root ? 0 : bytes));
    }
    GWI_EACH_PEER (group, rank) {
        gwi_member *member = &group->members[rank];
        member->send = member->receive = data;
        member->send_bytes = is_root ? bytes : 0;
        member->receive_bytes = rank == root ? bytes : 0;
    }
    return gwi_comm_exchange(comm);
}
