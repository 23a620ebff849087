/* What every file of the CUDA module uses: errors, the current device, and launches. */
#pragma once

#include <cuda_runtime.h>
#include <math.h>

extern "C" {
#include "core/base/dtype.h"
#include "kernels/device.h"
}

namespace gwi {

/* `action` completes "cannot ...". */
gw_status check(cudaError_t result, const char *action);

/* Makes a device current for as long as it lives. Check `status` first. */
class device_scope {
  public:
    explicit device_scope(int device);
    ~device_scope();
    device_scope(const device_scope &) = delete;
    gw_status status;

  private:
    void *previous = nullptr;
    bool restore = false;
};

/* Calls a function of the runtime's with `device` current, and checks its result. */
template <class... Parameters, class... Arguments>
gw_status call_on(int device, const char *action, cudaError_t (*function)(Parameters...),
                  Arguments... arguments) {
    const device_scope scope(device);
    GWI_TRY(scope.status);
    return check(function(arguments...), action);
}

/* The same for a function that frees something, whose failure has nobody to be reported to. */
template <class... Parameters, class... Arguments>
void free_on(int device, cudaError_t (*function)(Parameters...), Arguments... arguments) {
    const device_scope scope(device);
    if (scope.status == GW_OK && function(arguments...) != cudaSuccess)
        (void)cudaGetLastError();
}

inline cudaStream_t stream_of(gwi_stream stream) {
    return reinterpret_cast<cudaStream_t>(stream.handle);
}

__host__ __device__ constexpr size_t divide_up(size_t value, size_t unit) {
    return (value + unit - 1) / unit;
}

enum : size_t { MOST_PARAMETER_BYTES = 4096, MOST_BLOCKS = INT32_MAX };

/* Each kernel that the module can launch enters this list when the module is opened. */
struct listed_kernel {
    explicit listed_kernel(const void *function);
    const void *function;
    const listed_kernel *next;
};

template <auto kernel> const listed_kernel listed(reinterpret_cast<const void *>(kernel));

template <class... Parameters> constexpr size_t parameter_bytes(void (*)(Parameters...)) {
    return (sizeof(Parameters) + ... + 0);
}

/* Queues a kernel, unless `blocks` is 0. */
template <auto kernel, class... Arguments>
gw_status launch(gwi_stream stream, size_t blocks, unsigned threads,
                 const Arguments &...arguments) {
    static_assert(parameter_bytes(kernel) <= MOST_PARAMETER_BYTES);
    (void)&listed<kernel>;
    if (!blocks)
        return GW_OK;
    if (blocks > MOST_BLOCKS)
        return GWI_FAIL(GW_ERROR_UNSUPPORTED, "a kernel would need %zu blocks", blocks);
    const device_scope scope(stream.device);
    GWI_TRY(scope.status);
    cudaLaunchConfig_t shape = {};
    shape.gridDim = dim3(unsigned(blocks));
    shape.blockDim = dim3(threads);
    shape.stream = stream_of(stream);
    return check(cudaLaunchKernelEx(&shape, kernel, arguments...), "launch a kernel");
}

/* For kernels that stride over their items: enough blocks to fill any GPU, and no more. */
enum : unsigned { STRIDING_THREADS = 256 };

inline size_t striding_blocks(size_t items) {
    const size_t blocks = divide_up(items, STRIDING_THREADS);
    return blocks < 4096 ? blocks : 4096;
}

#define GWI_EACH_ITEM(item, items)                                                                 \
    for (size_t item = size_t(blockIdx.x) * blockDim.x + threadIdx.x; item < (items);              \
         item += size_t(gridDim.x) * blockDim.x)

__device__ inline bool is_spoilt(gwi_launch_mark mark) {
    return mark.progress && *static_cast<volatile uint64_t *>(&mark.progress->valid) < mark.number;
}

/* Members of gwi_device_ops that other files define or use. */
gw_status allocate(gwi_stream stream, size_t bytes, const char *purpose, void **memory);
void release(gwi_stream stream, void *memory);
gw_status allocate_pinned(int device, size_t bytes, const char *purpose, void **memory);
void release_pinned(int device, void *memory);
gw_status locate(int device, const void *address, int *owner);
gw_status copy(gwi_stream stream, void *target, const void *source, size_t bytes);
gw_status copy_across(gwi_stream stream, void *target, int source_device, const void *source,
                      size_t bytes);
gw_status zero(gwi_stream stream, void *target, size_t bytes);
gw_status convert(gwi_stream stream, const gwi_convert_job *job);
gw_status gather(gwi_stream stream, const gwi_gather_job *job);
gw_status rearrange(gwi_stream stream, const gwi_rearrange_job *job);
gw_status reduce(gwi_stream stream, const gwi_reduce_job *job, size_t elements);
gw_status merge_rows(gwi_stream stream, const gwi_merge_job *job);
gw_status bags(gwi_stream stream, const gwi_bag_job *job, size_t count);
gw_status open_blas(int device);
gw_status multiply(gwi_stream stream, const gwi_product_job *job);
gw_status normalize(gwi_stream stream, gw_dtype dtype, void *values, size_t count, double least,
                    void *scratch);
gw_status fingerprint(gwi_stream stream, const void *data, size_t bytes, uint64_t *sum);
gw_status end_launch(gwi_stream stream, gwi_launch_mark mark, const gwi_output *outputs,
                     size_t count);
extern const gwi_device_step_ops step_ops;

} // namespace gwi
