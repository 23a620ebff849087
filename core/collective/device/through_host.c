/*
 * The way through the host. An exchange goes in rounds through two sets of pinned buffers, so that
 * the device copies one round's pieces while the lanes carry another's.
 */
#include "core/collective/device/state.h"

/* For one direction of one round, divided among the peers. */
enum { BUFFER_BYTES = 1 << 20 };
enum { OUT, IN };

static size_t piece_room(const gwi_device_comm *comm) {
    const size_t peers = (size_t)comm->group->size - 1;
    return BUFFER_BYTES / peers / GWI_CACHE_LINE * GWI_CACHE_LINE;
}

static size_t piece_bytes(const gwi_device_comm *comm, size_t bytes, size_t round) {
    const size_t room = piece_room(comm);
    return round * room < bytes ? GWI_MIN(room, bytes - round * room) : 0;
}

static char *piece_at(const gwi_device_comm *comm, size_t round, size_t direction, int rank) {
    const size_t place = (size_t)(rank - (rank > comm->group->rank));
    return comm->staging->data + (round % 2 * 2 + direction) * BUFFER_BYTES +
           place * piece_room(comm);
}

/* Whose piece holds what goes to `rank`: the same memory is fetched once for many. */
static int holder_for(const gwi_device_comm *comm, int rank) {
    const int next = (comm->group->rank + 1) % comm->group->size;
    const gwi_route *first = &comm->routes[next], *route = &comm->routes[rank];
    return route->send == first->send && route->send_bytes == first->send_bytes ? next : rank;
}

static gw_status equip(gwi_device_comm *comm) {
    const gwi_device *device = comm->device;
    for (int half = 0; half < 2; half++)
        GWI_TRY(device->ops->event_create(device->index, &comm->staged[half]));
    return gwi_pinned_take(device, (size_t)4 * BUFFER_BYTES, "staging a collective",
                           &comm->staging);
}

static gw_status fetch(gwi_device_comm *comm, size_t round) {
    GWI_EACH_PEER (comm->group, rank) {
        const gwi_route *route = &comm->routes[rank];
        const size_t bytes = piece_bytes(comm, route->send_bytes, round);
        if (bytes && holder_for(comm, rank) == rank)
            GWI_TRY(gwi_comm_copy(comm, piece_at(comm, round, OUT, rank),
                                  route->send + round * piece_room(comm), bytes));
    }
    return comm->device->ops->record(comm->stream, comm->staged[round % 2]);
}

/* The round's event also lies behind the last delivery from its incoming buffer. */
static gw_status swap(gwi_device_comm *comm, size_t round) {
    gw_group *group = comm->group;
    GWI_TRY(gwi_device_await(comm->device, comm->staged[round % 2], gwi_group_deadline(group)));
    GWI_EACH_PEER (group, rank) {
        gwi_member *member = &group->members[rank];
        member->send = piece_at(comm, round, OUT, holder_for(comm, rank));
        member->send_bytes = piece_bytes(comm, comm->routes[rank].send_bytes, round);
        member->receive = piece_at(comm, round, IN, rank);
        member->receive_bytes = piece_bytes(comm, comm->routes[rank].receive_bytes, round);
    }
    return gwi_exchange(group);
}

static gw_status deliver(gwi_device_comm *comm, size_t round) {
    GWI_EACH_PEER (comm->group, rank) {
        const gwi_route *route = &comm->routes[rank];
        const size_t bytes = piece_bytes(comm, route->receive_bytes, round);
        if (bytes)
            GWI_TRY(gwi_comm_copy(comm, route->receive + round * piece_room(comm),
                                  piece_at(comm, round, IN, rank), bytes));
    }
    return GW_OK;
}

gw_status gwi_comm_stage(gwi_device_comm *comm) {
    if (!comm->staging)
        GWI_TRY(equip(comm));
    size_t longest = 0;
    GWI_EACH_PEER (comm->group, rank) {
        const gwi_route *route = &comm->routes[rank];
        longest = GWI_MAX(longest, GWI_MAX(route->send_bytes, route->receive_bytes));
    }
    const size_t rounds = gwi_divide_up(longest, piece_room(comm));
    GWI_TRY(fetch(comm, 0));
    for (size_t round = 0; round < rounds; round++) {
        if (round + 1 < rounds)
            GWI_TRY(fetch(comm, round + 1));
        GWI_TRY(swap(comm, round));
        GWI_TRY(deliver(comm, round));
    }
    return GW_OK;
}
