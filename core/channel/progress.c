/*
 * Who drives a channel's transfers. A caller that waits for one direction drives both. Channels
 * that no caller waits for are driven by the progress thread, of which a context has one.
 */
#include "core/channel/channel.h"

#include <sched.h>

/* The longest that a new transfer can lie still because the thread is taking a nap. */
static const double NAP_SECONDS = 300e-6;
/* How often the thread looks for a dead peer, if no deadline is running. */
static const double IDLE_SECONDS = 1;

typedef struct gwi_progress_thread {
    gwi_object object;
    gw_context *context;
    pthread_rwlock_t lock; /* for `channels`; prefers writers, or a busy thread starves them */
    gw_channel *channels;  /* all that have had a request */
    int most_lanes;        /* on how many it can sleep at once */
    unsigned sleeps;       /* with more lanes than that, since anything moved */
    gwi_eventcount new_work, nap;    /* nobody notifies the second */
    atomic_bool was_asked, stopping; /* the first is set with each notice of new work */
    pthread_t thread;
} progress_thread;

static gw_channel *channel_of(const gwi_queue *queue) {
    return ((const gwi_direction *)queue)->channel;
}

/* The link's event count tells of all of this rank's traffic, and the lane's only of its own. */
static gwi_eventcount *link_eventcount(const gw_channel *channel) {
    return gwi_link_eventcount(&channel->pair->context->link);
}

static gwi_eventcount *lane_eventcount(const gw_channel *channel) {
    return channel->pair->members[channel->peer].lane->eventcount;
}

static bool has_callers(const gw_channel *channel) {
    return channel->sends.queue.callers || channel->receives.queue.callers;
}

static bool has_unattended_work(const gw_channel *channel) {
    return gwi_queue_is_unattended(&channel->sends.queue) ||
           gwi_queue_is_unattended(&channel->receives.queue);
}

/* Returns the more urgent of what it found and `progress`. */
static gwi_progress drive_if_unattended(gwi_queue *queue, gwi_progress progress) {
    const gwi_progress found =
        gwi_queue_is_unattended(queue) ? gwi_queue_drive(queue, false) : GWI_IDLE;
    return GWI_MAX(found, progress);
}

/* ---- The progress thread -------------------------------------------------------------------- */

/* One pass over the channels. */
typedef struct {
    gwi_progress progress; /* the most urgent */
    int channels;          /* that have work and no caller */
    bool polled;           /* some lane */
} pass;

/* If `entries` is not null, it gets a ticket for each lane, taken before the lane was polled. */
static pass drive_channels(progress_thread *self, gwi_ticket *entries) {
    const double now = gwi_now();
    pass found = {GWI_IDLE, 0, false};
    pthread_rwlock_rdlock(&self->lock);
    for (gw_channel *channel = self->channels; channel; channel = channel->next) {
        if (has_callers(channel) || !has_unattended_work(channel))
            continue;
        gwi_eventcount *lane = lane_eventcount(channel);
        const bool has_room = found.channels < self->most_lanes, takes_ticket = has_room && entries;
        /* An idle channel is not polled again while its ticket holds, or it would slow the rest. */
        if (!has_room || channel->ticket != *lane || now > channel->idle_until) {
            channel->ticket = takes_ticket ? gwi_eventcount_prepare(lane) : 0;
            gwi_progress progress = drive_if_unattended(&channel->sends.queue, GWI_IDLE);
            progress = drive_if_unattended(&channel->receives.queue, progress);
            channel->idle_until =
                takes_ticket && progress == GWI_IDLE ? now + GWI_WATCH_SECONDS : 0;
            found.progress = GWI_MAX(found.progress, progress);
            found.polled = true;
        }
        if (takes_ticket)
            entries[found.channels] = gwi_ticket_of(lane, channel->ticket);
        found.channels++;
    }
    pthread_rwlock_unlock(&self->lock);
    return found;
}

/*
 * The event count to sleep on besides the lanes. Waking this thread costs the waker more than a
 * small message does. So while wake-ups keep coming that may be for nothing, it is `nap`.
 */
static gwi_eventcount *choose_eventcount(progress_thread *self, pass found) {
    gwi_eventcount *any_traffic = gwi_link_eventcount(&self->context->link);
    if (found.progress == GWI_WAITING) /* for a GPU, or for the ranks of a partition */
        return any_traffic;
    /* After a few wake-ups in vain, the traffic is that of others: nap every second time. */
    if (found.channels > self->most_lanes)
        return ++self->sleeps > 4 && self->sleeps % 2 ? &self->nap : any_traffic;
    /* A caller that starts a request often goes on to wait for it. */
    return atomic_exchange(&self->was_asked, false) ? &self->nap : &self->new_work;
}

