/* The reduce and sum_rows kernels, for the instruction set that includes this file. */
#include "kernels/cpu/mode.h"

#define REAL       float
#define REALS      floats
#define NAME(name) name##_floats
#include "kernels/body/real.h"

#define REAL       double
#define REALS      doubles
#define NAME(name) name##_doubles
#include "kernels/body/real.h"

/* Sums are formed unsigned, so that they wrap. */
#define REDUCE_INTEGERS(type, unsigned_type, truth)                                                \
    for (size_t at = begin; at < end; at += VECTOR_BYTES / sizeof(type)) {                         \
        typedef VECTOR(type) integers;                                                             \
        const size_t lanes = VECTOR_BYTES / sizeof(type),                                          \
                     count = end - at < lanes ? end - at : lanes;                                  \
        integers total = LOAD(integers, job->sources[0], at, count, sizeof(type));                 \
        for (int s = 1; s < job->source_count; s++) {                                              \
            const integers next = LOAD(integers, job->sources[s], at, count, sizeof(type));        \
            if (job->reduction == GW_SUM && !(truth))                                              \
                total = (integers)((VECTOR(unsigned_type))total + (VECTOR(unsigned_type))next);    \
            else                                                                                   \
                total =                                                                            \
                    SELECT(job->reduction == GW_MIN ? next < total : next > total, next, total);   \
        }                                                                                          \
        if (truth)                                                                                 \
            total = (integers)(total != 0) & 1;                                                    \
        for (int t = 0; t < job->target_count; t++)                                                \
            memcpy((type *)job->targets[t] + at, &total, count * sizeof(type));                    \
    }

/* Not inlined, so that no arithmetic moves across a change of floating-point mode. */
__attribute__((noinline)) static void reduce_range(const gwi_reduce_job *job, size_t begin,
                                                   size_t end) {
    switch (job->dtype) {
    case GW_FLOAT64:
        reduce_doubles(*job, GW_FLOAT64, begin, end);
        break;
    case GW_FLOAT32:
        reduce_floats(*job, GW_FLOAT32, begin, end);
        break;
    case GW_FLOAT16:
        reduce_floats(*job, GW_FLOAT16, begin, end);
        break;
    case GW_BFLOAT16:
        reduce_floats(*job, GW_BFLOAT16, begin, end);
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

__attribute__((noinline)) static void sum_row_range(const gwi_row_sum_job *job, size_t begin,
                                                    size_t end) {
    if (job->input_dtype == GW_FLOAT64)
        sum_rows_doubles(*job, GW_FLOAT64, 8, begin, end);
    else if (job->input_dtype == GW_FLOAT32)
        sum_rows_floats(*job, GW_FLOAT32, 4, begin, end);
    else
        sum_rows_floats(*job, job->input_dtype, 2, begin, end);
}

static void reduce(const gwi_reduce_job *job, size_t begin, size_t end) {
    const gwi_float_mode caller = gwi_float_mode_enter();
    reduce_range(job, begin, end);
    gwi_float_mode_leave(caller);
}

static void sum_rows(const gwi_row_sum_job *job, size_t begin, size_t end) {
    const gwi_float_mode caller = gwi_float_mode_enter();
    sum_row_range(job, begin, end);
    gwi_float_mode_leave(caller);
}
