#include "tests/gpu/gpu.h"

#include "tests/support/suite.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

__attribute__((constructor)) static void choose_module(void) {
    setenv("GRADWIRE_CUDA_MODULE", TEST_DEVICE_PATH, 0);
    if (strstr(getenv("GRADWIRE_CUDA_MODULE"), "test-device")) /* which stands in for cuBLAS too */
        setenv("GRADWIRE_CUBLAS_LIBRARY", getenv("GRADWIRE_CUDA_MODULE"), 1);
    setenv("NCCL_SOCKET_IFNAME", "lo", 1);
}

/* The library loads the module, so that the module's messages reach gw_last_error(). */
static void *symbol(const char *name) {
    static void *_Atomic module;
    for (int index = 0; !module; index++) {
        gw_backend_info backend = {.size = sizeof backend};
        OK(gw_backend_describe(index, &backend));
        if (strcmp(backend.name, "cuda") != 0)
            continue;
        EXPECT_THAT(backend.available, "%s", backend.detail);
        module = dlopen(getenv("GRADWIRE_CUDA_MODULE"), RTLD_NOW | RTLD_NOLOAD);
    }
    return dlsym(module, name);
}

const gwi_device_ops *gpu_ops(void) {
    return ((const gwi_device_entry *)symbol(GWI_DEVICE_ENTRY))->ops;
}

const test_device_controls *gpu_controls(void) {
    return symbol(TEST_DEVICE_CONTROLS);
}

int gpu_cards(void) {
    int cards = 0;
    OK(gpu_ops()->count(&cards));
    return cards;
}

bool gpu_is_simulated(const char *needed_for) {
    if (!gpu_controls())
        suite_skip("only the test device can %s", needed_for);
    return gpu_controls() != NULL;
}

bool gpu_has_cards(int count) {
    if (gpu_cards() < count)
        suite_skip("%d GPUs are needed", count);
    return gpu_cards() >= count;
}

gwi_stream gpu_stream(int card) {
    gwi_stream stream;
    OK(gpu_ops()->stream_create(card, &stream));
    return stream;
}

void gpu_delay(gwi_stream stream, double seconds) {
    if (gpu_controls()) {
        gpu_controls()->delay(stream.device, stream.handle, (int)(seconds * 1e6));
        return;
    }
    const size_t bytes = (size_t)512 << 20;
    const double bytes_a_second = 3e12;
    void *memory;
    OK(gpu_ops()->allocate(stream, bytes, "a delay", &memory));
    for (int i = 0; i <= (int)(seconds * bytes_a_second / (double)bytes); i++)
        OK(gpu_ops()->zero(stream, memory, bytes));
    gpu_ops()->free(stream, memory);
}

void gpu_finish(gwi_stream stream) {
    const gwi_device_ops *ops = gpu_ops();
    gwi_event *event;
    OK(ops->event_create(stream.device, &event));
    OK(ops->record(stream, event));
    while (ops->query(event) == GW_PENDING)
        usleep(50);
    OK(ops->query(event));
    ops->event_destroy(event);
}

static void release_tensor(void *tensor) {
    (void)gw_release(tensor);
}

static gw_tensor *dense_copy(gw_tensor *tensor, gw_device device, int card) {
    const gw_tensor_info info = tensor_info(tensor);
    gw_tensor *memory, *copy;
    OK(gw_tensor_create_on(device, card, GW_DENSE, info.dtype, 1, &info.elements, &memory));
    const gw_wrap_options options = {sizeof options, device, card, 0, release_tensor, memory};
    OK(gw_tensor_wrap(tensor_data(memory), info.dtype, info.dimensions, info.shape, info.strides,
                      &options, &copy));
    OK(gw_tensor_copy(tensor, copy, GW_STREAM_NONE));
    return copy;
}

static gw_tensor *copy_to(gw_tensor *tensor, gw_device device, int card) {
    const gw_tensor_info info = tensor_info(tensor);
    if (info.layout == GW_DENSE)
        return dense_copy(tensor, device, card);
    gw_tensor *copy, *indices, *values;
    OK(gw_tensor_create_on(device, card, GW_SPARSE, info.dtype, info.dimensions, info.shape,
                           &copy));
    OK(gw_tensor_get_rows(tensor, &indices, &values));
    gw_tensor *new_indices = dense_copy(indices, device, card);
    gw_tensor *new_values = dense_copy(values, device, card);
    OK(gw_tensor_set_rows(copy, new_indices, new_values));
    RELEASE(indices, values, new_indices, new_values);
    return copy;
}

gw_tensor *gpu_copy_of(gw_tensor *tensor, int card) {
    return copy_to(tensor, GW_DEVICE_CUDA, card);
}

gw_tensor *host_copy_of(gw_tensor *tensor) {
    return copy_to(tensor, GW_DEVICE_CPU, 0);
}

gw_tensor *gpu_take(gw_tensor *tensor, int card) {
    gw_tensor *copy = gpu_copy_of(tensor, card);
    RELEASE(tensor);
    return copy;
}

void gpu_write_late(gwi_stream stream, gw_tensor *target, gw_tensor *source) {
    gpu_write_after(stream, 0.02, target, source);
}

void gpu_write_after(gwi_stream stream, double seconds, gw_tensor *target, gw_tensor *source) {
    const gw_tensor_info info = tensor_info(source);
    const size_t bytes = (size_t)info.elements * dtype_bytes(info.dtype);
    const gwi_device_ops *ops = gpu_ops();
    void *memory;
    gw_tensor *staged;
    OK(ops->allocate(stream, bytes, "a late write", &memory));
    const gw_wrap_options options = {sizeof options, GW_DEVICE_CUDA, stream.device, 0, NULL, NULL};
    OK(gw_tensor_wrap(memory, info.dtype, info.dimensions, info.shape, info.strides, &options,
                      &staged));
    OK(gw_tensor_copy(source, staged, stream.handle));
    gpu_delay(stream, seconds);
    OK(ops->copy(stream, tensor_data(target), memory, bytes));
    ops->free(stream, memory);
    RELEASE(staged);
}
