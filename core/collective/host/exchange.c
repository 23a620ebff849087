/* Moving bytes among the members of a group, inside a running collective. */
#include "core/collective/collective.h"

#include <string.h>

static bool try_send(gw_group *group, int rank) {
    gwi_member *member = &group->members[rank];
    void *frame = member->send_bytes ? member->lane->ops->reserve(member->lane) : NULL;
    if (!frame)
        return false;
    const size_t bytes = GWI_MIN(member->send_bytes, group->frame_bytes);
    gwi_copy_to_frame(&member->copier, frame, member->send, bytes);
    gwi_member_commit(group, rank, bytes);
    member->send += bytes;
    member->send_bytes -= bytes;
    return true;
}

static gw_status try_receive(gw_group *group, int rank, bool *moved) {
    gwi_member *member = &group->members[rank];
    size_t bytes;
    const void *frame =
        member->receive_bytes ? member->lane->ops->peek(member->lane, &bytes) : NULL;
    if (!frame)
        return GW_OK;
    GWI_TRY(gwi_member_check_frame(group, rank, bytes,
                                   GWI_MIN(member->receive_bytes, group->frame_bytes)));
    memcpy(member->receive, frame, bytes);
    gwi_member_consume(group, rank, bytes);
    member->receive += bytes;
    member->receive_bytes -= bytes;
    *moved = true;
    return GW_OK;
}

gw_status gwi_exchange(gw_group *group) {
    for (gwi_wait wait = {0};;) {
        bool any_moved = false, any_left = false;
        GWI_EACH_PEER (group, rank) {
            const gwi_member *member = &group->members[rank];
            if (!member->send_bytes && !member->receive_bytes)
                continue;
            bool moved = try_send(group, rank);
            GWI_TRY(try_receive(group, rank, &moved));
            if (!moved)
                GWI_TRY(gwi_member_check_deadline(group, rank, wait.since));
            any_moved |= moved;
            any_left |= member->send_bytes || member->receive_bytes;
        }
        if (!any_left)
            return GW_OK;
        if (any_moved)
            wait = (gwi_wait){0};
        else
            gwi_wait_pause(&wait, group, GWI_SPIN_CALLER, GWI_WATCH_SECONDS);
    }
}

gw_status gwi_exchange_equal(gw_group *group, void *all, size_t bytes) {
    GWI_EACH_PEER (group, rank) {
        gwi_member *member = &group->members[rank];
        member->send = (char *)all + (size_t)group->rank * bytes;
        member->receive = (char *)all + (size_t)rank * bytes;
        member->send_bytes = member->receive_bytes = bytes;
    }
    return gwi_exchange(group);
}

gw_status gwi_fence(gw_group *group) {
    GWI_TRY(gwi_exchange_equal(group, group->sources, 1));
    /* A rank that failed after sending its byte may have changed memory that this one was reading.
     */
    return gwi_group_check(group);
}

/* A chain: each rank passes a frame on while it receives the next, and sends the data only once. */
gw_status gwi_broadcast_bytes(gw_group *group, char *data, size_t bytes, int root) {
    const int previous = (group->rank + group->size - 1) % group->size,
              next = (group->rank + 1) % group->size;
    for (size_t done = 0; done < bytes; done += group->frame_bytes) {
        const size_t piece = GWI_MIN(bytes - done, group->frame_bytes);
        if (group->rank != root) {
            const void *frame;
            GWI_TRY(gwi_member_peek(group, previous, piece, &frame));
            memcpy(data + done, frame, piece);
            gwi_member_consume(group, previous, piece);
        }
        if (next != root)
            GWI_TRY(gwi_member_send(group, next, data + done, piece));
    }
    return GW_OK;
}

static gwi_place place_in(const gwi_region *segment, const void *data) {
    return (gwi_place){segment->offset, segment->bytes,
                       (uint64_t)((const char *)data - segment->data)};
}

gwi_place gwi_place_of(const gw_group *group, const gwi_storage *storage, const void *data) {
    if (!group->shares_memory || !storage || storage->context != group->context)
        return (gwi_place){0};
    return place_in(storage->segment, data);
}

gwi_place gwi_place_find(const gw_group *group, const void *data, size_t bytes) {
    const gwi_region *segment =
        group->shares_memory ? gwi_segments_find(&group->context->segments, data, bytes) : NULL;
    return segment ? place_in(segment, data) : (gwi_place){0};
}

gw_status gwi_map_places(gw_group *group) {
    GWI_EACH_PEER (group, rank) {
        gwi_member *member = &group->members[rank];
        int found = 0;
        while (found < GWI_WINDOWS - 1 && !gwi_place_is_in(member->place, &member->windows[found]))
            found++;
        gwi_region window = member->windows[found];
        if (!gwi_place_is_in(member->place, &window)) {
            gwi_region_unmap(&member->windows[found]);
            GWI_TRY(gwi_heap_map(&group->context->link.heaps[member->job_rank],
                                 member->place.region, member->place.region_bytes, &window));
        }
        memmove(member->windows + 1, member->windows, (size_t)found * sizeof window);
        member->windows[0] = window;
        member->mapped = window.data + member->place.offset;
    }
    return GW_OK;
}
