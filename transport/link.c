#include "transport/link.h"

#include "core/base/cores.h"
#include "core/base/hash.h"
#include "core/base/memory.h"
#include "core/base/settings.h"
#include "transport/rendezvous/host.h"
#include "transport/shm/shm.h"
#include "transport/ucx/ucx.h"

#include <unistd.h>

/* Must stay as it is in every version, so that different versions can tell each other so. */
typedef struct {
    char version[32];
    int32_t rank, ranks;
    gw_transport transport;
    uint32_t process;
    uint64_t cores; /* a digest of the affinity mask */
} introduction;

/* Process ids alone repeat across hosts. Only messages depend on it, so it may collide. */
static uint32_t process_number(void) {
    static _Atomic double first_asked_at;
    double time = 0;
    atomic_compare_exchange_strong(&first_asked_at, &time, gwi_now());
    time = first_asked_at;
    return (uint32_t)gwi_hash((uint64_t)getpid(), &time, sizeof time);
}

static const char *transport_name(gw_transport transport) {
    return transport == GW_TRANSPORT_SHM ? "shm" : transport == GW_TRANSPORT_UCX ? "ucx" : "auto";
}

static gw_status check_introductions(const introduction *all, int ranks) {
    for (int rank = 0; rank < ranks; rank++) {
        const introduction *other = &all[rank];
        GWI_TRY(gwi_version_check(all->version, rank, other->version));
        if (other->rank != rank || other->ranks != ranks)
            return GWI_FAIL(GW_ERROR_MISMATCH,
                            "the exchange's rank %d of %d calls itself rank %d of %d", rank, ranks,
                            other->rank, other->ranks);
        if (other->transport != all->transport)
            return GWI_FAIL(GW_ERROR_MISMATCH, "rank 0 asks for transport %s, but rank %d for %s",
                            transport_name(all->transport), rank, transport_name(other->transport));
    }
    return GW_OK;
}

bool gwi_link_is_local(const gwi_link *link, int peer) {
    return link->hosts[peer] == link->hosts[link->rank];
}

static gw_status place_ranks(gwi_link *link, gwi_bootstrap *bootstrap, const introduction *all) {
    bootstrap->status = check_introductions(all, link->ranks);
    GWI_TRY(bootstrap->status);
    GWI_TRY(gwi_host_exchange_heaps(bootstrap, link->heaps, &link->hosts));
    for (int rank = 0; rank < link->ranks; rank++) {
        link->processes[rank] = all[rank].process;
        link->host_count += link->hosts[rank] == rank;
        if (gwi_link_is_local(link, rank)) {
            link->local_ranks++;
            link->local_rank += rank < link->rank;
            link->core_sharers += all[rank].cores == all[link->rank].cores;
        } else if (link->transport == GW_TRANSPORT_SHM) {
            return GWI_FAIL(GW_ERROR_UNAVAILABLE,
                            "the transport is shm, but ranks %d and %d are on different hosts",
                            link->rank, rank);
        }
    }
    return GW_OK;
}

static gw_status start_ucx(gwi_link *link, gwi_bootstrap *bootstrap,
                           const gw_context_options *given) {
    const char *devices = given->network_interface;
    char interface[IF_NAMESIZE] = "lo";
    if (link->host_count > 1)
        GWI_TRY(gwi_interface_find(bootstrap, link->hosts,
                                   devices ? devices : gwi_setting("UCX_NET_DEVICES"), interface));
    const gwi_ucx_options options = {
        .devices = devices,
        .interface = interface,
        .connections = link->ranks - (link->transport == GW_TRANSPORT_UCX ? 1 : link->local_ranks),
        .local_ranks = link->local_ranks,
        .freed_descriptors = gwi_star_descriptors(&bootstrap->star),
        .heap = gwi_link_heap(link),
        .heartbeat = given->heartbeat};
    return gwi_ucx_open(&options, bootstrap, &link->ucx);
}

gw_status gwi_link_open(gwi_link *link, gwi_bootstrap *bootstrap,
                        const gw_context_options *options) {
    const gw_transport transport = options->transport;
    *link = (gwi_link){.rank = bootstrap->rank, .ranks = bootstrap->ranks, .transport = transport};
    link->job_name = bootstrap->star.job_name;
    bootstrap->star.job_name = NULL;
    link->heaps = gwi_allocate((size_t)link->ranks, sizeof *link->heaps, "a context");
    link->processes = gwi_allocate((size_t)link->ranks, sizeof *link->processes, "a context");
    if (!link->heaps || !link->processes)
        return GW_ERROR_MEMORY;
    const cpu_set_t mask = gwi_process_cores();
    const introduction mine = {PACKAGE_VERSION, link->rank,       link->ranks,
                               transport,       process_number(), gwi_hash(0, &mask, sizeof mask)};
    GWI_SCOPED_FREE introduction *all = NULL;
    GWI_TRY(gwi_bootstrap_gather(bootstrap, GW_OK, &mine, sizeof mine, (void **)&all));
    GWI_TRY(place_ranks(link, bootstrap, all));
    if (transport != GW_TRANSPORT_UCX && link->host_count == 1)
        return GW_OK;
    /* A rank that failed to map its neighbours' memory says so here. */
    GWI_TRY(gwi_bootstrap_agree(bootstrap, GW_OK));
    return start_ucx(link, bootstrap, options);
}

