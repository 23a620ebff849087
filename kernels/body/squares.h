/* Sums of squares, for one REAL. */

#ifndef SQUARE_VECTORS
#define SQUARE_VECTORS (GWI_SQUARE_BYTES / VECTOR_BYTES)

/* Over `total` elements. `values` gives the `count` from `done` on, padded with zeros. */
#define SUM_OF_SQUARES(total, values) SUM_OF_TERMS(total, NAME(square)(values))
#define SUM_OF_TERMS(total, values)                                                                \
    ({                                                                                             \
        REALS sums[SQUARE_VECTORS];                                                                \
        _Pragma("GCC unroll 8") for (int v = 0; v < SQUARE_VECTORS; v++) sums[v] = (REALS){0};     \
        size_t first = 0;                                                                          \
        for (; first + SQUARE_VECTORS * VLEN <= (total); first += SQUARE_VECTORS * VLEN) {         \
            _Pragma("GCC unroll 8") for (size_t v = 0; v < SQUARE_VECTORS; v++) {                  \
                const size_t done = first + v * VLEN, count = VLEN;                                \
                sums[v] += (values);                                                               \
            }                                                                                      \
        }                                                                                          \
        _Pragma("GCC unroll 8") for (size_t v = 0; v < SQUARE_VECTORS; v++) {                      \
            const size_t done = first + v * VLEN, rest = (total)-done,                             \
                         count = rest < VLEN ? rest : VLEN;                                        \
            if (done < (total))                                                                    \
                sums[v] += (values);                                                               \
        }                                                                                          \
        NAME(fold)(sums);                                                                          \
    })
#endif

INLINE REALS NAME(square)(REALS value) {
    return value * value;
}

/* Adds the upper half of the partial sums to the lower, until one is left. */
INLINE REAL NAME(fold)(REALS *sums) {
#pragma GCC unroll 3
    for (int half = SQUARE_VECTORS / 2; half; half /= 2)
#pragma GCC unroll 4
        for (int v = 0; v < half; v++)
            sums[v] += sums[v + half];
    REAL items[VLEN];
    memcpy(items, sums, sizeof items);
#pragma GCC unroll 4
    for (size_t half = VLEN / 2; half; half /= 2)
#pragma GCC unroll 8
        for (size_t i = 0; i < half; i++)
            items[i] += items[i + half];
    return items[0];
}

/* For the rare block whose squares overflow or may have vanished. */
KERNEL void NAME(add_rescaled_block)(const gwi_squares_job *job, size_t at, size_t length,
                                     bool too_large) {
    const REAL scale = too_large ? 1 / REAL_RESCALE : REAL_RESCALE;
    const REAL sum =
        SUM_OF_SQUARES(length, NAME(load)(job->dtype, job->values, at + done, count) * scale);
    gwi_exact_add(job->sum, sum, (too_large ? 2 : -2) * __builtin_ilogb(REAL_RESCALE));
}

/* Prefetches that are spread over a block keep more lines on their way than a burst does. */
INLINE REALS NAME(load_and_prefetch)(gw_dtype dtype, const void *values, size_t at, size_t done,
                                     size_t count, size_t ahead) {
    if (done * size_of(dtype) % 64 == 0)
        prefetch_element(values, at + done + ahead, size_of(dtype));
    return NAME(load)(dtype, values, at + done, count);
}

INLINE void NAME(sum_squares)(const gwi_squares_job *job, gw_dtype dtype, size_t begin,
                              size_t end) {
    const size_t width = job->width ? job->width : end - begin;
    const size_t ahead = gwi_caches.prefetch_bytes / size_of(dtype);
    for (size_t row = begin; row < end; row += width)
        for (size_t at = row; at < row + width; at += GWI_NORM_BLOCK) {
            const size_t left = row + width - at,
                         length = left < GWI_NORM_BLOCK ? left : GWI_NORM_BLOCK;
            const REAL sum = SUM_OF_SQUARES(
                length, NAME(load_and_prefetch)(dtype, job->values, at, done, count, ahead));
            if (sum >= 1 / REAL_RESCALE && sum < __builtin_inff())
                gwi_exact_add(job->sum, sum, 0);
            else
                NAME(add_rescaled_block)(job, at, length, sum > 1);
        }
}
