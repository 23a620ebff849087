#include "transport/presence.h"

#include "transport/ucx/ucx.h"

static bool is_local(const gwi_link *link, int peer) {
    return link->hosts[peer] == link->hosts[link->rank];
}

gw_status gwi_presence_start(gwi_link *link, double heartbeat) {
    if (!link->ucx)
        return GW_OK;
    return gwi_ucx_heartbeat_start(link->ucx, link->rank, heartbeat,
                                   gwi_heap_activity(gwi_link_heap(link)));
}

gwi_presence gwi_presence_of(const gwi_link *link, int peer) {
    if (is_local(link, peer))
        return gwi_heap_owner_is_gone(&link->heaps[peer]) ? GWI_ENDED : GWI_PRESENT;
    return gwi_ucx_presence(link->ucx, peer);
}

gw_status gwi_presence_explain_loss(const gwi_link *link, int peer, gwi_text *detail) {
    if (gwi_link_shares_memory(link, peer))
        return GW_OK;
    gwi_text unneeded = {0};
    const bool has_ended = gwi_presence_of(link, peer) == GWI_ENDED;
    return gwi_ucx_explain_loss(link->ucx, peer, has_ended ? &unneeded : detail);
}

void gwi_presence_refresh(const gwi_link *link, int peer) {
    if (!is_local(link, peer))
        gwi_ucx_heartbeat_ask(link->ucx, peer);
}

bool gwi_presence_activity(const gwi_link *link, int peer, gwi_activity *activity) {
    if (!is_local(link, peer))
        return gwi_ucx_activity(link->ucx, peer, activity);
    *activity = gwi_activity_load(gwi_heap_activity(&link->heaps[peer]));
    return true;
}
