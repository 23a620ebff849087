/* Compiles only if our declarations of NCCL's interface agree with its own header. */
#include <nccl.h>

#include "transport/nccl/abi.h"

#include <type_traits>

#define SAME(ours, theirs) static_assert(int(ours) == int(theirs) && sizeof(ours) == sizeof(theirs))
SAME(GWI_NCCL_SUCCESS, ncclSuccess);
SAME(GWI_NCCL_INVALID_ARGUMENT, ncclInvalidArgument);
SAME(GWI_NCCL_INVALID_USAGE, ncclInvalidUsage);
SAME(GWI_NCCL_REMOTE_ERROR, ncclRemoteError);
SAME(GWI_NCCL_IN_PROGRESS, ncclInProgress);
SAME(GWI_NCCL_INT8, ncclInt8);
SAME(GWI_NCCL_UINT8, ncclUint8);
SAME(GWI_NCCL_INT32, ncclInt32);
SAME(GWI_NCCL_UINT32, ncclUint32);
SAME(GWI_NCCL_INT64, ncclInt64);
SAME(GWI_NCCL_UINT64, ncclUint64);
SAME(GWI_NCCL_FLOAT16, ncclFloat16);
SAME(GWI_NCCL_FLOAT32, ncclFloat32);
SAME(GWI_NCCL_FLOAT64, ncclFloat64);
SAME(GWI_NCCL_BFLOAT16, ncclBfloat16);
SAME(GWI_NCCL_SUM, ncclSum);
SAME(GWI_NCCL_MAX, ncclMax);
SAME(GWI_NCCL_MIN, ncclMin);
static_assert(sizeof(gwi_nccl_id) == sizeof(ncclUniqueId));

/* The functions, with each of our types standing for NCCL's. */
#define gwi_nccl_result   ncclResult_t
#define gwi_nccl_type     ncclDataType_t
#define gwi_nccl_operator ncclRedOp_t
#define gwi_nccl_id       ncclUniqueId
#define RETURNS_CODE(name, ...)                                                                    \
    static_assert(std::is_same_v<decltype(name), ncclResult_t(__VA_ARGS__)>);
#define RETURNS_TEXT(name, ...)                                                                    \
    static_assert(std::is_same_v<decltype(name), const char *(__VA_ARGS__)>);
GWI_NCCL_CALLS(RETURNS_CODE)
GWI_NCCL_TEXTS(RETURNS_TEXT)
