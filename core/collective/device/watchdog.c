#include "core/collective/device/watchdog.h"

#include "core/base/settings.h"
#include "core/collective/host/host.h"
#include "core/device/pinned.h"

#include <unistd.h>

/* How long work may stay unfinished after a rank has died, which may have done its part. */
static const double GRACE_SECONDS = 2;
static const double ABORT_SECONDS = 5;
/* An abort may wait for the host's other ranks to make theirs, which with no kernels is no matter.
 */
static const double CLOSING_SECONDS = 0.5;
/* An aborted kernel may feed rubbish to the others, so their watchdogs must hear of it first. */
static const double WARNING_SECONDS = 3 * GWI_WATCH_SECONDS;

enum { OPENING, WATCHING, ABORTING, ABORTED, LEFT_BEHIND };

struct gwi_watchdog {
    gw_group *group;
    const gwi_device *device;
    gwi_stream stream;
    gwi_nccl_id id;
    int rank, ranks;
    gwi_nccl *nccl;
    gwi_error opening; /* its outcome */

    _Atomic uint64_t launches, confirmed;
    gwi_pinned *pinned; /* a gwi_launch_progress */
    gwi_block outputs;  /* scratch, of a launch */
    gwi_eventcount eventcount;
    pthread_t thread;
    atomic_int state;
    atomic_bool stopping;
    gwi_watchdog *next;
};

static gwi_watchdog *all_open;
static pid_t process; /* that they belong to */
static pthread_mutex_t all_open_lock = PTHREAD_MUTEX_INITIALIZER;

static gwi_launch_progress *progress_of(const gwi_watchdog *self) {
    return (gwi_launch_progress *)self->pinned->data;
}

static bool is_idle(const gwi_watchdog *self) {
    return self->launches == gwi_launches_read(&progress_of(self)->finished);
}

/* ---- The deadline --------------------------------------------------------------------------- */

typedef struct {
    double since, looked_at, gone_at;
    int gone; /* the job's rank */
    bool has_died;
} stall;

/* It asks the lanes, since the members' `gone_at` belong to the thread that runs a collective. */
static void look_for_gone(const gw_group *group, stall *wait, double now) {
    wait->looked_at = now;
    GWI_EACH_PEER (group, rank) {
        gwi_lane *lane = group->members[rank].lane;
        if (!group->members[rank].is_contact)
            continue;
        const bool has_left = lane->ops->notice(lane);
        if (!wait->has_died && (has_left || lane->ops->is_lost(lane)))
            *wait = (stall){wait->since, now, now, group->members[rank].job_rank, !has_left};
    }
}

/* A rank that has left in good order has finished its part, so only the deadline blames it. */
static gw_status check_deadline(gw_group *group, stall *wait) {
    const gw_context *context = group->context;
    const double now = gwi_now();
    GWI_TRY(gwi_group_check(group));
    if (wait->since == 0)
        wait->since = wait->looked_at = now;
    if (now - wait->looked_at >= GWI_WATCH_SECONDS)
        look_for_gone(group, wait, now);
    const bool late = now - wait->since >= context->timeout;
    if (wait->gone_at != 0 && (late || (wait->has_died && now - wait->gone_at >= GRACE_SECONDS)))
        return GWI_FAIL(GW_ERROR_PEER, "rank %d died or left while rank %d needed it in NCCL",
                        wait->gone, context->link.rank);
    if (late)
        return GWI_FAIL(GW_ERROR_TIMEOUT,
                        "rank %d waited %g s for NCCL: a rank or its GPU has stalled",
                        context->link.rank, context->timeout);
    return GW_OK;
}

/* ---- The thread ----------------------------------------------------------------------------- */

/*
 * It never asks CUDA. A thread that waits for the whole GPU may hold a lock of the driver's, and
 * even a query would then wait for the kernel that only this thread can end.
 */
