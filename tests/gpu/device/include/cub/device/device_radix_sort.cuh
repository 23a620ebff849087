/* CUB's stable sort, which looks only at the bits that it is told to. */
#ifndef TEST_CUB_RADIX_SORT_H
#define TEST_CUB_RADIX_SORT_H

#include <algorithm>
#include <cuda_runtime.h>

namespace cub {

struct DeviceRadixSort {
    template <class Key, class Value>
    static cudaError_t SortPairs(void *scratch, size_t &bytes, const Key *keys, Key *sorted_keys,
                                 const Value *values, Value *sorted_values, int count,
                                 int first_bit, int end_bit, cudaStream_t stream) {
        if (const cudaError_t earlier = cudaGetLastError()) /* the real one takes it for its own */
            return earlier;
        const size_t needed = count * sizeof(int);
        if (!scratch)
            bytes = needed;
        if (!scratch || bytes < needed)
            return scratch ? cudaErrorInvalidValue : cudaSuccess;
        const auto digits = [=](int at) {
            return uint64_t(keys[at]) << (64 - end_bit) >> (64 - end_bit + first_bit);
        };
        const auto sort = [=] {
            int *order = static_cast<int *>(scratch);
            for (int i = 0; i < count; i++)
                order[i] = i;
            std::stable_sort(order, order + count,
                             [&](int a, int b) { return digits(a) < digits(b); });
            for (int i = 0; i < count; i++) {
                sorted_keys[i] = keys[order[i]];
                sorted_values[i] = values[order[i]];
            }
        };
        return simulator::enqueue(stream, simulator::task_of(sort));
    }
};

} // namespace cub

#endif
