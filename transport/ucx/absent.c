/* Stands in for the UCX transport in a build without its headers. */
#include "transport/ucx/ucx.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

gw_status gwi_ucx_probe(const char **version) {
    return GWI_FAIL(GW_ERROR_UNAVAILABLE,
                    "this Gradwire was built without UCX: install libucx-dev and build it again");
}

/* Takes part in the first round, so that ranks that have UCX hear why the job cannot start. */
gw_status gwi_ucx_open(const gwi_ucx_options *options, gwi_bootstrap *bootstrap, gwi_ucx **ucx) {
    return gwi_bootstrap_share(bootstrap, gwi_ucx_probe(NULL), &(size_t){0}, sizeof(size_t));
}

/* Opening always fails, so nothing calls the rest. */

void gwi_ucx_destroy(gwi_ucx *ucx) {
}

gw_status gwi_ucx_lane_open(gwi_ucx *ucx, int peer, const gwi_heap *peer_heap, uint64_t in_key,
                            uint64_t out_key, size_t frame_bytes, gwi_lane **lane) {
    return gwi_ucx_probe(NULL);
}

gwi_liveness gwi_ucx_liveness(const gwi_ucx *ucx, int peer) {
    return GWI_UNRESPONSIVE;
}

gw_status gwi_ucx_explain_loss(gwi_ucx *ucx, int peer, gwi_text *detail) {
    return GW_OK;
}

void gwi_ucx_ping(gwi_ucx *ucx, int peer, bool is_awaited) {
}

bool gwi_ucx_last_operation(gwi_ucx *ucx, int peer, gwi_last_operation *last) {
    return false;
}

gwi_claim_answer gwi_ucx_claim(gwi_ucx *ucx, int peer, double quiet) {
    return GWI_CLAIM_OPEN;
}

void gwi_ucx_hand_over(gwi_ucx *ucx) {
}

void gwi_ucx_count(gwi_ucx *ucx, gw_counters *counters) {
}
