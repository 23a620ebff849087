/*
 * Moves device memory between the ranks of a group: through NCCL if each rank has a card of its
 * own, else through the host. These are steps for a collective's run(), so the ranks' headers have
 * agreed before NCCL is entered. They queue work in the carrier's flow, or may finish it.
 */
#ifndef GWI_CARRIER_H
#define GWI_CARRIER_H

#include "core/collective/collective.h"
#include "core/device/device.h"

typedef struct gwi_carrier gwi_carrier;

/* The group's carrier, which it keeps. The first call is collective. */
gw_status gwi_carrier_of(gw_group *group, const gwi_device *device, gwi_carrier **carrier);
gwi_flow gwi_carrier_flow(const gwi_carrier *carrier);
/*
 * Waits for all that was queued, until the deadline or the group's failure, which abort it.
 * Collective. All work must be finished: any other fails the group at the deadline.
 */
gw_status gwi_carrier_finish(gwi_carrier *carrier);
/*
 * Unless `status` is GW_OK, fails the group and waits for the flow to let go of the caller's
 * memory. Every call here does so itself.
 */
gw_status gwi_carrier_outcome(gwi_carrier *carrier, gw_status status);
/* For the group. Accepts null. */
void gwi_carrier_destroy(gwi_carrier *carrier);

/* A copy in the flow, of memory that may be empty or already in place. */
gw_status gwi_carry_copy(gwi_carrier *carrier, void *target, const void *source, size_t bytes);
gw_status gwi_carry_all_reduce(gwi_carrier *carrier, gwi_arithmetic arithmetic, void *data,
                               size_t elements);
/* Rank r's slice is elements bounds[r] up to bounds[r + 1]. `output` may be this rank's slice. */
gw_status gwi_carry_reduce_scatter(gwi_carrier *carrier, gwi_arithmetic arithmetic,
                                   const void *input, const size_t *bounds, void *output);
/* In place. Here `bounds` are in bytes. */
gw_status gwi_carry_all_gather(gwi_carrier *carrier, void *data, const size_t *bounds);
gw_status gwi_carry_broadcast(gwi_carrier *carrier, void *data, size_t bytes, int root);
/* gwi_exchange() for device memory. */
gw_status gwi_carry_exchange(gwi_carrier *carrier);
/* gwi_reduce_sparse() for device memory. It finishes the work. */
gw_status gwi_carry_sparse(gwi_carrier *carrier, const gwi_rows *parts, int part_count,
                           double scale, gw_tensor *result);
/* The same for a gradient: a bad index is reported under the name of its parameter. */
gw_status gwi_carry_sparse_of(gwi_carrier *carrier, const char *parameter, const gwi_rows *parts,
                              int part_count, double scale, gw_tensor *result);

#endif
