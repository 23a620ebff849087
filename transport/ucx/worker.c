#include "transport/ucx/worker.h"

#include "core/base/object.h"

#include <poll.h>
#include <sched.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* How long releasing a context waits for its hang-up notices to be sent. */
static const double LINGER_SECONDS = 0.25;

static atomic_bool exiting;
static atomic_int threads_in_ucx, process; /* a forked child has the count, but not the threads */

void gwi_ucx_lock(gwi_ucx *ucx) {
    pthread_mutex_lock(&ucx->lock);
}

void gwi_ucx_unlock(gwi_ucx *ucx) {
    if (ucx->beat_arrived)
        gwi_ucx_heartbeat_serve(ucx);
    const bool changed = ucx->changed;
    ucx->changed = false;
    pthread_mutex_unlock(&ucx->lock);
    if (changed)
        gwi_eventcount_notify(ucx->eventcount);
}

void gwi_ucx_poll(gwi_ucx *ucx) {
    atomic_store_explicit(&ucx->polled, true, memory_order_relaxed);
    if (pthread_mutex_trylock(&ucx->lock) != 0)
        return;
    while (gwi_ucp.ucp_worker_progress(ucx->worker) && !ucx->changed) {
    }
    gwi_ucx_unlock(ucx);
}

void gwi_ucx_posted(gwi_ucx *ucx) {
    ucx->polled = true;
    if (atomic_exchange(&ucx->sleeping, false))
        (void)eventfd_write(ucx->wakeup, 1);
}

void gwi_ucx_hand_over(gwi_ucx *ucx) {
    ucx->polled = false;
    (void)eventfd_write(ucx->wakeup, 1);
}

static void await_events(gwi_ucx *ucx, bool from_network, int milliseconds) {
    struct pollfd sources[] = {{ucx->wakeup, POLLIN, 0}, {ucx->events, POLLIN, 0}};
    eventfd_t wakeups;
    if (poll(sources, from_network ? 2 : 1, milliseconds) > 0 && sources[0].revents)
        (void)eventfd_read(ucx->wakeup, &wakeups);
}

/* UCX's own destructors run after this, and abort a thread that is still inside it. */
static void stop_threads_at_exit(void) {
    exiting = true;
    while (threads_in_ucx && process == getpid())
        sched_yield();
}

/* Acknowledges and receives while the caller computes, and stays out of the way while it polls. */
static void progress_thread(void *user) {
    gwi_ucx *ucx = user;
    while (!ucx->stopping && !exiting) {
        if (atomic_exchange(&ucx->polled, false)) {
            await_events(ucx, false, 2);
            continue;
        }
        gwi_ucx_lock(ucx);
        threads_in_ucx++;
        const bool idle = !exiting && !gwi_ucp.ucp_worker_progress(ucx->worker) &&
                          gwi_ucp.ucp_worker_arm(ucx->worker) == UCS_OK;
        /* Not every transport signals that room for a pending send has come free. */
        const int patience = ucx->sends ? 5 : -1;
        ucx->sleeping = idle;
        gwi_ucx_unlock(ucx);
        threads_in_ucx--;
        if (idle)
            await_events(ucx, true, patience);
        else
            sched_yield();
        ucx->sleeping = false;
    }
}

static void free_retired(gwi_ucx *ucx, bool all) {
    for (gwi_ucx_buffers **link = &ucx->retired; *link;) {
        gwi_ucx_buffers *buffers = *link;
        if (buffers->transfers && !all) {
            link = &buffers->next;
            continue;
        }
        *link = buffers->next;
        gwi_block_free(&buffers->frames);
        for (gwi_ucx_slot *slot; (slot = buffers->added); free(slot)) {
            buffers->added = slot->next;
            ucx->window_bytes -= slot->bytes;
        }
        free(buffers);
    }
}

void gwi_ucx_retire(gwi_ucx *ucx, gwi_ucx_buffers *buffers) {
    buffers->next = ucx->retired;
    ucx->retired = buffers;
    free_retired(ucx, false);
}

static gw_status create(const gwi_ucx_options *options, int ranks, gwi_ucx **ucx) {
    const char *version;
    GWI_TRY(gwi_ucx_probe(&version));
    gwi_ucx *made = *ucx =
        gwi_allocate(1, sizeof *made + (size_t)ranks * sizeof *made->peers, "UCX");
    if (!made)
        return GW_ERROR_MEMORY;
    pthread_mutex_init(&made->lock, NULL);
    made->eventcount = &gwi_heap_header(options->heap)->eventcount;
    made->wakeup = -1;
    made->ranks = ranks;
    made->started_at = gwi_now();
    for (int peer = 0; peer < ranks; peer++) {
        made->peers[peer].ucx = made;
        STAILQ_INIT(&made->peers[peer].held);
    }
    gwi_ucx_log_capture(&made->start_log);
    const gw_status status = gwi_ucx_start_worker(made, options);
    gwi_ucx_log_capture(NULL);
    if (status != GW_OK)
        return GWI_FAIL(status, "%s%s", gwi_error_message(), made->start_log.data);
    const int earlier = atomic_exchange(&process, getpid());
    if (earlier != getpid())
        threads_in_ucx = 0;
    if (!earlier)
        (void)atexit(stop_threads_at_exit);
    GWI_TRY(gwi_thread_start(&made->thread, "gw-ucx", progress_thread, made));
    made->started = true;
    return GW_OK;
}

