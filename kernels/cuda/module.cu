/* The module's entry, and devices, streams and events. */
#include "kernels/cuda/module.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

struct gwi_event {
    cudaEvent_t handle;
    int device;
};

static void (*set_message)(const char *message);

/* The message belongs to the library, which exports nothing for the module to link against. */
void gwi_error_format(const char *format, ...) {
    char message[GWI_MESSAGE_BYTES];
    va_list values;
    va_start(values, format);
    vsnprintf(message, sizeof message, format, values);
    va_end(values);
    set_message(message);
}

namespace gwi {

gw_status check(cudaError_t result, const char *action) {
    if (result == cudaSuccess)
        return GW_OK;
    (void)cudaGetLastError(); /* else CUB would report it as its own */
    return GWI_FAIL(result == cudaErrorMemoryAllocation ? GW_ERROR_MEMORY : GW_ERROR_SYSTEM,
                    "CUDA cannot %s: %s", action, cudaGetErrorString(result));
}

/*
 * The driver's context is saved and restored, not the runtime's device. To the runtime a thread
 * that has none is on device 0, and going back there would make every rank take memory on it.
 */
struct context_calls {
    int (*get)(void **context);
    int (*set)(void *context);
    cudaError_t found;

    context_calls() {
        found = find("cuCtxGetCurrent", reinterpret_cast<void **>(&get));
        if (found == cudaSuccess)
            found = find("cuCtxSetCurrent", reinterpret_cast<void **>(&set));
    }