void gwi_link_close(gwi_link *link) {
    if (link->ucx)
        gwi_ucx_destroy(link->ucx);
    for (int rank = 0; link->heaps && rank < link->ranks; rank++)
        gwi_heap_close(&link->heaps[rank]);
    free(link->heaps);
    free(link->hosts);
    free(link->processes);
    gwi_job_name_release(link->job_name);
}

const char *gwi_link_name(const gwi_link *link) {
    if (!link->ucx)
        return "shm";
    return link->transport == GW_TRANSPORT_UCX || link->host_count == link->ranks ? "ucx"
                                                                                  : "shm+ucx";
}

bool gwi_link_are_neighbours(const gwi_link *link, int one, int other) {
    return link->transport != GW_TRANSPORT_UCX && link->hosts[one] == link->hosts[other];
}

bool gwi_link_shares_memory(const gwi_link *link, int peer) {
    return gwi_link_are_neighbours(link, link->rank, peer);
}

bool gwi_link_can_be_jammed_by(const gwi_link *link, int peer) {
    return link->transport == GW_TRANSPORT_UCX && gwi_link_is_local(link, peer) &&
           gwi_setting("UCX_TLS");
}

gw_status gwi_link_open_lane(gwi_link *link, int peer, uint64_t id, size_t frame_bytes,
                             gwi_lane **lane) {
    /* A key names the lane and its writer, and is never 0. */
    const uint64_t in_key = gwi_hash_number(id, (uint64_t)peer) | 1;
    const uint64_t out_key = gwi_hash_number(id, (uint64_t)link->rank) | 1;
    if (gwi_link_shares_memory(link, peer))
        return gwi_shm_lane_open(gwi_link_heap(link), &link->heaps[peer], in_key, out_key,
                                 frame_bytes, lane);
    return gwi_ucx_lane_open(link->ucx, peer, &link->heaps[peer], in_key, out_key, frame_bytes,
                             lane);
}

gwi_eventcount *gwi_link_eventcount(const gwi_link *link) {
    return &gwi_heap_header(gwi_link_heap(link))->eventcount;
}

void gwi_link_count(const gwi_link *link, gw_counters *counters) {
    if (link->ucx)
        gwi_ucx_count(link->ucx, counters);
}

void gwi_link_hand_over(gwi_link *link) {
    if (link->ucx)
        gwi_ucx_hand_over(link->ucx);
}

gwi_liveness gwi_link_liveness(const gwi_link *link, int peer) {
    if (gwi_link_is_local(link, peer))
        return gwi_heap_owner_is_gone(&link->heaps[peer]) ? GWI_ENDED : GWI_ALIVE;
    return gwi_ucx_liveness(link->ucx, peer);
}

gw_status gwi_link_explain_loss(const gwi_link *link, int peer, gwi_text *detail) {
    if (gwi_link_shares_memory(link, peer))
        return GW_OK;
    gwi_text unneeded = {0};
    const bool has_ended = gwi_link_liveness(link, peer) == GWI_ENDED;
    return gwi_ucx_explain_loss(link->ucx, peer, has_ended ? &unneeded : detail);
}

void gwi_link_ping(const gwi_link *link, int peer) {
    if (!gwi_link_is_local(link, peer))
        gwi_ucx_ping(link->ucx, peer, false);
}

bool gwi_link_last_operation(const gwi_link *link, int peer, gwi_last_operation *last) {
    if (!gwi_link_is_local(link, peer))
        return gwi_ucx_last_operation(link->ucx, peer, last);
    *last = gwi_last_operation_load(&gwi_heap_header(&link->heaps[peer])->last_operation);
    return true;
}

gwi_claim_answer gwi_link_claim(const gwi_link *link, int peer, double quiet) {
    if (!gwi_link_is_local(link, peer))
        return gwi_ucx_claim(link->ucx, peer, quiet);
    return gwi_claim_decide(&gwi_heap_header(&link->heaps[peer])->last_operation, gwi_now(), quiet);
}

gw_status gwi_backend_probe(int index, const char **name, const char **version) {
    *name = index == 0 ? "shm" : "ucx";
    *version = "built in";
    return index == 0 ? GW_OK : gwi_ucx_probe(version);
}
