/* What the test device's files share. */
#pragma once

#include "tests/gpu/device/controls.h"

#include <atomic>
#include <cuda_runtime.h>
#include <mutex>

namespace simulator {

/* Picks the n-th call, as test_device_controls describes. */
struct countdown {
    std::atomic<int64_t> left{0};
    bool fires();
};

extern countdown dropped_wait, early_report, failed_allocation;
extern std::atomic<bool> broken;
extern thread_local cudaError_t last_error;

/* Guards the counts, the allocations and every stream's queue. */
extern std::mutex lock;
extern test_device_counts counts;

int setting(const char *name, int otherwise);
int cards();
/* The thread's card. Ends the process if it has none: real CUDA would take memory on card 0. */
int current_card();
/* For what real CUDA would let pass, and then get wrong. */
[[noreturn]] __attribute__((format(printf, 1, 2))) void misuse(const char *format, ...);

/* Like enqueue(), from a thread whose current card does not matter. */
cudaError_t enqueue_on(int card, cudaStream_t stream, task *work);
void await_stream(int card, cudaStream_t stream);
void await_all_streams();
/* The same, holding the driver's lock. Every call starts by waiting for that. */
void synchronize_with_lock();
void await_driver();
/* What the driver does to its pools at each synchronization. Call with the lock held. */
void trim_pools();
/* A number from the sequence of the stream whose thread this is. */
uint32_t next_random();

/* While it lives, this thread may touch device memory. */
struct memory_access {
    memory_access();
    ~memory_access();
};

struct region {
    const char *start;
    size_t bytes;

    bool holds(const void *address) const {
        return uintptr_t(address) - uintptr_t(start) < bytes;
    }
};

/* Addresses that nothing may touch yet. */
region reserve(size_t bytes);

extern const region device_memory, pinned_memory, kernel_stacks;
extern region kernel_arguments;

int owner(const void *address, size_t bytes);

} // namespace simulator
