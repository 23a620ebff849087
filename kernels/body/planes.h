/* Reading and writing the planes of one block of packed state, and converting it. */
#include "kernels/packed.h"

#define REALS            floats
#define WORDS            words
#define INTEGERS         signed_words
#define BITS_OF(value)   ((words)(value))
#define FROM_BITS(value) ((floats)(value))
#include "kernels/body/codes.h"
#undef REALS

enum {
    LANES = VECTOR_BYTES / sizeof(float),
    BLOCK_VECTORS = GWI_PACKED_BLOCK / LANES,
    DITHER_VECTORS = GWI_DITHERS / LANES
};

typedef struct {
    size_t count;     /* elements */
    size_t at, from;  /* its first: among the job's weights, and in its gradient or wide arrays */
    uint64_t element; /* the same in the whole tensor */
    char *planes;
} packed_block;

/* Runs `statement` for each vector of a block: number `v`, of `count` elements from `done` on. */
#define FOR_BLOCK(block, statement)                                                                \
    do {                                                                                           \
        const size_t whole_vectors = (block).count / LANES;                                        \
        _Pragma("GCC unroll 8") for (size_t v = 0; v < whole_vectors; v++) {                       \
            __attribute__((unused)) const size_t count = LANES, done = v * LANES;                  \
            statement;                                                                             \
        }                                                                                          \
        const size_t v = whole_vectors, done = v * LANES, count = (block).count - done;            \
        if (count)                                                                                 \
            statement;                                                                             \
    } while (0)

INLINE words lane_numbers(void) {
    words numbers;
#pragma GCC unroll 16
    for (uint32_t lane = 0; lane < LANES; lane++)
        numbers[lane] = lane;
    return numbers;
}

INLINE words first_lanes(words value, size_t count) {
    return count < LANES ? value & (words)(lane_numbers() < (uint32_t)count) : value;
}

INLINE signed_words added(signed_words a, signed_words b) {
    return a + b;
}

/* Combines all lanes. */
#define FOLD(combine, vector)                                                                      \
    ({                                                                                             \
        signed_words folded = (signed_words)(vector), swapped = folded;                            \
        _Pragma("GCC unroll 4") for (int half = LANES / 2; half; half /= 2) {                      \
            _Pragma("GCC unroll 16") for (int lane = 0; lane < LANES; lane++) swapped[lane] =      \
                folded[lane ^ half];                                                               \
            folded = combine(folded, swapped);                                                     \
        }                                                                                          \
        (uint32_t) folded[0];                                                                      \
    })

INLINE words random_vector(uint32_t word, size_t v) {
    return word + (lane_numbers() + (uint32_t)(v * LANES)) * GWI_WEYL_STEP;
}

INLINE uint32_t *header_of(packed_block block, int plane) {
    return (uint32_t *)(block.planes + (size_t)plane * gwi_plane_bytes(block.count));
}

INLINE words load_codes(packed_block block, int plane, size_t done, size_t count, bool is_signed) {
    return widen_bytes(LOAD(quarters, header_of(block, plane) + 1, done, (count + 3) / 4 * 4, 1),
                       is_signed);
}

/* Takes all of a block's vectors. The padding stays zero. */
INLINE void store_codes(packed_block block, int plane, const words *codes) {
    uint8_t *bytes = (uint8_t *)(header_of(block, plane) + 1);
    size_t done = 0;
#pragma GCC unroll 2
    for (; done + VECTOR_BYTES <= block.count; done += VECTOR_BYTES)
        store_low_bytes(bytes + done, codes + done / LANES);
    for (; done < block.count; done += LANES) {
        const size_t count = block.count - done < LANES ? block.count - done : LANES;
        const quarters narrow = narrow_bytes(first_lanes(codes[done / LANES], count));
        STORE(bytes, done, (count + 3) / 4 * 4, 1, narrow);
    }
}

INLINE words load_weight_bits(const void *weights, size_t at, size_t count) {
    return widen_bits(LOAD(halves, weights, at, count, 2));
}

INLINE uint32_t sum_of_weights(const void *weights, packed_block block) {
    words sum = {0};
    FOR_BLOCK(block, sum += load_weight_bits(weights, block.at + done, count));
    return FOLD(added, sum);
}

/* ---- Moments ---- */

INLINE floats load_moments(packed_block block, int plane, uint32_t header, bool is_signed,
                           size_t done, size_t count) {
    return decode_moment(load_codes(block, plane, done, count, is_signed), header, is_signed);
}

/* One array's values in a block, with zeros past its end. */
typedef floats block_values[BLOCK_VECTORS];