/* Takes tickets and makes one more pass, which it returns. It sleeps if that is like `before`. */
static pass try_to_sleep(progress_thread *self, pass before) {
    gwi_eventcount *eventcount = choose_eventcount(self, before);
    gwi_ticket entries[GWI_MOST_TICKETS];
    entries[0] = gwi_ticket_of(eventcount, gwi_eventcount_prepare(eventcount));
    const pass found = drive_channels(self, entries + 1);
    if (found.progress != before.progress || found.channels != before.channels || self->stopping)
        return found;
    double seconds = found.progress == GWI_IDLE ? IDLE_SECONDS : GWI_WATCH_SECONDS;
    if (eventcount == &self->nap)
        seconds = NAP_SECONDS;
    else if (!found.channels)
        seconds = -1;
    if (found.polled)
        gwi_link_hand_over(&self->context->link);
    gwi_eventcount_wait_any(entries, 1 + GWI_MIN(found.channels, self->most_lanes), seconds);
    return found;
}

static void serve(void *user) {
    progress_thread *self = user;
    for (double moved_at = 0; !self->stopping;) {
        pass found = drive_channels(self, NULL);
        if (found.progress < GWI_MOVED) {
            const double waited = gwi_now() - moved_at;
            if (!found.channels || waited >= GWI_SPIN_BACKGROUND)
                found = try_to_sleep(self, found);
            else if (self->context->crowded || waited > GWI_BUSY_SECONDS)
                sched_yield();
        }
        if (found.progress >= GWI_MOVED) {
            moved_at = gwi_now();
            self->sleeps = 0;
        }
    }
}

static void destroy(gwi_object *object) {
    progress_thread *self = (progress_thread *)object;
    self->stopping = true;
    gwi_eventcount_notify(&self->new_work);
    gwi_eventcount_notify(gwi_link_eventcount(&self->context->link));
    pthread_join(self->thread, NULL);
    free(self);
}

static gw_status create_thread_once(gw_context *context) {
    static const gwi_kind kind = {"progress thread", destroy};
    GWI_SCOPED_LOCK(&context->lock);
    if (context->progress_thread)
        return GW_OK;
    progress_thread *made = gwi_object_create(&kind, sizeof *made);
    if (!made)
        return GW_ERROR_MEMORY;
    made->context = context;
    made->lock = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
    made->most_lanes = gwi_eventcount_most_tickets() - 1;
    const gw_status status = gwi_thread_start(&made->thread, "gw-queue", serve, made);
    if (status == GW_OK)
        context->progress_thread = made;
    else
        free(made);
    return status;
}

/* ---- A channel's queues --------------------------------------------------------------------- */

static gw_status start_thread(gwi_queue *queue) {
    gw_channel *channel = channel_of(queue);
    if (channel->progress_thread)
        return GW_OK;
    gw_context *context = channel->pair->context;
    GWI_TRY(create_thread_once(context));
    progress_thread *thread = context->progress_thread;
    pthread_rwlock_wrlock(&thread->lock);
    if (!channel->progress_thread) {
        channel->next = thread->channels;
        thread->channels = channel;
        channel->progress_thread = thread;
    }
    pthread_rwlock_unlock(&thread->lock);
    return GW_OK;
}

/* The work may fall to a caller that waits for the other direction, asleep on the link or lane. */
static void wake_thread(gwi_queue *queue) {
    const gw_channel *channel = channel_of(queue);
    if (!has_unattended_work(channel))
        return;
    progress_thread *thread = channel->progress_thread;
    gwi_eventcount_notify(link_eventcount(channel));
    gwi_eventcount_notify(lane_eventcount(channel));
    if (thread && !has_callers(channel)) {
        thread->was_asked = true;
        gwi_eventcount_notify(&thread->new_work);
    }
}

/* A reply cannot come before the send is out, so the caller drives the other direction too. */
static void pause_caller(gwi_queue *queue, gwi_progress progress, gwi_wait *wait, double longest) {
    gw_channel *channel = channel_of(queue);
    gwi_direction *other = queue == &channel->sends.queue ? &channel->receives : &channel->sends;
    progress = drive_if_unattended(&other->queue, progress);
    gwi_direction *own = (gwi_direction *)queue;
    gwi_rendezvous_seek(own, longest >= GWI_SPIN_CALLER);
    if (own->payload.stage == GWI_LAUNCHED)
        progress = GWI_MOVED;
    if (progress >= GWI_MOVED)
        *wait = (gwi_wait){0};
    else if (longest > 0)
        gwi_wait_pause_on(wait, channel->pair,
                          progress == GWI_WAITING ? link_eventcount(channel)
                                                  : lane_eventcount(channel),
                          GWI_SPIN_CALLER, longest);
}

static void leave(gwi_queue *queue) {
    gwi_rendezvous_leave((gwi_direction *)queue);
}

void gwi_progress_init(gw_channel *channel) {
    static const gwi_queue_ops ops = {start_thread, wake_thread, pause_caller, leave};
    gwi_queue_init(&channel->sends.queue, channel->pair);
    gwi_queue_init(&channel->receives.queue, channel->pair);
    channel->sends.queue.ops = channel->receives.queue.ops = &ops;
    channel->sends.channel = channel->receives.channel = channel;
}

void gwi_progress_remove(gw_channel *channel) {
    progress_thread *thread = channel->progress_thread;
    if (!thread)
        return;
    pthread_rwlock_wrlock(&thread->lock);
    gw_channel **link = &thread->channels;
    while (*link != channel)
        link = &(*link)->next;
    *link = channel->next;
    pthread_rwlock_unlock(&thread->lock);
}
