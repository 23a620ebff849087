/* The one loop that applies a rule to memory, for one REAL. */

/* The formula and types in here are constants wherever it is used, so each gets its own loop. */
typedef struct {
    gwi_update_job job;
    NAME(constants) constants;
    REALS row_state; /* under GW_ROWWISE_ADAGRAD */
} NAME(sweeping);

INLINE REALS NAME(weight_vector)(const gwi_update_job *job, size_t at, size_t count) {
    return NAME(load_weights)(job->dtype, job->weights, job->master, at, count);
}

INLINE REALS NAME(gradient_vector)(const NAME(sweeping) * sweep, REALS weight, size_t from,
                                   size_t count) {
    const gwi_update_job *job = &sweep->job;
    return NAME(effective)(&sweep->constants, (REAL)job->gradient_factor, weight,
                           NAME(load)(job->gradient_dtype, job->gradient, from, count));
}

/* New values that have yet to be stored. */
typedef struct {
    REALS weight, state[GWI_MOST_ARRAYS];
} NAME(updated);

/* Of `count` weights from `at` on, with the gradient's elements from `from` on. */
INLINE NAME(updated)
    NAME(update_vector)(const NAME(sweeping) * sweep, size_t at, size_t from, size_t count) {
    const gwi_update_job *job = &sweep->job;
    const int arrays = job->formula.arrays;
    NAME(updated) new = {NAME(weight_vector)(job, at, count), {sweep->row_state}};
    const REALS gradient = NAME(gradient_vector)(sweep, new.weight, from, count);
#pragma GCC unroll 4
    for (int array = 0; array < arrays; array++)
        new.state[array] = NAME(load)(REAL_DTYPE, job->state[array], at, count);
    if (job->formula.body != GWI_REFRESH)
        new.weight =
            NAME(advance)(job->formula, &sweep->constants, new.weight, gradient, new.state);
    return new;
}

INLINE void NAME(store_updated)(const gwi_update_job *job, NAME(updated) new, size_t at,
                                size_t count) {
    const int arrays = job->formula.arrays;
    /* Under Adam a NaN in a moment reaches the weight, so one test clears all that is stored. */
    if (!gwi_is_plain_adam(job->formula) ||
        __builtin_expect(any_set((words)(new.weight != new.weight)), 0)) {
        new.weight = NAME(one_nan)(new.weight);
#pragma GCC unroll 4
        for (int array = 0; array < arrays; array++)
            new.state[array] = NAME(one_nan)(new.state[array]);
    }
#pragma GCC unroll 4
    for (int array = 0; array < arrays; array++)
        NAME(store_plain)(REAL_DTYPE, job->state[array], at, count, NAME(flush)(new.state[array]));
    if (is_16_bit(job->dtype))
        NAME(store_plain)(REAL_DTYPE, job->master, at, count, new.weight);
    if (job->formula.body != GWI_REFRESH)
        NAME(store_plain)(job->dtype, job->weights, at, count, new.weight);
}

INLINE void NAME(prefetch_vector)(const gwi_update_job *job, size_t at, size_t from) {
    prefetch_element(job->weights, at, size_of(job->dtype));
    prefetch_element(job->gradient, from, size_of(job->gradient_dtype));
    if (is_16_bit(job->dtype))
        prefetch_element(job->master, at, sizeof(REAL));
    const int arrays = job->formula.arrays;
#pragma GCC unroll 4
    for (int array = 0; array < arrays; array++)
        prefetch_element(job->state[array], at, sizeof(REAL));
}

INLINE void NAME(accumulate_row)(NAME(sweeping) * sweep, size_t row, size_t from) {
    const gwi_update_job *job = &sweep->job;
    const size_t width = job->width;
    const REAL squares = SUM_OF_SQUARES(
        width, NAME(gradient_vector)(sweep, NAME(weight_vector)(job, row * width + done, count),
                                     from + done, count));
    sweep->row_state = NAME(spread)(((REAL *)job->state[0])[row] + squares / (REAL)width);
    ((REAL *)job->state[0])[row] = NAME(one_nan)(NAME(flush)(sweep->row_state))[0];
}

