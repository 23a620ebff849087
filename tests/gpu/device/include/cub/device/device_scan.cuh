/* CUB's running sum. */
#ifndef TEST_CUB_SCAN_H
#define TEST_CUB_SCAN_H

#include <cuda_runtime.h>

namespace cub {

struct DeviceScan {
    template <class T>
    static cudaError_t InclusiveSum(void *scratch, size_t &bytes, const T *values, T *sums,
                                    int count, cudaStream_t stream) {
        if (!scratch)
            bytes = sizeof(T);
        if (!scratch || bytes < sizeof(T))
            return scratch ? cudaErrorInvalidValue : cudaSuccess;
        const auto scan = [=] {
            T &total = *static_cast<T *>(scratch) = 0;
            for (int i = 0; i < count; i++)
                sums[i] = total += values[i];
        };
        return simulator::enqueue(stream, simulator::task_of(scan));
    }
};

} // namespace cub

#endif
