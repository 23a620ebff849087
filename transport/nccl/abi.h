/*
 * The part of NCCL's binary interface that we use. It is declared here because nccl.h needs CUDA's
 * headers, which a build may lack; tests/gpu/nccl/declarations.cpp compares the two.
 */
#pragma once

#include <stddef.h>

typedef enum {
    GWI_NCCL_SUCCESS = 0,
    GWI_NCCL_INVALID_ARGUMENT = 4,
    GWI_NCCL_INVALID_USAGE = 5,
    GWI_NCCL_REMOTE_ERROR = 6,
    GWI_NCCL_IN_PROGRESS = 7
} gwi_nccl_result;

typedef enum {
    GWI_NCCL_INT8,
    GWI_NCCL_UINT8,
    GWI_NCCL_INT32,
    GWI_NCCL_UINT32,
    GWI_NCCL_INT64,
    GWI_NCCL_UINT64,
    GWI_NCCL_FLOAT16,
    GWI_NCCL_FLOAT32,
    GWI_NCCL_FLOAT64,
    GWI_NCCL_BFLOAT16,
    GWI_NCCL_NO_TYPE = -1
} gwi_nccl_type;

typedef enum { GWI_NCCL_SUM = 0, GWI_NCCL_MAX = 2, GWI_NCCL_MIN = 3 } gwi_nccl_operator;

typedef struct {
    char bytes[128];
} gwi_nccl_id;

/* The first with all that is declared here. */
enum { GWI_NCCL_OLDEST = 21400 };

typedef struct ncclComm *gwi_nccl_handle;
typedef struct CUstream_st *gwi_nccl_stream;

/* Each returns a gwi_nccl_result. */
// clang-format off
#define GWI_NCCL_CALLS(X) \
    X(ncclAllGather, const void *, void *, size_t, gwi_nccl_type, gwi_nccl_handle, gwi_nccl_stream) \
    X(ncclAllReduce, const void *, void *, size_t, gwi_nccl_type, gwi_nccl_operator, \
      gwi_nccl_handle, gwi_nccl_stream) \
    X(ncclBroadcast, const void *, void *, size_t, gwi_nccl_type, int, gwi_nccl_handle, \
      gwi_nccl_stream) \
    X(ncclCommAbort, gwi_nccl_handle) \
    X(ncclCommGetAsyncError, gwi_nccl_handle, gwi_nccl_result *) \
    X(ncclCommInitRank, gwi_nccl_handle *, int, gwi_nccl_id, int) \
    X(ncclGetUniqueId, gwi_nccl_id *) \
    X(ncclGetVersion, int *) \
    X(ncclGroupEnd, void) \
    X(ncclGroupStart, void) \
    X(ncclRecv, void *, size_t, gwi_nccl_type, int, gwi_nccl_handle, gwi_nccl_stream) \
    X(ncclReduceScatter, const void *, void *, size_t, gwi_nccl_type, gwi_nccl_operator, \
      gwi_nccl_handle, gwi_nccl_stream) \
    X(ncclSend, const void *, size_t, gwi_nccl_type, int, gwi_nccl_handle, gwi_nccl_stream)

/* Each returns a string. */
#define GWI_NCCL_TEXTS(X) \
    X(ncclGetErrorString, gwi_nccl_result) \
    X(ncclGetLastError, gwi_nccl_handle)
// clang-format on