/* The row of `weights` that belongs to a row of the state. */
INLINE size_t NAME(row_of_weights)(const gwi_update_job *job, size_t row) {
    return job->has_whole_table ? gwi_row_of_stripe(job->order, job->place, row) : row;
}

/* Asks for what row `i` of the gradient will update. */
INLINE void NAME(prefetch_table_row)(const gwi_update_job *job, const void *weights, size_t i,
                                     bool is_far) {
    const size_t row = (size_t)job->indices[i] - job->first_row, bytes = job->width * sizeof(REAL);
    prefetch_scattered_row(weights, NAME(row_of_weights)(job, row),
                           job->width * size_of(job->dtype), is_far);
    if (is_16_bit(job->dtype))
        prefetch_scattered_row(job->master, row, bytes, is_far);
    if (job->formula.body == GW_ROWWISE_ADAGRAD && is_far)
        prefetch_element(job->state[0], row, sizeof(REAL));
    const int arrays = job->formula.arrays;
#pragma GCC unroll 4
    for (int array = 0; array < arrays; array++)
        prefetch_scattered_row(job->state[array], row, bytes, is_far);
}

INLINE void NAME(update)(const gwi_update_job *job, gwi_formula formula, gw_dtype dtype,
                         gw_dtype gradient_dtype, size_t begin, size_t end) {
    enum { ROWS_AHEAD = 8, LINE_ELEMENTS = 64 / sizeof(REAL) };
    /* A copy that no store can alias stays in registers. */
    NAME(sweeping) sweep = {*job, NAME(prepare)(&job->coefficients), {0}};
    /* Else the compiler keeps the number, and compares it with zero again for each vector. */
    __asm__("" : "+r"(sweep.constants.decays));
    sweep.job.formula = formula;
    sweep.job.dtype = dtype;
    sweep.job.gradient_dtype = gradient_dtype;
    const int64_t *indices = job->indices;
    const size_t elements_ahead = gwi_caches.prefetch_bytes / sizeof(REAL);
    const size_t width = job->width, first_row = job->first_row;
    /* Rows that lie end to end, with no state of their own, are one long run. */
    const bool by_rows = indices || job->has_whole_table || formula.body == GW_ROWWISE_ADAGRAD;
    const size_t rows = by_rows ? 1 : end - begin, length = rows * width;
    for (size_t i = begin; i < end && length; i += rows) {
        const size_t row = indices ? (size_t)indices[i] - first_row : i;
        const size_t at = row * width, from = i * width;
        if (indices && i + ROWS_AHEAD < end)
            NAME(prefetch_table_row)(&sweep.job, job->weights, i + ROWS_AHEAD, true);
        if (indices && i + ROWS_AHEAD / 2 < end)
            NAME(prefetch_table_row)(&sweep.job, job->weights, i + ROWS_AHEAD / 2, false);
        sweep.job.weights =
            (char *)job->weights + (NAME(row_of_weights)(job, row) - row) * width * size_of(dtype);
        if (formula.body == GW_ROWWISE_ADAGRAD)
            NAME(accumulate_row)(&sweep, row, from);
        /* A vector is stored a turn late, or the processor would wait for its root and division. */
        NAME(updated) last = {0};
        size_t done = 0;
        for (; done + VLEN <= length; done += VLEN) {
            const size_t ahead = done + elements_ahead;
            if (!indices && done % LINE_ELEMENTS == 0)
                NAME(prefetch_vector)(&sweep.job, at + ahead, from + ahead);
            const NAME(updated) next = NAME(update_vector)(&sweep, at + done, from + done, VLEN);
            if (done)
                NAME(store_updated)(&sweep.job, last, at + done - VLEN, VLEN);
            last = next;
        }
        if (done)
            NAME(store_updated)(&sweep.job, last, at + done - VLEN, VLEN);
        if (done < length) {
            last = NAME(update_vector)(&sweep, at + done, from + done, length - done);
            NAME(store_updated)(&sweep.job, last, at + done, length - done);
        }
    }
}
