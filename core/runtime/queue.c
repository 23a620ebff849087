#include "core/runtime/queue.h"

#include "core/base/trace.h"
#include "core/runtime/wait.h"

#include <sched.h>

enum { QUEUED, ABANDONED, DONE };

/* The longest that work can lie still because its queue's thread is dozing. */
static const double DOZE_SECONDS = 300e-6;
/* How often the thread looks for a dead peer, if nobody is waiting for the work. */
static const double IDLE_SECONDS = 1;

void gwi_queue_init(gwi_queue *queue, gw_group *group) {
    queue->group = group;
    pthread_mutex_init(&queue->lock, NULL);
}

static gwi_eventcount *link_eventcount(const gwi_queue *queue) {
    return gwi_link_eventcount(&queue->group->context->link);
}

/* Wakes all who wait for the queue's work, on either bell. */
static void ring(const gwi_queue *queue) {
    gwi_eventcount_notify(link_eventcount(queue));
    if (queue->lane_eventcount)
        gwi_eventcount_notify(queue->lane_eventcount);
}

/* A caller drives both directions of a channel, so it must hear of what either waits for. */
static void pause_for(gwi_queue *queue, gwi_wait *wait, double spin, double longest) {
    if (queue->lane_eventcount && !queue->off_lane && !queue->other_way->off_lane)
        gwi_wait_pause_on(wait, queue->group, queue->lane_eventcount, spin, longest);
    else
        gwi_wait_pause(wait, queue->group, spin, longest);
}

static void trace(gwi_queue *queue, const gwi_work *work) {
    gwi_text name = {0}, row = {0};
    work->describe(work, &name, &row);
    if (!queue->trace_row)
        queue->trace_row = gwi_trace_add_row(row.data);
    gwi_trace_span(queue->trace_row, name.data, queue->head_since,
                   work->failed ? queue->group->failure.message : NULL);
    queue->head_since = 0;
    /* A launcher may be about to kill this rank. */
    if (work->failed)
        gwi_trace_flush();
}

static void complete(gwi_queue *queue, gwi_work *work, gw_status status) {
    work->failed = status != GW_OK;
    if (work->failed)
        (void)gwi_group_fail(queue->group, status);
    gw_context *context = queue->group->context;
    gwi_last_operation_set_awaited(context->last_operation, -1);
    if (context->tracing && work->describe)
        trace(queue, work);
    if (work->end)
        work->end(work);
    pthread_mutex_lock(&queue->lock);
    queue->head = work->next;
    pthread_mutex_unlock(&queue->lock);
    /* Unless it was abandoned, the work may be freed from here on. */
    if (atomic_exchange(&work->state, DONE) == ABANDONED)
        gwi_object_destroy_later(work->holder);
}

static void stop_driving(gwi_queue *queue, bool changed) {
    queue->driven = false;
    /* A thread that was turned away may have gone to sleep, and missed what it was woken for. */
    if ((queue->contended && atomic_exchange(&queue->contended, false)) || changed)
        ring(queue);
}

/* Returns whether a wait that sleeps on the lane's bell must now move to the link's. */
static bool leaves_lane(gwi_queue *queue, gwi_progress progress) {
    const bool off_lane = progress == GWI_WAITING;
    if (!queue->lane_eventcount || queue->off_lane == off_lane)
        return false;
    queue->off_lane = off_lane;
    return off_lane;
}

/* Takes the first work as far as it goes, unless another thread is doing so. */
static gwi_progress drive(gwi_queue *queue, bool may_block) {
    gwi_progress progress = GWI_WAITING;
    if (atomic_exchange(&queue->driven, true)) {
        queue->contended = true;
        if (atomic_exchange(&queue->driven, true))
            return progress;
    }
    gwi_work *work = queue->head;
    bool changed = false;
    if (work) {
        if (queue->group->context->tracing && work->describe && queue->head_since == 0)
            queue->head_since = gwi_now();
        gw_status status =
            queue->group->failed ? gwi_group_status(queue->group) : work->poll(work, &progress);
        if (status == GW_OK && progress == GWI_RUNNABLE && may_block) {
            queue->running = true;
            status = work->run(work);
            queue->running = false;
            progress = GWI_FINISHED;
        }
        if (status != GW_OK || progress == GWI_FINISHED) {
            complete(queue, work, status);
            progress = GWI_FINISHED;
        }
        changed = leaves_lane(queue, progress) || progress == GWI_FINISHED;
    }
    stop_driving(queue, changed);
    return progress;
}

bool gwi_queue_hold(gwi_queue *queue, const gwi_work *work) {
    while (work->state != DONE) {
        if (atomic_exchange(&queue->driven, true))
            sched_yield();
        else if (work->state == DONE)
            stop_driving(queue, false);
        else
            return true;
    }
    return false;
}

void gwi_queue_let_go(gwi_queue *queue) {
    stop_driving(queue, false);
}

static bool needs_thread(gwi_queue *queue) {
    return queue->head && !queue->callers && !queue->helpers;
}

static void wake_thread(gwi_queue *queue) {
    if (needs_thread(queue))
        gwi_eventcount_notify(&queue->eventcount);
}

