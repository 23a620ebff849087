/* Vectors of elements, on which + - * / and comparisons work element by element. */
#include "core/base/caches.h"
#include "kernels/kernels.h"

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#define INLINE       static inline __attribute__((always_inline))
#define VECTOR(type) type __attribute__((vector_size(VECTOR_BYTES)))
#define SELECT(mask, a, b)                                                                         \
    ((__typeof__(a))(((mask) & (__typeof__(mask))(a)) | (~(mask) & (__typeof__(mask))(b))))

typedef VECTOR(float) floats;
typedef VECTOR(double) doubles;
typedef VECTOR(uint32_t) words;
typedef VECTOR(int32_t) signed_words;
typedef uint16_t halves __attribute__((vector_size(VECTOR_BYTES / 2)));
typedef uint8_t quarters __attribute__((vector_size(VECTOR_BYTES / 4)));

/* An instruction set supplies VECTOR_BYTES and these. */
INLINE words widen_bits(halves value);
INLINE halves narrow_bits(words value); /* each is below 2^16 */
INLINE words widen_bytes(quarters value, bool is_signed);
INLINE quarters narrow_bytes(words value); /* keeps each one's low byte */
INLINE signed_words least(signed_words a, signed_words b);
INLINE signed_words greatest(signed_words a, signed_words b);
INLINE bool any_set(words mask);
INLINE floats widen_fp16(halves value);
INLINE halves narrow_fp16(floats value);
INLINE floats fma_floats(floats a, floats b, floats c);
INLINE doubles fma_doubles(doubles a, doubles b, doubles c);
INLINE floats sqrt_floats(floats value);
INLINE doubles sqrt_doubles(doubles value);

/* Copies part of a vector with no mask, by moves of fixed sizes, which need no call. */
INLINE void copy_pieces(char *to, const char *from, size_t bytes) {
#pragma GCC unroll 7
    for (size_t piece = VECTOR_BYTES; piece; piece /= 2)
        if (bytes & piece) {
            memcpy(to, from, piece);
            to += piece;
            from += piece;
        }
}

INLINE words load_pieces(const void *from, size_t bytes) {
    words value = {0};
    copy_pieces((char *)&value, from, bytes);
    return value;
}

INLINE void store_pieces(void *to, size_t bytes, words value) {
    copy_pieces(to, (const char *)&value, bytes);
}

/* An instruction set may supply these too. A part is 1 to VECTOR_BYTES bytes. */
#ifdef HAS_MASKED_AND_NONTEMPORAL_ACCESS
INLINE words load_part(const void *from, size_t bytes);
INLINE void store_part(void *to, size_t bytes, words value);
/* A store to an aligned address that may bypass the cache, and what orders such stores. */
INLINE void store_nontemporal(void *to, words value);
INLINE void fence_nontemporal(void);
#else
#define load_part                    load_pieces
#define store_part                   store_pieces
#define store_nontemporal(to, value) store_pieces(to, VECTOR_BYTES, value)
#define fence_nontemporal()          ((void)0)
#endif

/* Stores the low bytes of four vectors. An instruction set may have a faster way. */
#ifdef NARROWS_FOUR_VECTORS
INLINE void store_low_bytes(uint8_t *to, const words *four);
#else
INLINE void store_low_bytes(uint8_t *to, const words *four) {
#pragma GCC unroll 4
    for (size_t v = 0; v < 4; v++) {
        const quarters narrow = narrow_bytes(four[v]);
        memcpy(to + v * sizeof narrow, &narrow, sizeof narrow);
    }
}
#endif

/* Tails are padded with zeros, so that they go through the same arithmetic. */
INLINE void load_vector(void *vector, size_t vector_bytes, const void *from, size_t bytes) {
    if (__builtin_constant_p(bytes) && bytes == vector_bytes) {
        memcpy(vector, from, vector_bytes);
    } else {
        const words part = load_part(from, bytes);
        memcpy(vector, &part, vector_bytes);
    }
}

INLINE void store_vector(void *to, size_t bytes, const void *vector, size_t vector_bytes) {
    if (__builtin_constant_p(bytes) && bytes == vector_bytes) {
        memcpy(to, vector, vector_bytes);
    } else {
        words part = {0};
        memcpy(&part, vector, vector_bytes);
        store_part(to, bytes, part);
    }
}

#define LOAD(type, base, at, count, size)                                                          \
    ({                                                                                             \
        type loaded;                                                                               \
        load_vector(&loaded, sizeof loaded, (const char *)(base) + (at) * (size),                  \
                    (count) * (size));                                                             \
        loaded;                                                                                    \
    })
#define STORE(base, at, count, size, vector)                                                       \
    store_vector((char *)(base) + (at) * (size), (count) * (size), &(vector), sizeof(vector))

