/*
 * NCCL with deadlines. It reports neither a stalled rank nor, reliably, a dead one, and a kernel
 * that waits for such a rank would hold up the caller's streams for ever. So while any of its work
 * is unfinished a thread watches it, whether or not a caller waits, and on a failure aborts it.
 */
#pragma once

#include "core/device/device.h"
#include "transport/nccl/nccl.h"

typedef struct gwi_watchdog gwi_watchdog;

/* A step for a collective's run(). Sets `watchdog` also if it then fails. */
gw_status gwi_watchdog_open(gw_group *group, const gwi_device *device, gwi_stream stream,
                            gwi_watchdog **watchdog);
/* Returns once the call's work is in the stream. */
gw_status gwi_watchdog_call(gwi_watchdog *watchdog, const gwi_nccl_call *call);
/* Waits for all that the stream holds now. Until then a call counts as unfinished. */
gw_status gwi_watchdog_drain(gwi_watchdog *watchdog);
/* Starts to abort, and does not wait. */
void gwi_watchdog_abort(gwi_watchdog *watchdog);
/* Aborts and frees. Returns false if the abort hangs: NCCL may then still use the stream. */
bool gwi_watchdog_close(gwi_watchdog *watchdog);
