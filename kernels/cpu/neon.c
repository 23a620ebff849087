/* Kernels for NEON. */
#define VECTOR_BYTES 16
#include "kernels/body/table.h"

#include <arm_neon.h>

INLINE words widen_bits(halves value) {
    return (words)vmovl_u16((uint16x4_t)value);
}

INLINE halves narrow_bits(words value) {
    return (halves)vmovn_u32((uint32x4_t)value);
}

INLINE words widen_bytes(quarters value, bool is_signed) {
    const words wide = widen_bits(__builtin_convertvector(value, halves));
    return is_signed ? (wide ^ 0x80) - 0x80 : wide;
}

INLINE quarters narrow_bytes(words value) {
    return __builtin_convertvector(narrow_bits(value), quarters);
}

INLINE signed_words least(signed_words a, signed_words b) {
    return vminq_s32(a, b);
}

INLINE signed_words greatest(signed_words a, signed_words b) {
    return vmaxq_s32(a, b);
}

INLINE bool any_set(words mask) {
    return vmaxvq_u32((uint32x4_t)mask);
}

INLINE floats widen_fp16(halves value) {
    return (floats)vcvt_f32_f16((float16x4_t)value);
}

INLINE halves narrow_fp16(floats value) {
    return (halves)vcvt_f16_f32((float32x4_t)value);
}

INLINE floats fma_floats(floats a, floats b, floats c) {
    return vfmaq_f32(c, a, b);
}

INLINE doubles fma_doubles(doubles a, doubles b, doubles c) {
    return vfmaq_f64(c, a, b);
}

INLINE floats sqrt_floats(floats value) {
    return vsqrtq_f32(value);
}

INLINE doubles sqrt_doubles(doubles value) {
    return vsqrtq_f64(value);
}

const gwi_kernels gwi_kernels_neon = KERNEL_TABLE("neon");
