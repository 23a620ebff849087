#include "transport/nccl/nccl.h"

#include "core/base/deadline.h"
#include "core/base/dtype.h"
#include "core/base/memory.h"
#include "core/base/object.h"
#include "core/base/text.h"

#include <dlfcn.h>
#include <sched.h>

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

/* By soname and late, so that a process has one NCCL: a framework's, if it has loaded one. */
static gw_status load(void) {
    const char *path = secure_getenv("GRADWIRE_NCCL_LIBRARY");
    void *file = dlopen(path && *path ? path : GWI_NCCL_FILE, RTLD_NOW | RTLD_LOCAL);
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

/* For how long an abort waits for a launch to leave NCCL. */
static const double LEAVING_SECONDS = 1;

/* Two threads may not be inside NCCL for one GPU, even with different communicators. */
static pthread_mutex_t launching[GWI_MOST_DEVICES];

struct gwi_nccl {
    gwi_nccl_handle handle;
    const gwi_device_ops *ops;
    gwi_stream stream;
    pthread_mutex_t lock; /* held while a thread is inside NCCL with the handle */
    atomic_bool aborting;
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

static gw_status check(gwi_nccl_result result) {
    if (!is_failure(result))
        return GW_OK;
    const char *detail = library.ncclGetLastError(NULL);
    return GWI_FAIL(result == GWI_NCCL_REMOTE_ERROR ? GW_ERROR_PEER : GW_ERROR_SYSTEM,
                    "NCCL failed: %s%s%s", library.ncclGetErrorString(result),
                    detail && *detail ? ": " : "", detail ? detail : "");
}

static gwi_nccl_result state_of(const gwi_nccl *nccl) {
    gwi_nccl_result state = GWI_NCCL_SUCCESS;
    const gwi_nccl_result asked = library.ncclCommGetAsyncError(nccl->handle, &state);
    return is_failure(asked) ? asked : state;
}

/* NCCL_COMM_BLOCKING=0 overrides our choice, and any call may then still be in progress. */
static gw_status settle(const gwi_nccl *nccl, gwi_nccl_result result) {
    for (; result == GWI_NCCL_IN_PROGRESS && !nccl->aborting; sched_yield())
        result = state_of(nccl);
    return nccl->aborting ? GWI_FAIL(GW_ERROR_ABORTED, "the NCCL communicator was aborted")
                          : check(result);
}

gw_status gwi_nccl_make_id(gwi_nccl_id *id) {
    return check(library.ncclGetUniqueId(id));
}

gw_status gwi_nccl_open(const gwi_device_ops *ops, gwi_stream stream, const gwi_nccl_id *id,
                        int rank, int ranks, gwi_nccl **nccl) {
    gwi_nccl *made = *nccl = gwi_allocate(1, sizeof *made, "an NCCL communicator");
    if (!made)
        return GW_ERROR_MEMORY;
    *made = (gwi_nccl){.ops = ops, .stream = stream, .lock = PTHREAD_MUTEX_INITIALIZER};
    return settle(made, library.ncclCommInitRank(&made->handle, ranks, *id, rank));
}

static gwi_nccl_result dispatch(const gwi_nccl *nccl, const gwi_nccl_call *call) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): a gw_stream is a cudaStream_t
    gwi_nccl_stream stream = (gwi_nccl_stream)(intptr_t)nccl->stream.handle;
    const gwi_nccl_type type = type_of(call->dtype);
    switch (call->kind) {
    case GWI_NCCL_ALL_REDUCE:
        return library.ncclAllReduce(call->input, call->output, call->count, type,
                                     operator_of(call->reduction), nccl->handle, stream);
    case GWI_NCCL_REDUCE_SCATTER:
        return library.ncclReduceScatter(call->input, call->output, call->count, type,
                                         operator_of(call->reduction), nccl->handle, stream);
    case GWI_NCCL_ALL_GATHER:
        return library.ncclAllGather(call->input, call->output, call->count, type, nccl->handle,
                                     stream);
    case GWI_NCCL_BROADCAST:
        return library.ncclBroadcast(call->input, call->output, call->count, type, call->rank,
                                     nccl->handle, stream);
    case GWI_NCCL_SEND:
        return library.ncclSend(call->input, call->count, type, call->rank, nccl->handle, stream);
    default:
        return library.ncclRecv(call->output, call->count, type, call->rank, nccl->handle, stream);
    }
}

typedef struct {
    gwi_nccl *nccl;
    const gwi_nccl_call *calls;
    size_t count;
} call_group;

static gw_status launch_group(void *user) {
    const call_group *group = user;
    gwi_nccl *nccl = group->nccl;
    GWI_SCOPED_LOCK(&nccl->lock);
    GWI_TRY(settle(nccl, GWI_NCCL_SUCCESS));
    gwi_nccl_result result = library.ncclGroupStart();
    GWI_TRY(check(result));
    for (size_t i = 0; i < group->count && !is_failure(result); i++)
        result = dispatch(nccl, &group->calls[i]);
    const gwi_nccl_result ended = library.ncclGroupEnd();
    return settle(nccl, is_failure(result) ? result : ended);
}

gw_status gwi_nccl_launch(gwi_nccl *nccl, const gwi_nccl_call *calls, size_t count) {
    GWI_SCOPED_LOCK(&launching[nccl->stream.device]);
    return nccl->ops->run_on(nccl->stream.device, launch_group, &(call_group){nccl, calls, count});
}

gw_status gwi_nccl_check(gwi_nccl *nccl) {
    if (pthread_mutex_trylock(&nccl->lock) != 0)
        return GW_OK;
    const gw_status status = nccl->aborting ? GW_OK : check(state_of(nccl));
    pthread_mutex_unlock(&nccl->lock);
    return status;
}

/* A launch that waits to connect to a dead rank leaves only through the abort, so that goes ahead.
 */
void gwi_nccl_abort(gwi_nccl *nccl) {
    nccl->aborting = true;
    for (const double since = gwi_now(); gwi_now() - since < LEAVING_SECONDS; gwi_sleep(1e-3))
        if (pthread_mutex_trylock(&nccl->lock) == 0) {
            pthread_mutex_unlock(&nccl->lock);
            break;
        }
    if (nccl->handle)
        library.ncclCommAbort(nccl->handle);
}

void gwi_nccl_free(gwi_nccl *nccl) {
    free(nccl);
}
