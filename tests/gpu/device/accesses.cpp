/*
 * Keeps kernels out of ordinary host memory, which a GPU cannot reach. The .cu files are compiled
 * with GCC's kernel-address sanitizer, which needs no library and calls these at every access.
 */
#include "tests/gpu/device/simulator.h"

using namespace simulator;

/* This module's own image, where __shared__ variables and threadIdx lie. */
extern "C" __attribute__((visibility("hidden"))) const char __ehdr_start[], _end[];

static inline void check_access(const void *address) {
    if (device_memory.holds(address) || kernel_stacks.holds(address) ||
        !kernel_stacks.holds(__builtin_frame_address(0)))
        return;
    const region image = {__ehdr_start, size_t(_end - __ehdr_start)};
    if (!image.holds(address) && !kernel_arguments.holds(address) && !pinned_memory.holds(address))
        misuse("a kernel touched %p, which is neither device memory nor pinned", address);
}

#define CHECK_ACCESSES_OF(size)                                                                    \
    void __asan_load##size##_noabort(const void *address) {                                        \
        check_access(address);                                                                     \
    }                                                                                              \
    void __asan_store##size##_noabort(const void *address) {                                       \
        check_access(address);                                                                     \
    }

extern "C" {
CHECK_ACCESSES_OF(1)
CHECK_ACCESSES_OF(2)
CHECK_ACCESSES_OF(4)
CHECK_ACCESSES_OF(8)
CHECK_ACCESSES_OF(16)
CHECK_ACCESSES_OF(N)

void __asan_handle_no_return() {
}
void __asan_before_dynamic_init(const char *) {
}
void __asan_after_dynamic_init() {
}
}
