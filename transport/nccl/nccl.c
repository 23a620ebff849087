#include "transport/nccl/nccl.h"

#include "core/base/dtype.h"
#include "core/base/memory.h"
#include "core/base/object.h"
#include "core/base/text.h"

#include <dlfcn.h>
#include <limits.h>

// NOLINTBEGIN(bugprone-macro-parentheses)
#define CALL_MEMBER(name, ...) gwi_nccl_result (*name)(__VA_ARGS__);
#define TEXT_MEMBER(name, ...) const char *(*name)(__VA_ARGS__);
// NOLINTEND(bugprone-macro-parentheses)

/* Filled once gwi_nccl_probe() has succeeded. */
static struct {
    GWI_NCCL_CALLS(CALL_MEMBER)
    GWI_NCCL_TEXTS(TEXT_MEMBER)
} library;
static gwi_text version_text;

static gwi_text version_of(int code) {
    const int major = code < 10000 ? 1000 : 10000; /* the encoding changed after 2.8 */
    return gwi_text_of("%d.%d.%d", code / major, code % major / 100, code % 100);
}

/* By soname and late, so that a process has one NCCL: a framework's, if it has brought one. */
static gw_status load(void) {
    void *file = dlopen("libnccl.so.2", RTLD_NOW | RTLD_LOCAL);
    if (!file)
        return GWI_FAIL(GW_ERROR_UNAVAILABLE, "cannot load NCCL: %s", dlerror());
#define RESOLVE(name, ...)                                                                         \
    library.name = (__typeof__(library.name))dlsym(file, #name);                                   \
    if (!library.name)                                                                             \
        return GWI_FAIL(GW_ERROR_UNAVAILABLE, "NCCL lacks %s: %s or later is needed", #name,       \
                        version_of(GWI_NCCL_OLDEST).data);
    GWI_NCCL_CALLS(RESOLVE)
    GWI_NCCL_TEXTS(RESOLVE)
#undef RESOLVE
    int code = 0;
    library.ncclGetVersion(&code);
    version_text = version_of(code);
    if (code < GWI_NCCL_OLDEST)
        return GWI_FAIL(GW_ERROR_UNAVAILABLE, "NCCL is %s: %s or later is needed",
                        version_text.data, version_of(GWI_NCCL_OLDEST).data);
    return GW_OK;
}

gw_status gwi_nccl_probe(const char **version) {
    static gwi_once loading = {.function = load};
    GWI_TRY(gwi_once_run(&loading));
    *version = version_text.data;
    return GW_OK;
}

struct gwi_nccl {
    pthread_mutex_t lock;   /* an abort is safe only while no other thread is inside NCCL */
    gwi_nccl_handle handle; /* null once an abort has begun */
    const gwi_device_ops *ops;
    gwi_stream stream;
    int ranks;
};

static gwi_nccl_type type_of(gw_dtype dtype) {
    static const gwi_nccl_type types[] = {
        [GW_FLOAT64] = GWI_NCCL_FLOAT64, [GW_FLOAT32] = GWI_NCCL_FLOAT32,
        [GW_FLOAT16] = GWI_NCCL_FLOAT16, [GW_BFLOAT16] = GWI_NCCL_BFLOAT16,
        [GW_INT8] = GWI_NCCL_INT8,       [GW_INT16] = GWI_NCCL_NO_TYPE,
        [GW_INT32] = GWI_NCCL_INT32,     [GW_INT64] = GWI_NCCL_INT64,
        [GW_UINT8] = GWI_NCCL_UINT8,     [GW_UINT16] = GWI_NCCL_NO_TYPE,
        [GW_UINT32] = GWI_NCCL_UINT32,   [GW_UINT64] = GWI_NCCL_UINT64,
        [GW_BOOL] = GWI_NCCL_NO_TYPE};
    return types[dtype];
}

static gwi_nccl_operator operator_of(gw_reduction reduction) {
    return reduction == GW_MIN ? GWI_NCCL_MIN : reduction == GW_MAX ? GWI_NCCL_MAX : GWI_NCCL_SUM;
}

/* NCCL's minimum and maximum drop NaN. */
bool gwi_nccl_can_reduce(gw_dtype dtype, gw_reduction reduction) {
    return type_of(dtype) != GWI_NCCL_NO_TYPE &&
           (reduction == GW_SUM || !gwi_dtype_is_float(dtype));
}

static bool is_failure(gwi_nccl_result result) {
    return result != GWI_NCCL_SUCCESS && result != GWI_NCCL_IN_PROGRESS;
}

static gw_status check(gwi_nccl_result result, gwi_nccl_handle handle) {
    if (!is_failure(result))
        return GW_OK;
    const char *detail = library.ncclGetLastError(handle);
    return GWI_FAIL(result == GWI_NCCL_REMOTE_ERROR ? GW_ERROR_PEER : GW_ERROR_SYSTEM,
                    "NCCL failed: %s%s%s", library.ncclGetErrorString(result),
                    detail && *detail ? ": " : "", detail ? detail : "");
}

gw_status gwi_nccl_make_id(gwi_nccl_id *id) {
    return check(library.ncclGetUniqueId(id), NULL);
}

/* NCCL reads the thread's current device. */
static gw_status select_device(const gwi_nccl *nccl, int *before) {
    GWI_TRY(nccl->ops->current(before));
    return *before == nccl->stream.device ? GW_OK : nccl->ops->select(nccl->stream.device);
}

static gw_status restore_device(const gwi_nccl *nccl, int before, gw_status status) {
    if (before == nccl->stream.device || before < 0)
        return status;
    const gw_status restored = nccl->ops->select(before);
    return status == GW_OK ? restored : status;
}

gw_status gwi_nccl_open(const gwi_device_ops *ops, gwi_stream stream, const gwi_nccl_id *id,
                        int rank, int ranks, gwi_nccl **nccl) {
    gwi_nccl *made = *nccl = gwi_allocate(1, sizeof *made, "an NCCL communicator");
    if (!made)
        return GW_ERROR_MEMORY;
    *made = (gwi_nccl){PTHREAD_MUTEX_INITIALIZER, NULL, ops, stream, ranks};
    gwi_nccl_config config = {.size = sizeof config,
                              .magic = GWI_NCCL_MAGIC,
                              .version = GWI_NCCL_CONFIG_VERSION,
                              .blocking = 0,
                              .cluster_size = INT_MIN,
                              .least_blocks = INT_MIN,
                              .most_blocks = INT_MIN,
                              .split_share = INT_MIN,
                              .traffic_class = INT_MIN};
    int before;
    GWI_TRY(select_device(made, &before));
    const gwi_nccl_result result =
        library.ncclCommInitRankConfig(&made->handle, ranks, *id, rank, &config);
    return restore_device(made, before, check(result, made->handle));
}

/* Sends and receives that must progress together need one group. */
static gwi_nccl_result exchange(const gwi_nccl *nccl, const gwi_route *routes,
                                gwi_nccl_stream stream) {
    gwi_nccl_result result = library.ncclGroupStart();
    if (is_failure(result))
        return result;
    for (int rank = 0; rank < nccl->ranks && !is_failure(result); rank++) {
        const gwi_route route = routes[rank];
        if (route.send_bytes)
            result = library.ncclSend(route.send, route.send_bytes, GWI_NCCL_UINT8, rank,
                                      nccl->handle, stream);
        if (route.receive_bytes && !is_failure(result))
            result = library.ncclRecv(route.receive, route.receive_bytes, GWI_NCCL_UINT8, rank,
                                      nccl->handle, stream);
    }
    const gwi_nccl_result ended = library.ncclGroupEnd();
    return is_failure(result) ? result : ended;
}

static gwi_nccl_result dispatch(const gwi_nccl *nccl, const gwi_nccl_call *call) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): a gw_stream is a cudaStream_t
    gwi_nccl_stream stream = (gwi_nccl_stream)(intptr_t)nccl->stream.handle;
    switch (call->kind) {
    case GWI_NCCL_ALL_REDUCE:
        return library.ncclAllReduce(call->input, call->output, call->count, type_of(call->dtype),
                                     operator_of(call->reduction), nccl->handle, stream);
    case GWI_NCCL_REDUCE_SCATTER:
        return library.ncclReduceScatter(call->input, call->output, call->count,
                                         type_of(call->dtype), operator_of(call->reduction),
                                         nccl->handle, stream);
    case GWI_NCCL_ALL_GATHER:
        return library.ncclAllGather(call->input, call->output, call->count, type_of(call->dtype),
                                     nccl->handle, stream);
    case GWI_NCCL_BROADCAST:
        return library.ncclBroadcast(call->input, call->output, call->count, type_of(call->dtype),
                                     call->root, nccl->handle, stream);
    default:
        return exchange(nccl, call->routes, stream);
    }
}

