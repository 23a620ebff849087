/* Every kernel, for the instruction set that includes this file. */
#include "kernels/body/lanes.h"
#include "kernels/cpu/mode.h"

#include <float.h>

/* Not inlined, so that no arithmetic moves across a change of floating-point mode. */
#define KERNEL __attribute__((noinline)) static

/* How many of a formula's slots have state for each element. */
INLINE int element_slots(gwi_formula formula) {
    return formula == GWI_ROWWISE ? 0 : gwi_formula_slots(formula);
}

/* Multiplying or dividing by REAL_RESCALE brings the square of any finite number into range. */
#define REAL         float
#define REALS        floats
#define REAL_DTYPE   GW_FLOAT32
#define REAL_MIN     FLT_MIN
#define REAL_RESCALE 0x1p90f
#define NAME(name)   name##_floats
#include "kernels/body/typed.h"

#define REAL         double
#define REALS        doubles
#define REAL_DTYPE   GW_FLOAT64
#define REAL_MIN     DBL_MIN
#define REAL_RESCALE 0x1p600
#define NAME(name)   name##_doubles
#include "kernels/body/typed.h"

#include "kernels/body/reduce.h"

KERNEL void sum_square_range(const gwi_squares_job *job, size_t begin, size_t end) {
    if (job->dtype == GW_FLOAT64)
        sum_squares_doubles(job, GW_FLOAT64, begin, end);
    else if (job->dtype == GW_FLOAT32)
        sum_squares_floats(job, GW_FLOAT32, begin, end);
    else if (job->dtype == GW_FLOAT16)
        sum_squares_floats(job, GW_FLOAT16, begin, end);
    else
        sum_squares_floats(job, GW_BFLOAT16, begin, end);
}

INLINE void update_by(gwi_formula formula, const gwi_update_job *job, size_t begin, size_t end) {
    if (job->dtype == GW_FLOAT64)
        update_doubles(job, formula, GW_FLOAT64, GW_FLOAT64, begin, end);
    else if (job->dtype == GW_FLOAT32)
        update_floats(job, formula, GW_FLOAT32, GW_FLOAT32, begin, end);
    else if (job->gradient_dtype == GW_FLOAT16)
        update_floats(job, formula, GW_FLOAT16, GW_FLOAT16, begin, end);
    else if (job->gradient_dtype == GW_BFLOAT16)
        update_floats(job, formula, GW_BFLOAT16, GW_BFLOAT16, begin, end);
    else if (job->dtype == GW_FLOAT16)
        update_floats(job, formula, GW_FLOAT16, GW_FLOAT32, begin, end);
    else
        update_floats(job, formula, GW_BFLOAT16, GW_FLOAT32, begin, end);
}

#define EACH_FORMULA(X)                                                                            \
    X(GWI_ADAM)                                                                                    \
    X(GWI_AMSGRAD) X(GWI_DESCENT) X(GWI_MOMENTUM) X(GWI_ADAGRAD) X(GWI_ROWWISE) X(GWI_LION)        \
        X(GWI_REFRESH)
#define DEFINE_UPDATE(formula)                                                                     \
    KERNEL void update_##formula(const gwi_update_job *job, size_t begin, size_t end) {            \
        update_by(formula, job, begin, end);                                                       \
    }
#define LIST_UPDATE(formula) [formula] = update_##formula,

EACH_FORMULA(DEFINE_UPDATE)
static void (*const updates[])(const gwi_update_job *, size_t,
                               size_t) = {EACH_FORMULA(LIST_UPDATE)};

#define IN_DEFAULT_MODE(name, job_type, kernel)                                                    \
    static void name(const job_type *job, size_t begin, size_t end) {                              \
        const gwi_float_mode caller = gwi_float_mode_enter();                                      \
        kernel(job, begin, end);                                                                   \
        gwi_float_mode_leave(caller);                                                              \
    }

IN_DEFAULT_MODE(reduce, gwi_reduce_job, reduce_range)
IN_DEFAULT_MODE(sum_rows, gwi_row_sum_job, sum_row_range)
IN_DEFAULT_MODE(sum_squares, gwi_squares_job, sum_square_range)
IN_DEFAULT_MODE(update, gwi_update_job, updates[job->formula])

#define KERNEL_TABLE(name)                                                                         \
    { name, reduce, sum_rows, sum_squares, update }