    static cudaError_t find(const char *name, void **function) {
        const cudaError_t result =
            cudaGetDriverEntryPointByVersion(name, function, 12000, cudaEnableDefault);
        return result == cudaSuccess && !*function ? cudaErrorNotSupported : result;
    }
};

static const context_calls &contexts() {
    static const context_calls calls;
    return calls;
}

static gw_status select(int device) {
    return check(cudaSetDevice(device), "select a GPU");
}

device_scope::device_scope(int device) {
    status = check(contexts().found, "reach its driver");
    if (status != GW_OK)
        return;
    restore = contexts().get(&previous) == 0;
    status = select(device);
}

device_scope::~device_scope() {
    if (restore)
        contexts().set(previous);
}

static gw_status current(int *device) {
    GWI_TRY(check(contexts().found, "reach its driver"));
    void *context = nullptr;
    *device = -1;
    if (contexts().get(&context) != 0 || !context)
        return GW_OK;
    return check(cudaGetDevice(device), "tell the current GPU");
}

static gw_status run_on(int device, gw_status (*body)(void *user), void *user) {
    const device_scope scope(device);
    GWI_TRY(scope.status);
    return body(user);
}

static const listed_kernel *kernels;

listed_kernel::listed_kernel(const void *given) : function(given), next(kernels) {
    kernels = this;
}

/* Asking about a kernel loads it. */
static gw_status load_kernels(int device) {
    cudaFuncAttributes attributes;
    const device_scope scope(device);
    GWI_TRY(scope.status);
    for (const listed_kernel *each = kernels; each; each = each->next)
        GWI_TRY(check(cudaFuncGetAttributes(&attributes, each->function), "load a kernel"));
    return GW_OK;
}

static gw_status count(int *devices) {
    const cudaError_t result = cudaGetDeviceCount(devices);
    if (result == cudaSuccess && *devices > 0)
        return GW_OK;
    if (result == cudaSuccess || result == cudaErrorNoDevice)
        return GWI_FAIL(GW_ERROR_UNAVAILABLE,
                        "NVIDIA's driver shows no GPU: see nvidia-smi and CUDA_VISIBLE_DEVICES");
    int driver = 0;
    (void)cudaDriverGetVersion(&driver);
    if (!driver)
        return GWI_FAIL(GW_ERROR_UNAVAILABLE, "NVIDIA's driver (libcuda.so.1) is not installed");
    return GWI_FAIL(GW_ERROR_UNAVAILABLE, "CUDA %d.%d cannot start on a driver for CUDA %d.%d: %s",
                    CUDART_VERSION / 1000, CUDART_VERSION % 1000 / 10, driver / 1000,
                    driver % 1000 / 10, cudaGetErrorString(result));
}

static gw_status identify(int device, gwi_device_identity *identity) {
    cudaDeviceProp card;
    GWI_TRY(check(cudaGetDeviceProperties(&card, device), "describe a GPU"));
    if (card.major < 8 || !card.memoryPoolsSupported)
        return GWI_FAIL(GW_ERROR_UNAVAILABLE,
                        "GPU %d (%s) has compute capability %d.%d, but 8.0 or later, with memory "
                        "pools, is needed",
                        device, card.name, card.major, card.minor);
    snprintf(identity->name, sizeof identity->name, "%.63s", card.name);
    memcpy(identity->uuid, card.uuid.bytes, sizeof identity->uuid);
    return GW_OK;
}

/* The library's streams carry what others wait for, so they go before the caller's compute. */
static gw_status stream_create(int device, gwi_stream *stream) {
    const device_scope scope(device);
    GWI_TRY(scope.status);
    int last, first;
    GWI_TRY(check(cudaDeviceGetStreamPriorityRange(&last, &first), "create a stream"));
    cudaStream_t made;
    GWI_TRY(check(cudaStreamCreateWithPriority(&made, cudaStreamNonBlocking, first),
                  "create a stream"));
    *stream = {device, reinterpret_cast<gw_stream>(made)};
    return GW_OK;
}

static void stream_destroy(gwi_stream stream) {
    free_on(stream.device, cudaStreamDestroy, stream_of(stream));
}

static gw_status event_create(int device, gwi_event **event) {
    const device_scope scope(device);
    GWI_TRY(scope.status);
    cudaEvent_t handle;
    GWI_TRY(check(cudaEventCreateWithFlags(&handle, cudaEventDisableTiming), "create an event"));
    auto *made = static_cast<gwi_event *>(malloc(sizeof(gwi_event)));
    if (!made) {
        (void)cudaEventDestroy(handle);
        return GWI_FAIL(GW_ERROR_MEMORY, "out of memory for an event");
    }
    *made = {handle, device};
    *event = made;
    return GW_OK;
}

static void event_destroy(gwi_event *event) {
    if (!event)
        return;
    free_on(event->device, cudaEventDestroy, event->handle);
    free(event);
}

static gw_status record(gwi_stream stream, gwi_event *event) {
    return call_on(stream.device, "record an event", cudaEventRecord, event->handle,
                   stream_of(stream));
}

static gw_status wait(gwi_stream stream, gwi_event *event) {
    return call_on(stream.device, "order two streams", cudaStreamWaitEvent, stream_of(stream),
                   event->handle, 0);
}

static gw_status query(gwi_event *event) {
    const device_scope scope(event->device);
    GWI_TRY(scope.status);
    const cudaError_t result = cudaEventQuery(event->handle);
    if (result != cudaErrorNotReady)
        return check(result, "finish its work");
    (void)cudaGetLastError(); /* the runtime may record "not ready" as an error */
    return GW_PENDING;
}

static const gwi_device_ops ops = {
    .count = count,
    .identify = identify,
    .current = current,
    .select = select,
    .run_on = run_on,
    .load_kernels = load_kernels,
    .locate = locate,
    .allocate = allocate,
    .free = release,
    .allocate_pinned = allocate_pinned,
    .free_pinned = release_pinned,
    .stream_create = stream_create,
    .stream_destroy = stream_destroy,
    .event_create = event_create,
    .event_destroy = event_destroy,
    .record = record,
    .wait = wait,
    .query = query,
    .copy = copy,
    .copy_across = copy_across,
    .zero = zero,
    .convert = convert,
    .gather = gather,
    .rearrange = rearrange,
    .reduce = reduce,
    .merge_rows = merge_rows,
    .bags = bags,
    .open_blas = open_blas,
    .multiply = multiply,
    .normalize = normalize,
    .fingerprint = fingerprint,
    .end_launch = end_launch,
    .step = &step_ops,
};

static void attach(void (*given)(const char *message)) {
    set_message = given;
}

} // namespace gwi

extern "C" __attribute__((visibility("default")))
const gwi_device_entry gwi_cuda_entry = {PACKAGE_VERSION, CUDART_VERSION, gwi::attach, &gwi::ops};