static gw_status watch_launches(gwi_watchdog *self) {
    gwi_launch_progress *progress = progress_of(self);
    stall wait = {0};
    for (uint64_t seen = 0; !self->stopping;) {
        const uint64_t finished = gwi_launches_read(&progress->finished);
        if (finished != seen) {
            GWI_TRY(gwi_group_check(self->group));
            gwi_launches_verify(progress, seen = finished);
            wait = (stall){0};
        }
        if (finished == self->launches) {
            const uint32_t ticket = gwi_eventcount_prepare(&self->eventcount);
            if (finished == self->launches && !self->stopping)
                gwi_eventcount_wait(&self->eventcount, ticket, -1);
        } else {
            GWI_TRY(gwi_nccl_check(self->nccl));
            GWI_TRY(check_deadline(self->group, &wait));
            /* Not on the event count, so that launches which keep coming wake nobody. */
            gwi_sleep(GWI_WATCH_SECONDS);
        }
    }
    return GW_OK;
}

static void watch(gwi_watchdog *self) {
    const gw_status status = watch_launches(self);
    gwi_launch_progress *progress = progress_of(self);
    if (status == GW_OK && is_idle(self))
        return;
    const uint64_t finished = gwi_launches_read(&progress->finished);
    __atomic_store_n(&progress->valid, finished, __ATOMIC_RELEASE);
    if (status != GW_OK)
        (void)gwi_group_fail(self->group, status);
    gwi_sleep(WARNING_SECONDS);
}

static gw_status open_nccl(gwi_watchdog *self) {
    GWI_TRY(self->device->ops->select(self->device->index));
    return gwi_nccl_open(self->device->ops, self->stream, &self->id, self->rank, self->ranks,
                         &self->nccl);
}

/* Opening cannot be cut short, and one abort may wait for another's kernel: so each has a thread.
 */
static void serve(void *user) {
    gwi_watchdog *self = user;
    gwi_error_save(&self->opening, open_nccl(self));
    const bool is_wanted = atomic_compare_exchange_strong(&self->state, &(int){OPENING}, WATCHING);
    if (is_wanted && self->opening.status == GW_OK)
        watch(self);
    self->state = ABORTING;
    if (self->nccl)
        gwi_nccl_abort(self->nccl);
    self->state = ABORTED;
}

/* ---- The end of a job ----------------------------------------------------------------------- */

static bool any_is_busy(const gw_context *context) {
    GWI_SCOPED_LOCK(&all_open_lock);
    for (const gwi_watchdog *each = all_open; each; each = each->next)
        if ((!context || each->group->context == context) && each->state == WATCHING &&
            gwi_launches_read(&progress_of(each)->finished) < each->confirmed)
            return true;
    return false;
}

void gwi_watchdogs_await(const gw_context *context) {
    for (const double since = gwi_now(); any_is_busy(context);) {
        gwi_device_pause(gwi_now() - since);
        if (context)
            gwi_group_poll_interrupt(context->world, since);
    }
}

/* A host may be steps ahead of its GPU, which the other ranks still need. */
static void await_at_exit(void) {
    if (process == getpid())
        gwi_watchdogs_await(NULL);
}

static void enlist(gwi_watchdog *self) {
    GWI_SCOPED_LOCK(&all_open_lock);
    /* CUDA has started by now, so its own handler runs after this one. */
    if (!process && atexit(await_at_exit) == 0)
        process = getpid();
    self->next = all_open;
    all_open = self;
}

/* ---- For the communicator ------------------------------------------------------------------- */

static gw_status await_opening(gwi_watchdog *self) {
    for (stall wait = {0}; self->state == OPENING;) {
        GWI_TRY(check_deadline(self->group, &wait));
        gwi_device_pause(gwi_now() - wait.since);
        gwi_group_poll_interrupt(self->group, wait.since);
    }
    return self->opening.status == GW_OK ? GW_OK : gwi_error_raise(&self->opening);
}

static gw_status start(gwi_watchdog *self) {
    gw_group *group = self->group;
    GWI_TRY(gwi_pinned_take(self->device, sizeof(gwi_launch_progress), "an NCCL communicator",
                            &self->pinned));
    *progress_of(self) = (gwi_launch_progress){.valid = UINT64_MAX};
    if (group->rank == 0)
        GWI_TRY(gwi_nccl_make_id(&self->id));
    const gwi_operand bytes = gwi_operand_of(group, self->id.bytes, sizeof self->id, 1);
    GWI_TRY(gwi_ring_broadcast(group, &(gwi_op){.operands = &bytes, .count = 1, .root = 0}));
    return gwi_thread_start(&self->thread, "gw-nccl", serve, self);
}

