/* Kernels for AVX-512 F and BW. */
#define VECTOR_BYTES    64
#define INTRINSIC(name) _mm512_##name
#include "kernels/cpu/avx.h"

INLINE halves narrow_bits(words value) {
    return (halves)_mm512_cvtepi32_epi16((__m512i)value);
}

INLINE quarters narrow_bytes(words value) {
    return (quarters)_mm512_cvtepi32_epi8((__m512i)value);
}

INLINE bool any_set(words mask) {
    return _mm512_test_epi32_mask((__m512i)mask, (__m512i)mask);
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

const gwi_kernels gwi_kernels_avx512 = KERNEL_TABLE("avx512");
