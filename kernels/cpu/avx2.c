/* Kernels for AVX2 with FMA and F16C. */
#define VECTOR_BYTES    32
#define INTRINSIC(name) _mm256_##name
#define NARROWS_FOUR_VECTORS
#include "kernels/cpu/avx.h"

INLINE halves narrow_bits(words value) {
    return (halves)_mm_packus_epi32(_mm256_castsi256_si128((__m256i)value),
                                    _mm256_extracti128_si256((__m256i)value, 1));
}

INLINE quarters narrow_bytes(words value) {
    const __m256i fours = _mm256_shuffle_epi8((__m256i)value, _mm256_set1_epi32(0x0c080400));
    return (quarters)_mm_cvtsi128_si64(
        _mm_unpacklo_epi32(_mm256_castsi256_si128(fours), _mm256_extracti128_si256(fours, 1)));
}

INLINE void store_low_bytes(uint8_t *to, const words *four) {
    const __m256i first = _mm256_packus_epi32((__m256i)(four[0] & 0xff), (__m256i)(four[1] & 0xff)),
                  second =
                      _mm256_packus_epi32((__m256i)(four[2] & 0xff), (__m256i)(four[3] & 0xff));
    _mm256_storeu_si256((__m256i *)to,
                        _mm256_permutevar8x32_epi32(_mm256_packus_epi16(first, second),
                                                    _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
}

INLINE bool any_set(words mask) {
    return _mm256_movemask_ps((__m256)mask);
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

const gwi_kernels gwi_kernels_avx2 = KERNEL_TABLE("avx2");
