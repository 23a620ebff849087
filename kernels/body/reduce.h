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

#define REDUCE_INTEGERS(type, unsigned_type, truth)                                                \
    do {                                                                                           \
        const size_t vlen = VECTOR_BYTES / sizeof(type);                                           \
        for (; at + vlen <= end; at += vlen)                                                       \
            REDUCE_INTEGER_VECTOR(type, unsigned_type, truth, vlen);                               \
        if (at < end)                                                                              \
            REDUCE_INTEGER_VECTOR(type, unsigned_type, truth, end - at);                           \
    } while (0)

KERNEL void reduce_range(const gwi_reduce_job *given, size_t at, size_t end) {
    const gwi_reduce_job job = *given;
    switch (job.dtype) {
    case GW_FLOAT64:
        reduce_doubles(job, GW_FLOAT64, at, end);
        break;
    case GW_FLOAT32:
        reduce_floats(job, GW_FLOAT32, at, end);
        break;
    case GW_FLOAT16:
        reduce_floats(job, GW_FLOAT16, at, end);
        break;
    case GW_BFLOAT16:
        reduce_floats(job, GW_BFLOAT16, at, end);
        break;
    case GW_INT8:
        REDUCE_INTEGERS(int8_t, uint8_t, 0);
        break;
    case GW_INT16:
        REDUCE_INTEGERS(int16_t, uint16_t, 0);
        break;
    case GW_INT32:
        REDUCE_INTEGERS(int32_t, uint32_t, 0);
        break;
    case GW_INT64:
        REDUCE_INTEGERS(int64_t, uint64_t, 0);
        break;
    case GW_UINT8:
        REDUCE_INTEGERS(uint8_t, uint8_t, 0);
        break;
    case GW_UINT16:
        REDUCE_INTEGERS(uint16_t, uint16_t, 0);
        break;
    case GW_UINT32:
        REDUCE_INTEGERS(uint32_t, uint32_t, 0);
        break;
    case GW_UINT64:
        REDUCE_INTEGERS(uint64_t, uint64_t, 0);
        break;
    case GW_BOOL:
        REDUCE_INTEGERS(uint8_t, uint8_t, 1);
        break;
    }
}

KERNEL void sum_on_range(const gwi_partial_sum_job *job, size_t begin, size_t end) {
    if (job->sum.dtype == GW_FLOAT64)
        sum_on_doubles(*job, GW_FLOAT64, begin, end);
    else if (job->sum.dtype == GW_FLOAT32)
        sum_on_floats(*job, GW_FLOAT32, begin, end);
    else if (job->sum.dtype == GW_FLOAT16)
        sum_on_floats(*job, GW_FLOAT16, begin, end);
    else
        sum_on_floats(*job, GW_BFLOAT16, begin, end);
}

KERNEL void sum_row_range(const gwi_row_sum_job *job, size_t begin, size_t end) {
    if (job->input_dtype == GW_FLOAT64)
        sum_rows_doubles(*job, GW_FLOAT64, begin, end);
    else if (job->input_dtype == GW_FLOAT32)
        sum_rows_floats(*job, GW_FLOAT32, begin, end);
    else if (job->input_dtype == GW_FLOAT16)
        sum_rows_floats(*job, GW_FLOAT16, begin, end);
    else
        sum_rows_floats(*job, GW_BFLOAT16, begin, end);
}
