/*
 * The loop that applies a rule to packed state. It takes a few blocks through each stage in turn,
 * in the first cache: one long loop would leave the processor waiting for each division and header.
 */
#include "kernels/body/planes.h"

enum { BATCH = 8 }; /* blocks */

/* A block between its decoding and its encoding. */
typedef struct {
    block_values weights, moments[GWI_MOST_MOMENTS];
    philox2x32_ctr_t random;
    uint32_t sum_before, headers[GWI_MOST_MOMENTS];
} open_block;

INLINE packed_block block_after(packed_block block, size_t blocks, int planes) {
    const size_t elements = blocks * GWI_PACKED_BLOCK;
    return (packed_block){block.count, block.at + elements, block.from + elements,
                          block.element + elements,
                          block.planes + gwi_packed_bytes(elements, 1, planes)};
}

INLINE void load_masters(const gwi_update_job *job, packed_block block, open_block *open) {
    const int first = is_16_bit(job->dtype);
    if (first) {
        words sum = {0};
        FOR_BLOCK(block, {
            const words bits = load_weight_bits(job->weights, block.at + done, count);
            sum += bits;
            open->weights[v] =
                decode_master(job->dtype, bits, load_codes(block, 0, done, count, true));
        });
        open->sum_before = FOLD(added, sum);
    }
    if (!first || __builtin_expect(!gwi_keeps_residuals(*header_of(block, 0), open->sum_before), 0))
        FOR_BLOCK(block,
                  open->weights[v] = load_floats(job->dtype, job->weights, block.at + done, count));
}

/* Returns where a weight has become NaN. */
INLINE words advance_vector(const sweeping_floats *sweep, packed_block block,
                            const uint32_t *headers, open_block *open, size_t v, size_t count) {
    const int first = is_16_bit(sweep->job.dtype), arrays = sweep->job.formula.arrays;
    const size_t from = block.from + v * LANES;
    floats state[GWI_MOST_ARRAYS] = {0};
#pragma GCC unroll 4
    for (int array = 0; (array < GWI_MOST_MOMENTS) & (array < arrays); array++)
        state[array] = load_moments(block, first + array, headers[array], !array, v * LANES, count);
    const floats weight =
        advance_floats(sweep->job.formula, &sweep->constants, open->weights[v],
                       gradient_vector_floats(sweep, open->weights[v], from, count), state);
    open->weights[v] = (floats)first_lanes((words)weight, count);
#pragma GCC unroll 4
    for (int array = 0; (array < GWI_MOST_MOMENTS) & (array < arrays); array++)
        open->moments[array][v] = (floats)first_lanes((words)state[array], count);
    return (words)(weight != weight);
}

/* A NaN in a second moment, which is taken to have no sign, always reaches the weight. */
INLINE void choose_headers(const gwi_update_job *job, packed_block block, open_block *open,
                           bool has_nan) {
    const int arrays = job->formula.arrays;
    for (size_t v = 0; __builtin_expect(has_nan, 0) && v * LANES < block.count; v++)
        open->weights[v] = one_nan_floats(open->weights[v]);
    bool fits = !has_nan;
#pragma GCC unroll 4
    for (int array = 0; (array < GWI_MOST_MOMENTS) & (array < arrays); array++)
        fits &= choose_header(block, open->moments[array], !array, &open->headers[array]);
    if (__builtin_expect(!fits, 0))
        clear_overflows(block, open->moments, 0, arrays, open->headers);
}

INLINE void store_masters(const gwi_update_job *job, packed_block block, const open_block *open) {
    words sum = {0}, residuals[BLOCK_VECTORS], dithers[DITHER_VECTORS];
#pragma GCC unroll 4
    for (size_t v = 0; v < DITHER_VECTORS; v++)
        dithers[v] = master_dither(job->dtype, random_vector(open->random.v[0], v));
    FOR_BLOCK(block, {
        const words bits =
            encode_master(job->dtype, open->weights[v], dithers[v % DITHER_VECTORS], &residuals[v]);
        const halves narrow = narrow_bits(bits);
        STORE(job->weights, block.at + done, count, 2, narrow);
        sum += bits;
    });
    store_codes(block, 0, residuals);
    *header_of(block, 0) =
        gwi_master_header(*header_of(block, 0), open->sum_before, FOLD(added, sum));
}

INLINE void encode_block(const gwi_update_job *job, packed_block block, const open_block *open) {
    const int first = is_16_bit(job->dtype), arrays = job->formula.arrays;
    if (first)
        store_masters(job, block, open);
    else
        FOR_BLOCK(block, store_plain_floats(GW_FLOAT32, job->weights, block.at + done, count,
                                            open->weights[v]));
#pragma GCC unroll 4
    for (int array = 0; (array < GWI_MOST_MOMENTS) & (array < arrays); array++)
        store_moments(block, first + array, open->headers[array], !array, open->moments[array],
                      &open->random.v[(first + array) % 2]);
}

