#include "core/runtime/queue.h"

#include "core/runtime/wait.h"

#include <sched.h>

enum { QUEUED, ABANDONED, DONE };

static void wake_waiters(const gwi_queue *queue) {
    gwi_eventcount_notify(gwi_link_eventcount(&queue->group->context->link));
}

static void trace(gwi_queue *queue, const gwi_work *work) {
    gwi_text name = {0}, row = {0};
    work->describe(work, &name, &row);
    if (!queue->trace_row)
        queue->trace_row = gwi_trace_add_row(row.data);
    gwi_trace_waiting_span(queue->trace_row, name.data, queue->head_since,
                           work->failed ? queue->group->failure.message : NULL, work->waited);
    queue->head_since = 0;
    /* A launcher may be about to kill this rank. */
    if (work->failed)
        gwi_trace_flush();
}

static void complete(gwi_queue *queue, gwi_work *work) {
    gw_context *context = queue->group->context;
    /* A rank that has given up still points others, whose deadlines follow, to the cause. */
    if (!work->failed || queue->group->failure.status != GW_ERROR_TIMEOUT)
        gwi_last_operation_end(context);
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

void gwi_queue_let_go(gwi_queue *queue) {
    queue->driven = false;
    /* A thread that was turned away may have gone to sleep, and missed what it was woken for. */
    if (queue->contended && atomic_exchange(&queue->contended, false))
        wake_waiters(queue);
}

static gwi_progress advance(gwi_queue *queue, gwi_work *work, bool may_block) {
    gw_group *group = queue->group;
    if (work->on_caller && !pthread_equal(work->caller, pthread_self()))
        return GWI_WAITING;
    if (group->context->tracing && work->describe && queue->head_since == 0)
        queue->head_since = gwi_now();
    gwi_progress progress = work->poll ? GWI_WAITING : GWI_RUNNABLE;
    gw_status status = group->failed ? gwi_group_status(group) : GW_OK;
    if (status == GW_OK && work->poll)
        status = work->poll(work, &progress);
    if (status == GW_OK && progress == GWI_RUNNABLE && may_block) {
        queue->running = true;
        status = work->run(work);
        queue->running = false;
        progress = GWI_FINISHED;
    }
    if (status == GW_OK)
        return progress;
    if (!work->failed)
        (void)gwi_group_fail(group, status);
    work->failed = true;
    return work->is_in_use && work->is_in_use(work) ? GWI_WAITING : GWI_FINISHED;
}

gwi_progress gwi_queue_drive(gwi_queue *queue, bool may_block) {
    if (atomic_exchange(&queue->driven, true)) {
        queue->contended = true;
        if (atomic_exchange(&queue->driven, true))
            return GWI_WAITING;
    }
    gwi_work *work = queue->head;
    const gwi_progress progress = work ? advance(queue, work, may_block) : GWI_WAITING;
    if (progress == GWI_FINISHED)
        complete(queue, work);
    gwi_queue_let_go(queue);
    if (progress == GWI_FINISHED)
        wake_waiters(queue);
    return progress;
}

bool gwi_queue_hold(gwi_queue *queue, const gwi_work *work) {
    while (work->state != DONE) {
        if (atomic_exchange(&queue->driven, true))
            sched_yield();
        else if (work->state == DONE)
            gwi_queue_let_go(queue);
        else
            return true;
    }
    return false;
}

void gwi_queue_add(gwi_queue *queue, gwi_work *work) {
    work->next = NULL;
    work->failed = false;
    work->caller = pthread_self();
    atomic_store_explicit(&work->state, QUEUED, memory_order_relaxed);
    GWI_SCOPED_LOCK(&queue->lock);
    if (queue->head)
        queue->tail->next = work;
    else
        queue->head = work;
    queue->tail = work;
}

void gwi_queue_start(gwi_queue *queue, gwi_work *work) {
    gwi_queue_add(queue, work);
    if (gwi_queue_drive(queue, false) != GWI_POSTED || queue->head != work)
        queue->ops->wake_thread(queue);
}

static void drive_until_done(gwi_queue *queue, gwi_work *work, double timeout) {
    /* Running work cannot be left halfway, so a caller with a timeout leaves that to the thread. */
    const bool may_block = timeout < 0, can_finish = may_block || !work->run;
    const double until = may_block ? 0 : gwi_now() + timeout;
    queue->callers += can_finish;
    gwi_wait wait = {0};
    for (double left = GWI_WATCH_SECONDS; left > 0 && work->state != DONE;) {
        const gwi_progress progress = gwi_queue_drive(queue, may_block);
        if (progress == GWI_FINISHED) {
            wait = (gwi_wait){0};
        } else if (work->state != DONE) {
            left = may_block ? left : until - gwi_now();
            queue->ops->pause(queue, progress, &wait, GWI_MIN(left, GWI_WATCH_SECONDS));
        }
    }
    queue->callers -= can_finish;
    if (queue->ops->leave)
        queue->ops->leave(queue);
}

gw_status gwi_queue_wait(gwi_queue *queue, gwi_work *work, double timeout) {
    if (work->state != DONE)
        drive_until_done(queue, work, timeout);
    queue->ops->wake_thread(queue);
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
    queue->ops->wake_thread(queue);
    int expected = QUEUED;
    return atomic_compare_exchange_strong(&work->state, &expected, ABANDONED);
}

/* ---- A queue's own thread, on which work may block ------------------------------------------ */

static void serve(void *user) {
    gwi_queue *queue = user;
    for (gwi_wait wait = {0}; !queue->stopping;) {
        if (!gwi_queue_is_unattended(queue)) {
            const uint32_t ticket = gwi_eventcount_prepare(&queue->eventcount);
            if (!gwi_queue_is_unattended(queue) && !queue->stopping)
                gwi_eventcount_wait(&queue->eventcount, ticket, -1);
        } else if (gwi_queue_drive(queue, true) < GWI_MOVED && !queue->stopping) {
            gwi_wait_pause(&wait, queue->group, GWI_SPIN_BACKGROUND, GWI_WATCH_SECONDS);
            continue;
        }
        wait = (gwi_wait){0};
    }
}

static gw_status start_thread(gwi_queue *queue) {
    if (queue->started)
        return GW_OK;
    GWI_SCOPED_LOCK(&queue->lock);
    if (!queue->started)
        GWI_TRY(gwi_thread_start(&queue->thread, "gw-queue", serve, queue));
    queue->started = true;
    return GW_OK;
}

static void wake_thread(gwi_queue *queue) {
    if (gwi_queue_is_unattended(queue))
        gwi_eventcount_notify(&queue->eventcount);
}

static void pause_caller(gwi_queue *queue, gwi_progress progress, gwi_wait *wait, double longest) {
    if (progress == GWI_RUNNABLE)
        wake_thread(queue);
    /* The thread that runs the work needs the core more than this one. */
    const bool idle = progress == GWI_RUNNABLE || queue->running;
    if (longest > 0)
        gwi_wait_pause(wait, queue->group, idle ? 0 : GWI_SPIN_CALLER, longest);
}

void gwi_queue_init(gwi_queue *queue, gw_group *group) {
    static const gwi_queue_ops ops = {start_thread, wake_thread, pause_caller, NULL};
    queue->group = group;
    queue->ops = &ops;
    pthread_mutex_init(&queue->lock, NULL);
}

void gwi_queue_stop(gwi_queue *queue) {
    if (!queue->started)
        return;
    queue->stopping = true;
    gwi_eventcount_notify(&queue->eventcount);
    wake_waiters(queue);
    pthread_join(queue->thread, NULL);
}
