/* A context's UCX worker: its endpoints and who drives it. */
#ifndef GWI_UCX_WORKER_H
#define GWI_UCX_WORKER_H

#include "core/base/memory.h"
#include "transport/ucx/library.h"
#include "transport/ucx/ucx.h"

/* Bit 1 is set in every lane's tag, and bit 0 too in that of its notice. */
enum { GWI_BEAT_TAG = 0, GWI_NOTICE_BIT = 1 };

typedef struct {
    ucp_ep_h endpoint; /* opened on first use */
    atomic_bool broken;
    gwi_ucx *ucx;
} gwi_ucx_peer;

/* Memory that UCX may still touch. Sends cannot be cancelled, so it can outlive its lane. */
typedef struct gwi_ucx_buffers {
    struct gwi_ucx_buffers *next;
    gwi_block frames;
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
    int sends, notices; /* in flight */
    bool changed;       /* a callback has run since the bell was last rung */
    gwi_bell *bell;
    gwi_heartbeat *heartbeat; /* null if all ranks are on one host */
    bool beat_arrived;

    pthread_t thread;
    int events, kick;
    bool started;
    atomic_bool stopping, polled, sleeping;

    int ranks;
    gwi_ucx_peer peers[];
};

void gwi_ucx_lock(gwi_ucx *ucx);
/* Also rings the bell if anything completed. */
void gwi_ucx_unlock(gwi_ucx *ucx);

/* Makes progress on this thread, unless another is doing so. */
void gwi_ucx_poll(gwi_ucx *ucx);
/* Makes sure that what was just posted moves, even if this thread never polls again. */
void gwi_ucx_posted(gwi_ucx *ucx);

/* Both need the lock. The endpoint is null if the peer cannot be reached. */
ucp_ep_h gwi_ucx_endpoint(gwi_ucx *ucx, int peer);
/* Frees `buffers`, the start of an allocation, once its transfers have ended. */
void gwi_ucx_retire(gwi_ucx *ucx, gwi_ucx_buffers *buffers);

/* Call while waiting for a peer of another host. It breaks the peer that stays silent. */
void gwi_ucx_heartbeat_watch(gwi_ucx *ucx, int peer);
/* Answers the beats that have arrived. Needs the lock. */
void gwi_ucx_heartbeat_serve(gwi_ucx *ucx);
void gwi_ucx_heartbeat_stop(gwi_ucx *ucx);

#endif
