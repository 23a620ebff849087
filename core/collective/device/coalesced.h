/*
 * Collectives over each rank's byte run of device memory. The runs pass through a scratch of fixed
 * size in equal parts, so that a thousand small slices cost as few calls as one large one.
 */
#ifndef GWI_COLLECTIVE_DEVICE_COALESCED_H
#define GWI_COLLECTIVE_DEVICE_COALESCED_H

#include "core/collective/device/comm.h"
#include "core/collective/iovec.h"
#include "core/device/block.h"

/* Starts as zeros. */
typedef struct {
    gwi_device_block parts;
    gwi_block bounds;
} gwi_run_scratch;

/*
 * Steps for a collective's run(), which queue work in the comm's stream. `runs` has one for each
 * rank, all in this rank's memory, and is used up. The first fills the other ranks' runs.
 */
gw_status gwi_runs_all_gather(gwi_device_comm *comm, const gw_group *group,
                              const gwi_device *device, gwi_byte_run *runs,
                              gwi_run_scratch *scratch);
/* Replaces this rank's run with its reduction. */
gw_status gwi_runs_reduce_scatter(gwi_device_comm *comm, const gw_group *group,
                                  const gwi_device *device, gwi_byte_run *runs,
                                  gwi_run_scratch *scratch, gwi_arithmetic arithmetic);

/* The comm must have finished. */
void gwi_run_scratch_free(gwi_run_scratch *scratch, const gwi_device *device);

#endif
