/* The reduce, sum_on and sum_rows kernels for every element type. */

/* Sums are formed unsigned, so that they wrap. */
#define REDUCE_INTEGER_VECTOR(type, unsigned_type, truth, count)                                   \
    do {                                                                                           \
        typedef VECTOR(type) integers;                                                             \
        integers total = LOAD(integers, job.sources[0], at, count, sizeof(type));                  \
        for (int s = 1; s < job.source_count; s++) {                                               \
            const integers next = LOAD(integers, job.sources[s], at, count, sizeof(type));         \
            if (job.reduction == GW_SUM && !(truth))                                               \
                total = (integers)((VECTOR(unsigned_type))total + (VECTOR(unsigned_type))next);    \
            else                                                                                   \
                total =                                                                            \
                    SELECT(job.reduction == GW_MIN ? next < total : next > total, next, total);    \
        }                                                                                          \
        if (truth)                                                                                 \
            total = (integers)(total != 0) & 1;                                                    \
        for (int t = 0; t < job.target_count; t++)                                                 \
            STORE(job.targets[t], at, count, sizeof(type), total);                                 \
    } while (0)

#define INTEGER_CASE(dtype, type, unsigned_type)                                                   \
    case dtype:                                                                                    \
        FOR_EACH_VECTOR(at, end, VECTOR_BYTES / sizeof(type), count,                               \
                        REDUCE_INTEGER_VECTOR(type, unsigned_type, (dtype) == GW_BOOL, count));    \
        break

KERNEL void reduce_range(const gwi_reduce_job *given, size_t at, size_t end) {
    const gwi_reduce_job job = *given;
    switch (job.dtype) {
        INTEGER_CASE(GW_INT8, int8_t, uint8_t);
        INTEGER_CASE(GW_INT16, int16_t, uint16_t);
        INTEGER_CASE(GW_INT32, int32_t, uint32_t);
        INTEGER_CASE(GW_INT64, int64_t, uint64_t);
        INTEGER_CASE(GW_UINT8, uint8_t, uint8_t);
        INTEGER_CASE(GW_UINT16, uint16_t, uint16_t);
        INTEGER_CASE(GW_UINT32, uint32_t, uint32_t);
        INTEGER_CASE(GW_UINT64, uint64_t, uint64_t);
        INTEGER_CASE(GW_BOOL, uint8_t, uint8_t);
    default:
        WITH_FLOAT_DTYPE(reduce, job, job.dtype, at, end);
    }
}

KERNEL void sum_on_range(const gwi_partial_sum_job *job, size_t begin, size_t end) {
    WITH_FLOAT_DTYPE(sum_on, *job, job->sum.dtype, begin, end);
}

KERNEL void sum_row_range(const gwi_row_sum_job *job, size_t begin, size_t end) {
    WITH_FLOAT_DTYPE(sum_rows, *job, job->input_dtype, begin, end);
}
