#include "kernels/cuda/module.h"
#include "tests/gpu/device/simulator.h"

#include <optional>
#include <unistd.h>

using namespace simulator;

extern "C" const gwi_device_entry gwi_cuda_entry;

extern "C" __attribute__((visibility("default"))) const test_device_controls test_device;
const test_device_controls test_device = {
    [] {
        const std::lock_guard guard(lock);
        return counts;
    },
    [] {
        const std::lock_guard guard(lock);
        counts.peak_bytes = counts.bytes;
    },
    [](int card, int64_t stream, void (*body)(void *), void *user) {
        await_driver();
        return enqueue_on(card, reinterpret_cast<cudaStream_t>(stream),
                          task_of([=] { body(user); })) == cudaSuccess;
    },
    owner,
    [](int64_t nth) { dropped_wait.left = nth; },
    [](int64_t nth) { early_report.left = nth; },
    [](int64_t nth) { failed_allocation.left = nth; },
    [] { broken = true; },
    [](int card) { cudaSetDevice(card); },
    [](int card) {
        gwi_stream stream = {};
        gwi_cuda_entry.ops->stream_create(card, &stream);
        return stream.handle;
    },
    [](int card, int64_t stream, int microseconds) {
        enqueue_on(card, reinterpret_cast<cudaStream_t>(stream),
                   task_of([=] { usleep(microseconds); }));
    },
    [](int card, int64_t stream) { await_stream(card, reinterpret_cast<cudaStream_t>(stream)); },
    [](int card, int64_t stream, size_t bytes) {
        void *memory = nullptr;
        gwi::allocate({card, stream}, bytes, "a framework", &memory);
        return memory;
    },
    [](int card, int64_t stream, void *memory) {
        gwi::release({card, stream}, memory);
    },
    [](bool open) {
        static thread_local std::optional<memory_access> access;
        open ? void(access.emplace()) : access.reset();
    },
    synchronize_with_lock,
    [](int card, int64_t stream) -> void * {
        gwi_event *event = nullptr;
        gwi_cuda_entry.ops->event_create(card, &event);
        gwi_cuda_entry.ops->record({card, stream}, event);
        return event;
    },
    [](int card, int64_t stream, void *event) {
        gwi_cuda_entry.ops->wait({card, stream}, static_cast<gwi_event *>(event));
    },
    [](void *event) { return gwi_cuda_entry.ops->query(static_cast<gwi_event *>(event)) == GW_OK; },
    [](void *event) { gwi_cuda_entry.ops->event_destroy(static_cast<gwi_event *>(event)); },
    await_all_streams,
};