static gw_status report_aborted(void) {
    return GWI_FAIL(GW_ERROR_ABORTED, "the NCCL communicator was aborted");
}

gw_status gwi_nccl_start(gwi_nccl *nccl, const gwi_nccl_call *call) {
    int before;
    GWI_TRY(select_device(nccl, &before));
    pthread_mutex_lock(&nccl->lock);
    const gw_status status =
        nccl->handle ? check(dispatch(nccl, call), nccl->handle) : report_aborted();
    pthread_mutex_unlock(&nccl->lock);
    return restore_device(nccl, before, status);
}

gw_status gwi_nccl_poll(gwi_nccl *nccl) {
    GWI_SCOPED_LOCK(&nccl->lock);
    if (!nccl->handle)
        return report_aborted();
    gwi_nccl_result state = GWI_NCCL_SUCCESS;
    GWI_TRY(check(library.ncclCommGetAsyncError(nccl->handle, &state), nccl->handle));
    return state == GWI_NCCL_IN_PROGRESS ? GW_PENDING : check(state, nccl->handle);
}

void gwi_nccl_abort(gwi_nccl *nccl) {
    pthread_mutex_lock(&nccl->lock);
    gwi_nccl_handle handle = nccl->handle;
    nccl->handle = NULL;
    pthread_mutex_unlock(&nccl->lock);
    int before = nccl->stream.device;
    if (!handle)
        return;
    const gw_status selected = select_device(nccl, &before);
    library.ncclCommAbort(handle);
    (void)restore_device(nccl, before, selected);
}

void gwi_nccl_free(gwi_nccl *nccl) {
    free(nccl);
}
