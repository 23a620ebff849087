/* What a kernel sees. One block runs at a time, and its threads change only where they meet. */
#pragma once

#include <math.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define __global__
#define __device__
#define __host__
#define __grid_constant__
#define __launch_bounds__(...)
#define __forceinline__ inline
#define __shared__      static

struct dim3 {
    unsigned x, y, z;
    constexpr dim3(unsigned width = 1, unsigned height = 1, unsigned depth = 1)
        : x(width), y(height), z(depth) {
    }
};

struct alignas(8) uint2 {
    unsigned x, y;
};

struct alignas(16) uint4 {
    unsigned x, y, z, w;
};

extern dim3 threadIdx, blockIdx, blockDim, gridDim;
constexpr int warpSize = 32;

namespace simulator {

/* Waits for the lanes of `mask` in this warp, and gives the value that lane `from` passed. */
uint64_t exchange(unsigned mask, uint64_t value, unsigned from);

template <class To, class From> To bits_as(From value) {
    To result = {};
    memcpy(&result, &value, sizeof result < sizeof value ? sizeof result : sizeof value);
    return result;
}

} // namespace simulator

void __syncthreads();

template <class T> T __shfl_sync(unsigned mask, T value, int lane, int width = warpSize) {
    const unsigned from = threadIdx.x % warpSize / width * width + lane % width;
    return simulator::bits_as<T>(
        simulator::exchange(mask, simulator::bits_as<uint64_t>(value), from));
}

template <class T> T __shfl_xor_sync(unsigned mask, T value, int flipped, int width = warpSize) {
    return __shfl_sync(mask, value, int(threadIdx.x % warpSize) ^ flipped, width);
}

inline void __syncwarp(unsigned mask = ~0u) {
    simulator::exchange(mask, 0, threadIdx.x % warpSize);
}

inline void __threadfence() {
}

template <class T> void __stwb(T *address, T value) {
    *address = value;
}

template <class T, class Value> T atomicAdd(T *address, Value value) {
    const T old = *address;
    *address = old + T(value);
    return old;
}

template <class T, class Value> T atomicMin(T *address, Value value) {
    const T old = *address;
    *address = T(value) < old ? T(value) : old;
    return old;
}

template <class T, class Value> T atomicMax(T *address, Value value) {
    const T old = *address;
    *address = T(value) > old ? T(value) : old;
    return old;
}

inline float __uint_as_float(unsigned bits) {
    return simulator::bits_as<float>(bits);
}

inline unsigned __float_as_uint(float value) {
    return simulator::bits_as<unsigned>(value);
}

inline double __longlong_as_double(long long bits) {
    return simulator::bits_as<double>(bits);
}

inline long long __double_as_longlong(double value) {
    return simulator::bits_as<long long>(value);
}
