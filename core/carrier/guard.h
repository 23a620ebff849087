/*
 * NCCL with deadlines. It reports neither a stalled rank nor, reliably, a dead one, and a kernel
 * that waits for such a rank would hold up the caller's streams for ever. So while any of its work
 * is unfinished a thread watches it, whether or not a caller waits, and on a failure aborts it.
 */
#ifndef GWI_GUARD_H
#define GWI_GUARD_H

#include "core/device/device.h"
#include "transport/nccl/nccl.h"

typedef struct gwi_guard gwi_guard;

/* A step for a collective's run(). Sets `guard` also if it then fails. */
gw_status gwi_guard_open(gw_group *group, const gwi_device *device, gwi_flow flow,
                         gwi_guard **guard);
/* Returns once the call's work is in the flow. */
gw_status gwi_guard_call(gwi_guard *guard, const gwi_nccl_call *call);
/* Waits for all that the flow holds now. Until then a call counts as unfinished. */
gw_status gwi_guard_drain(gwi_guard *guard);
/* Starts to abort, and does not wait. */
void gwi_guard_abort(gwi_guard *guard);
/* Aborts and frees. Returns false if the abort hangs: NCCL may then still use the flow. */
bool gwi_guard_close(gwi_guard *guard);

#endif
