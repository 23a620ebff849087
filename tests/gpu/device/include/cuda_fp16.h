/* CUDA's fp16 conversions, by the host compiler's own type. */
#pragma once

#include "device_functions.h"

struct __half {
#ifdef __aarch64__
    __fp16 value;
#else
    _Float16 value;
#endif
};

inline __half __ushort_as_half(unsigned short bits) {
    return simulator::bits_as<__half>(bits);
}

inline unsigned short __half_as_ushort(__half value) {
    return simulator::bits_as<unsigned short>(value);
}

inline float __half2float(__half half) {
    return half.value;
}

inline __half __float2half_rn(float value) {
    return {decltype(__half::value)(value)};
}