gw_status gwi_ucx_open(const gwi_ucx_options *options, gwi_bootstrap *bootstrap, gwi_ucx **ucx) {
    const gw_status created = create(options, bootstrap->ranks, ucx);
    gwi_ucx *made = *ucx;
    /* Addresses differ in length, and the parts of an all-gather may not. */
    size_t bytes = created == GW_OK ? made->address_bytes : 0;
    GWI_TRY(gwi_bootstrap_share(bootstrap, created, &bytes, sizeof bytes));
    GWI_TRY(created); /* the round has failed already, but an analyser cannot know that */
    for (int rank = 0; rank < made->ranks; rank++) {
        gwi_bootstrap_read(bootstrap, rank, &bytes, sizeof bytes);
        made->address_stride = GWI_MAX(made->address_stride, bytes);
    }
    GWI_SCOPED_FREE char *padded = gwi_allocate(1, made->address_stride, "start-up");
    if (!padded)
        return GW_ERROR_MEMORY;
    memcpy(padded, made->address, made->address_bytes);
    GWI_TRY(gwi_bootstrap_gather(bootstrap, GW_OK, padded, made->address_stride,
                                 (void **)&made->addresses));
    return gwi_ucx_heartbeat_start(made, bootstrap->rank, options->heartbeat,
                                   &gwi_heap_header(options->heap)->last_operation);
}

/* Makes progress until the worker is idle and nothing is `pending`. */
static void linger(gwi_ucx *ucx, const int *pending) {
    const double until = gwi_now() + LINGER_SECONDS;
    for (bool busy = true; busy && gwi_now() < until; sched_yield()) {
        gwi_ucx_lock(ucx);
        busy = gwi_ucp.ucp_worker_progress(ucx->worker) || *pending;
        gwi_ucx_unlock(ucx);
    }
}

/* By force, since a flushing close can hang on a dead peer. */
static void close_endpoints(gwi_ucx *ucx) {
    const ucp_request_param_t force = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                       .flags = UCP_EP_CLOSE_FLAG_FORCE};
    for (int peer = 0; peer < ucx->ranks; peer++) {
        gwi_ucx_peer *remote = &ucx->peers[peer];
        remote->broken = true;
        gwi_ucx_send_held(remote);
        void *request =
            remote->endpoint ? gwi_ucp.ucp_ep_close_nbx(remote->endpoint, &force) : NULL;
        if (UCS_PTR_IS_PTR(request))
            gwi_ucp.ucp_request_free(request);
    }
    /*
     * UCX 1.22 frees memory twice if its worker is destroyed with these closes unfinished. 1.13
     * must make no more progress: it would answer a peer that is still connecting, on an endpoint
     * of its own, and abort when it is destroyed with that answer unsent.
     */
    if (!gwi_ucx_is_oldest_release())
        linger(ucx, &ucx->sends);
}

/*
 * UCX warns of messages that nobody received, and peers' notices often come after their lane has
 * closed. Frames are left alone: receiving one would answer on an endpoint that is gone.
 */
static void discard_unread(gwi_ucx *ucx, ucp_tag_t tag, ucp_tag_t mask) {
    ucp_tag_recv_info_t unused;
    for (ucp_tag_message_h message;
         (message = gwi_ucp.ucp_tag_probe_nb(ucx->worker, tag, mask, 1, &unused));) {
        void *request =
            gwi_ucp.ucp_tag_msg_recv_nbx(ucx->worker, NULL, 0, message, &(ucp_request_param_t){0});
        if (UCS_PTR_IS_PTR(request))
            gwi_ucp.ucp_request_free(request);
    }
}

void gwi_ucx_destroy(gwi_ucx *ucx) {
    if (ucx->started) {
        ucx->stopping = true;
        gwi_ucx_hand_over(ucx);
        pthread_join(ucx->thread, NULL);
    }
    if (ucx->address)
        gwi_ucp.ucp_worker_release_address(ucx->worker, ucx->address);
    if (ucx->worker) {
        linger(ucx, &ucx->notices);
        gwi_ucx_heartbeat_stop(ucx);
        close_endpoints(ucx);
        discard_unread(ucx, GWI_NOTICE_BIT, GWI_NOTICE_BIT);
        discard_unread(ucx, GWI_HEARTBEAT_TAG, UINT64_MAX);
        gwi_ucp.ucp_worker_destroy(ucx->worker);
    }
    if (ucx->context)
        gwi_ucp.ucp_cleanup(ucx->context);
    if (ucx->wakeup >= 0)
        close(ucx->wakeup);
    free_retired(ucx, true);
    free(ucx->heartbeat);
    free(ucx->addresses);
    free(ucx);
}
