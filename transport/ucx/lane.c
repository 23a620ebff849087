/*
 * UCX only ever sees the lane's own slots, never a caller's memory: its sends cannot be cancelled,
 * and a caller must be free to reuse its buffers after a failure. Sends are synchronous, so one
 * completes only when it has matched a receive. That is the flow control, and for a small frame
 * also the receipt. After a handshake, a large one may still be in this host's socket then, so a
 * probe follows the last.
 *
 * A sender adds slots while they are too few for the link, and says how many it has at the end of
 * each frame, so that the receiver follows. See window.h.
 *
 * The first such send makes UCX exchange wire-up messages with the peer. UCX 1.13 aborts the
 * process if a connection fails while one of those is queued on it. So frames are held until a ping
 * has been answered: both sides' connections are then up and idle, and nothing needs to queue.
 */
#include "transport/ucx/window.h"
#include "transport/ucx/worker.h"

#include <string.h>

/* Every transport sends this much, with UCX's headers, in one piece. */
enum { LARGEST_SMALL_FRAME = 4096 };

typedef struct ucx_lane ucx_lane;
typedef enum { IDLE, POSTED, DONE, FAILED } transfer_state;

typedef struct gwi_ucx_transfer {
    _Atomic transfer_state state;
    size_t bytes;
    void *request;
    char *data;
    ucx_lane *lane;
    gwi_flight flight;
    STAILQ_ENTRY(gwi_ucx_transfer) queued, in_turn;
} transfer;

/* The slots of one direction, in the order of their turns. */
typedef struct {
    STAILQ_HEAD(, gwi_ucx_transfer) turns;
    uint32_t count;
    transfer first[GWI_LANE_SLOTS];
} slots;

struct ucx_lane {
    gwi_ucx_buffers buffers;
    gwi_lane lane;
    gwi_eventcount eventcount;
    gwi_ucx *ucx;
    int peer;
    const gwi_heap *peer_heap;
    uint64_t in_tag, out_tag;
    size_t frame_bytes;
    slots out, in;
    gwi_window window;
    transfer notice_out, notice_in;
    transfer probe; /* an empty heartbeat, which the peer's worker acknowledges and ignores */
    bool needs_probe;
    gwi_error cause_out, cause_in;
};

static ucx_lane *lane_of(gwi_lane *base) {
    return (ucx_lane *)((char *)base - offsetof(ucx_lane, lane));
}

static void begin(transfer *work) {
    work->lane->buffers.transfers++;
    work->state = POSTED;
}

static void end(transfer *work, void *request, ucs_status_t status) {
    ucx_lane *lane = work->lane;
    if (request)
        gwi_ucp.ucp_request_free(request);
    lane->buffers.transfers--;
    lane->ucx->changed = true;
    work->state = status == UCS_OK ? DONE : FAILED;
    gwi_eventcount_notify(&lane->eventcount);
}

static void on_sent(void *request, ucs_status_t status, void *user) {
    transfer *work = user;
    gwi_ucx *ucx = work->lane->ucx;
    ucx->sends--;
    ucx->notices -= work == &work->lane->notice_out;
    if (status != UCS_OK)
        gwi_ucx_lose(&ucx->peers[work->lane->peer], status);
    else if (work != &work->lane->notice_out)
        gwi_window_land(&work->lane->window, &ucx->peers[work->lane->peer].round_trip, work->flight,
                        work->bytes, work->bytes <= LARGEST_SMALL_FRAME);
    end(work, request, status);
}

static void on_received(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info,
                        void *user) {
    transfer *work = user;
    if (status == UCS_OK)
        work->bytes = info->length;
    else if (status != UCS_ERR_CANCELED)
        gwi_ucx_lose(&work->lane->ucx->peers[work->lane->peer], status);
    end(work, request, status);
}

