/* The endpoint to each peer: opening it on first use, losing it, and saying why it was lost. */
#include "transport/ucx/worker.h"

#include "core/base/settings.h"

void gwi_ucx_lose(gwi_ucx_peer *peer, ucs_status_t status) {
    if (peer->broken)
        return;
    gwi_ucx *ucx = peer->ucx;
    gwi_log("UCX lost rank %d: %s", (int)(peer - ucx->peers), gwi_ucp.ucs_status_string(status));
    peer->loss = status;
    peer->broken = true;
    ucx->changed = true;
    gwi_ucx_send_held(peer);
}

static void on_broken(void *user, ucp_ep_h endpoint, ucs_status_t status) {
    (void)endpoint;
    gwi_ucx_lose(user, status);
}

static void open_endpoint(gwi_ucx *ucx, int peer) {
    gwi_ucx_peer *remote = &ucx->peers[peer];
    /* Only in this error mode does a send to a dead peer ever end. */
    const ucp_ep_params_t options = {
        .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLER |
                      UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE,
        .address = (ucp_address_t *)(ucx->addresses + (size_t)peer * ucx->address_stride),
        .err_mode = UCP_ERR_HANDLING_MODE_PEER,
        .err_handler = {on_broken, remote},
    };
    gwi_text log = {0};
    gwi_ucx_log_capture(&log);
    const ucs_status_t status = gwi_ucp.ucp_ep_create(ucx->worker, &options, &remote->endpoint);
    gwi_ucx_log_capture(NULL);
    if (status == UCS_OK)
        return;
    remote->endpoint = NULL;
    remote->has_no_route = status == UCS_ERR_UNREACHABLE;
    if (remote->has_no_route)
        ucx->route_log = log;
    gwi_ucx_lose(remote, status);
}

ucp_ep_h gwi_ucx_endpoint(gwi_ucx *ucx, int peer) {
    const gwi_ucx_peer *remote = &ucx->peers[peer];
    if (!remote->endpoint && !remote->broken)
        open_endpoint(ucx, peer);
    return remote->broken ? NULL : remote->endpoint;
}

void gwi_ucx_count(gwi_ucx *ucx, gw_counters *counters) {
    gwi_ucx_lock(ucx);
    for (int peer = 0; peer < ucx->ranks; peer++)
        counters->connections += ucx->peers[peer].endpoint != NULL;
    counters->window_bytes = (int64_t)ucx->window_bytes;
    gwi_ucx_unlock(ucx);
}

static gw_status explain(const gwi_ucx *ucx, int peer, gwi_text *detail) {
    const gwi_ucx_peer *remote = &ucx->peers[peer];
    gwi_text shortage;
    if (!remote->is_connected && gwi_ucx_log_lacked_descriptors(ucx->started_at, &shortage))
        return GWI_FAIL(GW_ERROR_SYSTEM,
                        "UCX cannot connect to rank %d for lack of file descriptors (raise ulimit "
                        "-n): %s",
                        peer, shortage.data);
    if (remote->has_no_route)
        return GWI_FAIL(GW_ERROR_SYSTEM,
                        "UCX has no way to rank %d from %s (check GRADWIRE_INTERFACE, "
                        "UCX_NET_DEVICES and UCX_TLS on both)%s%s",
                        peer, ucx->devices.data, ucx->start_log.data, ucx->route_log.data);
    if (remote->loss != UCS_ERR_TIMED_OUT)
        gwi_text_add(detail, "; UCX says: %s", gwi_ucp.ucs_status_string(remote->loss));
    if (!remote->is_connected)
        gwi_text_add(detail,
                     "; it never answered on %s: if it lives, check GRADWIRE_INTERFACE, "
                     "the firewall and its ulimit -n",
                     ucx->devices.data);
    return GW_OK;
}

gw_status gwi_ucx_explain_loss(gwi_ucx *ucx, int peer, gwi_text *detail) {
    gwi_ucx_lock(ucx);
    const gw_status status = ucx->peers[peer].broken ? explain(ucx, peer, detail) : GW_OK;
    gwi_ucx_unlock(ucx);
    return status;
}

/* UCX reports a closed connection just like one that timed out, so none counts as ended. */
gwi_liveness gwi_ucx_liveness(const gwi_ucx *ucx, int peer) {
    return ucx->peers[peer].broken ? GWI_UNRESPONSIVE : GWI_ALIVE;
}
