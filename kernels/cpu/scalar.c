/* Kernels for any processor: no intrinsics, and fp16 converted by arithmetic. */
#define VECTOR_BYTES 16
#define EMULATES_FMA
#include "kernels/body/table.h"

#include <math.h>

INLINE words widen_bits(halves value) {
    return __builtin_convertvector(value, words);
}

INLINE halves narrow_bits(words value) {
    return __builtin_convertvector(value, halves);
}

INLINE words widen_bytes(quarters value, bool is_signed) {
    const words wide = __builtin_convertvector(value, words);
    return is_signed ? (wide ^ 0x80) - 0x80 : wide;
}

INLINE quarters narrow_bytes(words value) {
    return __builtin_convertvector(value, quarters);
}

INLINE signed_words least(signed_words a, signed_words b) {
    return SELECT(a < b, a, b);
}

INLINE signed_words greatest(signed_words a, signed_words b) {
    return SELECT(a > b, a, b);
}

INLINE bool any_set(words mask) {
    return mask[0] | mask[1] | mask[2] | mask[3];
}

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

/*
 * The C library's fmaf is very slow on a processor without the instruction. A product of floats is
 * exact in double, and a sum rounded to odd in double then rounds to float as the exact sum would.
 */
INLINE doubles add_rounding_to_odd(doubles a, doubles b) {
    typedef VECTOR(uint64_t) longs;
    const doubles sum = a + b, part = sum - a, error = (a - (sum - part)) + (b - part);
    const longs inexact = (longs)((error < 0) | (error > 0)) & 1;
    const longs too_large = ((longs)sum ^ (longs)error) >> 63 & inexact;
    return (doubles)(((longs)sum - too_large) | inexact);
}

INLINE floats fma_floats(floats a, floats b, floats c) {
    const doubles low =
        add_rounding_to_odd((doubles){a[0], a[1]} * (doubles){b[0], b[1]}, (doubles){c[0], c[1]});
    const doubles high =
        add_rounding_to_odd((doubles){a[2], a[3]} * (doubles){b[2], b[3]}, (doubles){c[2], c[3]});
    floats rounded = {(float)low[0], (float)low[1], (float)high[0], (float)high[1]};
    /* GCC's vectorizer drops this rounding if it sees the result widened again. */
    __asm__("" : "+m"(rounded));
    return rounded;
}

INLINE doubles fma_doubles(doubles a, doubles b, doubles c) {
    return (doubles){fma(a[0], b[0], c[0]), fma(a[1], b[1], c[1])};
}

INLINE floats sqrt_floats(floats value) {
    return (floats){sqrtf(value[0]), sqrtf(value[1]), sqrtf(value[2]), sqrtf(value[3])};
}

INLINE doubles sqrt_doubles(doubles value) {
    return (doubles){sqrt(value[0]), sqrt(value[1])};
}

const gwi_kernels gwi_kernels_scalar = KERNEL_TABLE("scalar");
