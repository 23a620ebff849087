#include "core/carrier/guard.h"

#include "core/base/settings.h"
#include "core/collective/collective.h"

/* How long work may stay unfinished after a rank has gone, which may have done its part. */
static const double GRACE_SECONDS = 2;
static const double ABORT_SECONDS = 5;

struct gwi_guard {
    gw_group *group;
    const gwi_device *device;
    gwi_flow flow;
    gwi_nccl *nccl;
    atomic_uint calls, finished; /* those that were made, and that a caller has seen end */
    gwi_bell bell;
    pthread_t thread;
    bool started;
    atomic_bool aborting, watching, aborted;
};

typedef struct {
    double since, looked_at, gone_at;
    int gone; /* the job's rank */
} patience;

/* Through the lanes alone: the members' own marks belong to the running work. */
static void look_for_gone(const gw_group *group, patience *wait, double now) {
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

static gw_status check_patience(const gw_group *group, patience *wait) {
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

/* Whether NCCL has taken the last call or, with an event, whether the flow has reached that. */
static gw_status poll_guard(gwi_guard *guard, gwi_event *event, patience *wait) {
    /* The event first: a kernel that failed or was aborted ends like any other. */
    const gw_status reached = event ? guard->device->ops->query(event) : GW_OK;
    if (reached != GW_OK && reached != GW_PENDING)
        return reached;
    const gw_status state = gwi_nccl_poll(guard->nccl);
    GWI_TRY(gwi_group_check(guard->group));
    if (state != GW_OK && state != GW_PENDING)
        return state;
    if ((event ? reached : state) == GW_OK)
        return GW_OK;
    GWI_TRY(check_patience(guard->group, wait));
    return GW_PENDING;
}

static gw_status await(gwi_guard *guard, gwi_event *event) {
    patience wait = {0};
    gw_status status;
    while ((status = poll_guard(guard, event, &wait)) == GW_PENDING)
        gwi_device_pause(gwi_now() - wait.since);
    return status;
}

/* Off the bell, so that calls which keep coming wake nobody. */
static void doze(gwi_guard *guard) {
    gwi_bell silent = 0;
    if (!guard->aborting)
        gwi_bell_sleep(&silent, 0, GWI_WATCH_SECONDS);
}

/*
 * It never asks CUDA. A thread that waits for the whole GPU may hold a lock of the driver's, and
 * even a query would then wait for the kernel that only this thread can end.
 */
static gw_status watch_calls(gwi_guard *guard) {
    patience wait = {0};
    for (unsigned seen = 0; !guard->aborting;) {
        if (guard->calls == guard->finished) {
            const uint32_t ticket = gwi_bell_arm(&guard->bell);
            if (guard->calls == guard->finished && !guard->aborting)
                gwi_bell_sleep(&guard->bell, ticket, -1);
        } else {
            if (guard->calls != seen)
                wait = (patience){0};
            seen = guard->calls;
            GWI_TRY(gwi_group_check(guard->group));
            GWI_TRY(check_patience(guard->group, &wait));
            doze(guard);
        }
    }
    return GW_OK;
}

/* Each communicator aborts on a thread of its own: one abort may wait for another's kernel. */
static void watch(void *user) {
    gwi_guard *guard = user;
    /* Now, since by the time of an abort this too might wait. */
    gw_status status = guard->device->ops->select(guard->device->index);
    if (status == GW_OK)
        status = watch_calls(guard);
    if (status != GW_OK)
        (void)gwi_group_fail(guard->group, status);
    guard->watching = false;
    gwi_nccl_abort(guard->nccl);
    guard->aborted = true;
}

gw_status gwi_guard_open(gw_group *group, const gwi_device *device, gwi_flow flow,
                         gwi_guard **guard) {
    gwi_guard *made = *guard = gwi_allocate(1, sizeof *made, "an NCCL communicator");
    if (!made)
        return GW_ERROR_MEMORY;
    *made = (gwi_guard){.group = group, .device = device, .flow = flow, .watching = true};
    gwi_nccl_id id;
    if (group->rank == 0)
        GWI_TRY(gwi_nccl_make_id(&id));
    GWI_TRY(gwi_broadcast_bytes(group, id.bytes, sizeof id, 0));
    GWI_TRY(gwi_nccl_open(device->ops, flow, &id, group->rank, group->size, &made->nccl));
    GWI_TRY(gwi_thread_start(&made->thread, "gw-nccl", watch, made));
    made->started = true;
    return await(made, NULL);
}

gw_status gwi_guard_call(gwi_guard *guard, const gwi_nccl_call *call) {
    GWI_TRY(gwi_nccl_start(guard->nccl, call));
    GWI_TRY(await(guard, NULL));
    guard->calls++;
    gwi_bell_ring(&guard->bell);
    return GW_OK;
}

gw_status gwi_guard_drain(gwi_guard *guard) {
    const unsigned calls = guard->calls;
    gwi_event *event;
    GWI_TRY(gwi_device_mark(guard->device, guard->flow, &event));
    const gw_status status = await(guard, event);
    if (status == GW_OK)
        guard->finished = calls;
    guard->device->ops->event_destroy(event);
    return status;
}

void gwi_guard_abort(gwi_guard *guard) {
    guard->aborting = true;
    gwi_bell_ring(&guard->bell);
}

bool gwi_guard_close(gwi_guard *guard) {
    gwi_guard_abort(guard);
    const double since = gwi_now();
    while (guard->started && !guard->aborted) {
        const double waited = gwi_now() - since;
        if (!guard->watching && waited >= ABORT_SECONDS) {
            gwi_log("NCCL has not aborted after %g s, and is left behind", ABORT_SECONDS);
            pthread_detach(guard->thread);
            return false;
        }
        gwi_device_pause(waited);
    }
    if (guard->started)
        pthread_join(guard->thread, NULL);
    else if (guard->nccl)
        gwi_nccl_abort(guard->nccl);
    gwi_nccl_free(guard->nccl);
    free(guard);
    return true;
}
