/*
 * The update of an optimizer whose weights and gradients are on a device and whose state is on the
 * host. The device has measured the gradients. The host's kernels do the rest, fed through a few
 * pinned buffers.
 *
 * Weights come down in every step, behind the host's work, so one that the caller has overwritten
 * counts just as it does on the host.
 */
#ifndef GWI_OPTIMIZER_OFFLOAD_OFFLOAD_H
#define GWI_OPTIMIZER_OFFLOAD_OFFLOAD_H

#include "core/optimizer/plan.h"

typedef struct gwi_offload gwi_offload;

/* Accepts null. */
void gwi_offload_free(gwi_offload *offload);

/* Makes all the room that updating the plan's device parts takes. A failure changes nothing. */
gw_status gwi_offload_prepare(const gwi_plan *plan);
/* Starts behind the plan's stream, and returns when this rank's slices are back on the device. */
gw_status gwi_offload_update(gwi_plan *plan, double gradient_factor);

/* Runs a GWI_REFRESH job whose weights are on the device, behind what `stream` holds. */
gw_status gwi_offload_refresh(gw_optimizer *optimizer, gwi_stream stream, const gwi_update_job *job,
                              size_t elements);

#endif
