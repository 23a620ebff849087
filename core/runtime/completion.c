#include "core/runtime/completion.h"

#include "core/runtime/wait.h"

/* An abort gets this long to empty the stream, even if the deadline is shorter. */
static const double LEAST_DRAIN_SECONDS = 5;

bool gwi_completion_is_pending(const gwi_completion *completion) {
    const gwi_launch_mark launch = completion->launch;
    if (launch.progress && gwi_launches_read(&launch.progress->finished) < launch.number)
        return true;
    return completion->event && completion->device->ops->query(completion->event) == GW_PENDING;
}

/* An aborted NCCL kernel ends like any other, here or on a rank that feeds this one. */
static gw_status outcome_of(const gwi_completion *completion) {
    const gwi_launch_mark launch = completion->launch;
    if (!launch.progress || launch.number <= gwi_launches_read(&launch.progress->verified))
        return GW_OK;
    const gw_status status = gwi_group_check(completion->group);
    if (status != GW_OK)
        return gwi_group_fail(completion->group, status);
    gwi_launches_verify(launch.progress, launch.number);
    return GW_OK;
}

/* GW_PENDING for as long as it is worth waiting on. */
static gw_status check_deadline(gwi_completion *completion, double now) {
    gw_group *group = completion->group;
    const double timeout =
        group ? group->context->timeout : gwi_device_deadline(completion->device).seconds;
    gw_status status = group ? gwi_group_check(group) : GW_OK;
    if (status == GW_OK && !completion->launch.progress && now - completion->since >= timeout)
        status = GWI_FAIL(GW_ERROR_TIMEOUT, "GPU %d has not finished its work after %g s",
                          completion->device->index, timeout);
    if (status == GW_OK || !group)
        return status == GW_OK ? GW_PENDING : status;
    if (!group->failed)
        (void)gwi_group_fail(group, status);
    atomic_compare_exchange_strong(&completion->failed_at, &(double){0}, now);
    return now - completion->failed_at < GWI_MAX(timeout, LEAST_DRAIN_SECONDS)
               ? GW_PENDING
               : gwi_group_status(group);
}

gw_status gwi_completion_wait(gwi_completion *completion, double timeout) {
    if (!completion->event)
        return GW_OK;
    gw_group *group = completion->group;
    const double start = gwi_now();
    atomic_compare_exchange_strong(&completion->since, &(double){0}, start);
    gw_status status;
    while ((status = completion->device->ops->query(completion->event)) == GW_PENDING) {
        const double now = gwi_now();
        if ((status = check_deadline(completion, now)) != GW_PENDING ||
            (timeout >= 0 && now - start >= timeout))
            return status;
        gwi_device_pause(now - start);
        if (group)
            gwi_group_poll_interrupt(group, start);
    }
    if (status != GW_OK)
        return group ? gwi_group_fail(group, status) : status;
    return completion->failed_at != 0 ? gwi_group_status(group) : outcome_of(completion);
}

void gwi_completion_free(gwi_completion *completion) {
    gwi_event_destroy(completion->device, &completion->event);
    gwi_release(completion->memory);
    *completion = (gwi_completion){0};
}
