/* Vectors of elements. An instruction set supplies VECTOR_BYTES and the fp16 conversions. */
#include "kernels/kernels.h"

#include <stdint.h>
#include <string.h>

#define INLINE       static inline __attribute__((always_inline))
#define VECTOR(type) type __attribute__((vector_size(VECTOR_BYTES)))
#define SELECT(mask, a, b)                                                                         \
    ((__typeof__(a))(((mask) & (__typeof__(mask))(a)) | (~(mask) & (__typeof__(mask))(b))))

typedef VECTOR(float) floats;
typedef VECTOR(double) doubles;
typedef VECTOR(uint32_t) words;
typedef uint16_t halves __attribute__((vector_size(VECTOR_BYTES / 2)));

INLINE floats widen_fp16(halves value);
INLINE halves narrow_fp16(floats value);

/* Tails are padded with zeros, so that they go through the same arithmetic. */
#define LOAD(type, base, at, count, size)                                                          \
    ({                                                                                             \
        type loaded = {0};                                                                         \
        memcpy(&loaded, (const char *)(base) + (at) * (size), (count) * (size));                   \
        loaded;                                                                                    \
    })

INLINE floats load_floats(gw_dtype dtype, const void *base, size_t at, size_t count) {
    if (dtype == GW_FLOAT32)
        return LOAD(floats, base, at, count, 4);
    const halves value = LOAD(halves, base, at, count, 2);
    return dtype == GW_FLOAT16 ? widen_fp16(value)
                               : (floats)(__builtin_convertvector(value, words) << 16);
}

/* Processors differ in the NaNs they make, so each is stored as the positive quiet NaN. */
INLINE void store_floats(gw_dtype dtype, void *base, size_t at, size_t count, floats value) {
    value = SELECT(value == value, value, (words){0} + 0x7fc00000);
    if (dtype == GW_FLOAT32) {
        memcpy((float *)base + at, &value, count * 4);
        return;
    }
    const words bits = (words)value;
    const halves narrow =
        dtype == GW_FLOAT16
            ? narrow_fp16(value)
            : __builtin_convertvector((bits + 0x7fff + (bits >> 16 & 1)) >> 16, halves);
    memcpy((uint16_t *)base + at, &narrow, count * 2);
}

INLINE doubles load_doubles(gw_dtype dtype, const void *base, size_t at, size_t count) {
    (void)dtype;
    return LOAD(doubles, base, at, count, 8);
}

INLINE void store_doubles(gw_dtype dtype, void *base, size_t at, size_t count, doubles value) {
    (void)dtype;
    value = SELECT(value == value, value, (VECTOR(int64_t)){0} + 0x7ff8000000000000);
    memcpy((double *)base + at, &value, count * 8);
}
