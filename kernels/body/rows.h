/* Sums of sparse rows, for one REAL. */

/*
 * Sums `vectors` vectors of `count` columns each, from column `at` of output row `row`. The first
 * columns also ask for the rows that come later, up to entry `last`.
 */
INLINE void NAME(sum_columns)(const gwi_row_sum_job *job, gw_dtype dtype, size_t row, size_t at,
                              size_t vectors, size_t count, size_t last) {
    enum { MOST_VECTORS = 8, ROWS_AHEAD = 8 };
    REALS totals[MOST_VECTORS] = {{0}};
    for (size_t i = job->starts[row]; i < job->starts[row + 1]; i++) {
        if (!at && i + ROWS_AHEAD < last)
            prefetch_row(job->rows[i + ROWS_AHEAD], 0, job->width * size_of(dtype));
        const REAL scale = (REAL)(job->scales ? job->scales[i] : job->scale);
#pragma GCC unroll 8
        for (size_t v = 0; v < vectors; v++)
            totals[v] += NAME(load)(dtype, job->rows[i], at + v * VLEN, count) * scale;
    }
    void *output = job->outputs ? job->outputs[row] : job->output;
    const size_t first = job->outputs ? at : row * job->width + at;
    if (job->nontemporal) {
#pragma GCC unroll 8
        for (size_t v = 0; v < vectors; v++)
            store_nontemporal((REAL *)output + first + v * VLEN, (words)NAME(one_nan)(totals[v]));
        return;
    }
#pragma GCC unroll 8
    for (size_t v = 0; v < vectors; v++)
        NAME(store)(job->output_dtype, output, first + v * VLEN, count, totals[v]);
}

INLINE void NAME(gather_rows)(const gwi_row_sum_job *job, gw_dtype dtype, size_t begin,
                              size_t end) {
    const size_t last = begin < end ? job->starts[end] : 0;
    for (size_t row = begin; row < end; row++) {
        size_t at = 0;
        for (; at + 8 * VLEN <= job->width; at += 8 * VLEN)
            NAME(sum_columns)(job, dtype, row, at, 8, VLEN, last);
        if (at + 4 * VLEN <= job->width) {
            NAME(sum_columns)(job, dtype, row, at, 4, VLEN, last);
            at += 4 * VLEN;
        }
        for (; at + VLEN <= job->width; at += VLEN)
            NAME(sum_columns)(job, dtype, row, at, 1, VLEN, last);
        if (at < job->width)
            NAME(sum_columns)(job, dtype, row, at, 1, job->width - at, last);
    }
}

INLINE REALS NAME(add_vector)(const gwi_row_sum_job *job, gw_dtype dtype, REALS total, size_t at,
                              size_t count) {
    return total + NAME(load)(dtype, job->input, at, count) * (REAL)job->scale;
}

INLINE void NAME(add_row)(const gwi_row_sum_job *job, gw_dtype dtype, size_t from, REAL *sum,
                          bool is_first) {
    size_t at = 0;
    for (; at + VLEN <= job->width; at += VLEN) {
        const REALS total = is_first ? (REALS){0} : NAME(load)(REAL_DTYPE, sum, at, VLEN);
        NAME(store)
        (REAL_DTYPE, sum, at, VLEN, NAME(add_vector)(job, dtype, total, from + at, VLEN));
    }
    if (at < job->width) {
        const size_t count = job->width - at;
        const REALS total = is_first ? (REALS){0} : NAME(load)(REAL_DTYPE, sum, at, count);
        NAME(store)
        (REAL_DTYPE, sum, at, count, NAME(add_vector)(job, dtype, total, from + at, count));
    }
}

INLINE void NAME(store_row_nontemporal)(const gwi_row_sum_job *job, gw_dtype dtype, size_t from,
                                        REAL *sum) {
    for (size_t at = 0; at < job->width; at += VLEN)
        store_nontemporal(sum + at, (words)NAME(one_nan)(
                                        NAME(add_vector)(job, dtype, (REALS){0}, from + at, VLEN)));
}

INLINE void NAME(scatter_rows)(const gwi_row_sum_job *job, gw_dtype dtype, size_t begin,
                               size_t end) {
    enum { ROWS_AHEAD = 8, ONLY_ADDEND = GWI_FIRST_ADDEND | GWI_LAST_ADDEND };
    const size_t width = job->width;
    for (size_t i = begin; i < end; i++) {
        const uint32_t target = job->targets[i],
                       later = job->targets[i + ROWS_AHEAD < end ? i + ROWS_AHEAD : i];
        prefetch_row(job->input, i + ROWS_AHEAD, width * size_of(dtype));
        if (!job->nontemporal || (later & ONLY_ADDEND) != ONLY_ADDEND)
            prefetch_row(job->output, later >> GWI_TARGET_SHIFT, width * sizeof(REAL));
        REAL *sum = (REAL *)job->output + (target >> GWI_TARGET_SHIFT) * width;
        if (job->nontemporal && (target & ONLY_ADDEND) == ONLY_ADDEND)
            NAME(store_row_nontemporal)(job, dtype, i * width, sum);
        else if (target & GWI_FIRST_ADDEND)
            NAME(add_row)(job, dtype, i * width, sum, true);
        else
            NAME(add_row)(job, dtype, i * width, sum, false);
    }
}

INLINE void NAME(sum_rows)(gwi_row_sum_job job, gw_dtype dtype, size_t begin, size_t end) {
    /* A non-temporal store into part of a cache line is slower than a plain one. */
    job.nontemporal &= job.output_dtype == REAL_DTYPE &&
                       (job.width * sizeof(REAL) | (uintptr_t)job.output) % 64 == 0;
    if (job.targets)
        NAME(scatter_rows)(&job, dtype, begin, end);
    else
        NAME(gather_rows)(&job, dtype, begin, end);
    if (job.nontemporal)
        fence_nontemporal();
}
