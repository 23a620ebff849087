/* The end of work that has been queued on a device. Hosts and streams can wait for it. */
#pragma once

#include "core/device/device.h"
#include "kernels/launches.h"

/* Starts as zeros, which stands for no such work. */
typedef struct {
    const gwi_device *device;
    gwi_event *event;
    gw_group *group;        /* whose failure can end the work early; or null */
    gwi_launch_mark launch; /* if it went through NCCL, whose watchdog then has the deadline */
    void *memory;           /* an object that the work writes to, held until it ends; or null */
    bool
        holder_waits; /* what its request holds waits for the device itself, when it is destroyed */
    _Atomic double since, failed_at; /* when a wait first saw it pending, and its group failed */
} gwi_completion;

/* Whether the device may still be at it. Never blocks. */
bool gwi_completion_is_pending(const gwi_completion *completion);

/*
 * The work's status, or GW_PENDING after `timeout` seconds unless that is negative. A failure is
 * returned once the device has let go of the work's memory, or has had its time to. Thread safe.
 */
gw_status gwi_completion_wait(gwi_completion *completion, double timeout);

/* Leaves zeros. */
void gwi_completion_free(gwi_completion *completion);
