/*
 * Collectives over each rank's byte run of device memory. The runs pass through a scratch of fixed
 * size in equal parts, so that a thousand small slices cost as few calls as one large one.
 */
#ifndef GWI_DEVICE_RUNS_H
#define GWI_DEVICE_RUNS_H

#include "core/device/block.h"
#include "core/device/carrier.h"
#include "core/reducer/byte_run.h"

/* Starts as zeros. */
typedef struct {
    gwi_device_block parts;
    gwi_block bounds;
} gwi_run_scratch;

/*
 * Steps for a collective's run(), which queue work in the carrier's flow. `runs` has one for each
 * rank, all in this rank's memory, and is used up. The first fills the other ranks' runs.
 */
gw_status gwi_runs_all_gather(gwi_carrier *carrier, const gw_group *group, const gwi_device *device,
                              gwi_byte_run *runs, gwi_run_scratch *scratch);
/* Replaces this rank's run with its reduction. */
gw_status gwi_runs_reduce_scatter(gwi_carrier *carrier, const gw_group *group,
                                  const gwi_device *device, gwi_byte_run *runs,
                                  gwi_run_scratch *scratch, gwi_arithmetic arithmetic);

/* The carrier must have finished. */
void gwi_run_scratch_free(gwi_run_scratch *scratch, const gwi_device *device);

#endif
