#include "core/channel/transfer.h"

#include "core/base/call_name.h"

/* Only the caller's waiting counts toward the deadline, so the gap between two polls is capped. */
static const double LONGEST_GAP = 2 * GWI_WATCH_SECONDS;
/* A caller that stays away for this long is not stuck. */
static const double ABSENCE_SECONDS = 1;

void gwi_transfer_await(gwi_transfer *transfer, const gw_group *group, int rank, const char *need) {
    transfer->needed = &group->members[rank];
    transfer->need = need;
    transfer->needs_lane = false;
}

static void await_lane(gwi_transfer *transfer, const gw_group *group, int rank, const char *need) {
    gwi_transfer_await(transfer, group, rank, need);
    transfer->needs_lane = group == transfer->channel->pair;
}

gw_status gwi_transfer_push(gwi_transfer *transfer, gw_group *group, int rank, gwi_packer *packer) {
    gwi_member *member = &group->members[rank];
    for (int turn = 0; turn < GWI_LANE_SLOTS && !gwi_packer_is_done(packer); turn++) {
        char *frame = member->gone_at == 0 ? member->lane->ops->reserve(member->lane) : NULL;
        if (!frame) {
            GWI_TRY(gwi_member_check(group, rank));
            break;
        }
        gwi_member_commit(group, rank,
                          gwi_packer_pack(packer, &member->copier, frame, group->frame_bytes));
        transfer->moved = true;
    }
    if (gwi_packer_is_done(packer) && gwi_member_is_settled(group, rank))
        return GW_OK;
    await_lane(transfer, group, rank, "open the channel and receive");
    return gwi_group_check(group);
}

gw_status gwi_transfer_pull(gwi_transfer *transfer, gw_group *group, int rank,
                            const gwi_packer *packer, gwi_frame_reader read) {
    gwi_lane *lane = group->members[rank].lane;
    for (int turn = 0; turn < GWI_LANE_SLOTS && !gwi_packer_is_done(packer); turn++) {
        size_t bytes, used = 0;
        const char *frame = lane->ops->peek(lane, &bytes);
        if (!frame) {
            const gw_status status = gwi_member_check(group, rank);
            if (status != GW_OK && !lane->ops->peek(lane, &bytes))
                return status;
            break;
        }
        /* The first values arrive while the header is being checked. */
        for (size_t at = 0; at < GWI_MIN(bytes, GWI_PAGE / 2); at += GWI_CACHE_LINE)
            __builtin_prefetch(frame + at);
        if (bytes % GWI_CACHE_LINE == 0 && bytes <= group->frame_bytes)
            GWI_TRY(read(transfer, rank, frame, bytes, &used));
        if (used != bytes)
            return GWI_FAIL(GW_ERROR_CORRUPT,
                            "rank %d sent a frame of %zu bytes that does not fit its message",
                            group->members[rank].job_rank, bytes);
        gwi_member_consume(group, rank, bytes);
        transfer->moved = true;
    }
    if (!gwi_packer_is_done(packer))
        await_lane(transfer, group, rank,
                   group == transfer->channel->pair ? "send a message" : "share its slices");
    return GW_OK;
}

gw_status gwi_transfer_track(gwi_transfer *transfer, gw_status status) {
    const gw_channel *channel = transfer->channel;
    const gwi_device_payload *payload = &transfer->direction->payload;
    transfer->moved |= status == GW_OK;
    if (status != GW_PENDING)
        return status;
    const bool needs_peer = payload->stage == GWI_MOVE_POSTED;
    gwi_transfer_await(transfer, channel->pair, channel->peer,
                       !needs_peer           ? "move tensors between GPUs, or for its own GPU"
                       : payload->is_matched ? "wait for its transfer, which large GPU tensors need"
                                             : "receive");
    if (!needs_peer)
        return gwi_group_check(channel->pair);
    /* The peer may have left because a rendezvous has just moved the payload. */
    status = gwi_member_check(channel->pair, channel->peer);
    return payload->stage == GWI_MOVE_POSTED ? status : GW_OK;
}

gw_status gwi_transfer_move_payload(gwi_transfer *transfer) {
    gwi_device_payload *payload = &transfer->direction->payload;
    if (transfer->needed || !transfer->payload_pending)
        return GW_OK;
    gw_status status =
        gwi_payload_fits_lane(payload) ? GW_OK : gwi_rendezvous_enlist(transfer->channel);
    if (status == GW_OK)
        status = gwi_payload_move(payload);
    transfer->payload_pending = status != GW_OK;
    return gwi_transfer_track(transfer, status);
}

static bool is_in_use(gwi_work *work) {
    return gwi_payload_is_in_use(&((gwi_transfer *)work)->direction->payload);
}

