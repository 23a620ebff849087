/* Kernels for AVX-512 F and BW. */
#define VECTOR_BYTES 64
#include "kernels/body/lanes.h"

#include "kernels/body/reduce.h"

#include <immintrin.h>

INLINE floats widen_fp16(halves value) {
    return _mm512_cvtph_ps((__m256i)value);
}

INLINE halves narrow_fp16(floats value) {
    return (halves)_mm512_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT);
}

const gwi_kernels gwi_kernels_avx512 = {"avx512", reduce, sum_rows};
