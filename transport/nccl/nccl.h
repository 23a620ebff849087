/*
 * An NCCL communicator in the blocking mode, as PyTorch's are: a launch returns once its kernel is
 * in the stream. Opening it, and the first launch that needs a connection, wait for other ranks
 * with no deadline, so another thread must be ready to abort.
 */
#pragma once

#include "kernels/device.h"
#include "transport/nccl/abi.h"

#define GWI_NCCL_FILE "libnccl.so.2"

typedef struct gwi_nccl gwi_nccl;

typedef struct {
    enum {
        GWI_NCCL_ALL_REDUCE,
        GWI_NCCL_REDUCE_SCATTER,
        GWI_NCCL_ALL_GATHER,
        GWI_NCCL_BROADCAST,
        GWI_NCCL_SEND,
        GWI_NCCL_RECEIVE
    } kind;
    const void *input;
    void *output;
    size_t count; /* of a rank's part, if there are parts */
    gw_dtype dtype;
    gw_reduction reduction;
    int rank; /* the root, or the peer */
} gwi_nccl_call;

/* Loads NCCL and gives its version, or fails with the reason. */
gw_status gwi_nccl_probe(const char **version);

/* Whether NCCL has the type, and would combine it as gw_reduction promises. */
bool gwi_nccl_can_reduce(gw_dtype dtype, gw_reduction reduction);

/*
 * One rank makes the id, and all open with it. Sets `nccl` also if opening then fails. Opening and
 * aborting need the stream's device to be the thread's current one.
 */
gw_status gwi_nccl_make_id(gwi_nccl_id *id);
gw_status gwi_nccl_open(const gwi_device_ops *ops, gwi_stream stream, const gwi_nccl_id *id,
                        int rank, int ranks, gwi_nccl **nccl);
/* Makes the calls as one group, so that they progress together. */
gw_status gwi_nccl_launch(gwi_nccl *nccl, const gwi_nccl_call *calls, size_t count);
/* The communicator's failure, if any. A stalled rank is not one. Thread safe, and never waits. */
gw_status gwi_nccl_check(gwi_nccl *nccl);

/* Ends its kernels and frees what NCCL holds, without the other ranks. Thread safe; it can hang. */
void gwi_nccl_abort(gwi_nccl *nccl);
/* After gwi_nccl_abort() has returned. */
void gwi_nccl_free(gwi_nccl *nccl);
