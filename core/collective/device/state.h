/* What the files of the comm share. */
#ifndef GWI_COLLECTIVE_DEVICE_STATE_H
#define GWI_COLLECTIVE_DEVICE_STATE_H

#include "core/collective/device/comm.h"
#include "core/collective/device/watchdog.h"
#include "core/device/block.h"
#include "core/device/pinned.h"

enum { GWI_SCRATCH_PIECES, GWI_SCRATCH_MERGED, GWI_SCRATCH_NARROWED, GWI_SCRATCHES };

struct gwi_device_comm {
    gwi_object object;
    gw_group *group;
    const gwi_device *device;
    gwi_stream stream;
    bool has_stream;
    bool given_up;          /* after a failure; the stream has been drained if it could be */
    bool stuck;             /* it could not */
    gwi_watchdog *watchdog; /* null if data goes through the host */
    gwi_device_block scratch[GWI_SCRATCHES];
    gwi_route *routes;        /* by rank */
    gwi_transfer_span *spans; /* two a rank */

    /* For the way through the host. */
    gwi_pinned *staging;
    gwi_event *staged[2];
};

/* Contents are lost if it has to grow. */
gw_status gwi_comm_reserve(gwi_device_comm *comm, int which, size_t bytes, char **memory);
/* Waits for the stream, on this rank alone. */
gw_status gwi_comm_drain(gwi_device_comm *comm);

/* Calls NCCL, and counts the bytes that this rank sends and receives. */
gw_status gwi_comm_call(gwi_device_comm *comm, const gwi_nccl_call *call, size_t sent,
                        size_t received);
/* In place, with `bounds` in units of `unit` bytes. */
gw_status gwi_comm_gather(gwi_device_comm *comm, char *data, const size_t *bounds, size_t unit);
/* Whether all slices have the same length. */
bool gwi_bounds_are_even(const size_t *bounds, int ranks);

/* Moves what `routes` holds through pinned memory and the group's lanes. */
gw_status gwi_comm_stage(gwi_device_comm *comm);

#endif
