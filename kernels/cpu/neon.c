/* Kernels for NEON. */
#define VECTOR_BYTES 16
#include "kernels/body/lanes.h"

#include "kernels/body/reduce.h"

#include <arm_neon.h>

INLINE floats widen_fp16(halves value) {
    return (floats)vcvt_f32_f16((float16x4_t)value);
}

INLINE halves narrow_fp16(floats value) {
    return (halves)vcvt_f16_f32((float32x4_t)value);
}

const gwi_kernels gwi_kernels_neon = {"neon", reduce, sum_rows};
