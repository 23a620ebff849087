/* What the files of the carrier share. */
#ifndef GWI_CARRIER_STATE_H
#define GWI_CARRIER_STATE_H

#include "core/carrier/guard.h"
#include "core/device/block.h"
#include "core/device/carrier.h"
#include "core/device/pinned.h"

enum { GWI_SCRATCH_PIECES, GWI_SCRATCH_MERGED, GWI_SCRATCH_NARROWED, GWI_SCRATCHES };

struct gwi_carrier {
    gw_group *group;
    const gwi_device *device;
    gwi_flow flow;
    bool has_flow;
    bool given_up;    /* after a failure; the flow has been drained if it could be */
    bool stuck;       /* it could not */
    gwi_guard *guard; /* null if data goes through the host */
    gwi_device_block scratch[GWI_SCRATCHES];
    gwi_route *routes;        /* by rank */
    gwi_transfer_span *spans; /* two a rank */

    /* For the way through the host. */
    gwi_pinned *staging;
    gwi_event *staged[2];
};

/* Contents are lost if it has to grow. */
gw_status gwi_carrier_reserve(gwi_carrier *carrier, int which, size_t bytes, char **memory);
/* Waits for the flow, on this rank alone. */
gw_status gwi_carrier_drain(gwi_carrier *carrier);

/* Calls NCCL, and counts the bytes that this rank sends and receives. */
gw_status gwi_carrier_call(gwi_carrier *carrier, const gwi_nccl_call *call, size_t sent,
                           size_t received);
/* In place, with `bounds` in units of `unit` bytes. */
gw_status gwi_carrier_gather(gwi_carrier *carrier, char *data, const size_t *bounds, size_t unit);
/* Whether all slices have the same length. */
bool gwi_bounds_are_even(const size_t *bounds, int ranks);

/* Moves what `routes` holds through pinned memory and the group's lanes. */
gw_status gwi_carrier_stage(gwi_carrier *carrier);

#endif
