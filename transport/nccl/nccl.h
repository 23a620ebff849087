/*
 * A non-blocking NCCL communicator. Opening it and each call only start something: until
 * gwi_nccl_poll() gives GW_OK, the work may not be in the stream and nothing else may be started.
 * Polling and aborting are thread safe.
 */
#pragma once

#include "kernels/device.h"
#include "transport/nccl/abi.h"
#include "transport/route.h"

typedef struct gwi_nccl gwi_nccl;

typedef struct {
    enum {
        GWI_NCCL_ALL_REDUCE,
        GWI_NCCL_REDUCE_SCATTER,
        GWI_NCCL_ALL_GATHER,
        GWI_NCCL_BROADCAST,
        GWI_NCCL_EXCHANGE
    } kind;
    const void *input;
    void *output;
    size_t count; /* of a rank's part, if there are parts */
    gw_dtype dtype;
    gw_reduction reduction;
    int root;
    const gwi_route *routes; /* by rank: all that an exchange has */
} gwi_nccl_call;

/* Loads NCCL and gives its version, or fails with the reason. */
gw_status gwi_nccl_probe(const char **version);

/* Whether NCCL has the type, and would combine it as gw_reduction promises. */
bool gwi_nccl_can_reduce(gw_dtype dtype, gw_reduction reduction);

/* One rank makes the id, and all open with it. Sets `nccl` also if opening then fails. */
gw_status gwi_nccl_make_id(gwi_nccl_id *id);
gw_status gwi_nccl_open(const gwi_device_ops *ops, gwi_stream stream, const gwi_nccl_id *id,
                        int rank, int ranks, gwi_nccl **nccl);
gw_status gwi_nccl_start(gwi_nccl *nccl, const gwi_nccl_call *call);
/* GW_OK, GW_PENDING or the communicator's failure. A stalled rank is not one. */
gw_status gwi_nccl_poll(gwi_nccl *nccl);

/* Ends its kernels and frees what NCCL holds, without the other ranks. This can hang. */
void gwi_nccl_abort(gwi_nccl *nccl);
/* After gwi_nccl_abort() has returned. */
void gwi_nccl_free(gwi_nccl *nccl);
