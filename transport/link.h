/* A rank's connections to every other rank of its job. All that core/ sees of the transports. */
#pragma once

#include "core/base/text.h"
#include "transport/lane.h"
#include "transport/rendezvous/bootstrap.h"
#include "transport/shm/heap.h"

typedef struct {
    int rank, ranks;
    int local_rank, local_ranks, host_count;
    int core_sharers; /* local ranks with this one's affinity mask, itself included */
    gw_transport transport;
    int32_t *hosts;      /* by rank: the lowest rank on its host */
    uint32_t *processes; /* by rank: a number that a process has in each of its contexts */
    gwi_heap *heaps;     /* by rank; open for local ranks */
    struct gwi_ucx *ucx;
    gwi_job_name *job_name; /* if this rank holds it */
} gwi_link;

/* Collective, but the outcome is not yet agreed. Close the link also after a failure. */
gw_status gwi_link_open(gwi_link *link, gwi_bootstrap *bootstrap,
                        const gw_context_options *options);
void gwi_link_close(gwi_link *link);

const char *gwi_link_name(const gwi_link *link);
/* Whether `peer` is on this host. */
bool gwi_link_is_local(const gwi_link *link, int peer);
/* Whether data between two ranks, or between this one and `peer`, goes through shared memory. */
bool gwi_link_are_neighbours(const gwi_link *link, int one, int other);
bool gwi_link_shares_memory(const gwi_link *link, int peer);
/*
 * Whether the death of `peer` can cut this rank off from others. It can if UCX_TLS brings back
 * UCX's shared memory, where a sender that is killed while it writes blocks a queue that all share.
 */
bool gwi_link_can_be_jammed_by(const gwi_link *link, int peer);

/* Both sides pass the same `id` and `frame_bytes`, at any time; neither waits for the other. */
gw_status gwi_link_open_lane(gwi_link *link, int peer, uint64_t id, size_t frame_bytes,
                             gwi_lane **lane);

static inline gwi_heap *gwi_link_heap(const gwi_link *link) {
    return &link->heaps[link->rank];
}

/* Notified whenever one of this rank's lanes may have changed. */
gwi_eventcount *gwi_link_eventcount(const gwi_link *link);
/* Call before sleeping on that or a lane's event count, so that the lanes keep moving. */
void gwi_link_hand_over(gwi_link *link);
/* Fills in `connections` and `window_bytes`. */
void gwi_link_count(const gwi_link *link, gw_counters *counters);

/* A rank of another host is unresponsive once it has left a ping unanswered for too long. */
gwi_liveness gwi_link_liveness(const gwi_link *link, int peer);

/*
 * For a peer that is lost. Fails with the cause if no connection could be made, whatever became of
 * the peer. Otherwise adds to `detail` what the transport knows, if anything, after a semicolon.
 */
gw_status gwi_link_explain_loss(const gwi_link *link, int peer, gwi_text *detail);

/* Keeps what this rank has heard of `peer` up to date, though it does not wait for it. */
void gwi_link_ping(const gwi_link *link, int peer);
/* What `peer` last did, as far as this rank has heard. Returns false if it has heard nothing. */
bool gwi_link_last_operation(const gwi_link *link, int peer, gwi_last_operation *last);
/*
 * Lets `peer` choose one of several ranks, by gwi_claim_decide(). Its caller has no part in that.
 * Call again and again: that fetches the answer from another host, and renews the claim.
 */
gwi_claim_answer gwi_link_claim(const gwi_link *link, int peer, double quiet);

/* Gives a back end's name, and its version or else the reason that it is missing. */
enum { GWI_BACKENDS = 2 };
gw_status gwi_backend_probe(int index, const char **name, const char **version);
