#include "tests/support/reference.h"

#include <math.h>
#include <string.h>

enum { MOST_SOURCES = 32 };

size_t dtype_bytes(gw_dtype dtype) {
    static const size_t bytes[] = {
        [GW_FLOAT64] = 8, [GW_FLOAT32] = 4, [GW_FLOAT16] = 2, [GW_BFLOAT16] = 2, [GW_INT8] = 1,
        [GW_INT16] = 2,   [GW_INT32] = 4,   [GW_INT64] = 8,   [GW_UINT8] = 1,    [GW_UINT16] = 2,
        [GW_UINT32] = 4,  [GW_UINT64] = 8,  [GW_BOOL] = 1};
    return bytes[dtype];
}

bool dtype_is_float(gw_dtype dtype) {
    return dtype == GW_FLOAT64 || dtype == GW_FLOAT32 || dtype == GW_FLOAT16 ||
           dtype == GW_BFLOAT16;
}

static bool is_signed(gw_dtype dtype) {
    return dtype == GW_INT8 || dtype == GW_INT16 || dtype == GW_INT32 || dtype == GW_INT64;
}

/* An IEEE 754 format, worked from its definition. */
typedef struct {
    int fraction_bits, exponent_bits, bias;
} format;

static format format_of(gw_dtype dtype) {
    static const format formats[] = {[GW_FLOAT64] = {52, 11, 1023},
                                     [GW_FLOAT32] = {23, 8, 127},
                                     [GW_FLOAT16] = {10, 5, 15},
                                     [GW_BFLOAT16] = {7, 8, 127}};
    return formats[dtype];
}

static double decode(format f, uint64_t bits) {
    const uint64_t one = 1ULL << f.fraction_bits, fraction = bits & (one - 1);
    const int top = (1 << f.exponent_bits) - 1, exponent = (int)(bits >> f.fraction_bits) & top;
    double size = ldexp((double)(exponent ? one + fraction : 2 * fraction),
                        exponent - f.bias - f.fraction_bits);
    if (exponent == top)
        size = fraction ? NAN : INFINITY;
    return bits >> (f.fraction_bits + f.exponent_bits) ? -size : size;
}

static uint64_t encode(format f, double value) {
    const uint64_t sign = (uint64_t)(signbit(value) != 0) << (f.fraction_bits + f.exponent_bits);
    const uint64_t infinity = ((1ULL << f.exponent_bits) - 1) << f.fraction_bits;
    if (!isfinite(value))
        return sign | infinity | (isnan(value) ? 1ULL << (f.fraction_bits - 1) : 0);
    const int exponent = fabs(value) < ldexp(1, 1 - f.bias) ? 1 - f.bias : ilogb(value);
    /* The leading one, and a carry out of the fraction, land in the exponent's field. */
    const uint64_t bits = ((uint64_t)(exponent + f.bias - 1) << f.fraction_bits) +
                          (uint64_t)nearbyint(ldexp(fabs(value), f.fraction_bits - exponent));
    return sign | (bits < infinity ? bits : infinity);
}

uint64_t element_bits(gw_dtype dtype, const void *array, int64_t index) {
    uint64_t bits = 0;
    memcpy(&bits, (const char *)array + (size_t)index * dtype_bytes(dtype), dtype_bytes(dtype));
    return bits;
}

static void set_bits(gw_dtype dtype, void *array, int64_t index, uint64_t bits) {
    memcpy((char *)array + (size_t)index * dtype_bytes(dtype), &bits, dtype_bytes(dtype));
}

/* The integer in the top bits of a word, where it compares as it does in its own type. */
static uint64_t order_key(gw_dtype dtype, uint64_t bits) {
    return (bits << (64 - 8 * dtype_bytes(dtype))) ^ ((uint64_t)is_signed(dtype) << 63);
}

double element_get(gw_dtype dtype, const void *array, int64_t index) {
    const uint64_t bits = element_bits(dtype, array, index);
    if (dtype_is_float(dtype))
        return decode(format_of(dtype), bits);
    const size_t unused = 64 - 8 * dtype_bytes(dtype);
    return is_signed(dtype) ? (double)((int64_t)(bits << unused) >> unused) : (double)bits;
}

