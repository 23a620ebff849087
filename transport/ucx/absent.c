/* Stands in for the UCX transport in a build without its headers. */
#include "transport/ucx/ucx.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

gw_status gwi_ucx_probe(const char **version) {
    return GWI_FAIL(GW_ERROR_UNAVAILABLE,
                    "this Gradwire was built without UCX: install libucx-dev and build it again");
}

gw_status gwi_ucx_create(const gwi_ucx_options *options, gwi_eventcount *eventcount,
                         gwi_ucx **ucx) {
    return gwi_ucx_probe(NULL);
}

/* Creation always fails, so nothing calls the rest. */

void gwi_ucx_destroy(gwi_ucx *ucx) {
}

const void *gwi_ucx_address(const gwi_ucx *ucx, size_t *bytes) {
    return NULL;
}

void gwi_ucx_adopt_addresses(gwi_ucx *ucx, char *addresses, size_t stride) {
}

gw_status gwi_ucx_lane_open(gwi_ucx *ucx, int peer, const gwi_heap *peer_heap, uint64_t in_key,
                            uint64_t out_key, size_t frame_bytes, gwi_lane **lane) {
    return gwi_ucx_probe(NULL);
}

gw_status gwi_ucx_heartbeat_start(gwi_ucx *ucx, int rank, double seconds,
                                  const gwi_activity_cell *activity) {
    return gwi_ucx_probe(NULL);
}

gwi_presence gwi_ucx_presence(const gwi_ucx *ucx, int peer) {
    return GWI_SILENT;
}

gw_status gwi_ucx_explain_loss(gwi_ucx *ucx, int peer, gwi_text *detail) {
    return GW_OK;
}

void gwi_ucx_heartbeat_ask(gwi_ucx *ucx, int peer) {
}

bool gwi_ucx_activity(gwi_ucx *ucx, int peer, gwi_activity *activity) {
    return false;
}

void gwi_ucx_hand_over(gwi_ucx *ucx) {
}