static void post_receive(transfer *work, size_t capacity, uint64_t tag) {
    const ucp_request_param_t options = {
        .op_attr_mask =
            UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA | UCP_OP_ATTR_FLAG_NO_IMM_CMPL,
        .cb.recv = on_received,
        .user_data = work,
    };
    begin(work);
    work->request = gwi_ucp.ucp_tag_recv_nbx(work->lane->ucx->worker, work->data, capacity, tag,
                                             UINT64_MAX, &options);
    if (UCS_PTR_IS_ERR(work->request))
        on_received(NULL, UCS_PTR_STATUS(work->request), &(ucp_tag_recv_info_t){0}, work);
}

static void send_now(transfer *work) {
    ucx_lane *lane = work->lane;
    const bool is_notice = work == &lane->notice_out;
    const ucp_request_param_t options = {
        .op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA,
        .cb.send = on_sent,
        .user_data = work,
    };
    const uint64_t tag = work == &lane->probe ? GWI_HEARTBEAT_TAG : lane->out_tag | is_notice;
    ucp_ep_h endpoint = gwi_ucx_endpoint(lane->ucx, lane->peer);
    if (!endpoint) {
        on_sent(NULL, UCS_ERR_UNREACHABLE, work);
        return;
    }
    work->flight = gwi_window_depart(&lane->window);
    void *request = (is_notice ? gwi_ucp.ucp_tag_send_nbx : gwi_ucp.ucp_tag_send_sync_nbx)(
        endpoint, work->data, work->bytes, tag, &options);
    if (!UCS_PTR_IS_PTR(request))
        on_sent(NULL, UCS_PTR_STATUS(request), work);
}

void gwi_ucx_send_held(gwi_ucx_peer *peer) {
    for (transfer *work; (work = STAILQ_FIRST(&peer->held));) {
        STAILQ_REMOVE_HEAD(&peer->held, queued);
        send_now(work);
    }
}

static void post_send(transfer *work, size_t bytes) {
    gwi_ucx *ucx = work->lane->ucx;
    gwi_ucx_peer *peer = &ucx->peers[work->lane->peer];
    const bool is_notice = work == &work->lane->notice_out;
    gwi_ucx_lock(ucx);
    begin(work);
    work->bytes = bytes;
    ucx->sends++;
    ucx->notices += is_notice;
    /* A notice needs no wire-up, and waits only so as not to overtake frames. */
    if (peer->is_connected || peer->broken || (is_notice && STAILQ_EMPTY(&peer->held))) {
        send_now(work);
    } else {
        STAILQ_INSERT_TAIL(&peer->held, work, queued);
        gwi_ucx_heartbeat_connect(ucx, work->lane->peer);
    }
    gwi_ucx_unlock(ucx);
    gwi_ucx_posted(ucx);
}

static transfer_state progressed(transfer *work) {
    if (work->state == POSTED)
        gwi_ucx_poll(work->lane->ucx);
    return work->state;
}

static size_t slot_bytes(const ucx_lane *lane) {
    return gwi_round_up(lane->frame_bytes, GWI_CACHE_LINE) + GWI_CACHE_LINE;
}

/* Needs the lock. Null at the context's limit, and without memory: the lane then stays as it is. */
static transfer *add_slot(ucx_lane *lane, slots *side) {
    const size_t head = gwi_round_up(sizeof(gwi_ucx_slot) + sizeof(transfer), GWI_CACHE_LINE),
                 bytes = head + slot_bytes(lane);
    gwi_ucx_slot *slot = lane->ucx->window_bytes + bytes <= GWI_MOST_WINDOW_BYTES
                             ? aligned_alloc(GWI_CACHE_LINE, bytes)
                             : NULL;
    if (!slot)
        return NULL;
    *slot = (gwi_ucx_slot){lane->buffers.added, bytes};
    lane->buffers.added = slot;
    lane->ucx->window_bytes += bytes;
    side->count++;
    transfer *made = (transfer *)(slot + 1);
    *made = (transfer){.data = (char *)slot + head, .lane = lane};
    return made;
}