/* A third rank that aborts one of these groups has no lane in the channel on which to say so. */
static gw_status check_related_groups(const gwi_transfer *transfer) {
    const gw_channel *channel = transfer->channel;
    if (!gwi_watch_is_due(&transfer->direction->checked_at))
        return GW_OK;
    gw_group *const related[] = {channel->parent, channel->partition, channel->gather_group};
    for (size_t i = 0; i < sizeof related / sizeof(gw_group *); i++)
        if (related[i])
            GWI_TRY(gwi_group_check(related[i]));
    return GW_OK;
}

static void note_last_operation(const gwi_transfer *transfer, int awaited) {
    const char *call = gwi_call_name(), *name = call ? call : transfer->channel->label.data;
    gwi_last_operation_note(transfer->channel->pair->context, name, strlen(name), 0, 0, awaited);
}

static gwi_text name_of(const gwi_transfer *transfer) {
    const gw_channel *channel = transfer->channel;
    return gwi_text_of("%s on %s", transfer->direction == &channel->sends ? "send" : "receive",
                       channel->label.data);
}

static void watch_for_stall(gwi_transfer *transfer, double gap) {
    transfer->stalled = gap < ABSENCE_SECONDS ? transfer->stalled + GWI_MIN(gap, LONGEST_GAP) : 0;
    if (transfer->stalled < GWI_WATCH_SECONDS)
        return;
    const char *call = gwi_call_name();
    gwi_text name = name_of(transfer);
    if (call)
        name = gwi_text_of("%s (%s)", call, name.data);
    gwi_stall_watch(transfer->channel->pair, transfer->needed->job_rank, transfer->stalled,
                    name.data);
}

static gw_status check_deadline(gwi_transfer *transfer, double now) {
    const gw_context *context = transfer->channel->pair->context;
    if (transfer->moved || !transfer->begun) {
        transfer->waited = transfer->stalled = 0;
        transfer->looked_at = now;
    } else if (gwi_queue_is_awaited(&transfer->direction->queue)) {
        if (transfer->direction->queue.callers)
            watch_for_stall(transfer, now - transfer->looked_at);
        transfer->waited += GWI_MIN(now - transfer->looked_at, LONGEST_GAP);
        transfer->looked_at = now;
        if (transfer->waited >= GWI_WATCH_SECONDS)
            note_last_operation(transfer, transfer->needed->job_rank);
    }
    if (transfer->waited < context->timeout)
        return GW_OK;
    gwi_text doing = {0};
    if (gwi_call_name())
        gwi_text_add(&doing, " in %s", gwi_call_name());
    gwi_last_operation_describe(context, transfer->needed->job_rank, &doing);
    return GWI_FAIL(GW_ERROR_TIMEOUT, "rank %d waited %g s for rank %d to %s%s", context->link.rank,
                    context->timeout, transfer->needed->job_rank, transfer->need, doing.data);
}

static gwi_progress progress_of(const gwi_transfer *transfer) {
    if (!transfer->needed)
        return GWI_FINISHED;
    if (transfer->moved)
        return GWI_MOVED;
    if (!transfer->needs_lane || transfer->needed->gone_at != 0)
        return GWI_WAITING;
    return gwi_queue_is_awaited(&transfer->direction->queue) ? GWI_ON_LANE : GWI_IDLE;
}

static gw_status advance(gwi_transfer *transfer, gwi_progress *progress) {
    if (!transfer->begun)
        GWI_TRY(gwi_group_check(transfer->channel->pair));
    GWI_TRY(check_related_groups(transfer));
    transfer->moved = false;
    transfer->needed = NULL;
    GWI_TRY(transfer->step(transfer));
    if (!transfer->begun) /* only now, since the peer may be waiting for the step */
        note_last_operation(transfer, -1);
    if (transfer->needed)
        GWI_TRY(check_deadline(transfer, gwi_now()));
    transfer->begun = true;
    *progress = progress_of(transfer);
    return GW_OK;
}

static gw_status poll_transfer(gwi_work *work, gwi_progress *progress) {
    gwi_transfer *transfer = (gwi_transfer *)work;
    const gw_status status = advance(transfer, progress);
    if (status != GW_OK)
        gwi_error_attribute(GWI_NAMES_CHANNEL, transfer->channel->label.data);
    return status;
}

static void describe_transfer(const gwi_work *work, gwi_text *name, gwi_text *row) {
    const gwi_transfer *transfer = (const gwi_transfer *)work;
    const gw_channel *channel = transfer->channel;
    const bool sends = transfer->direction == &channel->sends;
    *name = name_of(transfer);
    gwi_text_add(row, "%s %s rank %d", channel->label.data, sends ? "to" : "from",
                 channel->pair->members[channel->peer].job_rank);
}

gwi_transfer gwi_transfer_make(gw_channel *channel, gwi_direction *direction,
                               gw_status (*step)(gwi_transfer *transfer)) {
    return (gwi_transfer){
        .work = {.poll = poll_transfer, .is_in_use = is_in_use, .describe = describe_transfer},
        .channel = channel,
        .direction = direction,
        .step = step};
}