/* Runs `statement` for each vector of `count` elements from `at` on: whole ones, then the tail. */
#define FOR_EACH_VECTOR(at, end, vlen, count, statement)                                           \
    do {                                                                                           \
        for (const size_t count = (vlen); (at) + count <= (end); (at) += count)                    \
            statement;                                                                             \
        const size_t count = (end) - (at);                                                         \
        if ((at) < (end))                                                                          \
            statement;                                                                             \
    } while (0)

INLINE bool is_16_bit(gw_dtype dtype) {
    return dtype == GW_FLOAT16 || dtype == GW_BFLOAT16;
}

/* Of a floating-point type; unlike gwi_dtype_size(), it folds to a constant. */
INLINE size_t size_of(gw_dtype dtype) {
    return is_16_bit(dtype) ? 2 : dtype == GW_FLOAT32 ? 4 : 8;
}

INLINE void prefetch_element(const void *base, size_t at, size_t size) {
    __builtin_prefetch((const void *)((uintptr_t)base + at * size));
}

/* Asks for the start of a row; the processor follows a long one by itself. */
INLINE void prefetch_row(const void *table, size_t row, size_t row_bytes) {
    enum { MOST = 256, LINE = 64 };
    const uintptr_t start = (uintptr_t)table + row * row_bytes;
    const uintptr_t end = start + (row_bytes < MOST ? row_bytes : MOST);
    for (uintptr_t line = start - start % LINE; line < end; line += LINE)
        __builtin_prefetch((const void *)line);
}

/* From far, only its first line: asking for more before its page is in the TLB would stall. */
INLINE void prefetch_scattered_row(const void *table, size_t row, size_t row_bytes, bool is_far) {
    if (is_far)
        prefetch_element(table, row, row_bytes);
    else
        prefetch_row(table, row, row_bytes);
}

INLINE floats magnitude_floats(floats value) {
    return (floats)((words)value & 0x7fffffff);
}

INLINE doubles magnitude_doubles(doubles value) {
    return (doubles)((VECTOR(int64_t))value & INT64_MAX);
}

/* Processors differ in the NaNs they make, so each is stored as the positive quiet NaN. */
INLINE floats one_nan_floats(floats value) {
    return SELECT(value == value, value, (words){0} + 0x7fc00000);
}

INLINE doubles one_nan_doubles(doubles value) {
    return SELECT(value == value, value, (VECTOR(int64_t)){0} + 0x7ff8000000000000);
}

INLINE floats widen(gw_dtype dtype, halves value) {
    return dtype == GW_FLOAT16 ? widen_fp16(value) : (floats)(widen_bits(value) << 16);
}

/* The upper half of each word is the nearest bf16, ties to even. */
INLINE words round_bf16(floats value) {
    return (words)value + 0x7fff + ((words)value >> 16 & 1);
}

INLINE floats load_floats(gw_dtype dtype, const void *base, size_t at, size_t count) {
    return is_16_bit(dtype) ? widen(dtype, LOAD(halves, base, at, count, 2))
                            : LOAD(floats, base, at, count, 4);
}

/* For a value whose NaNs, if it has any, are already the positive quiet NaN. */
INLINE void store_plain_floats(gw_dtype dtype, void *base, size_t at, size_t count, floats value) {
    if (!is_16_bit(dtype)) {
        STORE(base, at, count, 4, value);
        return;
    }
    const halves narrow =
        dtype == GW_FLOAT16 ? narrow_fp16(value) : narrow_bits(round_bf16(value) >> 16);
    STORE(base, at, count, 2, narrow);
}

INLINE void store_floats(gw_dtype dtype, void *base, size_t at, size_t count, floats value) {
    store_plain_floats(dtype, base, at, count, one_nan_floats(value));
}

INLINE doubles load_doubles(gw_dtype dtype, const void *base, size_t at, size_t count) {
    (void)dtype;
    return LOAD(doubles, base, at, count, 8);
}

INLINE void store_plain_doubles(gw_dtype dtype, void *base, size_t at, size_t count,
                                doubles value) {
    (void)dtype;
    STORE(base, at, count, 8, value);
}

INLINE void store_doubles(gw_dtype dtype, void *base, size_t at, size_t count, doubles value) {
    store_plain_doubles(dtype, base, at, count, one_nan_doubles(value));
}

/* Uses the fp32 master if it rounds to the 16-bit weight. If not, the user has set the weight. */
INLINE floats load_weights_floats(gw_dtype dtype, const void *weights, const void *masters,
                                  size_t at, size_t count) {
    const floats weight = load_floats(dtype, weights, at, count);
    if (!is_16_bit(dtype))
        return weight;
    const floats master = load_floats(GW_FLOAT32, masters, at, count);
    const words rounded = dtype == GW_FLOAT16 ? (words)widen_fp16(narrow_fp16(master))
                                              : round_bf16(master) & 0xffff0000;
    return SELECT(rounded == (words)weight, master, weight);
}

INLINE doubles load_weights_doubles(gw_dtype dtype, const void *weights, const void *masters,
                                    size_t at, size_t count) {
    (void)masters;
    return load_doubles(dtype, weights, at, count);
}