static transfer *take_turn(slots *side) {
    transfer *next = STAILQ_FIRST(&side->turns);
    STAILQ_REMOVE_HEAD(&side->turns, in_turn);
    STAILQ_INSERT_TAIL(&side->turns, next, in_turn);
    return next;
}

static void *reserve(gwi_lane *base) {
    ucx_lane *lane = lane_of(base);
    transfer *next = STAILQ_FIRST(&lane->out.turns);
    const transfer_state state = progressed(next);
    if (state != POSTED || lane->out.count >= gwi_window_slots(&lane->window, lane->frame_bytes))
        return state == IDLE || state == DONE ? next->data : NULL;
    gwi_ucx_lock(lane->ucx);
    if ((next = add_slot(lane, &lane->out)))
        STAILQ_INSERT_HEAD(&lane->out.turns, next, in_turn);
    gwi_ucx_unlock(lane->ucx);
    return next ? next->data : NULL;
}

static void commit(gwi_lane *base, size_t bytes) {
    ucx_lane *lane = lane_of(base);
    transfer *next = take_turn(&lane->out);
    bytes += gwi_copy(next->data + bytes, &lane->out.count, sizeof lane->out.count);
    /* Only something small can time the link. */
    if (bytes > LARGEST_SMALL_FRAME && lane->probe.state == IDLE)
        post_send(&lane->probe, 0);
    lane->needs_probe |= bytes > LARGEST_SMALL_FRAME && !lane->ucx->is_eager;
    post_send(next, bytes);
}

static const void *peek(gwi_lane *base, size_t *bytes) {
    ucx_lane *lane = lane_of(base);
    transfer *next = STAILQ_FIRST(&lane->in.turns);
    if (progressed(next) != DONE)
        return NULL;
    *bytes = next->bytes - GWI_MIN(next->bytes, sizeof lane->in.count);
    return next->data;
}

static void await_frame(transfer *slot) {
    post_receive(slot, slot->lane->frame_bytes + sizeof slot->lane->in.count, slot->lane->in_tag);
}

static void consume(gwi_lane *base) {
    ucx_lane *lane = lane_of(base);
    transfer *read = take_turn(&lane->in);
    uint32_t theirs = 0;
    if (read->bytes >= sizeof theirs)
        memcpy(&theirs, read->data + read->bytes - sizeof theirs, sizeof theirs);
    gwi_ucx_lock(lane->ucx);
    await_frame(read);
    for (transfer *added; lane->in.count < theirs && (added = add_slot(lane, &lane->in));) {
        STAILQ_INSERT_TAIL(&lane->in.turns, added, in_turn);
        await_frame(added);
    }
    gwi_ucx_unlock(lane->ucx);
    gwi_ucx_posted(lane->ucx);
}

static bool is_settled(gwi_lane *base) {
    ucx_lane *lane = lane_of(base);
    transfer *each;
    STAILQ_FOREACH(each, &lane->out.turns, in_turn)
    if (progressed(each) == POSTED)
        return false;
    if (lane->needs_probe && progressed(&lane->probe) != POSTED) {
        lane->needs_probe = false;
        post_send(&lane->probe, 0);
    }
    return progressed(&lane->probe) != POSTED && !lane->needs_probe;
}

static void hang_up(gwi_lane *base, const gwi_error *cause) {
    ucx_lane *lane = lane_of(base);
    if (gwi_heap_owner_is_gone(lane->peer_heap))
        return;
    lane->cause_out = *cause;
    post_send(&lane->notice_out, offsetof(gwi_error, message) + strlen(cause->message));
}

static const gwi_error *notice(gwi_lane *base) {
    ucx_lane *lane = lane_of(base);
    return lane->notice_in.state == DONE ? &lane->cause_in : NULL;
}

