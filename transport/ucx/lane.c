/*
 * UCX only ever sees the lane's own slots, never a caller's memory: its sends cannot be cancelled,
 * and a caller must be free to reuse its buffers after a failure. Sends are synchronous, so one
 * completes only when it has matched a receive. That is the flow control, and for a small frame
 * also the receipt. A large one may still be in this host's socket then, so a probe follows the
 * last.
 *
 * The first such send makes UCX exchange wire-up messages with the peer. UCX 1.13 aborts the
 * process if a connection fails while one of those is queued on it. So frames are held until a ping
 * has been answered: both sides' connections are then up and idle, and nothing needs to queue.
 */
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
    STAILQ_ENTRY(gwi_ucx_transfer) queued;
} transfer;

struct ucx_lane {
    gwi_ucx_buffers buffers;
    gwi_lane lane;
    gwi_eventcount eventcount;
    gwi_ucx *ucx;
    int peer;
    const gwi_heap *peer_heap;
    uint64_t in_tag, out_tag;
    size_t frame_bytes;
    uint64_t sent, received;
    transfer out[GWI_LANE_SLOTS], in[GWI_LANE_SLOTS], notice_out, notice_in;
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

static void *reserve(gwi_lane *base) {
    ucx_lane *lane = lane_of(base);
    transfer *next = &lane->out[lane->sent % GWI_LANE_SLOTS];
    const transfer_state state = progressed(next);
    return state == IDLE || state == DONE ? next->data : NULL;
}

static void commit(gwi_lane *base, size_t bytes) {
    ucx_lane *lane = lane_of(base);
    lane->needs_probe |= bytes > LARGEST_SMALL_FRAME;
    post_send(&lane->out[lane->sent++ % GWI_LANE_SLOTS], bytes);
}

static const void *peek(gwi_lane *base, size_t *bytes) {
    ucx_lane *lane = lane_of(base);
    transfer *next = &lane->in[lane->received % GWI_LANE_SLOTS];
    if (progressed(next) != DONE)
        return NULL;
    *bytes = next->bytes;
    return next->data;
}

static void consume(gwi_lane *base) {
    ucx_lane *lane = lane_of(base);
    gwi_ucx_lock(lane->ucx);
    post_receive(&lane->in[lane->received++ % GWI_LANE_SLOTS], lane->frame_bytes, lane->in_tag);
    gwi_ucx_unlock(lane->ucx);
    gwi_ucx_posted(lane->ucx);
}

static bool is_settled(gwi_lane *base) {
    ucx_lane *lane = lane_of(base);
    for (int i = 0; i < GWI_LANE_SLOTS; i++)
        if (progressed(&lane->out[i]) == POSTED)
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
    for (int i = 0; i < GWI_LANE_SLOTS; i++)
        cancel(&lane->in[i]);
    cancel(&lane->notice_in);
    gwi_ucx_retire(ucx, &lane->buffers);
    gwi_ucx_unlock(ucx);
}

gw_status gwi_ucx_lane_open(gwi_ucx *ucx, int peer, const gwi_heap *peer_heap, uint64_t in_key,
                            uint64_t out_key, size_t frame_bytes, gwi_lane **lane) {
    static const gwi_lane_ops ops = {reserve, commit, peek,    consume,    is_settled,
                                     hang_up, notice, is_lost, close_lane, 0.1};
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
    const size_t stride = gwi_round_up(frame_bytes, GWI_CACHE_LINE) + GWI_CACHE_LINE;
    if (gwi_block_allocate(&made->buffers.frames, stride * 2 * GWI_LANE_SLOTS, "a connection") !=
        GW_OK) {
        free(made);
        return GW_ERROR_MEMORY;
    }
    gwi_ucx_lock(ucx);
    char *data = made->buffers.frames.data;
    for (int i = 0; i < GWI_LANE_SLOTS; i++, data += 2 * stride) {
        made->out[i] = (transfer){.data = data, .lane = made};
        made->in[i] = (transfer){.data = data + stride, .lane = made};
        post_receive(&made->in[i], frame_bytes, made->in_tag);
    }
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
