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

/* As of GWI_NCCL_CONFIG_VERSION. Later versions read `size` and `version`, and default the rest. */
typedef struct {
    size_t size;
    unsigned magic, version;
    int blocking, cluster_size, least_blocks, most_blocks;
    const char *network;
    int split_share;
    int traffic_class; /* came later, in what would be padding */
} gwi_nccl_config;

/*
 * Earlier versions leave a non-blocking call's state in the calling thread, and crash when that
 * thread goes on to another communicator. Our threads serve many.
 */
enum { GWI_NCCL_OLDEST = 22700 };
enum { GWI_NCCL_CONFIG_VERSION = 21800 };
#define GWI_NCCL_MAGIC 0xcafebeefU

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
    X(ncclCommInitRankConfig, gwi_nccl_handle *, int, gwi_nccl_id, int, gwi_nccl_config *) \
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
