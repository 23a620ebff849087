#include "core/collective/host/poller.h"

#include "core/runtime/last_operation.h"

static gwi_lane *lane_of(gwi_poller *self, int rank, gwi_way way) {
    const gwi_member *member = &self->group->members[rank];
    if (self->status == GW_OK)
        self->status = (way ? gwi_member_open_results : gwi_member_contact)(self->group, rank);
    return self->status != GW_OK ? NULL : way ? member->results : member->lane;
}

void *gwi_poller_reserve(gwi_poller *self, int rank, gwi_way way) {
    gwi_lane *lane = lane_of(self, rank, way);
    void *frame = lane ? lane->ops->reserve(lane) : NULL;
    if (!lane || frame)
        return frame;
    self->group->team->peers[rank].is_awaited = true;
    /* Peers hang up on the main lane, so this is a failure of our own, to reach the mailbox. */
    if (way == GWI_RESULTS && lane->ops->notice(lane))
        self->status = gwi_error_raise(lane->ops->notice(lane));
    return NULL;
}

const void *gwi_poller_peek(gwi_poller *self, int rank, gwi_way way, size_t bytes) {
    gwi_lane *lane = lane_of(self, rank, way);
    size_t arrived;
    const void *frame = lane ? lane->ops->peek(lane, &arrived) : NULL;
    if (frame)
        self->status = gwi_member_check_frame(self->group, rank, arrived, bytes);
    else if (lane)
        self->group->team->peers[rank].is_awaited = true;
    return self->status == GW_OK ? frame : NULL;
}

void gwi_poller_commit(gwi_poller *self, int rank, gwi_way way, size_t bytes) {
    const gwi_member *member = &self->group->members[rank];
    gwi_lane *lane = way ? member->results : member->lane;
    lane->ops->commit(lane, bytes);
    gwi_count(&self->group->context->bytes_sent, bytes);
    gwi_count(&self->group->context->messages_sent, 1);
    self->has_moved = true;
}

void gwi_poller_consume(gwi_poller *self, int rank, gwi_way way, size_t bytes) {
    const gwi_member *member = &self->group->members[rank];
    gwi_lane *lane = way ? member->results : member->lane;
    lane->ops->consume(lane);
    gwi_count(&self->group->context->bytes_received, bytes);
    self->has_moved = true;
}

bool gwi_poller_send(gwi_poller *self, int rank, gwi_way way, gwi_iovec *iovec, size_t bytes) {
    void *frame = bytes ? gwi_poller_reserve(self, rank, way) : NULL;
    if (frame) {
        gwi_iovec_pack(iovec, &self->group->members[rank].copier, frame, bytes);
        gwi_poller_commit(self, rank, way, bytes);
    }
    return frame || !bytes;
}

bool gwi_poller_receive(gwi_poller *self, int rank, gwi_way way, gwi_iovec *iovec, size_t bytes) {
    const void *frame = bytes ? gwi_poller_peek(self, rank, way, bytes) : NULL;
    if (frame) {
        gwi_iovec_unpack(iovec, frame, bytes);
        gwi_poller_consume(self, rank, way, bytes);
    }
    return frame || !bytes;
}

gw_status gwi_poller_pause(gwi_poller *self) {
    gw_group *group = self->group;
    GWI_TRY(self->status);
    /* Of several that are awaited, one that waits for nobody is the likeliest cause of a stall. */
    const bool is_stalled = !self->has_moved && self->wait.since != 0 &&
                            gwi_now() - self->wait.since >= GWI_WATCH_SECONDS;
    int blamed = -1;
    GWI_EACH_PEER (group, rank) {
        gwi_peer *peer = &group->team->peers[rank];
        if (peer->is_awaited && !self->has_moved)
            GWI_TRY(gwi_member_check(group, rank));
        if (peer->is_awaited && is_stalled &&
            (blamed < 0 ||
             gwi_last_operation_is_waiting(group->context, group->members[blamed].job_rank)))
            blamed = rank;
        peer->is_awaited = false;
    }
    if (blamed >= 0)
        GWI_TRY(gwi_member_check_wait(group, blamed, self->wait.since));
    if (self->has_moved)
        self->wait = (gwi_wait){0};
    else
        gwi_wait_pause(&self->wait, group, GWI_SPIN_CALLER, GWI_WATCH_SECONDS);
    self->has_moved = false;
    return GW_OK;
}
