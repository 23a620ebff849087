/* The one loop that applies a rule to memory, for one REAL. */

/* The types in here are constants wherever it is used, so each pair gets a loop of its own. */
typedef struct {
    gwi_update_job job;
    NAME(constants) constants;
} NAME(sweeping);

/* A moment that only decays would end as a denormal for good, and those are slow to multiply. */
INLINE REALS NAME(flush)(REALS value) {
    const __typeof__(value < 0) bits = (__typeof__(bits))value;
    const REALS magnitude = (REALS)(bits & ~(__typeof__(bits))NAME(spread)(-0.0));
    return SELECT(magnitude < REAL_MIN, (REALS){0}, value);
}

/* Updates `count` weights from `at` on, with the gradient's elements from `from` on. */
INLINE void NAME(update_lanes)(const NAME(sweeping) * sweep, size_t at, size_t from, size_t count) {
    const gwi_update_job *job = &sweep->job;
    const REALS gradient =
        NAME(load)(job->gradient_dtype, job->gradient, from, count) * (REAL)job->gradient_factor;
    REALS weight = NAME(load_weights)(job->dtype, job->weights, job->master, at, count);
    REALS state[GWI_STATE_SLOTS];
#pragma GCC unroll 4
    for (int slot = 0; slot < GWI_STATE_SLOTS; slot++)
        state[slot] = NAME(load)(REAL_DTYPE, job->state[slot], at, count);

    weight = NAME(adam)(&sweep->constants, weight, gradient, state);

#pragma GCC unroll 4
    for (int slot = 0; slot < GWI_STATE_SLOTS; slot++)
        NAME(store)(REAL_DTYPE, job->state[slot], at, count, NAME(flush)(state[slot]));
    if (is_16_bit(job->dtype))
        NAME(store)(REAL_DTYPE, job->master, at, count, weight);
    NAME(store)(job->dtype, job->weights, at, count, weight);
}

INLINE void NAME(update_run)(const NAME(sweeping) * sweep, size_t at, size_t from, size_t count) {
    size_t done = 0;
    for (; done + LANES <= count; done += LANES)
        NAME(update_lanes)(sweep, at + done, from + done, LANES);
    if (done < count)
        NAME(update_lanes)(sweep, at + done, from + done, count - done);
}

INLINE void NAME(prefetch_table_row)(const gwi_update_job *job, size_t row) {
    prefetch_row(job->weights, row, job->width * size_of(job->dtype));
    if (is_16_bit(job->dtype))
        prefetch_row(job->master, row, job->width * sizeof(REAL));
#pragma GCC unroll 4
    for (int slot = 0; slot < GWI_STATE_SLOTS; slot++)
        prefetch_row(job->state[slot], row, job->width * sizeof(REAL));
}

INLINE void NAME(update)(const gwi_update_job *job, gw_dtype dtype, gw_dtype gradient_dtype,
                         size_t begin, size_t end) {
    enum { ROWS_AHEAD = 8 };
    /* A copy that no store can alias stays in registers. */
    NAME(sweeping) sweep = {*job, NAME(prepare)(&job->coefficients)};
    sweep.job.dtype = dtype;
    sweep.job.gradient_dtype = gradient_dtype;
    const int64_t *indices = job->indices;
    const size_t width = job->width;
    if (!indices) {
        NAME(update_run)(&sweep, begin, begin, end - begin);
        return;
    }
    for (size_t row = begin; row < end; row++) {
        if (row + ROWS_AHEAD < end)
            NAME(prefetch_table_row)(&sweep.job, (size_t)indices[row + ROWS_AHEAD]);
        NAME(update_run)(&sweep, (size_t)indices[row] * width, row * width, width);
    }
}
