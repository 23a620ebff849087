/*
 * The way through the host. An exchange goes in rounds through two sets of pinned buffers, so that
 * the device copies one round's pieces while the lanes carry another's.
 */
#include "core/carrier/state.h"

/* For one direction of one round, divided among the peers. */
enum { BUFFER_BYTES = 1 << 20 };
enum { OUT, IN };

static size_t piece_room(const gwi_carrier *carrier) {
    const size_t peers = (size_t)carrier->group->size - 1;
    return BUFFER_BYTES / peers / GWI_CACHE_LINE * GWI_CACHE_LINE;
}

static size_t piece_bytes(const gwi_carrier *carrier, size_t bytes, size_t round) {
    const size_t room = piece_room(carrier);
    return round * room < bytes ? GWI_MIN(room, bytes - round * room) : 0;
}

static char *piece_at(const gwi_carrier *carrier, size_t round, size_t direction, int rank) {
    const size_t place = (size_t)(rank - (rank > carrier->group->rank));
    return carrier->staging->data + (round % 2 * 2 + direction) * BUFFER_BYTES +
           place * piece_room(carrier);
}

/* Whose piece holds what goes to `rank`: the same memory is fetched once for many. */
static int holder_for(const gwi_carrier *carrier, int rank) {
    const int next = (carrier->group->rank + 1) % carrier->group->size;
    const gwi_route *first = &carrier->routes[next], *route = &carrier->routes[rank];
    return route->send == first->send && route->send_bytes == first->send_bytes ? next : rank;
}

static gw_status equip(gwi_carrier *carrier) {
    const gwi_device *device = carrier->device;
    for (int half = 0; half < 2; half++)
        GWI_TRY(device->ops->event_create(device->index, &carrier->staged[half]));
    return gwi_pinned_take(device, (size_t)4 * BUFFER_BYTES, "staging a collective",
                           &carrier->staging);
}

static gw_status fetch(gwi_carrier *carrier, size_t round) {
    GWI_EACH_PEER (carrier->group, rank) {
        const gwi_route *route = &carrier->routes[rank];
        const size_t bytes = piece_bytes(carrier, route->send_bytes, round);
        if (bytes && holder_for(carrier, rank) == rank)
            GWI_TRY(gwi_carry_copy(carrier, piece_at(carrier, round, OUT, rank),
                                   route->send + round * piece_room(carrier), bytes));
    }
    return carrier->device->ops->record(carrier->flow, carrier->staged[round % 2]);
}

/* The round's event also lies behind the last delivery from its incoming buffer. */
static gw_status swap(gwi_carrier *carrier, size_t round) {
    gw_group *group = carrier->group;
    GWI_TRY(gwi_device_await(carrier->device, carrier->staged[round % 2], group,
                             group->context->timeout));
    GWI_EACH_PEER (group, rank) {
        gwi_member *member = &group->members[rank];
        member->send = piece_at(carrier, round, OUT, holder_for(carrier, rank));
        member->send_bytes = piece_bytes(carrier, carrier->routes[rank].send_bytes, round);
        member->receive = piece_at(carrier, round, IN, rank);
        member->receive_bytes = piece_bytes(carrier, carrier->routes[rank].receive_bytes, round);
    }
    return gwi_exchange(group);
}

static gw_status deliver(gwi_carrier *carrier, size_t round) {
    GWI_EACH_PEER (carrier->group, rank) {
        const gwi_route *route = &carrier->routes[rank];
        const size_t bytes = piece_bytes(carrier, route->receive_bytes, round);
        if (bytes)
            GWI_TRY(gwi_carry_copy(carrier, route->receive + round * piece_room(carrier),
                                   piece_at(carrier, round, IN, rank), bytes));
    }
    return GW_OK;
}

gw_status gwi_carrier_stage(gwi_carrier *carrier) {
    if (!carrier->staging)
        GWI_TRY(equip(carrier));
    size_t longest = 0;
    GWI_EACH_PEER (carrier->group, rank) {
        const gwi_route *route = &carrier->routes[rank];
        longest = GWI_MAX(longest, GWI_MAX(route->send_bytes, route->receive_bytes));
    }
    const size_t rounds = gwi_divide_up(longest, piece_room(carrier));
    GWI_TRY(fetch(carrier, 0));
    for (size_t round = 0; round < rounds; round++) {
        if (round + 1 < rounds)
            GWI_TRY(fetch(carrier, round + 1));
        GWI_TRY(swap(carrier, round));
        GWI_TRY(deliver(carrier, round));
    }
    return GW_OK;
}
