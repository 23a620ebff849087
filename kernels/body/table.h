/* Every kernel, for the instruction set that includes this file. */
#include "kernels/body/lanes.h"
#include "kernels/cpu/mode.h"

#include <float.h>

/* Not inlined, so that no arithmetic moves across a change of floating-point mode. */
#define KERNEL __attribute__((noinline)) static

#define REAL       float
#define REALS      floats
#define REAL_DTYPE GW_FLOAT32
#define REAL_MIN   FLT_MIN
#define NAME(name) name##_floats
#include "kernels/body/typed.h"

#define REAL       double
#define REALS      doubles
#define REAL_DTYPE GW_FLOAT64
#define REAL_MIN   DBL_MIN
#define NAME(name) name##_doubles
#include "kernels/body/typed.h"

#include "kernels/body/reduce.h"

KERNEL void update_range(const gwi_update_job *job, size_t begin, size_t end) {
    if (job->dtype == GW_FLOAT64)
        update_doubles(job, GW_FLOAT64, GW_FLOAT64, begin, end);
    else if (job->dtype == GW_FLOAT32)
        update_floats(job, GW_FLOAT32, GW_FLOAT32, begin, end);
    else if (job->gradient_dtype == GW_FLOAT16)
        update_floats(job, GW_FLOAT16, GW_FLOAT16, begin, end);
    else if (job->gradient_dtype == GW_BFLOAT16)
        update_floats(job, GW_BFLOAT16, GW_BFLOAT16, begin, end);
    else if (job->dtype == GW_FLOAT16)
        update_floats(job, GW_FLOAT16, GW_FLOAT32, begin, end);
    else
        update_floats(job, GW_BFLOAT16, GW_FLOAT32, begin, end);
}

#define IN_DEFAULT_MODE(name, job_type, kernel)                                                    \
    static void name(const job_type *job, size_t begin, size_t end) {                              \
        const gwi_float_mode caller = gwi_float_mode_enter();                                      \
        kernel(job, begin, end);                                                                   \
        gwi_float_mode_leave(caller);                                                              \
    }

IN_DEFAULT_MODE(reduce, gwi_reduce_job, reduce_range)
IN_DEFAULT_MODE(sum_rows, gwi_row_sum_job, sum_row_range)
IN_DEFAULT_MODE(update, gwi_update_job, update_range)

#define KERNEL_TABLE(name)                                                                         \
    { name, reduce, sum_rows, update }