INLINE void prefetch_block(const gwi_update_job *job, packed_block block) {
    const size_t bytes = gwi_packed_bytes(GWI_PACKED_BLOCK, 1, job->planes);
    for (size_t line = 0; line < bytes; line += 64)
        prefetch_element(block.planes, line, 1);
    for (size_t done = 0; done < GWI_PACKED_BLOCK; done += 64 / size_of(job->dtype))
        prefetch_element(job->weights, block.at + done, size_of(job->dtype));
    for (size_t done = 0; done < GWI_PACKED_BLOCK; done += 64 / size_of(job->gradient_dtype))
        prefetch_element(job->gradient, block.from + done, size_of(job->gradient_dtype));
}

/* Up to BATCH neighbouring blocks of one size. */
INLINE void step_blocks(const sweeping_floats *sweep, packed_block first, size_t blocks) {
    const gwi_update_job *job = &sweep->job;
    const int arrays = job->formula.arrays;
    open_block open[BATCH];
    for (size_t b = 0; b < blocks; b++)
        load_masters(job, block_after(first, b, job->planes), &open[b]);
    words nan = {0};
    for (size_t b = 0; b < blocks; b++) {
        const packed_block block = block_after(first, b, job->planes);
        if (!job->indices)
            prefetch_block(job, block_after(block, 2 * BATCH, job->planes));
        uint32_t headers[GWI_MOST_MOMENTS] = {0};
#pragma GCC unroll 4
        for (int array = 0; (array < GWI_MOST_MOMENTS) & (array < arrays); array++)
            headers[array] = *header_of(block, is_16_bit(job->dtype) + array);
        open[b].random = gwi_block_randomness(job->step, block.element);
        FOR_BLOCK(block, nan |= advance_vector(sweep, block, headers, &open[b], v, count));
    }
    const bool has_nan = any_set(nan);
    for (size_t b = 0; b < blocks; b++)
        choose_headers(job, first, &open[b], has_nan);
    for (size_t b = 0; b < blocks; b++)
        encode_block(job, block_after(first, b, job->planes), &open[b]);
}

/* Any one block, with nothing known in advance. */
KERNEL void visit_any_block(const sweeping_floats *sweep, packed_block block) {
    if (sweep->job.formula.body == GWI_UNPACK)
        unpack_block(&sweep->job, block);
    else if (sweep->job.formula.body == GWI_PACK)
        pack_block(&sweep->job, block);
    else
        step_blocks(sweep, block, 1);
}

/* If `is_special`, the formula and types are constants, and whole blocks get code of their own. */
INLINE void update_packed(const gwi_update_job *job, gwi_formula formula, gw_dtype dtype,
                          gw_dtype gradient_dtype, bool is_special, size_t begin, size_t end) {
    enum { ROWS_AHEAD = 8 };
    const sweeping_floats any = {*job, prepare_floats(&job->coefficients), {0}};
    sweeping_floats sweep = any;
    __asm__("" : "+r"(sweep.constants.decays));
    sweep.job.formula = formula;
    sweep.job.dtype = dtype;
    sweep.job.gradient_dtype = gradient_dtype;
    const size_t width = job->width, row_bytes = gwi_packed_bytes(width, width, job->planes);
    const size_t rows = width > 1 ? 1 : end - begin, length = rows * width;
    for (size_t i = begin; i < end && length; i += rows) {
        const size_t row = job->indices ? (size_t)job->indices[i] - job->first_row : i;
        if (job->indices && i + ROWS_AHEAD < end) {
            const size_t later = (size_t)job->indices[i + ROWS_AHEAD] - job->first_row;
            prefetch_row(job->weights, row_of_weights_floats(job, later), width * size_of(dtype));
            prefetch_row(job->packed, later, row_bytes);
        }
        const packed_block first = {
            GWI_PACKED_BLOCK, row_of_weights_floats(job, row) * width, i * width,
            gwi_natural_row(job->order, job->place, job->first_row, row) * width,
            (char *)job->packed +
                (width > 1 ? row * row_bytes : gwi_packed_bytes(row, 1, job->planes))};
        const size_t whole = is_special ? length / GWI_PACKED_BLOCK : 0;
        for (size_t b = 0; b < whole; b += BATCH)
            step_blocks(&sweep, block_after(first, b, job->planes),
                        whole - b < BATCH ? whole - b : BATCH);
        for (size_t b = whole; b * GWI_PACKED_BLOCK < length; b++) {
            packed_block block = block_after(first, b, job->planes);
            const size_t left = length - b * GWI_PACKED_BLOCK;
            block.count = left < GWI_PACKED_BLOCK ? left : GWI_PACKED_BLOCK;
            visit_any_block(&any, block);
        }
    }
}
