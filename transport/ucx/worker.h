/* A context's UCX worker: its endpoints and who drives it. */
#pragma once

#include "core/base/memory.h"
#include "transport/ucx/library.h"
#include "transport/ucx/ucx.h"

/* Bit 1 is set in every lane's tag, and bit 0 too in that of its notice. */
enum { GWI_HEARTBEAT_TAG = 0, GWI_NOTICE_BIT = 1 };

typedef struct {
    gwi_ucx *ucx;
    ucp_ep_h endpoint; /* opened on first use */
    /* It has answered a ping, so both sides' endpoints are up. Until then, frames are held. */
    atomic_bool is_connected;
    STAILQ_HEAD(, gwi_ucx_transfer) held;
    atomic_bool broken;
    ucs_status_t loss; /* why, if it is broken */
    bool has_no_route; /* UCX could make no endpoint to its address */
    double round_trip; /* the shortest, or 0 */
} gwi_ucx_peer;

/* The start of a slot that a lane has added. */
typedef struct gwi_ucx_slot {
    struct gwi_ucx_slot *next;
    size_t bytes;
} gwi_ucx_slot;

/* Memory that UCX may still touch. Sends cannot be cancelled, so it can outlive its lane. */
typedef struct gwi_ucx_buffers {
    struct gwi_ucx_buffers *next;
    gwi_block frames;
    gwi_ucx_slot *added;
    int transfers; /* that have not completed */
} gwi_ucx_buffers;

typedef struct gwi_heartbeat gwi_heartbeat;

struct gwi_ucx {
    pthread_mutex_t lock; /* around every call into UCX, and so around its callbacks */
    ucp_context_h context;
    ucp_worker_h worker;
    ucp_address_t *address;
    size_t address_bytes;
    char *addresses;
    size_t address_stride;
    gwi_ucx_buffers *retired;
    bool is_eager;       /* no frame needs a handshake, so the end of its send is its receipt */
    size_t window_bytes; /* of all added slots */
    int sends, notices;  /* in flight */
    bool changed;        /* a callback has run since `eventcount` was last notified */
    gwi_eventcount *eventcount;
    gwi_heartbeat *heartbeat;
    bool beat_arrived;

    /* For error messages. The logs are UCX's, from start-up and from a peer with no route. */
    gwi_text devices, start_log, route_log;
    double started_at;

    pthread_t thread;
    int events, wakeup;
    bool started;
    atomic_bool stopping, polled, sleeping;

    int ranks;
    gwi_ucx_peer peers[];
};

/* Makes UCX's context, worker and address, and the descriptors on which its thread sleeps. */
gw_status gwi_ucx_start_worker(gwi_ucx *ucx, const gwi_ucx_options *options);
/* Whether the UCX that is loaded is 1.13. */
bool gwi_ucx_is_oldest_release(void);

void gwi_ucx_lock(gwi_ucx *ucx);
/* Also notifies `eventcount` if anything completed. */
void gwi_ucx_unlock(gwi_ucx *ucx);

/* Makes progress on this thread, unless another is doing so. */
void gwi_ucx_poll(gwi_ucx *ucx);
/* Makes sure that what was just posted moves, even if this thread never polls again. */
void gwi_ucx_posted(gwi_ucx *ucx);

gw_status gwi_ucx_heartbeat_start(gwi_ucx *ucx, int rank, double seconds,
                                  gwi_last_operation_cell *last);

/* The rest needs the lock. */

/* Null if the peer cannot be reached. */
ucp_ep_h gwi_ucx_endpoint(gwi_ucx *ucx, int peer);
/* Gives up on a peer for good. UCX's callbacks may call this. */
void gwi_ucx_lose(gwi_ucx_peer *peer, ucs_status_t status);
/* Sends what was held for a peer that is now connected, or fails it if the peer is lost. */
void gwi_ucx_send_held(gwi_ucx_peer *peer);
/* Frees `buffers`, the start of an allocation, once its transfers have ended. */
void gwi_ucx_retire(gwi_ucx *ucx, gwi_ucx_buffers *buffers);

/* Pings a peer that has never been pinged. Its answer makes it connected. */
void gwi_ucx_heartbeat_connect(gwi_ucx *ucx, int peer);
/* Takes the heartbeats that have arrived, and answers the pings among them. */
void gwi_ucx_heartbeat_serve(gwi_ucx *ucx);
void gwi_ucx_heartbeat_stop(gwi_ucx *ucx);
