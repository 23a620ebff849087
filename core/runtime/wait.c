#include "core/runtime/wait.h"

#include "core/base/call_name.h"

#include <sched.h>

/* How long a wait may stand still after the death of a member that it does not wait for. */
static const double STALL_SECONDS = 1.5;

/* How often a sleeping caller looks at gwi_wait_duty, for which nobody wakes it. */
static const double DUTY_SECONDS = 200e-6;

bool (*_Atomic gwi_wait_duty)(bool may_start);

void gwi_waited_add(gw_context *context, gwi_waited *waited, double from, double to) {
    double until = context->waited_until;
    while (until < to)
        if (atomic_compare_exchange_weak(&context->waited_until, &until, to)) {
            waited->seconds += to - GWI_MAX(from, until);
            return;
        }
}

void gwi_group_poll_interrupt(gw_group *group, double since) {
    /* A wait in a group that has failed is for its work to stop, which nothing can hasten. */
    if (!group->failed && gwi_interrupt_check(since) != GW_OK)
        gwi_group_abort(group->context, group, "interrupted");
}

void gwi_wait_pause(gwi_wait *wait, gw_group *group, double spin, double longest) {
    gwi_wait_pause_on(wait, group, gwi_link_eventcount(&group->context->link), spin,
                      GWI_MIN(longest, GWI_WATCH_SECONDS));
}

void gwi_wait_pause_on(gwi_wait *wait, gw_group *group, gwi_eventcount *eventcount, double spin,
                       double longest) {
    if (gwi_wait_duty && !gwi_thread_is_ours()) {
        wait->has_seen_duty = gwi_wait_duty(wait->has_seen_duty);
        longest = wait->has_seen_duty ? 0 : GWI_MIN(longest, DUTY_SECONDS);
    }
    const double now = gwi_now();
    if (wait->since == 0)
        wait->since = now;
    if (wait->armed == eventcount) {
        gwi_link_hand_over(&group->context->link);
        gwi_eventcount_wait(eventcount, wait->ticket, longest);
        wait->armed = NULL;
    } else if (now - wait->since >= spin) {
        wait->ticket = gwi_eventcount_prepare(eventcount);
        wait->armed = eventcount;
    } else if (group->context->crowded || now - wait->since > GWI_BUSY_SECONDS) {
        sched_yield();
    } else {
        gwi_relax();
        return;
    }
    gwi_group_poll_interrupt(group, wait->since);
}

static const gwi_error *notice_of(const gwi_member *member) {
    return member->lane ? member->lane->ops->notice(member->lane) : NULL;
}

gw_status gwi_group_check(gw_group *group) {
    if (group->failed)
        return gwi_error_raise(&group->failure);
    for (int rank = 0; rank < group->size; rank++) {
        const gwi_error *notice = notice_of(&group->members[rank]);
        if (notice && notice->status != GW_OK)
            return gwi_error_raise(notice);
    }
    return GW_OK;
}

static gw_status check_group(void *group, double since) {
    gwi_group_poll_interrupt(group, since);
    return gwi_group_check(group);
}

gwi_deadline gwi_group_deadline(gw_group *group) {
    return (gwi_deadline){group->context->timeout, check_group, group};
}

/*
 * Sets `gone_at` once the member has hung up or its process is lost. Asking about the process costs
 * a system call, so that is done at intervals. Returns whether it was done now.
 */
static bool check_liveness(gw_group *group, gwi_member *member) {
    const bool due = gwi_watch_is_due(&member->checked_at);
    if (due && group->topology.is_flat)
        gwi_last_operation_follow(group->context, member->job_rank);
    if (member->gone_at == 0 &&
        (notice_of(member) || (due && member->lane->ops->is_lost(member->lane)))) {
        member->gone_at = gwi_now();
        gwi_eventcount_notify(gwi_link_eventcount(&group->context->link));
    }
    return due;
}

bool gwi_member_has_left(const gw_group *group, int rank) {
    const gwi_error *notice = notice_of(&group->members[rank]);
    return notice && notice->status == GW_OK;
}

gwi_text gwi_group_lost(const gw_group *group, int except) {
    gwi_text lost = {0};
    for (int rank = 0; rank < group->size; rank++) {
        const gwi_member *member = &group->members[rank];
        if (rank != except && member->is_contact && !notice_of(member) &&
            member->lane->ops->is_lost(member->lane))
            gwi_text_list(&lost, "rank %d", member->job_rank);
    }
    return lost;
}

/* For a message that blames one rank: another that is gone may be the real cause. */
static gwi_text also_lost(const gw_group *group, int blamed) {
    const gwi_text lost = gwi_group_lost(group, blamed);
    return lost.data[0] ? gwi_text_of("; also gone: %s", lost.data) : lost;
}

/* A rank that seems to have died may have exited because these left, and its notice been lost. */
static void list_released(const gw_group *group, gwi_text *text) {
    gwi_text released = {0};
    for (int rank = 0; rank < group->size; rank++)
        if (gwi_member_has_left(group, rank))
            gwi_text_list(&released, "rank %d", group->members[rank].job_rank);
    if (released.data[0])
        gwi_text_add(text, "; %s had released the group", released.data);
}

