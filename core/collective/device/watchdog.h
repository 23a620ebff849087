/*
 * NCCL with deadlines. It reports neither a stalled rank nor, reliably, a dead one, and a kernel
 * that waits for such a rank would hold up the caller's streams for ever. So a thread apart from
 * the launches watches them while any is unfinished, and on a failure aborts them.
 */
#pragma once

#include "core/device/device.h"
#include "kernels/launches.h"
#include "transport/nccl/nccl.h"

typedef struct gwi_watchdog gwi_watchdog;

/* A step for a collective's run(). It may set `watchdog` and then fail. */
gw_status gwi_watchdog_open(gw_group *group, const gwi_device *device, gwi_stream stream,
                            gwi_watchdog **watchdog);
/* Launches one group of calls from this thread, and returns once it is in the stream. */
gw_status gwi_watchdog_launch(gwi_watchdog *watchdog, const gwi_nccl_call *calls, size_t count);
/* The last launch. */
gwi_launch_mark gwi_watchdog_mark(const gwi_watchdog *watchdog);
/* The ranks have agreed on all launches so far, so those are sure to be matched. */
void gwi_watchdog_confirm(gwi_watchdog *watchdog);
/* Starts to abort, and does not wait. */
void gwi_watchdog_abort(gwi_watchdog *watchdog);
/* Aborts and frees. Returns false if the abort hangs: NCCL may then still use the stream. */
bool gwi_watchdog_close(gwi_watchdog *watchdog);

/* Waits for the confirmed launches of a context, or with null of all. The exit does so too. */
void gwi_watchdogs_await(const gw_context *context);
