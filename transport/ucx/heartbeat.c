/*
 * UCX reports nothing about a peer that is stopped or cut off. So a rank that waits for one on
 * another host pings it now and then. Whichever thread progresses the peer's worker answers,
 * however busy its caller is. Ranks that wait for nobody send nothing.
 *
 * The first ping also opens the connection to any peer, of this host too. Claims, and their
 * answers, travel the same way.
 */
#include "transport/ucx/worker.h"

#include "core/base/notice.h"
#include "core/base/settings.h"

enum { PING, PONG, CLAIM, GRANT, REFUSAL, KINDS };

typedef struct {
    int32_t kind, sender;
    double sent_at, quiet; /* on the sender's clock, as in `last`; and a claim's */
    gwi_last_operation last;
} beat;

typedef struct {
    beat beat;
    gwi_ucx *ucx; /* set while UCX has it */
} outgoing;

typedef struct {
    outgoing out[KINDS];
    bool asked, was_ever_asked, has_answered;
    gwi_last_operation last;
    double looked_at, answered_at, silence;
    gwi_claim_answer claim; /* the answer that has yet to be fetched */
    double claimed_at, quiet;
} contact;

struct gwi_heartbeat {
    int rank;
    double interval, patience;
    gwi_last_operation_cell *last;
    beat in;
    bool is_whole;
    void *receive; /* null unless it is posted */
    contact contacts[];
};

static void on_sent(void *request, ucs_status_t status, void *user) {
    (void)status; /* a beat that is lost shows as silence */
    outgoing *out = user;
    gwi_ucp.ucp_request_free(request);
    out->ucx->sends--;
    out->ucx = NULL;
}

static void send_beat(gwi_ucx *ucx, int peer, int kind) {
    gwi_heartbeat *self = ucx->heartbeat;
    outgoing *out = &self->contacts[peer].out[kind];
    ucp_ep_h endpoint = out->ucx ? NULL : gwi_ucx_endpoint(ucx, peer);
    if (!endpoint)
        return;
    out->beat = (beat){kind, self->rank, gwi_now(), self->contacts[peer].quiet,
                       gwi_last_operation_load(self->last)};
    const ucp_request_param_t options = {
        .op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA,
        .cb.send = on_sent,
        .user_data = out,
    };
    void *request =
        gwi_ucp.ucp_tag_send_nbx(endpoint, &out->beat, sizeof(beat), GWI_HEARTBEAT_TAG, &options);
    if (UCS_PTR_IS_PTR(request)) {
        out->ucx = ucx;
        ucx->sends++;
    }
}

static void on_received(void *request, ucs_status_t status, const ucp_tag_recv_info_t *info,
                        void *user) {
    gwi_ucx *ucx = user;
    gwi_ucp.ucp_request_free(request);
    ucx->heartbeat->receive = NULL;
    ucx->heartbeat->is_whole = status == UCS_OK && info->length == sizeof(beat);
    ucx->beat_arrived = status != UCS_ERR_CANCELED;
}

static void listen_for_beat(gwi_ucx *ucx) {
    const ucp_request_param_t options = {
        .op_attr_mask =
            UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA | UCP_OP_ATTR_FLAG_NO_IMM_CMPL,
        .cb.recv = on_received,
        .user_data = ucx,
    };
    ucx->beat_arrived = false;
    void *request = gwi_ucp.ucp_tag_recv_nbx(ucx->worker, &ucx->heartbeat->in, sizeof(beat),
                                             GWI_HEARTBEAT_TAG, UINT64_MAX, &options);
    if (UCS_PTR_IS_PTR(request) && !ucx->beat_arrived)
        ucx->heartbeat->receive = request;
}

static void take(gwi_ucx *ucx, const beat *in) {
    contact *sender = &ucx->heartbeat->contacts[in->sender];
    sender->last = in->last;
    sender->has_answered = true;
    sender->answered_at = gwi_now();
    sender->last.awaited_at += sender->answered_at - in->sent_at;
    sender->asked = false;
    if (in->kind == CLAIM) {
        const gwi_claim_answer answer =
            gwi_claim_decide(ucx->heartbeat->last, gwi_now(), in->quiet);
        send_beat(ucx, in->sender, answer == GWI_CLAIM_GRANTED ? GRANT : REFUSAL);
    }
    if (in->kind == GRANT || (in->kind == REFUSAL && sender->claim == GWI_CLAIM_OPEN))
        sender->claim = in->kind == GRANT ? GWI_CLAIM_GRANTED : GWI_CLAIM_REFUSED;
    if (in->kind == PING)
        send_beat(ucx, in->sender, PONG);
    if (in->kind == PONG) {
        ucx->peers[in->sender].is_connected = true;
        gwi_ucx_send_held(&ucx->peers[in->sender]);
    }
}

