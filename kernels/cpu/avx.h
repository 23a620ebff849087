/* What AVX2 and AVX-512 do with the same intrinsics. INTRINSIC adds the prefix for the width. */
#define HAS_MASKED_AND_NONTEMPORAL_ACCESS
#include "kernels/body/table.h"

#include <immintrin.h>

typedef long long half_register __attribute__((vector_size(VECTOR_BYTES / 2)));

INLINE words widen_bits(halves value) {
    return (words)INTRINSIC(cvtepu16_epi32)((half_register)value);
}

INLINE words widen_bytes(quarters value, bool is_signed) {
    __m128i low = {0};
    memcpy(&low, &value, sizeof value);
    return (words)(is_signed ? INTRINSIC(cvtepi8_epi32)(low) : INTRINSIC(cvtepu8_epi32)(low));
}

typedef long long whole_register __attribute__((vector_size(VECTOR_BYTES)));

INLINE signed_words least(signed_words a, signed_words b) {
    return (signed_words)INTRINSIC(min_epi32)((whole_register)a, (whole_register)b);
}

INLINE signed_words greatest(signed_words a, signed_words b) {
    return (signed_words)INTRINSIC(max_epi32)((whole_register)a, (whole_register)b);
}

INLINE floats widen_fp16(halves value) {
    return INTRINSIC(cvtph_ps)((half_register)value);
}

INLINE halves narrow_fp16(floats value) {
    return (halves)INTRINSIC(cvtps_ph)(value, _MM_FROUND_TO_NEAREST_INT);
}

INLINE floats fma_floats(floats a, floats b, floats c) {
    return INTRINSIC(fmadd_ps)(a, b, c);
}

INLINE doubles fma_doubles(doubles a, doubles b, doubles c) {
    return INTRINSIC(fmadd_pd)(a, b, c);
}

INLINE floats sqrt_floats(floats value) {
    return INTRINSIC(sqrt_ps)(value);
}

INLINE doubles sqrt_doubles(doubles value) {
    return INTRINSIC(sqrt_pd)(value);
}

INLINE void fence_nontemporal(void) {
    _mm_sfence();
}
