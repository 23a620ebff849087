/* Every kernel, for the instruction set that includes this file. */
#include "kernels/body/vectors.h"
#include "kernels/cpu/mode.h"

#include <float.h>

/* Not inlined, so that no arithmetic moves across a change of floating-point mode. */
#define KERNEL __attribute__((noinline)) static

#define REAL         float
#define REALS        floats
#define REAL_DTYPE   GW_FLOAT32
#define REAL_MIN     FLT_MIN
#define REAL_RESCALE GWI_FLOAT_RESCALE
#define NAME(name)   name##_floats
#include "kernels/body/typed.h"

#define REAL         double
#define REALS        doubles
#define REAL_DTYPE   GW_FLOAT64
#define REAL_MIN     DBL_MIN
#define REAL_RESCALE GWI_DOUBLE_RESCALE
#define NAME(name)   name##_doubles
#include "kernels/body/typed.h"

/* Calls a body with `dtype` as a constant, so that each type gets a loop of its own. */
#define WITH_FLOAT_DTYPE(name, job, dtype, begin, end)                                             \
    ((dtype) == GW_FLOAT64   ? name##_doubles(job, GW_FLOAT64, begin, end)                         \
     : (dtype) == GW_FLOAT32 ? name##_floats(job, GW_FLOAT32, begin, end)                          \
     : (dtype) == GW_FLOAT16 ? name##_floats(job, GW_FLOAT16, begin, end)                          \
                             : name##_floats(job, GW_BFLOAT16, begin, end))

#include "kernels/body/blocks.h"
#include "kernels/body/reduce.h"

KERNEL void bag_range(const gwi_bag_job *job, size_t begin, size_t end) {
    if (job->kind == GWI_BAG_SUM)
        sum_row_range(&job->sum, begin, end);
    else
        WITH_FLOAT_DTYPE(bags, job, job->sum.input_dtype, begin, end);
}

KERNEL void sum_square_range(const gwi_squares_job *job, size_t begin, size_t end) {
    WITH_FLOAT_DTYPE(sum_squares, job, job->dtype, begin, end);
}

/* Chooses the formula and types as it goes. A loop for every combination is slow to compile. */
KERNEL void update_any(const gwi_update_job *job, size_t begin, size_t end) {
    if (job->packed)
        update_packed(job, job->formula, job->dtype, job->gradient_dtype, false, begin, end);
    else if (job->dtype == GW_FLOAT64)
        update_doubles(job, job->formula, GW_FLOAT64, GW_FLOAT64, begin, end);
    else
        update_floats(job, job->formula, job->dtype, job->gradient_dtype, begin, end);
}

/* The common combinations get loops of their own, unless emulated FMA would hide the gain. */
#ifdef EMULATES_FMA
#define update_range update_any
#else
INLINE void update_by(gwi_formula formula, const gwi_update_job *job, size_t begin, size_t end) {
    if (job->dtype == GW_FLOAT32)
        update_floats(job, formula, GW_FLOAT32, GW_FLOAT32, begin, end);
    else if (job->gradient_dtype == GW_FLOAT16)
        update_floats(job, formula, GW_FLOAT16, GW_FLOAT16, begin, end);
    else if (job->gradient_dtype == GW_BFLOAT16)
        update_floats(job, formula, GW_BFLOAT16, GW_BFLOAT16, begin, end);
    else if (gwi_is_plain_adam(formula) && job->dtype == GW_FLOAT64)
        update_doubles(job, formula, GW_FLOAT64, GW_FLOAT64, begin, end);
    else
        update_any(job, begin, end);
}

INLINE void update_packed_by(gwi_formula formula, const gwi_update_job *job, size_t begin,
                             size_t end) {
    if (job->dtype == GW_FLOAT32)
        update_packed(job, formula, GW_FLOAT32, GW_FLOAT32, true, begin, end);
    else if (job->dtype == GW_BFLOAT16 && job->gradient_dtype == GW_BFLOAT16)
        update_packed(job, formula, GW_BFLOAT16, GW_BFLOAT16, true, begin, end);
    else if (job->dtype == GW_BFLOAT16)
        update_packed(job, formula, GW_BFLOAT16, GW_FLOAT32, true, begin, end);
    else
        update_packed(job, formula, GW_FLOAT16, job->gradient_dtype, true, begin, end);
}

KERNEL void update_packed_range(const gwi_update_job *job, size_t begin, size_t end) {
    const gwi_formula formula = job->formula;
    if (gwi_is_plain_adam(formula))
        update_packed_by((gwi_formula){GW_ADAM, 2}, job, begin, end);
    else if (formula.body == GW_SGD && formula.arrays == 1)
        update_packed_by((gwi_formula){GW_SGD, 1}, job, begin, end);
    else if (formula.body == GW_LION)
        update_packed_by((gwi_formula){GW_LION, 1}, job, begin, end);
    else
        update_any(job, begin, end);
}

KERNEL void update_range(const gwi_update_job *job, size_t begin, size_t end) {
    const gwi_formula formula = job->formula;
    if (job->packed)
        update_packed_range(job, begin, end);
    else if (gwi_is_plain_adam(formula))
        update_by((gwi_formula){GW_ADAM, 2}, job, begin, end);
    else if (formula.body == GW_SGD && formula.arrays == 0)
        update_by((gwi_formula){GW_SGD, 0}, job, begin, end);
    else if (formula.body == GW_SGD)
        update_by((gwi_formula){GW_SGD, 1}, job, begin, end);
    else if (formula.body == GW_LION)
        update_by((gwi_formula){GW_LION, 1}, job, begin, end);
    else if (formula.body == GW_ROWWISE_ADAGRAD && job->dtype == GW_FLOAT32)
        update_floats(job, (gwi_formula){GW_ROWWISE_ADAGRAD, 0}, GW_FLOAT32, GW_FLOAT32, begin,
                      end);
    else if (job->dtype == GW_FLOAT32)
        update_floats(job, job->formula, GW_FLOAT32, GW_FLOAT32, begin, end);
    else
        update_any(job, begin, end);
}
#endif

#define IN_DEFAULT_MODE(name, job_type, kernel)                                                    \
    static void name(const job_type *job, size_t begin, size_t end) {                              \
        const gwi_float_mode caller = gwi_float_mode_enter();                                      \
        kernel(job, begin, end);                                                                   \
        gwi_float_mode_leave(caller);                                                              \
    }

IN_DEFAULT_MODE(reduce, gwi_reduce_job, reduce_range)
IN_DEFAULT_MODE(sum_on, gwi_partial_sum_job, sum_on_range)
IN_DEFAULT_MODE(sum_rows, gwi_row_sum_job, sum_row_range)
IN_DEFAULT_MODE(bags, gwi_bag_job, bag_range)
IN_DEFAULT_MODE(sum_squares, gwi_squares_job, sum_square_range)
IN_DEFAULT_MODE(update, gwi_update_job, update_range)

#define KERNEL_TABLE(name)                                                                         \
    { name, reduce, sum_on, sum_rows, bags, sum_squares, update }
