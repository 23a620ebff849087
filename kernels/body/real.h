/* Floating-point reductions, for one REAL. */

INLINE REALS NAME(add_sources)(REALS total, const gwi_reduce_job *job, gw_dtype dtype, size_t at,
                               size_t count) {
    for (int s = 0; s < job->source_count; s++)
        total += NAME(load)(dtype, job->sources[s], at, count) * (REAL)job->scale;
    return total;
}

INLINE void NAME(reduce_vector)(const gwi_reduce_job *job, gw_dtype dtype, size_t at,
                                size_t count) {
    REALS total = {0};
    if (job->reduction == GW_SUM) {
        total = NAME(add_sources)(total, job, dtype, at, count);
    } else {
        total = NAME(load)(dtype, job->sources[0], at, count);
        for (int s = 1; s < job->source_count; s++) {
            const REALS next = NAME(load)(dtype, job->sources[s], at, count);
            total =
                SELECT((job->reduction == GW_MIN ? next < total : next > total) | (next != next),
                       next, total);
        }
    }
    for (int t = 0; t < job->target_count; t++)
        NAME(store)(dtype, job->targets[t], at, count, total);
}

/* Sums whole vectors of two sources. Copies that no store can alias stay in registers. */
INLINE size_t NAME(sum_pair)(const gwi_reduce_job *job, gw_dtype dtype, int target_count, size_t at,
                             size_t end) {
    const void *const sources[] = {job->sources[0], job->sources[1]};
    void *const targets[] = {job->targets[0], job->targets[target_count - 1]};
    const gwi_reduce_job pair = {dtype, GW_SUM, job->scale, 2, target_count, sources, targets};
    /* The processor's own prefetching stops at the end of each of shared memory's small pages. */
    const size_t ahead = gwi_caches.prefetch_bytes / size_of(dtype);
    for (; at + VLEN <= end; at += VLEN) {
        prefetch_element(sources[0], at + ahead, size_of(dtype));
        prefetch_element(sources[1], at + ahead, size_of(dtype));
        NAME(reduce_vector)(&pair, dtype, at, VLEN);
    }
    return at;
}

INLINE void NAME(reduce)(gwi_reduce_job job, gw_dtype dtype, size_t at, size_t end) {
    if (job.reduction == GW_SUM && job.source_count == 2 && job.target_count == 1)
        at = NAME(sum_pair)(&job, dtype, 1, at, end);
    if (job.reduction == GW_SUM && job.source_count == 2 && job.target_count == 2)
        at = NAME(sum_pair)(&job, dtype, 2, at, end);
    FOR_EACH_VECTOR(at, end, VLEN, count, NAME(reduce_vector)(&job, dtype, at, count));
}

INLINE void NAME(sum_on_vector)(const gwi_partial_sum_job *job, gw_dtype dtype, size_t at,
                                size_t count) {
    REALS total = {0};
    if (job->partial)
        total = NAME(load)(REAL_DTYPE, job->partial, at, count);
    total = NAME(add_sources)(total, &job->sum, dtype, at, count);
    NAME(store)(job->is_last ? dtype : REAL_DTYPE, job->sum.targets[0], at, count, total);
}

INLINE void NAME(sum_on)(gwi_partial_sum_job job, gw_dtype dtype, size_t at, size_t end) {
    if (job.sum.source_count == 1) { /* an accumulator's case, whose sum is in shared memory */
        const void *const source = job.sum.sources[0];
        void *const target = job.sum.targets[0];
        const gwi_partial_sum_job one = {
            {dtype, GW_SUM, job.sum.scale, 1, 1, &source, &target}, job.partial, job.is_last};
        const size_t ahead = 2 * gwi_caches.prefetch_bytes / sizeof(REAL);
        for (; at + VLEN <= end; at += VLEN) {
            prefetch_element(source, at + ahead, size_of(dtype));
            prefetch_element(target, at + ahead, sizeof(REAL));
            NAME(sum_on_vector)(&one, dtype, at, VLEN);
        }
    }
    FOR_EACH_VECTOR(at, end, VLEN, count, NAME(sum_on_vector)(&job, dtype, at, count));
}
