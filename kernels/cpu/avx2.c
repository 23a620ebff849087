/* Kernels for AVX2 with FMA and F16C. */
#define VECTOR_BYTES 32
#include "kernels/body/table.h"

#include <immintrin.h>

INLINE words widen_bits(halves value) {
    return (words)_mm256_cvtepu16_epi32((__m128i)value);
}

INLINE halves narrow_bits(words value) {
    return (halves)_mm_packus_epi32(_mm256_castsi256_si128((__m256i)value),
                                    _mm256_extracti128_si256((__m256i)value, 1));
}

INLINE bool any_set(words mask) {
    return _mm256_movemask_ps((__m256)mask);
}

INLINE floats widen_fp16(halves value) {
    return _mm256_cvtph_ps((__m128i)value);
}

INLINE halves narrow_fp16(floats value) {
    return (halves)_mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT);
}

INLINE floats fma_floats(floats a, floats b, floats c) {
    return _mm256_fmadd_ps(a, b, c);
}

INLINE doubles fma_doubles(doubles a, doubles b, doubles c) {
    return _mm256_fmadd_pd(a, b, c);
}

INLINE floats sqrt_floats(floats value) {
    return _mm256_sqrt_ps(value);
}

INLINE doubles sqrt_doubles(doubles value) {
    return _mm256_sqrt_pd(value);
}

INLINE __m256i first_words(size_t bytes) {
    return (__m256i)((VECTOR(int32_t)){0, 4, 8, 12, 16, 20, 24, 28} < (int32_t)bytes);
}

INLINE words load_part(const void *from, size_t bytes) {
    return bytes % 4 ? load_pieces(from, bytes)
                     : (words)_mm256_maskload_epi32(from, first_words(bytes));
}

INLINE void store_part(void *to, size_t bytes, words value) {
    if (bytes % 4)
        store_pieces(to, bytes, value);
    else
        _mm256_maskstore_epi32(to, first_words(bytes), (__m256i)value);
}

INLINE void store_nontemporal(void *to, words value) {
    _mm256_stream_si256(to, (__m256i)value);
}

INLINE void finish_streaming(void) {
    _mm_sfence();
}

const gwi_kernels gwi_kernels_avx2 = KERNEL_TABLE("avx2");
