/* Lanes over UCX. This header needs none of UCX's. */
#pragma once

#include "core/base/text.h"
#include "transport/lane.h"
#include "transport/rendezvous/bootstrap.h"
#include "transport/shm/heap.h"

typedef struct gwi_ucx gwi_ucx;

/* Loads UCX and gives its version, or fails with the reason. */
gw_status gwi_ucx_probe(const char **version);

typedef struct {
    const char *devices;   /* the user's choice, in the form of UCX_NET_DEVICES; or null */
    const char *interface; /* if the user has made none: the only one for TCP, beside RDMA */
    int connections;       /* how many ranks this one may reach through UCX */
    int local_ranks;
    int freed_descriptors; /* that start-up holds now, and closes before anything connects */
    const gwi_heap
        *heap;        /* this rank's: the event count to notify, and what to answer pings with */
    double heartbeat; /* seconds of silence after which a peer of another host is lost */
} gwi_ucx_options;

/* Collective: starts a worker, and exchanges addresses. If `ucx` gets set, destroy it. */
gw_status gwi_ucx_open(const gwi_ucx_options *options, gwi_bootstrap *bootstrap, gwi_ucx **ucx);
void gwi_ucx_destroy(gwi_ucx *ucx);

/* `peer_heap` shows whether a peer on this host is alive, which UCX does not always notice. */
gw_status gwi_ucx_lane_open(gwi_ucx *ucx, int peer, const gwi_heap *peer_heap, uint64_t in_key,
                            uint64_t out_key, size_t frame_bytes, gwi_lane **lane);

gwi_liveness gwi_ucx_liveness(const gwi_ucx *ucx, int peer);
/* As gwi_link_explain_loss(). */
gw_status gwi_ucx_explain_loss(gwi_ucx *ucx, int peer, gwi_text *detail);
/* Pings a peer unless it has answered lately. One that `is_awaited` is lost if it stays silent. */
void gwi_ucx_ping(gwi_ucx *ucx, int peer, bool is_awaited);
/* What came with the peer's last heartbeat. Returns false if there has been none. */
bool gwi_ucx_last_operation(gwi_ucx *ucx, int peer, gwi_last_operation *last);
/* As gwi_link_claim(). */
gwi_claim_answer gwi_ucx_claim(gwi_ucx *ucx, int peer, double quiet);

/* As gwi_link_count(). */
void gwi_ucx_count(gwi_ucx *ucx, gw_counters *counters);

/* A thread that stops polling its lanes hands them to the progress thread. */
void gwi_ucx_hand_over(gwi_ucx *ucx);
