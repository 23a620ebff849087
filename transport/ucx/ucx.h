/* Lanes over UCX. This header needs none of UCX's. */
#ifndef GWI_UCX_H
#define GWI_UCX_H

#include "core/base/eventcount.h"
#include "core/base/text.h"
#include "transport/lane.h"
#include "transport/shm/heap.h"

typedef struct gwi_ucx gwi_ucx;

/* Loads UCX and gives its version, or fails with the reason. */
gw_status gwi_ucx_probe(const char **version);

typedef struct {
    int ranks;
    const char *devices;   /* the user's choice, in the form of UCX_NET_DEVICES; or null */
    const char *interface; /* if the user has made none: the only one for TCP, beside RDMA */
    int connections;       /* how many ranks this one reaches through UCX */
    int freed_descriptors; /* that start-up holds now, and closes before anything connects */
} gwi_ucx_options;

/* `bell` is rung whenever a lane may have changed. */
gw_status gwi_ucx_create(const gwi_ucx_options *options, gwi_eventcount *eventcount, gwi_ucx **ucx);
void gwi_ucx_destroy(gwi_ucx *ucx);

const void *gwi_ucx_address(const gwi_ucx *ucx, size_t *bytes);
/* Takes every rank's address, `stride` bytes apart, in memory from gwi_allocate(). */
void gwi_ucx_adopt_addresses(gwi_ucx *ucx, char *addresses, size_t stride);

/* `peer_heap` shows whether a peer on this host is alive, which UCX does not always notice. */
gw_status gwi_ucx_lane_open(gwi_ucx *ucx, int peer, const gwi_heap *peer_heap, uint64_t in_key,
                            uint64_t out_key, size_t frame_bytes, gwi_lane **lane);

/* Starts answering with `activity`, and losing peers of other hosts after `seconds` of silence. */
gw_status gwi_ucx_heartbeat_start(gwi_ucx *ucx, int rank, double seconds,
                                  const gwi_activity_cell *activity);
gwi_presence gwi_ucx_presence(const gwi_ucx *ucx, int peer);
/* As gwi_presence_explain_loss(). */
gw_status gwi_ucx_explain_loss(gwi_ucx *ucx, int peer, gwi_text *detail);
/* Asks a peer for a beat, unless one has come lately or is on its way. */
void gwi_ucx_heartbeat_ask(gwi_ucx *ucx, int peer);
/* What came with the peer's last beat. Returns false if there has been none. */
bool gwi_ucx_activity(gwi_ucx *ucx, int peer, gwi_activity *activity);

/* A thread that stops polling its lanes hands them to the progress thread. */
void gwi_ucx_hand_over(gwi_ucx *ucx);

#endif
