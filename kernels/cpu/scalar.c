/* Kernels for any processor: no intrinsics, and fp16 converted by arithmetic. */
#define VECTOR_BYTES 16
#include "kernels/body/lanes.h"

#include "kernels/body/reduce.h"

INLINE floats widen_fp16(halves value) {
    const words bits = __builtin_convertvector(value, words), magnitude = (bits & 0x7fff) << 13;
    const words finite = (words)((floats)magnitude * 0x1p112f);
    return (floats)(SELECT(magnitude < 0x0f800000, finite, magnitude | 0x7f800000) | (bits & 0x8000)
                                                                                         << 16);
}

INLINE halves narrow_fp16(floats value) {
    const words bits = (words)value, magnitude = bits & 0x7fffffff;
    /* Adding a half rounds to a multiple of 2^-24, the spacing of fp16 denormals. */
    const words denormal = (words)((floats)magnitude + 0.5f) - 0x3f000000;
    const words normal = (magnitude - 0x38000000 + 0xfff + (magnitude >> 13 & 1)) >> 13;
    words result = SELECT(magnitude < 0x38800000, denormal, normal);
    result = SELECT(magnitude < 0x47800000, result, (words){0} + 0x7c00);
    result |= (words)(magnitude > 0x7f800000) & 0x200;
    return __builtin_convertvector(result | (bits >> 16 & 0x8000), halves);
}

const gwi_kernels gwi_kernels_scalar = {"scalar", reduce, sum_rows};