/*
 * Waking this thread costs more than a small message does, and is wasted on a caller that goes on
 * to wait. So while messages keep coming, it looks in at intervals and leaves its bell unarmed.
 */
static void rest(gwi_queue *queue, unsigned *seen) {
    const unsigned added = atomic_load_explicit(&queue->added, memory_order_relaxed);
    if (queue->polls_only && added != *seen) {
        *seen = added;
        gwi_sleep(DOZE_SECONDS);
        return;
    }
    const uint32_t ticket = gwi_eventcount_prepare(&queue->eventcount);
    if (!needs_thread(queue) && !queue->stopping)
        gwi_eventcount_wait(&queue->eventcount, ticket, -1);
}

static bool got_further(gwi_progress progress) {
    return progress == GWI_MOVED || progress == GWI_FINISHED;
}

static void serve(void *user) {
    gwi_queue *queue = user;
    gwi_wait wait = {0};
    unsigned seen = 0;
    while (!queue->stopping) {
        if (!needs_thread(queue)) {
            rest(queue, &seen);
            wait = (gwi_wait){0};
            continue;
        }
        const gwi_progress progress = drive(queue, true);
        if (got_further(progress))
            wait = (gwi_wait){0};
        else if (!queue->stopping)
            pause_for(queue, &wait, GWI_SPIN_BACKGROUND,
                      progress == GWI_IDLE ? IDLE_SECONDS : GWI_WATCH_SECONDS);
    }
}

gw_status gwi_queue_prepare(gwi_queue *queue) {
    if (queue->started)
        return GW_OK;
    pthread_mutex_lock(&queue->lock);
    const gw_status status =
        queue->started ? GW_OK : gwi_thread_start(&queue->thread, "gw-queue", serve, queue);
    queue->started = status == GW_OK;
    pthread_mutex_unlock(&queue->lock);
    return status;
}

void gwi_queue_stop(gwi_queue *queue) {
    if (!queue->started)
        return;
    queue->stopping = true;
    gwi_eventcount_notify(&queue->eventcount);
    ring(queue);
    pthread_join(queue->thread, NULL);
}

void gwi_queue_add(gwi_queue *queue, gwi_work *work) {
    work->next = NULL;
    atomic_store_explicit(&work->state, QUEUED, memory_order_relaxed);
    pthread_mutex_lock(&queue->lock);
    if (queue->head)
        queue->tail->next = work;
    else
        queue->head = work;
    queue->tail = work;
    atomic_fetch_add_explicit(&queue->added, 1, memory_order_relaxed);
    pthread_mutex_unlock(&queue->lock);
}

void gwi_queue_start(gwi_queue *queue, gwi_work *work) {
    gwi_queue_add(queue, work);
    if (drive(queue, false) != GWI_POSTED || queue->head != work)
        wake_thread(queue);
}

/* A reply cannot come before the send is out, and its thread would have to share this core. */
static bool help(gwi_queue *other_way) {
    return other_way && other_way->head && !other_way->callers &&
           got_further(drive(other_way, false));
}

static void drive_until_done(gwi_queue *queue, gwi_work *work, double timeout) {
    /* Running work cannot be left halfway, so a caller with a timeout leaves that to the thread. */
    const bool may_block = timeout < 0;
    const double until = may_block ? 0 : gwi_now() + timeout;
    for (gwi_wait wait = {0}; work->state != DONE;) {
        const gwi_progress progress = drive(queue, may_block);
        if (progress == GWI_FINISHED) {
            wait = (gwi_wait){0};
            continue;
        }
        const double left = may_block ? GWI_WATCH_SECONDS : until - gwi_now();
        if (left <= 0 || work->state == DONE)
            break;
        if (help(queue->other_way) || progress == GWI_MOVED) {
            wait = (gwi_wait){0};
            continue;
        }
        if (progress == GWI_RUNNABLE)
            wake_thread(queue);
        /* The thread that runs the work needs the core more than this one. */
        const bool idle = progress == GWI_RUNNABLE || queue->running;
        pause_for(queue, &wait, idle ? 0 : GWI_SPIN_CALLER, GWI_MIN(left, GWI_WATCH_SECONDS));
    }
}

gw_status gwi_queue_wait(gwi_queue *queue, gwi_work *work, double timeout) {
    if (work->state != DONE) {
        const bool drives = timeout < 0 || queue->polls_only;
        gwi_queue *other_way = queue->other_way;
        queue->callers += drives;
        if (other_way)
            other_way->helpers++;
        drive_until_done(queue, work, timeout);
        queue->callers -= drives;
        if (other_way && --other_way->helpers == 0)
            wake_thread(other_way);
    }
    wake_thread(queue);
    if (work->state != DONE)
        return GW_PENDING;
    return work->failed ? gwi_error_raise(&queue->group->failure) : GW_OK;
}

bool gwi_queue_is_awaited(const gwi_queue *queue) {
    return queue->callers || queue->head->state == ABANDONED;
}

bool gwi_queue_abandon(gwi_queue *queue, gwi_work *work) {
    if (work->state == DONE)
        return false;
    /* First, because once the work is abandoned its queue may go at any time. */
    wake_thread(queue);
    int expected = QUEUED;
    return atomic_compare_exchange_strong(&work->state, &expected, ABANDONED);
}
