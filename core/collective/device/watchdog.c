#include "core/collective/device/watchdog.h"

#include "core/base/settings.h"
#include "core/collective/host/host.h"

/* How long work may stay unfinished after a rank has gone, which may have done its part. */
static const double GRACE_SECONDS = 2;
static const double ABORT_SECONDS = 5;

struct gwi_watchdog {
    gw_group *group;
    const gwi_device *device;
    gwi_stream stream;
    gwi_nccl *nccl;
    atomic_uint calls, finished; /* those that were made, and that a caller has seen end */
    gwi_eventcount eventcount;
    pthread_t thread;
    bool started;
    atomic_bool aborting, watching, aborted;
};

typedef struct {
    double since, looked_at, gone_at;
    int gone; /* the job's rank */
} pending_work;

/* It asks the lanes, since the members' `gone_at` belong to the thread that runs the collective. */
static void look_for_gone(const gw_group *group, pending_work *wait, double now) {
    wait->looked_at = now;
    GWI_EACH_PEER (group, rank) {
        gwi_lane *lane = group->members[rank].lane;
        if (lane->ops->notice(lane) || lane->ops->is_lost(lane)) {
            wait->gone = group->members[rank].job_rank;
            wait->gone_at = now;
            return;
        }
    }
}

static gw_status check_deadline(const gw_group *group, pending_work *wait) {
    const gw_context *context = group->context;
    const double now = gwi_now();
    if (wait->since == 0)
        wait->since = wait->looked_at = now;
    if (wait->gone_at == 0 && now - wait->looked_at >= GWI_WATCH_SECONDS)
        look_for_gone(group, wait, now);
    const bool late = now - wait->since >= context->timeout;
    if (wait->gone_at != 0 && (late || now - wait->gone_at >= GRACE_SECONDS))
        return GWI_FAIL(GW_ERROR_PEER, "rank %d died or left while rank %d needed it in NCCL",
                        wait->gone, context->link.rank);
    if (late)
        return GWI_FAIL(GW_ERROR_TIMEOUT,
                        "rank %d waited %g s for NCCL: a rank or its GPU has stalled",
                        context->link.rank, context->timeout);
    return GW_OK;
}

/* Whether NCCL has taken the last call or, with an event, whether the stream has reached that. */
static gw_status poll_watchdog(gwi_watchdog *watchdog, gwi_event *event, pending_work *wait) {
    /* The event first: a kernel that failed or was aborted ends like any other. */
    const gw_status reached = event ? watchdog->device->ops->query(event) : GW_OK;
    if (reached != GW_OK && reached != GW_PENDING)
        return reached;
    const gw_status state = gwi_nccl_poll(watchdog->nccl);
    GWI_TRY(gwi_group_check(watchdog->group));
    if (state != GW_OK && state != GW_PENDING)
        return state;
    if ((event ? reached : state) == GW_OK)
        return GW_OK;
    GWI_TRY(check_deadline(watchdog->group, wait));
    return GW_PENDING;
}

static gw_status await(gwi_watchdog *watchdog, gwi_event *event) {
    pending_work wait = {0};
    gw_status status;
    while ((status = poll_watchdog(watchdog, event, &wait)) == GW_PENDING) {
        gwi_device_pause(gwi_now() - wait.since);
        gwi_group_poll_interrupt(watchdog->group, wait.since);
    }
    return status;
}

/* Not on the event count, so that calls which keep coming wake nobody. */
static void pause_briefly(gwi_watchdog *watchdog) {
    if (!watchdog->aborting)
        gwi_sleep(GWI_WATCH_SECONDS);
}

/*
 * It never asks CUDA. A thread that waits for the whole GPU may hold a lock of the driver's, and
 * even a query would then wait for the kernel that only this thread can end.
 */
