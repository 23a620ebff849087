/*
 * Between floats and the codes of kernels/packed.h, for each instruction set and for CUDA. WORDS
 * and INTEGERS are the unsigned and signed numbers that go with REALS, which are floats. The caller
 * supplies what rules.h needs, BITS_OF(), FROM_BITS(), least() and greatest().
 *
 * Codes that have a sign come in extended by it. Of those that go out, only the low byte counts.
 */

INLINE INTEGERS all_of(int32_t value) {
    return value + (INTEGERS){0};
}

/* ---- Moments ---- */

INLINE REALS decode_moment(WORDS code, uint32_t header, bool is_signed) {
    const WORDS size = is_signed ? code & 0x7f : code;
    const WORDS bits =
        SELECT((INTEGERS)size > 0, (header & ~0xffU) + (size << (header & 31)), (WORDS){0});
    return FROM_BITS(is_signed ? bits | (code & 0x80000000) : bits);
}

/*
 * An element with such a moment starts again from zeros. Kept as the largest, it would coarsen the
 * codes of its neighbours. What is not finite has reached the weight already.
 */
INLINE INTEGERS overflows(REALS value) {
    return (INTEGERS)(BITS_OF(value) & 0x7fffffff) > GWI_LARGEST_MOMENT;
}

/* These take values that do not overflow. */
INLINE WORDS size_of_moment(REALS value, bool is_signed) {
    return is_signed ? BITS_OF(value) & 0x7fffffff : BITS_OF(value);
}

/* What is added to a moment before its low bits are cut off. `random` is a uniform word. */
INLINE WORDS moment_dither(uint32_t header, WORDS random) {
    return (random & ((1U << (header & 31)) - 1)) - (header & ~0xffU);
}

INLINE WORDS encode_moment(REALS value, uint32_t header, bool is_signed, WORDS dither) {
    const INTEGERS above = (INTEGERS)(size_of_moment(value, is_signed) + dither);
    const WORDS size = (WORDS)greatest(above >> (header & 31), all_of(0));
    /* Zero gets no sign, since that of a zero gradient depends on where it was summed. */
    return is_signed ? size | (BITS_OF(value) >> 24 & (size + 0x7f) & 0x80) : size;
}

/* ---- Masters. An "extended" magnitude is a weight's bits, and as many more as a float has ---- */

enum {
    FP16_INFINITY = 0x7c00,
    FP16_REBIAS = (127 - 15) << 23,
    FP16_LEAST_NORMAL = FP16_REBIAS + GWI_SMALLEST_NORMAL
};

INLINE int extra_bits(gw_dtype dtype) {
    return dtype == GW_FLOAT16 ? 13 : 16;
}

/* Adding the least normal fp16 gives a float the even spacing of fp16 denormals. */
INLINE WORDS extend(gw_dtype dtype, REALS value) {
    const WORDS bits = BITS_OF(value) & 0x7fffffff;
    if (dtype != GW_FLOAT16)
        return bits;
    const WORDS small = BITS_OF(FROM_BITS(bits) + 0x1p-14F) - FP16_LEAST_NORMAL;
    const INTEGERS normal = least((INTEGERS)(bits - FP16_REBIAS), all_of(FP16_INFINITY << 13));
    return SELECT(value == value, SELECT((INTEGERS)bits < FP16_LEAST_NORMAL, small, (WORDS)normal),
                  (WORDS)all_of(0x7e00 << 13));
}

INLINE WORDS float_bits_of(gw_dtype dtype, WORDS extended) {
    if (dtype != GW_FLOAT16)
        return extended;
    const WORDS small = BITS_OF(FROM_BITS(extended + FP16_LEAST_NORMAL) - 0x1p-14F);
    return SELECT((INTEGERS)extended < GWI_SMALLEST_NORMAL, small,
                  SELECT((INTEGERS)extended < FP16_INFINITY << 13, extended + FP16_REBIAS,
                         extended | 0x7f800000));
}

INLINE REALS decode_master(gw_dtype dtype, WORDS weight, WORDS residual) {
    const int extra = extra_bits(dtype);
    const WORDS high = weight << 16, sign = high & 0x80000000;
    const INTEGERS extended =
        (INTEGERS)(((high ^ sign) >> (16 - extra)) + (residual << (extra - 8)));
    /* A zero that the user wrote may meet a negative residual. */
    return FROM_BITS(float_bits_of(dtype, (WORDS)greatest(extended, all_of(0))) | sign);
}

INLINE WORDS master_dither(gw_dtype dtype, WORDS random) {
    return random & ((1U << (extra_bits(dtype) - 8)) - 1);
}

/* Gives the weight's bits, and in `residual` the rest. A NaN must be the usual one. */
INLINE WORDS encode_master(gw_dtype dtype, REALS master, WORDS dither, WORDS *residual) {
    const bool is_fp16 = dtype == GW_FLOAT16;
    *residual =
        ((is_fp16 ? extend(dtype, master) : BITS_OF(master)) + dither) >> (extra_bits(dtype) - 8);
    const WORDS weight = (*residual + 0x80) >> 8;
    return is_fp16 ? weight | (BITS_OF(master) >> 16 & 0x8000) : weight;
}
