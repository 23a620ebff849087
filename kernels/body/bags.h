/* What look-ups in a table need beside sums of rows, for one REAL. See gwi_bag_kind. */

INLINE void NAME(max_vector)(const gwi_bag_job *job, gw_dtype dtype, size_t bag, size_t at,
                             size_t count) {
    const gwi_row_sum_job *sum = &job->sum;
    const size_t first = sum->starts[bag], end = sum->starts[bag + 1];
    REALS best = {0}, winner = {0};
    if (first < end)
        best = NAME(load)(dtype, sum->rows[first], at, count);
    for (size_t i = first + 1; i < end; i++) {
        const REALS next = NAME(load)(dtype, sum->rows[i], at, count);
        winner = SELECT(next > best, NAME(spread)((double)(i - first)), winner);
        best = SELECT(next > best, next, best);
    }
    NAME(store)(sum->output_dtype, sum->output, bag * sum->width + at, count, best);
    NAME(store_plain)(REAL_DTYPE, job->winners, bag * sum->width + at, count, winner);
}

INLINE void NAME(max_gradient_vector)(const gwi_bag_job *job, gw_dtype dtype, size_t bag, size_t at,
                                      size_t count) {
    const gwi_row_sum_job *sum = &job->sum;
    const REALS winner = NAME(load)(REAL_DTYPE, job->winners, bag * sum->width + at, count),
                gradient = NAME(load)(dtype, job->gradient, bag * sum->width + at, count);
    for (size_t first = sum->starts[bag], i = first; i < sum->starts[bag + 1]; i++) {
        const REALS won = SELECT(winner == (REAL)(i - first), gradient, (REALS){0});
        NAME(store)(dtype, sum->output, i * sum->width + at, count, won);
    }
}

INLINE void NAME(dots)(const gwi_bag_job *job, gw_dtype dtype, size_t bag) {
    const gwi_row_sum_job *sum = &job->sum;
    for (size_t i = sum->starts[bag]; i < sum->starts[bag + 1]; i++) {
        const size_t width = sum->rows[i] ? sum->width : 0;
        const REAL dot = SUM_OF_TERMS(
            width, NAME(load)(dtype, sum->rows[i], done, count) *
                       NAME(load)(sum->output_dtype, job->gradient, bag * width + done, count));
        NAME(store)(sum->output_dtype, sum->output, i, 1, NAME(spread)(dot));
    }
}

INLINE void NAME(renorm)(const gwi_bag_job *job, gw_dtype dtype, void *row) {
    const size_t width = job->sum.width;
    double total = 0;
    for (size_t at = 0; at < width; at += VLEN) {
        const REALS values = NAME(load)(dtype, row, at, width - at < VLEN ? width - at : VLEN);
        for (size_t i = 0; i < VLEN; i++)
            total = gwi_norm_add(total, values[i], job->norm_type);
    }
    const REAL factor = (REAL)gwi_renorm_factor(total, job->norm_type, job->max_norm);
    size_t at = factor == 1 ? width : 0;
    FOR_EACH_VECTOR(at, width, VLEN, count,
                    NAME(store)(dtype, row, at, count, NAME(load)(dtype, row, at, count) * factor));
}

INLINE void NAME(bags)(const gwi_bag_job *job, gw_dtype dtype, size_t begin, size_t end) {
    const gwi_row_sum_job *sum = &job->sum;
    for (size_t bag = begin; bag < end; bag++) {
        const size_t ahead = bag + 2 < end ? bag + 2 : end;
        for (size_t i = sum->starts[bag + 1]; sum->rows && i < sum->starts[ahead]; i++)
            prefetch_row(sum->rows[i], 0, sum->width * size_of(dtype));
        size_t at = 0;
        if (job->kind == GWI_BAG_MAX)
            FOR_EACH_VECTOR(at, sum->width, VLEN, count,
                            NAME(max_vector)(job, dtype, bag, at, count));
        else if (job->kind == GWI_BAG_MAX_GRADIENT)
            FOR_EACH_VECTOR(at, sum->width, VLEN, count,
                            NAME(max_gradient_vector)(job, dtype, bag, at, count));
        else if (job->kind == GWI_BAG_DOTS)
            NAME(dots)(job, dtype, bag);
        else
            NAME(renorm)(job, dtype, (void *)sum->rows[sum->starts[bag]]);
    }
}