/* False if one of them overflows. */
INLINE bool choose_header(packed_block block, const floats *values, bool is_signed,
                          uint32_t *header) {
    signed_words low = all_of(INT32_MAX), high = all_of(0);
    FOR_BLOCK(block, {
        const words size = size_of_moment(values[v], is_signed);
        low = least(low, (signed_words)(size + GWI_ZEROS_LAST));
        high = greatest(high, (signed_words)size);
    });
    const uint32_t largest = FOLD(greatest, high);
    *header = gwi_moment_header(FOLD(least, low), largest, is_signed);
    return largest <= GWI_LARGEST_MOMENT;
}

/* The same for the arrays from number `first` on, once the elements that overflow are cleared. */
KERNEL void clear_overflows(packed_block block, block_values *values, int first, int arrays,
                            uint32_t *headers) {
    for (size_t v = 0; v * LANES < block.count; v++) {
        signed_words lost = {0};
        for (int array = 0; array < arrays; array++)
            lost |= overflows(values[array][v]);
        for (int array = 0; array < arrays; array++)
            values[array][v] = (floats)((signed_words)values[array][v] & ~lost);
    }
    for (int array = 0; array < arrays; array++)
        choose_header(block, values[array], first + array == 0, &headers[array]);
}

/* With no `random` word, it rounds to the nearest. */
INLINE void store_moments(packed_block block, int plane, uint32_t header, bool is_signed,
                          const floats *values, const uint32_t *random) {
    words dithers[DITHER_VECTORS];
#pragma GCC unroll 4
    for (size_t v = 0; v < DITHER_VECTORS; v++)
        dithers[v] = moment_dither(header, random ? random_vector(*random, v)
                                                  : (words)all_of(1 << ((header & 31) - 1)));
    *header_of(block, plane) = header;
    words codes[BLOCK_VECTORS];
    FOR_BLOCK(block,
              codes[v] = encode_moment(values[v], header, is_signed, dithers[v % DITHER_VECTORS]));
    store_codes(block, plane, codes);
}

/* ---- Conversions. A round trip leaves the values as they were. ---- */

INLINE floats unpack_master(gw_dtype dtype, words weight, words residual) {
    const floats master = decode_master(dtype, weight, residual);
    /* A tie would round to even, and so perhaps to another weight. No tie lies below zero. */
    const words is_tie = (words)((signed_words)residual == -128) & (words)((weight & 0x7fff) != 0);
    return (floats)((words)master | (is_tie & 1));
}

INLINE words pack_master(gw_dtype dtype, floats master, words *residual) {
    const int extra = extra_bits(dtype);
    const words weight =
        dtype == GW_FLOAT16 ? widen_bits(narrow_fp16(master)) : round_bf16(master) >> 16;
    const signed_words offset =
        (signed_words)(extend(dtype, master) - ((weight & 0x7fff) << extra));
    *residual = (words)least((offset + (1 << (extra - 9))) >> (extra - 8), all_of(127));
    return weight;
}

KERNEL void unpack_block(const gwi_update_job *job, packed_block block) {
    if (job->master) {
        const uint32_t kept =
            gwi_keeps_residuals(*header_of(block, 0), sum_of_weights(job->weights, block)) ? ~0U
                                                                                           : 0;
        FOR_BLOCK(block,
                  store_floats(GW_FLOAT32, job->master, block.from + done, count,
                               unpack_master(job->dtype,
                                             load_weight_bits(job->weights, block.at + done, count),
                                             load_codes(block, 0, done, count, true) & kept)));
    }
    for (int array = 0, plane = is_16_bit(job->dtype); plane < job->planes; array++, plane++)
        if (job->state[array])
            FOR_BLOCK(block, store_floats(GW_FLOAT32, job->state[array], block.from + done, count,
                                          load_moments(block, plane, *header_of(block, plane),
                                                       !array, done, count)));
}

/*
 * Masters need no weights: the header tells a step whether they are of the weights that it finds.
 * A header that suits them stays, since it also remembers the user's writes.
 */
KERNEL void pack_block(const gwi_update_job *job, packed_block block) {
    if (job->master) {
        words sum = {0}, any = {0}, residuals[BLOCK_VECTORS];
        FOR_BLOCK(block, {
            const floats master = load_floats(GW_FLOAT32, job->master, block.from + done, count);
            sum += pack_master(job->dtype, one_nan_floats(master), &residuals[v]);
            any |= (words)(residuals[v] != 0);
        });
        store_codes(block, 0, residuals);
        const uint32_t total = FOLD(added, sum);
        if (any_set(any) && !gwi_keeps_residuals(*header_of(block, 0), total))
            *header_of(block, 0) = gwi_master_header(0, 0, total);
    }
    for (int array = 0, plane = is_16_bit(job->dtype); plane < job->planes; array++, plane++) {
        if (!job->state[array])
            continue;
        block_values values;
        FOR_BLOCK(block,
                  values[v] = load_floats(GW_FLOAT32, job->state[array], block.from + done, count));
        uint32_t header;
        clear_overflows(block, &values, array, 1, &header);
        store_moments(block, plane, header, !array, values, NULL);
    }
}
