/* Element types on the device, with the rounding of the CPU's kernels, and 16-byte accesses. */
#pragma once

#include "kernels/cuda/module.h"

#include <cuda_fp16.h>
#include <string.h>
#include <type_traits>

#define GWI_ON_DEVICE __device__ __forceinline__

namespace gwi {

struct fp16 {
    uint16_t bits;
};

struct bf16 {
    uint16_t bits;
};

/* The type in which arithmetic on these floating-point types is done. */
template <class... Types>
using real_of = std::conditional_t<(std::is_same_v<Types, double> || ...), double, float>;

GWI_ON_DEVICE double widen(double value) {
    return value;
}

GWI_ON_DEVICE float widen(float value) {
    return value;
}

GWI_ON_DEVICE float widen(fp16 value) {
    return __half2float(__ushort_as_half(value.bits));
}

GWI_ON_DEVICE float widen(bf16 value) {
    return __uint_as_float(uint32_t(value.bits) << 16);
}

/* Rounds to nearest even. Processors differ in the NaNs they make, so there is only one. */
template <class T> GWI_ON_DEVICE T narrow(float value) {
    const uint32_t bits = value == value ? __float_as_uint(value) : 0x7fc00000;
    if constexpr (std::is_same_v<T, fp16>)
        return {value == value ? __half_as_ushort(__float2half_rn(value)) : uint16_t(0x7e00)};
    else if constexpr (std::is_same_v<T, bf16>)
        return {uint16_t((bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
    else
        return __uint_as_float(bits);
}

template <class T> GWI_ON_DEVICE T narrow(double value) {
    if constexpr (std::is_same_v<T, double>) {
        return value == value ? value : __longlong_as_double(0x7ff8000000000000);
    } else {
        float near = float(value);
        /* Rounded to odd, a float rounds to 16 bits as the double itself would. */
        if (sizeof(T) == 2 && value == value && near != value)
            near =
                __uint_as_float((__float_as_uint(near) - (fabs(double(near)) > fabs(value))) | 1);
        return narrow<T>(near);
    }
}

enum : size_t { ACCESS_BYTES = 16 };

/* How many elements fill one access of the smallest of these types. */
template <class First, class Second = First>
constexpr int vlen_of = ACCESS_BYTES /
                        (sizeof(First) < sizeof(Second) ? sizeof(First) : sizeof(Second));

template <class T, int N> struct pack { T item[N]; };

__host__ __device__ inline bool is_aligned(const void *address) {
    return reinterpret_cast<uintptr_t>(address) % ACCESS_BYTES == 0;
}

/* What moves a pack. Only the 16-bit elements beside 16 bytes of fp32 state take 8 bytes. */
template <class T, int N>
using access_of =
    std::conditional_t<N == 1, T, std::conditional_t<N * sizeof(T) == 8, uint2, uint4>>;

/* Loads N elements from element `at` on, whose address must be aligned for access_of. */
template <int N, class T> GWI_ON_DEVICE pack<T, N> load_pack(const void *base, size_t at) {
    using Access = access_of<T, N>;
    pack<T, N> value;
    Access raw[sizeof value / sizeof(Access)];
#pragma unroll
    for (size_t i = 0; i < sizeof value / sizeof(Access); i++)
        raw[i] = reinterpret_cast<const Access *>(static_cast<const T *>(base) + at)[i];
    memcpy(&value, raw, sizeof value);
    return value;
}

/* With __stwb, since the compiler splits a plain store of items that were computed one by one. */
template <int N, class T>
GWI_ON_DEVICE void store_pack(void *base, size_t at, const pack<T, N> &value) {
    T *to = static_cast<T *>(base) + at;
    if constexpr (N == 1) {
        *to = value.item[0];
    } else {
        using Access = access_of<T, N>;
        Access raw[sizeof value / sizeof(Access)];
        memcpy(raw, &value, sizeof value);
#pragma unroll
        for (size_t i = 0; i < sizeof value / sizeof(Access); i++)
            __stwb(reinterpret_cast<Access *>(to) + i, raw[i]);
    }
}

/* Each calls `body` with a value of the type that is meant. */
template <class Body> gw_status with_real_type(gw_dtype dtype, Body body) {
    switch (dtype) {
    case GW_FLOAT64:
        return body(double());
    case GW_FLOAT32:
        return body(float());
    case GW_FLOAT16:
        return body(fp16());
    case GW_BFLOAT16:
        return body(bf16());
    }
    return GWI_FAIL(GW_ERROR_ARGUMENT, "dtype %d is not a floating-point type", dtype);
}

template <class Body> gw_status with_integer_type(gw_dtype dtype, Body body) {
    switch (dtype) {
    case GW_INT8:
        return body(int8_t());
    case GW_INT16:
        return body(int16_t());
    case GW_INT32:
        return body(int32_t());
    case GW_INT64:
        return body(int64_t());
    case GW_UINT8:
    case GW_BOOL:
        return body(uint8_t());
    case GW_UINT16:
        return body(uint16_t());
    case GW_UINT32:
        return body(uint32_t());
    case GW_UINT64:
        return body(uint64_t());
    }
    return GWI_FAIL(GW_ERROR_ARGUMENT, "dtype %d is not an integer type", dtype);
}

template <class Body> gw_status with_unsigned_type(size_t bytes, Body body) {
    return bytes == 1   ? body(uint8_t())
           : bytes == 2 ? body(uint16_t())
           : bytes == 4 ? body(uint32_t())
                        : body(uint64_t());
}

} // namespace gwi