/* `consequence` completes the sentence about the member that is gone. */
static gw_status report_gone(const gw_group *group, int rank, const gwi_text *consequence) {
    const gwi_link *link = &group->context->link;
    const gwi_member *member = &group->members[rank];
    gwi_text fate = {"released the group"}, detail = {0};
    if (!notice_of(member)) {
        GWI_TRY(gwi_link_explain_loss(link, member->job_rank, &detail));
        list_released(group, &detail);
        if (gwi_link_liveness(link, member->job_rank) == GWI_UNRESPONSIVE)
            fate = gwi_text_of("died, was stopped or was cut off (the heartbeat time is %g s)",
                               group->context->heartbeat);
        else
            fate = gwi_text_of("died, exited or became unreachable");
    }
    return GWI_FAIL(GW_ERROR_PEER, "rank %d %s%s%s%s", member->job_rank, fate.data,
                    consequence->data, detail.data, also_lost(group, rank).data);
}

gw_status gwi_member_check(gw_group *group, int rank) {
    gwi_member *member = &group->members[rank];
    if (member->gone_at == 0)
        return check_liveness(group, member) || group->failed ? gwi_group_check(group) : GW_OK;
    /* Another rank's report names the first cause; this member may only have followed it. */
    GWI_TRY(gwi_group_check(group));
    if (gwi_now() - member->gone_at < member->lane->ops->drain_seconds)
        return GW_OK;
    const gwi_text consequence =
        gwi_text_of(" while rank %d still needed it", group->context->link.rank);
    return report_gone(group, rank, &consequence);
}

gw_status gwi_group_check_stall(gw_group *group, double since, bool all_arrived) {
    const gwi_link *link = &group->context->link;
    const double now = gwi_now();
    for (int rank = 0; rank < group->size; rank++) {
        gwi_member *member = &group->members[rank];
        /* Following a chain of waits connects to its ranks, so a large group does that late. */
        if (member->is_contact && !group->topology.is_flat &&
            now - since > group->context->timeout / 2)
            gwi_last_operation_follow(group->context, member->job_rank);
        if (!member->is_contact ||
            (all_arrived && !gwi_link_can_be_jammed_by(link, member->job_rank)))
            continue;
        check_liveness(group, member);
        const double gone_at = member->gone_at;
        if (gone_at == 0 || notice_of(member) || now - GWI_MAX(since, gone_at) < STALL_SECONDS)
            continue;
        GWI_TRY(gwi_group_check(group));
        const gwi_text consequence = gwi_text_of(
            ", and rank %d's collective has stood still for %g s since", link->rank, STALL_SECONDS);
        return report_gone(group, rank, &consequence);
    }
    return GW_OK;
}

gw_status gwi_member_check_deadline(gw_group *group, int rank, double since) {
    GWI_TRY(gwi_member_check(group, rank));
    return gwi_member_check_wait(group, rank, since);
}

/* Shows other ranks whom this one waits for. Returns in which call: its thread's, or its last. */
static gwi_text note_awaited(gw_context *context, int awaited) {
    const char *call = gwi_call_name();
    gwi_last_operation last = gwi_last_operation_load(context->last_operation);
    if (call) {
        last = (gwi_last_operation){0};
        gwi_copy(last.name, call, strnlen(call, sizeof last.name));
    }
    gwi_last_operation_note(context, last.name, sizeof last.name, last.dtype, last.count, awaited);
    return gwi_last_operation_text(&last);
}

gw_status gwi_member_check_wait(gw_group *group, int rank, double since) {
    const double waited = since == 0 ? 0 : gwi_now() - since;
    if (waited < GWI_WATCH_SECONDS)
        return GW_OK;
    const int awaited = group->members[rank].job_rank;
    const gwi_text call = note_awaited(group->context, awaited);
    GWI_TRY(gwi_group_check_stall(group, since, true));
    gwi_stall_watch(group, awaited, waited, call.data);
    if (waited < group->context->timeout)
        return GW_OK;
    gwi_text doing = {0};
    gwi_last_operation_describe(group->context, awaited, &doing);
    return GWI_FAIL(GW_ERROR_TIMEOUT, "rank %d waited %g s for rank %d to do its part of %s%s%s",
                    group->context->link.rank, group->context->timeout, awaited, call.data,
                    doing.data, also_lost(group, rank).data);
}

bool gwi_member_is_settled(gw_group *group, int rank) {
    gwi_member *member = &group->members[rank];
    if (!member->is_contact)
        return true;
    /* Both are asked, since asking sends a probe. */
    const bool is_settled = member->lane->ops->is_settled(member->lane);
    if ((!member->results || member->results->ops->is_settled(member->results)) && is_settled)
        return true;
    check_liveness(group, member);
    return member->gone_at != 0;
}

gw_status gwi_member_reserve(gw_group *group, int rank, void **frame) {
    gwi_lane *lane = group->members[rank].lane;
    for (gwi_wait wait = {0}; !(*frame = lane->ops->reserve(lane));) {
        GWI_TRY(gwi_member_check_deadline(group, rank, wait.since));
        gwi_wait_pause(&wait, group, GWI_SPIN_CALLER, GWI_WATCH_SECONDS);
    }
    return GW_OK;
}

gw_status gwi_member_check_frame(gw_group *group, int rank, size_t bytes, size_t expected) {
    if (bytes == expected)
        return GW_OK;
    return GWI_FAIL(GW_ERROR_MISMATCH, "rank %d sent %zu bytes where rank %d expected %zu",
                    group->members[rank].job_rank, bytes, group->context->link.rank, expected);
}
