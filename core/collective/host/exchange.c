/* Moving bytes among the members of a group. */
#include "core/collective/host/host.h"

static bool try_send(gw_group *group, int rank, gwi_iovec *send) {
    gwi_member *member = &group->members[rank];
    void *frame = send->left ? member->lane->ops->reserve(member->lane) : NULL;
    if (!frame)
        return false;
    const size_t bytes = GWI_MIN(send->left, group->frame_bytes);
    gwi_iovec_pack(send, &member->copier, frame, bytes);
    gwi_member_commit(group, rank, bytes);
    return true;
}

static gw_status try_receive(gw_group *group, int rank, gwi_iovec *receive, bool *moved) {
    gwi_lane *lane = group->members[rank].lane;
    size_t bytes;
    const void *frame = receive->left ? lane->ops->peek(lane, &bytes) : NULL;
    if (!frame)
        return GW_OK;
    GWI_TRY(gwi_member_check_frame(group, rank, bytes, GWI_MIN(receive->left, group->frame_bytes)));
    gwi_iovec_unpack(receive, frame, bytes);
    gwi_member_consume(group, rank, bytes);
    *moved = true;
    return GW_OK;
}

gw_status gwi_exchange_iovecs(gw_group *group) {
    for (gwi_wait wait = {0};;) {
        bool any_moved = false, any_left = false;
        GWI_EACH_PEER (group, rank) {
            gwi_iovec *send = &group->team->sends[rank], *receive = &group->team->receives[rank];
            if (!send->left && !receive->left)
                continue;
            bool moved = try_send(group, rank, send);
            GWI_TRY(try_receive(group, rank, receive, &moved));
            if (!moved)
                GWI_TRY(gwi_member_check_deadline(group, rank, wait.since));
            any_moved |= moved;
            any_left |= send->left || receive->left;
        }
        if (!any_left)
            return GW_OK;
        if (any_moved)
            wait = (gwi_wait){0};
        else
            gwi_wait_pause(&wait, group, GWI_SPIN_CALLER, GWI_WATCH_SECONDS);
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

gw_status gwi_exchange_equal(gw_group *group, void *all, size_t bytes) {
    GWI_EACH_PEER (group, rank) {
        group->team->sends[rank] = gwi_iovec_of((char *)all + (size_t)group->rank * bytes, bytes);
        group->team->receives[rank] = gwi_iovec_of((char *)all + (size_t)rank * bytes, bytes);
    }
    return gwi_exchange_iovecs(group);
}

gw_status gwi_fence(gw_group *group) {
    GWI_TRY(gwi_exchange_equal(group, group->team->sources, 1));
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

gw_status gwi_all_gather_in_place(gw_group *group, const gwi_op *op) {
    for (const gwi_operand *each = op->operands; each < op->operands + op->count; each++)
        if (each->own)
            gwi_copy(gwi_operand_place(each, group->rank), each->own,
                     gwi_operand_shard_bytes(each, group->rank));
    const gwi_iovec own = gwi_iovec_of_shards(op, group->rank);
    GWI_EACH_PEER (group, rank) {
        group->team->sends[rank] = own;
        group->team->receives[rank] = gwi_iovec_of_shards(op, rank);
    }
    GWI_TRY(gwi_exchange_iovecs(group));
    if (!op->produce)
        return GW_OK;
    op->produce(op->user, op->count, 0);
    /* Until all have produced, others may be reading and writing this rank's memory. */
    return group->shares_memory ? gwi_fence(group) : GW_OK;
}

gw_status gwi_ring_broadcast(gw_group *group, const gwi_op *op) {
    const int previous = (group->rank + group->size - 1) % group->size,
              next = (group->rank + 1) % group->size;
    for (const gwi_operand *each = op->operands; each < op->operands + op->count; each++) {
        gwi_iovec in = gwi_iovec_of(each->data, gwi_operand_bytes(each)), out = in;
        for (size_t frames = gwi_divide_up(in.left, group->frame_bytes); frames; frames--) {
            if (group->rank != op->root)
                GWI_TRY(gwi_receive_frame(group, previous, &in));
            if (next != op->root)
                GWI_TRY(gwi_send_frame(group, next, &out));
        }
    }
    return GW_OK;
}

gw_status gwi_send_frame(gw_group *group, int rank, gwi_iovec *iovec) {
    const size_t bytes = GWI_MIN(iovec->left, group->frame_bytes);
    void *frame;
    if (!bytes)
        return GW_OK;
    GWI_TRY(gwi_member_reserve(group, rank, &frame));
    gwi_iovec_pack(iovec, &group->members[rank].copier, frame, bytes);
    gwi_member_commit(group, rank, bytes);
    return GW_OK;
}

gw_status gwi_receive_frame(gw_group *group, int rank, gwi_iovec *iovec) {
    const size_t bytes = GWI_MIN(iovec->left, group->frame_bytes);
    const void *frame;
    if (!bytes)
        return GW_OK;
    GWI_TRY(gwi_member_peek(group, rank, bytes, &frame));
    gwi_iovec_unpack(iovec, frame, bytes);
    gwi_member_consume(group, rank, bytes);
    return GW_OK;
}
