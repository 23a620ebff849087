/* The cards, and errors. */
#include "tests/gpu/device/simulator.h"

#include <stdarg.h>
#include <stdio.h>
#include <utility>

namespace simulator {

countdown dropped_wait, early_report, failed_allocation;
std::atomic<bool> broken;
thread_local cudaError_t last_error;
std::mutex lock;
test_device_counts counts;

/* Stands for the driver's context: a card plus one, or 0. */
static thread_local uintptr_t context;

bool countdown::fires() {
    int64_t seen = left;
    while (seen > 0 && !left.compare_exchange_weak(seen, seen - 1)) {
    }
    return seen == 1 || seen < 0;
}

int setting(const char *name, int otherwise) {
    const char *value = getenv(name);
    return value ? atoi(value) : otherwise;
}

int cards() {
    static const int count = setting("TEST_DEVICE_CARDS", 12);
    return count;
}

int current_card() {
    if (!context)
        misuse("a call was made with no current device");
    return int(context - 1);
}

void misuse(const char *format, ...) {
    char message[400];
    va_list values;
    va_start(values, format);
    vsnprintf(message, sizeof message, format, values);
    va_end(values);
    fprintf(stderr, "test device: %s\n", message);
    abort();
}

static int get_context(void **given) {
    *given = reinterpret_cast<void *>(context);
    return 0;
}

static int set_context(void *given) {
    context = reinterpret_cast<uintptr_t>(given);
    return 0;
}

} // namespace simulator

using namespace simulator;

const char *cudaGetErrorString(cudaError_t error) {
    switch (error) {
    case cudaErrorMemoryAllocation:
        return "out of memory";
    case cudaErrorInvalidConfiguration:
        return "invalid configuration argument";
    case cudaErrorInvalidDevice:
        return "invalid device ordinal";
    case cudaErrorInvalidResourceHandle:
        return "invalid resource handle";
    case cudaErrorLaunchFailure:
        return "unspecified launch failure";
    default:
        return "invalid argument";
    }
}

cudaError_t cudaGetLastError() {
    return std::exchange(last_error, cudaSuccess);
}

cudaError_t cudaDriverGetVersion(int *version) {
    *version = cards() < 0 ? 0 : CUDART_VERSION;
    return cudaSuccess;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned,
                                             unsigned long long) {
    *function = !strcmp(name, "cuCtxGetCurrent")   ? reinterpret_cast<void *>(get_context)
                : !strcmp(name, "cuCtxSetCurrent") ? reinterpret_cast<void *>(set_context)
                                                   : nullptr;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count) {
    if (cards() <= 0)
        return cards() ? cudaErrorInsufficientDriver : cudaErrorNoDevice;
    *count = cards();
    return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *properties, int device) {
    if (device < 0 || device >= cards())
        return cudaErrorInvalidDevice;
    *properties = {"test device", {{'t', 'e', 's', 't', char(device)}}, 9, 0, 1, 4};
    return cudaSuccess;
}

cudaError_t cudaGetDevice(int *device) {
    *device = context ? current_card() : 0;
    return cudaSuccess;
}

/* The module starts every call with this one. */
cudaError_t cudaSetDevice(int device) {
    await_driver();
    if (device < 0 || device >= cards())
        return cudaErrorInvalidDevice;
    context = device + 1;
    const std::lock_guard guard(lock);
    counts.contexts |= int64_t(1) << device;
    return cudaSuccess;
}