static bool is_lost(gwi_lane *base) {
    ucx_lane *lane = lane_of(base);
    const gwi_ucx_peer *peer = &lane->ucx->peers[lane->peer];
    if (gwi_heap_owner_is_gone(lane->peer_heap))
        return true;
    if (!lane->peer_heap->header.data)
        gwi_ucx_ping(lane->ucx, lane->peer, true);
    else if (!peer->is_connected) /* so that a rank that only receives learns if there is no way */
        gwi_ucx_ping(lane->ucx, lane->peer, false);
    return peer->broken;
}

static void cancel(transfer *receive) {
    if (receive->state == POSTED)
        gwi_ucp.ucp_request_cancel(receive->lane->ucx->worker, receive->request);
}

static void close_lane(gwi_lane *base) {
    ucx_lane *lane = lane_of(base);
    gwi_ucx *ucx = lane->ucx;
    gwi_ucx_lock(ucx);
    transfer *each;
    STAILQ_FOREACH(each, &lane->in.turns, in_turn)
    cancel(each);
    cancel(&lane->notice_in);
    gwi_ucx_retire(ucx, &lane->buffers);
    gwi_ucx_unlock(ucx);
}

static gw_status prepare(gwi_lane *base) {
    ucx_lane *lane = lane_of(base);
    if (lane->in.count)
        return GW_OK;
    const size_t stride = slot_bytes(lane);
    GWI_TRY(gwi_block_allocate(&lane->buffers.frames, stride * 2 * GWI_LANE_SLOTS, "a connection"));
    gwi_ucx_lock(lane->ucx);
    char *data = lane->buffers.frames.data;
    for (int i = 0; i < GWI_LANE_SLOTS; i++, data += 2 * stride) {
        lane->out.first[i] = (transfer){.data = data, .lane = lane};
        lane->in.first[i] = (transfer){.data = data + stride, .lane = lane};
        STAILQ_INSERT_TAIL(&lane->out.turns, &lane->out.first[i], in_turn);
        STAILQ_INSERT_TAIL(&lane->in.turns, &lane->in.first[i], in_turn);
        await_frame(&lane->in.first[i]);
    }
    lane->out.count = lane->in.count = GWI_LANE_SLOTS;
    gwi_ucx_unlock(lane->ucx);
    gwi_ucx_posted(lane->ucx);
    return GW_OK;
}

gw_status gwi_ucx_lane_open(gwi_ucx *ucx, int peer, const gwi_heap *peer_heap, uint64_t in_key,
                            uint64_t out_key, size_t frame_bytes, gwi_lane **lane) {
    static const gwi_lane_ops ops = {prepare, reserve, commit,  peek,       consume, is_settled,
                                     hang_up, notice,  is_lost, close_lane, 0.1};
    ucx_lane *made = gwi_allocate(1, sizeof *made, "a connection");
    if (!made)
        return GW_ERROR_MEMORY;
    *made = (ucx_lane){.lane = {&ops, &made->eventcount},
                       .ucx = ucx,
                       .peer = peer,
                       .peer_heap = peer_heap,
                       .in_tag = in_key << 1,
                       .out_tag = out_key << 1,
                       .frame_bytes = frame_bytes};
    STAILQ_INIT(&made->out.turns);
    STAILQ_INIT(&made->in.turns);
    gwi_ucx_lock(ucx);
    made->probe = (transfer){.lane = made};
    made->notice_out = (transfer){.data = (char *)&made->cause_out, .lane = made};
    made->notice_in = (transfer){.data = (char *)&made->cause_in, .lane = made};
    /* The last byte stays zero and ends the message. */
    post_receive(&made->notice_in, sizeof made->cause_in - 1, made->in_tag | GWI_NOTICE_BIT);
    gwi_ucx_unlock(ucx);
    gwi_ucx_posted(ucx);
    *lane = &made->lane;
    return GW_OK;
}