static gw_status watch_calls(gwi_watchdog *watchdog) {
    pending_work wait = {0};
    for (unsigned seen = 0; !watchdog->aborting;) {
        if (watchdog->calls == watchdog->finished) {
            const uint32_t ticket = gwi_eventcount_prepare(&watchdog->eventcount);
            if (watchdog->calls == watchdog->finished && !watchdog->aborting)
                gwi_eventcount_wait(&watchdog->eventcount, ticket, -1);
        } else {
            if (watchdog->calls != seen)
                wait = (pending_work){0};
            seen = watchdog->calls;
            GWI_TRY(gwi_group_check(watchdog->group));
            GWI_TRY(check_deadline(watchdog->group, &wait));
            pause_briefly(watchdog);
        }
    }
    return GW_OK;
}

/* Each communicator aborts on a thread of its own: one abort may wait for another's kernel. */
static void watch(void *user) {
    gwi_watchdog *watchdog = user;
    /* Now, since by the time of an abort this too might wait. */
    gw_status status = watchdog->device->ops->select(watchdog->device->index);
    if (status == GW_OK)
        status = watch_calls(watchdog);
    if (status != GW_OK)
        (void)gwi_group_fail(watchdog->group, status);
    watchdog->watching = false;
    gwi_nccl_abort(watchdog->nccl);
    watchdog->aborted = true;
}

gw_status gwi_watchdog_open(gw_group *group, const gwi_device *device, gwi_stream stream,
                            gwi_watchdog **watchdog) {
    gwi_watchdog *made = *watchdog = gwi_allocate(1, sizeof *made, "an NCCL communicator");
    if (!made)
        return GW_ERROR_MEMORY;
    *made = (gwi_watchdog){.group = group, .device = device, .stream = stream, .watching = true};
    gwi_nccl_id id;
    if (group->rank == 0)
        GWI_TRY(gwi_nccl_make_id(&id));
    const gwi_operand bytes = gwi_operand_of(group, id.bytes, sizeof id, 1);
    GWI_TRY(gwi_ring_broadcast(group, &(gwi_op){.operands = &bytes, .count = 1, .root = 0}));
    GWI_TRY(gwi_nccl_open(device->ops, stream, &id, group->rank, group->size, &made->nccl));
    GWI_TRY(gwi_thread_start(&made->thread, "gw-nccl", watch, made));
    made->started = true;
    return await(made, NULL);
}

gw_status gwi_watchdog_call(gwi_watchdog *watchdog, const gwi_nccl_call *call) {
    GWI_TRY(gwi_nccl_start(watchdog->nccl, call));
    GWI_TRY(await(watchdog, NULL));
    watchdog->calls++;
    gwi_eventcount_notify(&watchdog->eventcount);
    return GW_OK;
}

gw_status gwi_watchdog_drain(gwi_watchdog *watchdog) {
    const unsigned calls = watchdog->calls;
    gwi_event *event;
    GWI_TRY(gwi_device_mark(watchdog->device, watchdog->stream, &event));
    const gw_status status = await(watchdog, event);
    if (status == GW_OK)
        watchdog->finished = calls;
    watchdog->device->ops->event_destroy(event);
    return status;
}

void gwi_watchdog_abort(gwi_watchdog *watchdog) {
    watchdog->aborting = true;
    gwi_eventcount_notify(&watchdog->eventcount);
}

bool gwi_watchdog_close(gwi_watchdog *watchdog) {
    gwi_watchdog_abort(watchdog);
    const double since = gwi_now();
    while (watchdog->started && !watchdog->aborted) {
        const double waited = gwi_now() - since;
        if (!watchdog->watching && waited >= ABORT_SECONDS) {
            gwi_log("NCCL has not aborted after %g s, and is left behind", ABORT_SECONDS);
            pthread_detach(watchdog->thread);
            return false;
        }
        gwi_device_pause(waited);
    }
    if (watchdog->started)
        pthread_join(watchdog->thread, NULL);
    else if (watchdog->nccl)
        gwi_nccl_abort(watchdog->nccl);
    gwi_nccl_free(watchdog->nccl);
    free(watchdog);
    return true;
}