gw_status gwi_watchdog_open(gw_group *group, const gwi_device *device, gwi_stream stream,
                            gwi_watchdog **watchdog) {
    gwi_watchdog *made = gwi_allocate(1, sizeof *made, "an NCCL communicator");
    if (!made)
        return GW_ERROR_MEMORY;
    *made = (gwi_watchdog){.group = group,
                           .device = device,
                           .stream = stream,
                           .rank = group->rank,
                           .ranks = group->size};
    const gw_status status = start(made);
    if (status != GW_OK) {
        gwi_pinned_give_back(made->pinned);
        free(made);
        return status;
    }
    *watchdog = made;
    enlist(made);
    return await_opening(made);
}

static gwi_output output_of(const gwi_watchdog *self, const gwi_nccl_call *call) {
    const bool only_sends = call->kind == GWI_NCCL_SEND ||
                            (call->kind == GWI_NCCL_BROADCAST && call->rank == self->rank);
    const size_t parts = only_sends                          ? 0
                         : call->kind == GWI_NCCL_ALL_GATHER ? (size_t)self->ranks
                                                             : 1;
    return (gwi_output){call->output, parts * call->count * gwi_dtype_size(call->dtype)};
}

gw_status gwi_watchdog_launch(gwi_watchdog *self, const gwi_nccl_call *calls, size_t count) {
    GWI_TRY(gwi_group_status(self->group));
    GWI_TRY(gwi_block_reserve(&self->outputs, count, sizeof(gwi_output), "calls to NCCL"));
    gwi_output *outputs = self->outputs.data;
    for (size_t i = 0; i < count; i++)
        outputs[i] = output_of(self, &calls[i]);
    /* First, since the launch itself may wait for a connection. */
    self->launches++;
    gwi_eventcount_notify(&self->eventcount);
    const gw_status status = gwi_nccl_launch(self->nccl, calls, count);
    if (status != GW_OK)
        return gwi_group_fail(self->group, status);
    return self->device->ops->end_launch(self->stream, gwi_watchdog_mark(self), outputs, count);
}

gwi_launch_mark gwi_watchdog_mark(const gwi_watchdog *self) {
    return (gwi_launch_mark){progress_of(self), self->launches};
}

void gwi_watchdog_confirm(gwi_watchdog *self) {
    self->confirmed = self->launches;
}

void gwi_watchdog_abort(gwi_watchdog *self) {
    self->stopping = true;
    gwi_eventcount_notify(&self->eventcount);
}

static void unlist(const gwi_watchdog *self) {
    GWI_SCOPED_LOCK(&all_open_lock);
    gwi_watchdog **link = &all_open;
    while (*link != self)
        link = &(*link)->next;
    *link = self->next;
}

/* Until the thread is ABORTING, it may use the group. */
static bool await_abort(gwi_watchdog *self, double seconds) {
    /* An opening that has failed on another rank is about to return here too. */
    for (const double since = gwi_now(); self->state == OPENING && gwi_now() - since < seconds;)
        gwi_device_pause(gwi_now() - since);
    if (atomic_compare_exchange_strong(&self->state, &(int){OPENING}, LEFT_BEHIND))
        return false;
    for (const double since = gwi_now(); self->state == WATCHING;)
        gwi_device_pause(gwi_now() - since);
    for (const double since = gwi_now(); self->state != ABORTED && gwi_now() - since < seconds;)
        gwi_device_pause(gwi_now() - since);
    return self->state == ABORTED;
}

bool gwi_watchdog_close(gwi_watchdog *self) {
    const bool was_idle = is_idle(self);
    unlist(self);
    gwi_block_free(&self->outputs);
    gwi_watchdog_abort(self);
    if (!await_abort(self, was_idle ? CLOSING_SECONDS : ABORT_SECONDS)) {
        gwi_log("NCCL has not returned yet, and is left to its thread");
        pthread_detach(self->thread);
        return was_idle;
    }
    pthread_join(self->thread, NULL);
    gwi_nccl_free(self->nccl);
    /* A step that is still queued reads it, and the default stream is behind every step. */
    if (gwi_device_order(self->device, self->stream, gwi_default_stream(self->device)) == GW_OK &&
        self->device->ops->record(gwi_default_stream(self->device), self->pinned->event) == GW_OK)
        gwi_pinned_give_back(self->pinned);
    free(self);
    return true;
}
