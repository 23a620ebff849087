/* Kernels for AVX-512 F and BW. */
#define VECTOR_BYTES 64
#include "kernels/body/table.h"

#include <immintrin.h>

INLINE words widen_bits(halves value) {
    return (words)_mm512_cvtepu16_epi32((__m256i)value);
}

INLINE halves narrow_bits(words value) {
    return (halves)_mm512_cvtepi32_epi16((__m512i)value);
}

INLINE bool any_set(words mask) {
    return _mm512_test_epi32_mask((__m512i)mask, (__m512i)mask);
}

INLINE floats widen_fp16(halves value) {
    return _mm512_cvtph_ps((__m256i)value);
}

INLINE halves narrow_fp16(floats value) {
    return (halves)_mm512_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT);
}

INLINE floats fma_floats(floats a, floats b, floats c) {
    return _mm512_fmadd_ps(a, b, c);
}

INLINE doubles fma_doubles(doubles a, doubles b, doubles c) {
    return _mm512_fmadd_pd(a, b, c);
}

INLINE floats sqrt_floats(floats value) {
    return _mm512_sqrt_ps(value);
}

INLINE doubles sqrt_doubles(doubles value) {
    return _mm512_sqrt_pd(value);
}

INLINE __mmask64 first_bytes(size_t bytes) {
    return UINT64_MAX >> (VECTOR_BYTES - bytes);
}

INLINE words load_part(const void *from, size_t bytes) {
    return (words)_mm512_maskz_loadu_epi8(first_bytes(bytes), from);
}

INLINE void store_part(void *to, size_t bytes, words value) {
    _mm512_mask_storeu_epi8(to, first_bytes(bytes), (__m512i)value);
}

INLINE void store_nontemporal(void *to, words value) {
    _mm512_stream_si512(to, (__m512i)value);
}

INLINE void finish_streaming(void) {
    _mm_sfence();
}

const gwi_kernels gwi_kernels_avx512 = KERNEL_TABLE("avx512");