void gwi_ucx_heartbeat_serve(gwi_ucx *ucx) {
    const gwi_heartbeat *self = ucx->heartbeat;
    while (ucx->beat_arrived) {
        if (self->is_whole && self->in.sender >= 0 && self->in.sender < ucx->ranks)
            take(ucx, &self->in);
        listen_for_beat(ucx);
    }
}

/* Only time spent watching counts, so a job that is suspended as a whole loses nobody. */
static void count_silence(gwi_ucx *ucx, int peer, double now) {
    gwi_heartbeat *self = ucx->heartbeat;
    contact *other = &self->contacts[peer];
    other->silence += GWI_MIN(now - other->looked_at, GWI_MAX(self->interval, 0.1));
    other->looked_at = now;
    if (other->silence < self->patience)
        return;
    gwi_log("rank %d has not answered for %.3g s", peer, other->silence);
    gwi_ucx_lose(&ucx->peers[peer], UCS_ERR_TIMED_OUT);
}

static void ask(gwi_ucx *ucx, int peer) {
    contact *other = &ucx->heartbeat->contacts[peer];
    other->asked = other->was_ever_asked = true;
    other->silence = 0;
    other->looked_at = gwi_now();
    send_beat(ucx, peer, PING);
}

void gwi_ucx_heartbeat_connect(gwi_ucx *ucx, int peer) {
    if (!ucx->heartbeat->contacts[peer].was_ever_asked)
        ask(ucx, peer);
}

void gwi_ucx_ping(gwi_ucx *ucx, int peer, bool is_awaited) {
    if (ucx->peers[peer].broken)
        return;
    const contact *other = &ucx->heartbeat->contacts[peer];
    gwi_ucx_lock(ucx);
    const double now = gwi_now();
    const bool asks = !other->asked && now - other->answered_at >= ucx->heartbeat->interval;
    if (asks)
        ask(ucx, peer);
    else if (other->asked && is_awaited)
        count_silence(ucx, peer, now);
    gwi_ucx_unlock(ucx);
    if (asks)
        gwi_ucx_posted(ucx);
}

gwi_claim_answer gwi_ucx_claim(gwi_ucx *ucx, int peer, double quiet) {
    contact *other = &ucx->heartbeat->contacts[peer];
    gwi_ucx_lock(ucx);
    const double now = gwi_now(), age = now - other->claimed_at;
    const gwi_claim_answer answer = age < quiet ? other->claim : GWI_CLAIM_OPEN;
    const bool asks = age >= GWI_MIN(ucx->heartbeat->interval, quiet);
    other->claim = GWI_CLAIM_OPEN;
    if (asks) {
        other->claimed_at = now;
        other->quiet = quiet;
        send_beat(ucx, peer, CLAIM);
    }
    gwi_ucx_unlock(ucx);
    if (asks)
        gwi_ucx_posted(ucx);
    return answer;
}

gw_status gwi_ucx_heartbeat_start(gwi_ucx *ucx, int rank, double seconds,
                                  gwi_last_operation_cell *last) {
    double notice;
    GWI_TRY(gwi_notice_seconds(&notice));
    gwi_heartbeat *made =
        gwi_allocate(1, sizeof *made + (size_t)ucx->ranks * sizeof(contact), "the heartbeat");
    if (!made)
        return GW_ERROR_MEMORY;
    made->rank = rank;
    made->last = last;
    made->interval = GWI_MIN(GWI_MIN(seconds, notice) / 8, 1);
    /* One interval may pass before the ping, and one is left for reporting the loss. */
    made->patience = seconds - 2 * made->interval;
    gwi_ucx_lock(ucx);
    ucx->heartbeat = made;
    listen_for_beat(ucx);
    gwi_ucx_unlock(ucx);
    return GW_OK;
}

void gwi_ucx_heartbeat_stop(gwi_ucx *ucx) {
    if (ucx->heartbeat && ucx->heartbeat->receive)
        gwi_ucp.ucp_request_cancel(ucx->worker, ucx->heartbeat->receive);
}

bool gwi_ucx_last_operation(gwi_ucx *ucx, int peer, gwi_last_operation *last) {
    const contact *other = &ucx->heartbeat->contacts[peer];
    gwi_ucx_lock(ucx);
    *last = other->last;
    const bool known = other->has_answered;
    gwi_ucx_unlock(ucx);
    return known;
}
