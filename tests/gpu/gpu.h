/*
 * For suites that use a GPU. They run on the test device, unless GRADWIRE_CUDA_MODULE names the
 * real module. A process that forks ranks must not have used a GPU itself.
 */
#pragma once

#include "kernels/device.h"
#include "tests/gpu/device/controls.h"
#include "tests/support/tensors.h"

const gwi_device_ops *gpu_ops(void);
int gpu_cards(void);
/* Null on a real GPU. */
const test_device_controls *gpu_controls(void);

/* If one gives false, the test counts as skipped, and must leave out what it asked about. */
bool gpu_is_simulated(const char *needed_for);
bool gpu_has_cards(int count);

/* A stream of the caller's, which lasts as long as the process. */
gwi_stream gpu_stream(int card);
/* Keeps the stream busy for about this long, so that work which fails to wait for it runs first. */
void gpu_delay(gwi_stream stream, double seconds);
void gpu_finish(gwi_stream stream);

/* A copy of a sparse or compact dense tensor, with its strides. They do not release `tensor`. */
gw_tensor *gpu_copy_of(gw_tensor *tensor, int card);
gw_tensor *host_copy_of(gw_tensor *tensor);
/* The same, and releases it: gpu_take(vector_of(...), 0). */
gw_tensor *gpu_take(gw_tensor *tensor, int card);

/* Queues a copy of a host tensor into a device one, behind a delay, and does not wait for it. */
void gpu_write_late(gwi_stream stream, gw_tensor *target, gw_tensor *source);
void gpu_write_after(gwi_stream stream, double seconds, gw_tensor *target, gw_tensor *source);

#define EXPECT_ON_GPU(check, tensor, ...)                                                          \
    do {                                                                                           \
        gw_tensor *fetched = host_copy_of(tensor);                                                 \
        EXPECT_AT(check, #tensor, fetched, __VA_ARGS__);                                           \
        RELEASE(fetched);                                                                          \
    } while (0)
#define EXPECT_GPU_DENSE(tensor, ...) EXPECT_ON_GPU(expect_dense, tensor, __VA_ARGS__)
#define EXPECT_GPU_ROWS(tensor, ...)  EXPECT_ON_GPU(expect_rows, tensor, __VA_ARGS__)
