/* Moving bytes among the members of a group. */
#include "core/collective/host/host.h"
#include "core/collective/host/poller.h"

gw_status gwi_exchange_iovecs(gw_group *group) {
    for (gwi_poller poller = {.group = group};;) {
        bool any_left = false;
        GWI_EACH_PEER (group, rank) {
            gwi_iovec *send = &group->team->sends[rank], *receive = &group->team->receives[rank];
            if (!send->left && !receive->left)
                continue;
            gwi_poller_send(&poller, rank, GWI_MAIN, send, gwi_next_frame(group, send));
            gwi_poller_receive(&poller, rank, GWI_MAIN, receive, gwi_next_frame(group, receive));
            any_left |= send->left || receive->left;
        }
        if (!any_left)
            return GW_OK;
        GWI_TRY(gwi_poller_pause(&poller));
    }
}

gw_status gwi_exchange(gw_group *group, const gwi_route *routes) {
    GWI_EACH_PEER (group, rank) {
        group->team->sends[rank] = gwi_iovec_of(routes[rank].send, routes[rank].send_bytes);
        group->team->receives[rank] =
            gwi_iovec_of(routes[rank].receive, routes[rank].receive_bytes);
    }
    return gwi_exchange_iovecs(group);
}

/* The first route's bytes go to all, or else each one's to its rank. */
static gw_status relay_routes(gw_group *group, const gwi_route *routes, bool is_for_all) {
    gwi_relay *relay = &group->team->relay;
    GWI_TRY(gwi_relay_begin(group, relay));
    GWI_EACH_PEER (group, rank) {
        void *room;
        GWI_TRY(gwi_relay_reserve(group, relay, &room));
        gwi_relay_add(group, relay, is_for_all ? GWI_TO_ALL : rank,
                      gwi_copy(room, routes[rank].send, routes[rank].send_bytes));
        if (is_for_all)
            break;
    }
    GWI_TRY(gwi_relay_finish(group, relay));
    GWI_EACH_PEER (group, rank) {
        size_t bytes;
        const char *theirs = gwi_relay_record(relay, rank, is_for_all, &bytes);
        GWI_TRY(gwi_member_check_frame(group, rank, bytes, routes[rank].receive_bytes));
        gwi_copy(routes[rank].receive, theirs, bytes);
    }
    return GW_OK;
}

gw_status gwi_exchange_small(gw_group *group, const gwi_route *routes) {
    return group->topology.is_flat ? gwi_exchange(group, routes)
                                   : relay_routes(group, routes, false);
}

gw_status gwi_exchange_equal(gw_group *group, void *all, size_t bytes) {
    gwi_route *routes = group->team->routes;
    GWI_EACH_PEER (group, rank)
        routes[rank] = (gwi_route){(char *)all + (size_t)group->rank * bytes,
                                   (char *)all + (size_t)rank * bytes, bytes, bytes};
    return group->topology.is_flat ? gwi_exchange(group, routes)
                                   : relay_routes(group, routes, true);
}

gw_status gwi_fence(gw_group *group) {
    GWI_TRY(gwi_exchange_equal(group, memset(group->team->sources, 0, (size_t)group->size), 1));
    /* A rank that failed after sending its byte may have changed memory that this one read. */
    return gwi_group_check(group);
}

gw_status gwi_pairwise(gw_group *group, const gwi_op *op) {
    gwi_route *routes = group->team->routes, *own = &routes[group->rank];
    for (int rank = 0; rank < group->size; rank++)
        routes[rank] = gwi_op_route(group, op, rank);
    gwi_copy(own->receive, own->send, own->receive_bytes);
    return gwi_exchange(group, routes);
}

/* A ring of the nodes' first ranks, or of the root in its own, and from each a ring of its node. */
gw_status gwi_ring_broadcast(gw_group *group, const gwi_op *op) {
    const gwi_topology *topology = &group->topology;
    const int first = topology->starts[topology->node],
              size = gwi_node_size(topology, topology->node), roots = group->members[op->root].node,
              entry = topology->node == roots ? op->root : first,
              neighbour = first + (group->rank - first + 1) % size;
    int source = first + (group->rank - first + size - 1) % size;
    int targets[2] = {-1, neighbour == entry ? -1 : neighbour};
    if (group->rank == entry) {
        source = gwi_node_ahead(topology, -1) == roots ? op->root : gwi_rank_ahead(topology, -1, 0);
        targets[0] = gwi_node_ahead(topology, 1) == roots ? -1 : gwi_rank_ahead(topology, 1, 0);
    }
    gwi_poller poller = {.group = group};
    for (const gwi_operand *each = op->operands; each < op->operands + op->count; each++) {
        gwi_iovec in = gwi_iovec_of(each->data, gwi_operand_bytes(each)), out[] = {in, in};
        in.left = group->rank == op->root ? 0 : in.left;
        for (int i = 0; i < 2; i++)
            out[i].left = targets[i] < 0 ? 0 : out[i].left;
        while (in.left || out[0].left || out[1].left) {
            gwi_poller_receive(&poller, source, GWI_MAIN, &in, gwi_next_frame(group, &in));
            for (int i = 0; i < 2; i++)
                if (out[i].left > in.left)
                    gwi_poller_send(&poller, targets[i], GWI_MAIN, &out[i],
                                    gwi_next_frame(group, &out[i]));
            GWI_TRY(gwi_poller_pause(&poller));
        }
    }
    return GW_OK;
}
