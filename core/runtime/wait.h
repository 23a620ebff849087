/* Waiting for other ranks: briefly by spinning, then asleep, and never past the deadline. */
#pragma once

#include "core/runtime/group.h"
#include "core/runtime/last_operation.h"

/* Starts as zeros; zero it again after progress. */
typedef struct gwi_wait {
    double since;          /* the first pause */
    gwi_eventcount *armed; /* on which the next pause sleeps, with `ticket`; or null */
    uint32_t ticket;
    bool has_seen_duty;
} gwi_wait;

/* For how long a wait may keep its core: a waiting caller has no other use for it. */
#define GWI_SPIN_CALLER     1e-3
#define GWI_SPIN_BACKGROUND 20e-6
/* After this long a spinner offers its core, in case the rank that it waits for needs it. */
#define GWI_BUSY_SECONDS 10e-6

/*
 * What every caller does between the attempts of its waits, once it is set: work that only a
 * caller's thread may do, and that another rank waits for. It returns whether any is due, and does
 * that if `may_start`. So the caller's own wait always gets one more attempt first.
 */
extern bool (*_Atomic gwi_wait_duty)(bool may_start);

/*
 * Gives a wait the time from `from` to `to`, less what another wait of this rank has had. So that
 * waits which overlap share it in turn, a long one calls this as it goes.
 */
void gwi_waited_add(gw_context *context, gwi_waited *waited, double from, double to);
/* Adds a wait that has ended to the counters. */
static inline void gwi_waited_count(gw_context *context, gwi_waited waited) {
    if (waited.seconds > 0)
        gwi_count(&context->nanoseconds_waited[waited.rank], (size_t)(1e9 * waited.seconds));
}

/* Aborts the group if the thread's interrupt callback says so. See gwi_interrupt_check(). */
void gwi_group_poll_interrupt(gw_group *group, double since);

/*
 * Call between attempts, with no mutex held. It spins for the wait's first `spin` seconds, then
 * sleeps for at most `longest` at a time. It polls for an interrupt, so check the group next.
 */
void gwi_wait_pause(gwi_wait *wait, gw_group *group, double spin, double longest);
/* The same on a chosen event count. `longest` may then pass GWI_WATCH_SECONDS. */
void gwi_wait_pause_on(gwi_wait *wait, gw_group *group, gwi_eventcount *eventcount, double spin,
                       double longest);

/*
 * Call after an attempt on a member's lane came to nothing. Fails if the group has failed or if
 * that member is gone. A member is only given up on a later call than the one that saw it go, so
 * that what it sent before going is still read. Where another thread checks the same member, that
 * call may have been the other's: a reader must then look once more before it accepts the failure.
 */
gw_status gwi_member_check(gw_group *group, int rank);

/* The same, but also fails once `since` lies further back than the timeout. */
gw_status gwi_member_check_deadline(gw_group *group, int rank, double since);
/* Only what that adds. */
gw_status gwi_member_check_wait(gw_group *group, int rank, double since);

/*
 * Fails a wait that has made no progress since `since`, and for 1.5 s after any member died without
 * notice. Once all have arrived at a collective, the dead one may have done its part, so its death
 * counts only if it can have jammed the lanes between the others. This looks at every member, so
 * leave it out of waits shorter than GWI_WATCH_SECONDS.
 */
gw_status gwi_group_check_stall(gw_group *group, double since, bool all_arrived);

/* Whether a member released the group before it knew of any failure. */
bool gwi_member_has_left(const gw_group *group, int rank);
/* Lists the members, other than `except`, that are gone without notice. */
gwi_text gwi_group_lost(const gw_group *group, int except);

/* Whether all that was sent to a member will arrive, or no longer needs to. */
bool gwi_member_is_settled(gw_group *group, int rank);

/* Fails if this rank or any other has reported a failure. */
gw_status gwi_group_check(gw_group *group);

/* For a wait on a device: the context's timeout, or until that check fails or an interrupt. */
gwi_deadline gwi_group_deadline(gw_group *group);

/* The blocking form of a lane's reserve. */
gw_status gwi_member_reserve(gw_group *group, int rank, void **frame);

static inline void gwi_member_commit(gw_group *group, int rank, size_t bytes) {
    gwi_lane *lane = group->members[rank].lane;
    lane->ops->commit(lane, bytes);
    gwi_count(&group->context->bytes_sent, bytes);
    gwi_count(&group->context->messages_sent, 1);
}

static inline void gwi_member_consume(gw_group *group, int rank, size_t bytes) {
    gwi_lane *lane = group->members[rank].lane;
    lane->ops->consume(lane);
    gwi_count(&group->context->bytes_received, bytes);
}

/* Fails unless a frame that has arrived has the size that the algorithm expects. */
gw_status gwi_member_check_frame(gw_group *group, int rank, size_t bytes, size_t expected);