void element_set(gw_dtype dtype, void *array, int64_t index, double value) {
    set_bits(dtype, array, index,
             dtype_is_float(dtype) ? encode(format_of(dtype), value) : (uint64_t)(int64_t)value);
}

double reference_sum(gw_dtype dtype, const double *values, int count, double scale) {
    double wide = 0;
    float narrow = 0;
    for (int i = 0; i < count; i++) {
        wide += values[i] * scale;
        narrow += (float)values[i] * (float)scale;
    }
    return dtype == GW_FLOAT64 ? wide : narrow;
}

uint64_t mix(uint64_t seed, uint64_t value) {
    uint64_t x = (seed + 1) * 0x9e3779b97f4a7c15 + value;
    for (int round = 0; round < 3; round++)
        x = (x ^ (x >> 31)) * 0xd6e8feb86659fd93;
    return x ^ (x >> 32);
}

int64_t random_below(uint64_t *state, int64_t limit) {
    *state = mix(*state, 1);
    return (int64_t)(*state % (uint64_t)limit);
}

static uint64_t pattern_bits(gw_dtype dtype, uint64_t seed, int rank, int64_t index) {
    const uint64_t noise = mix(mix(seed, (uint64_t)rank), (uint64_t)(index % PATTERN_PERIOD));
    if (!dtype_is_float(dtype))
        return dtype == GW_BOOL ? noise & 1 : noise;
    /* Full fractions over sixteen octaves: any other order of summing gives other bits. */
    const double size = ldexp(1 + ldexp((double)(noise >> 12), -52), (int)(noise & 15) - 8);
    return encode(format_of(dtype), noise & 16 ? -size : size);
}

static uint64_t reduce_floats(gw_dtype dtype, gw_reduction reduction, const uint64_t *bits, int n) {
    double values[MOST_SOURCES], least = INFINITY, most = -INFINITY;
    for (int i = 0; i < n; i++) {
        values[i] = decode(format_of(dtype), bits[i]);
        least = fmin(least, values[i]);
        most = fmax(most, values[i]);
    }
    if (reduction == GW_MIN || reduction == GW_MAX)
        return encode(format_of(dtype), reduction == GW_MIN ? least : most);
    const double scale = reduction == GW_MEAN ? 1.0 / n : 1;
    return encode(format_of(dtype), reference_sum(dtype, values, n, scale));
}

static uint64_t reduce_integers(gw_dtype dtype, gw_reduction reduction, const uint64_t *bits,
                                int n) {
    uint64_t result = bits[0];
    for (int i = 1; i < n; i++) {
        if (reduction == GW_SUM && dtype != GW_BOOL)
            result += bits[i];
        else if ((order_key(dtype, bits[i]) < order_key(dtype, result)) == (reduction == GW_MIN))
            result = bits[i];
    }
    return result;
}

void pattern_repeat(gw_dtype dtype, int64_t count, void *out) {
    const size_t period = PATTERN_PERIOD * dtype_bytes(dtype),
                 bytes = (size_t)count * dtype_bytes(dtype);
    for (size_t at = period; at < bytes; at += period)
        memcpy((char *)out + at, out, bytes - at < period ? bytes - at : period);
}

void pattern_fill(gw_dtype dtype, uint64_t seed, int rank, int64_t first, int64_t count,
                  void *out) {
    for (int64_t i = 0; i < count && i < PATTERN_PERIOD; i++)
        set_bits(dtype, out, i, pattern_bits(dtype, seed, rank, first + i));
    pattern_repeat(dtype, count, out);
}

void pattern_reduce(gw_dtype dtype, uint64_t seed, int ranks, gw_reduction reduction, int64_t first,
                    int64_t count, void *out) {
    for (int64_t i = 0; i < count && i < PATTERN_PERIOD; i++) {
        uint64_t bits[MOST_SOURCES] = {0};
        for (int rank = 0; rank < ranks; rank++)
            bits[rank] = pattern_bits(dtype, seed, rank, first + i);
        set_bits(dtype, out, i,
                 dtype_is_float(dtype) ? reduce_floats(dtype, reduction, bits, ranks)
                                       : reduce_integers(dtype, reduction, bits, ranks));
    }
    pattern_repeat(dtype, count, out);
}
