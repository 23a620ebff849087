/*
 * Work runs in order, driven by whichever thread gets there first. A caller that waits drives it
 * itself, so a blocking call never changes thread. The queue's own thread drives what nobody is
 * waiting for, which is how communication overlaps with computing.
 */
#ifndef GWI_RUNTIME_QUEUE_H
#define GWI_RUNTIME_QUEUE_H

#include "core/base/eventcount.h"
#include "core/base/object.h"
#include "core/base/text.h"

typedef enum {
    GWI_WAITING,  /* for another rank: poll again */
    GWI_ON_LANE,  /* the same, and only for what rings the queue's `lane_eventcount` */
    GWI_IDLE,     /* on the lane, and no deadline is running */
    GWI_POSTED,   /* waiting, but the other ranks can finish without more from this one */
    GWI_MOVED,    /* got further, but is not done: poll again at once */
    GWI_RUNNABLE, /* all ranks are here: call run */
    GWI_FINISHED
} gwi_progress;

typedef struct gwi_work gwi_work;

/* A failure of either function fails the queue's group, on every rank. */
struct gwi_work {
    gw_status (*poll)(gwi_work *work, gwi_progress *progress); /* never blocks */
    gw_status (*run)(gwi_work *work); /* may block, and finishes the work */
    void (*end)(gwi_work *work);      /* may be null; called last, with `failed` set */
    /* For the trace, which leaves the work out if this is null. `row` names its queue. */
    void (*describe)(const gwi_work *work, gwi_text *name, gwi_text *row);
    gwi_work *next;
    gwi_object *holder; /* its request: destroyed after completion, if that was released first */
    atomic_int state;
    bool failed;
};

typedef struct gwi_queue {
    gw_group *group;
    pthread_mutex_t lock; /* for the list and for starting the thread */
    _Atomic(gwi_work *) head;
    gwi_work *tail;
    atomic_bool driven, contended, running, stopping, started;
    atomic_int callers; /* that are waiting and can run work */
    bool polls_only;    /* no work has a `run`, so a caller with a timeout can do all of it */
    struct gwi_queue *other_way; /* of a channel: whoever waits for one direction drives both */
    atomic_int helpers;          /* callers that are waiting for the other way */
    /* Of a channel: its waits sleep on this where they can, so other traffic does not wake them. */
    gwi_eventcount *lane_eventcount;
    atomic_bool off_lane; /* the first work waits for something else, such as a device */
    atomic_uint added;    /* works so far */
    int trace_row;
    double head_since; /* when the first work was first driven, if there is a trace; else 0 */
    gwi_eventcount eventcount;
    pthread_t thread;
} gwi_queue;

void gwi_queue_init(gwi_queue *queue, gw_group *group);
/* The queue must be empty. */
void gwi_queue_stop(gwi_queue *queue);

/* Starts the queue's thread. Must have succeeded before gwi_queue_start() is used. */
gw_status gwi_queue_prepare(gwi_queue *queue);
/* Adds work that then goes on by itself. */
void gwi_queue_start(gwi_queue *queue, gwi_work *work);
/* Adds work that the caller will wait for next, or that comes before such work. */
void gwi_queue_add(gwi_queue *queue, gwi_work *work);

/* The work's status, or GW_PENDING after `timeout` seconds unless that is negative. */
gw_status gwi_queue_wait(gwi_queue *queue, gwi_work *work, double timeout);

/*
 * Keeps other threads from driving a `polls_only` queue, so that `work` can be changed. If the work
 * is done, it returns false and holds nothing.
 */
bool gwi_queue_hold(gwi_queue *queue, const gwi_work *work);
void gwi_queue_let_go(gwi_queue *queue);

/* For a poll function of a `polls_only` queue: whether a caller waits for it, or never will. */
bool gwi_queue_is_awaited(const gwi_queue *queue);

/* Returns false if the work is done. Otherwise its holder will be destroyed after it is. */
bool gwi_queue_abandon(gwi_queue *queue, gwi_work *work);

#endif
