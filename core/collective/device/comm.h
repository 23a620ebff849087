/*
 * Moves device memory between the ranks of a group: through NCCL if each rank has a card of its
 * own, else through the host. These are steps for a collective's run(), so the ranks' headers have
 * agreed before NCCL is entered. They queue work in the comm's stream, or may finish it.
 */
#ifndef GWI_COLLECTIVE_DEVICE_COMM_H
#define GWI_COLLECTIVE_DEVICE_COMM_H

#include "core/collective/collective.h"
#include "core/device/device.h"

typedef struct gwi_device_comm gwi_device_comm;

/* The group's comm, which it keeps. The first call is collective. */
gw_status gwi_comm_of(gw_group *group, const gwi_device *device, gwi_device_comm **comm);
gwi_stream gwi_comm_stream(const gwi_device_comm *comm);
/*
 * Waits for all that was queued, until the deadline or the group's failure, which abort it.
 * Collective. All work must be finished: any other fails the group at the deadline.
 */
gw_status gwi_comm_finish(gwi_device_comm *comm);
/*
 * Unless `status` is GW_OK, fails the group and waits for the stream to let go of the caller's
 * memory. Every call here does so itself.
 */
gw_status gwi_comm_outcome(gwi_device_comm *comm, gw_status status);

/* A copy in the stream, of memory that may be empty or already in place. */
gw_status gwi_comm_copy(gwi_device_comm *comm, void *target, const void *source, size_t bytes);
gw_status gwi_comm_all_reduce(gwi_device_comm *comm, gwi_arithmetic arithmetic, void *data,
                              size_t elements);
/* Rank r's slice is elements bounds[r] up to bounds[r + 1]. `output` may be this rank's slice. */
gw_status gwi_comm_reduce_scatter(gwi_device_comm *comm, gwi_arithmetic arithmetic,
                                  const void *input, const size_t *bounds, void *output);
/* In place. Here `bounds` are in bytes. */
gw_status gwi_comm_all_gather(gwi_device_comm *comm, void *data, const size_t *bounds);
gw_status gwi_comm_broadcast(gwi_device_comm *comm, void *data, size_t bytes, int root);
/* gwi_exchange() for device memory. */
gw_status gwi_comm_exchange(gwi_device_comm *comm);
/* gwi_reduce_sparse() for device memory. It finishes the work. */
gw_status gwi_comm_sparse(gwi_device_comm *comm, const gwi_rows *parts, int part_count,
                          double scale, gw_tensor *result);
/* The same for a gradient: a bad index is reported under the name of its parameter. */
gw_status gwi_comm_sparse_of(gwi_device_comm *comm, const char *parameter, const gwi_rows *parts,
                             int part_count, double scale, gw_tensor *result);

#endif
