/*
 * Work runs in order, driven by whichever thread gets there first. A caller that waits drives it
 * itself, so a blocking call never changes thread. A thread of the library's drives what nobody is
 * waiting for, which is how communication overlaps with computing.
 */
#pragma once

#include "core/base/eventcount.h"
#include "core/base/object.h"
#include "core/base/text.h"
#include "core/base/trace.h"
#include "core/runtime/completion.h"

/* What a poll found, from the least urgent to the most. */
typedef enum {
    GWI_IDLE,     /* waiting for its channel's lane alone, with no deadline running */
    GWI_ON_LANE,  /* the same, with a deadline running */
    GWI_WAITING,  /* for anything that another rank or thread may do */
    GWI_POSTED,   /* waiting, but the other ranks can finish without more from this one */
    GWI_RUNNABLE, /* all ranks are here: call run */
    GWI_MOVED,    /* got further, but is not done: poll again at once */
    GWI_FINISHED
} gwi_progress;

typedef struct gwi_work gwi_work;
typedef struct gwi_queue gwi_queue;
struct gwi_wait;

/* A failure of `poll` or `run` fails the queue's group, on every rank. Any may be null. */
struct gwi_work {
    gw_status (*poll)(gwi_work *work, gwi_progress *progress); /* never blocks; null: runnable */
    gw_status (*run)(gwi_work *work);  /* may block, and finishes the work */
    bool (*is_in_use)(gwi_work *work); /* by another thread, so that it cannot end in failure yet */
    void (*end)(gwi_work *work);       /* called last, with `failed` set */
    /* For the trace, which leaves the work out if this is null. `row` names its queue. */
    void (*describe)(const gwi_work *work, gwi_text *name, gwi_text *row);
    /* Only the thread that submits it may drive it, so that it launches NCCL in program order. */
    bool on_caller;
    pthread_t caller;
    gwi_completion completion; /* of what it has left queued on a device, once it is done */
    gwi_waited waited;         /* for other ranks to arrive */
    gwi_work *next;
    gwi_object *holder; /* its request: destroyed after completion, if that was released first */
    atomic_int state;
    bool failed;
};

/* Which thread drives the work that nobody waits for. By default the queue has one of its own. */
typedef struct {
    gw_status (*start_thread)(gwi_queue *queue); /* unless it is running */
    void (*wake_thread)(gwi_queue *queue);       /* if there is such work */
    /* What a caller does after a poll that found `progress`. It may sleep if `longest` > 0. */
    void (*pause)(gwi_queue *queue, gwi_progress progress, struct gwi_wait *wait, double longest);
    void (*leave)(gwi_queue *queue); /* when a caller stops waiting; may be null */
} gwi_queue_ops;

struct gwi_queue {
    gw_group *group;
    const gwi_queue_ops *ops;
    pthread_mutex_t lock; /* for the list and for starting the thread */
    _Atomic(gwi_work *) head;
    gwi_work *tail;
    atomic_bool driven, contended; /* a thread is driving it; another has tried to meanwhile */
    atomic_int callers;            /* that are waiting and can finish the work */
    int trace_row;
    double head_since; /* when the first work was first driven, if there is a trace; else 0 */

    /* Its own thread. */
    pthread_t thread;
    atomic_bool started, running, stopping;
    gwi_eventcount eventcount;
};

void gwi_queue_init(gwi_queue *queue, gw_group *group);
/* Ends its own thread. The queue must be empty. */
void gwi_queue_stop(gwi_queue *queue);

/* Must have succeeded before gwi_queue_start() is used. */
static inline gw_status gwi_queue_prepare(gwi_queue *queue) {
    return queue->ops->start_thread(queue);
}

/* Adds work that then goes on by itself. */
void gwi_queue_start(gwi_queue *queue, gwi_work *work);
/* Adds work that the caller will wait for next, or that comes before such work. */
void gwi_queue_add(gwi_queue *queue, gwi_work *work);

/* The work's status, or GW_PENDING after `timeout` seconds unless that is negative. */
gw_status gwi_queue_wait(gwi_queue *queue, gwi_work *work, double timeout);

/* Takes the first work as far as it goes. If another thread is doing so, it is GWI_WAITING. */
gwi_progress gwi_queue_drive(gwi_queue *queue, bool may_block);

static inline bool gwi_queue_is_unattended(const gwi_queue *queue) {
    return queue->head && !queue->callers;
}

/*
 * Keeps other threads from driving a queue whose work never blocks, so that `work` can be changed.
 * If the work is done, it returns false and holds nothing.
 */
bool gwi_queue_hold(gwi_queue *queue, const gwi_work *work);
void gwi_queue_let_go(gwi_queue *queue);

/* For a poll function: whether a caller waits for the work, or never will. */
bool gwi_queue_is_awaited(const gwi_queue *queue);

/* Returns false if the work is done. Otherwise its holder will be destroyed after it is. */
bool gwi_queue_abandon(gwi_queue *queue, gwi_work *work);
