/* Compiles only if our declarations of NCCL's interface agree with its own header. */
#include <nccl.h>

#include "transport/nccl/abi.h"

#include <cstddef>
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

constexpr ncclConfig_t defaults = NCCL_CONFIG_INITIALIZER;
static_assert(defaults.magic == GWI_NCCL_MAGIC && defaults.maxCTAs == INT_MIN);

#define FIELD(ours, theirs)                                                                        \
    static_assert(offsetof(gwi_nccl_config, ours) == offsetof(ncclConfig_t, theirs) &&             \
                  std::is_same_v<decltype(gwi_nccl_config::ours), decltype(ncclConfig_t::theirs)>)
FIELD(size, size);
FIELD(magic, magic);
FIELD(version, version);
FIELD(blocking, blocking);
FIELD(cluster_size, cgaClusterSize);
FIELD(least_blocks, minCTAs);
FIELD(most_blocks, maxCTAs);
FIELD(network, netName);
FIELD(split_share, splitShare);
FIELD(traffic_class, trafficClass);

/* The functions, with each of our types standing for NCCL's. */
#define gwi_nccl_result   ncclResult_t
#define gwi_nccl_type     ncclDataType_t
#define gwi_nccl_operator ncclRedOp_t
#define gwi_nccl_id       ncclUniqueId
#define gwi_nccl_config   ncclConfig_t
#define RETURNS_CODE(name, ...)                                                                    \
    static_assert(std::is_same_v<decltype(name), ncclResult_t(__VA_ARGS__)>);
#define RETURNS_TEXT(name, ...)                                                                    \
    static_assert(std::is_same_v<decltype(name), const char *(__VA_ARGS__)>);
GWI_NCCL_CALLS(RETURNS_CODE)
GWI_NCCL_TEXTS(RETURNS_TEXT)
