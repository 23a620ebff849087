#include "transport/presence.h"

#include "transport/ucx/ucx.h"

static bool is_local(const gwi_link *link, int peer) {
    return link->hosts[peer] == link->hosts[link->rank];
}

gw_status gwi_presence_start(gwi_link *link, double heartbeat) {
    if (link->host_count == 1)
        return GW_OK;
    return gwi_ucx_heartbeat_start(link->ucx, link->rank, heartbeat,
                                   gwi_heap_activity(gwi_link_heap(link)));
}

gwi_presence gwi_presence_of(const gwi_link *link, int peer) {
    if (is_local(link, peer))
        return gwi_heap_owner_is_gone(&link->heaps[peer]) ? GWI_ENDED : GWI_PRESENT;
    return gwi_ucx_presence(link->ucx, peer);
}

bool gwi_presence_activity(const gwi_link *link, int peer, gwi_activity *activity) {
    if (!is_local(link, peer))
        return gwi_ucx_activity(link->ucx, peer, activity);
    *activity = gwi_activity_load(gwi_heap_activity(&link->heaps[peer]));
    return true;
}
