/* Kernels for AVX2 with FMA and F16C. */
#define VECTOR_BYTES 32
#include "kernels/body/lanes.h"

#include "kernels/body/reduce.h"

#include <immintrin.h>

INLINE floats widen_fp16(halves value) {
    return _mm256_cvtph_ps((__m128i)value);
}

INLINE halves narrow_fp16(floats value) {
    return (halves)_mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT);
}

const gwi_kernels gwi_kernels_avx2 = {"avx2", reduce, sum_rows};
