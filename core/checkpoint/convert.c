#include "core/checkpoint/convert.h"

#include "kernels/kernels.h"

#include <math.h>

enum { RUN = 1024 }; /* elements that go through float32 at a time */

/* An inexact one gets an odd last bit, so that rounding it again gives what rounding once would. */
static float round_to_odd(double value) {
    const float nearest = (float)value;
    uint32_t bits;
    memcpy(&bits, &nearest, sizeof bits);
    return bits & 1 || nearest == value || isnan(value)
               ? nearest
               : nextafterf(nearest, value > nearest ? INFINITY : -INFINITY);
}

/* A partial sum of one term widens it, and one of none rounds. */
static void widen(const gwi_kernels *kernels, gw_dtype dtype, const void *source, float *target,
                  size_t count, bool rounds_again) {
    const double *doubles = source;
    for (size_t i = 0; dtype == GW_FLOAT64 && i < count; i++)
        target[i] = rounds_again ? round_to_odd(doubles[i]) : (float)doubles[i];
    if (dtype == GW_FLOAT64)
        return;
    float start[RUN];
    for (size_t i = 0; i < count; i++)
        start[i] = -0.0F; /* 0 + -0 would be 0 */
    kernels->sum_on(
        &(gwi_partial_sum_job){{dtype, GW_SUM, 1, 1, 1, &source, &(void *){target}}, start, false},
        0, count);
}

static void narrow(const gwi_kernels *kernels, gw_dtype dtype, const float *source, void *target,
                   size_t count) {
    for (size_t i = 0; dtype == GW_FLOAT64 && i < count; i++)
        ((double *)target)[i] = source[i];
    if (dtype != GW_FLOAT64)
        kernels->sum_on(
            &(gwi_partial_sum_job){{dtype, GW_SUM, 1, 0, 1, NULL, &target}, source, true}, 0,
            count);
}

/* The least magnitude that rounds to infinity. */
static double overflow_of(gw_dtype dtype) {
    return dtype == GW_FLOAT16 ? 65520 : dtype == GW_BFLOAT16 ? 0x1.ffp127 : 0x1.ffffffp127;
}

gw_status gwi_block_convert(gwi_range *block, char **bytes, gw_dtype dtype) {
    const gw_dtype from = block->whole.dtype;
    if (from == dtype)
        return GW_OK;
    const gwi_kernels *kernels;
    GWI_TRY(gwi_kernels_select(&kernels));
    char *target = *bytes + GWI_BLOCK_BYTES;
    const size_t elements = block->end - block->begin;
    const double limit = overflow_of(dtype);
    for (size_t done = 0; done < elements; done += RUN) {
        const size_t count = GWI_MIN(elements - done, RUN);
        const void *source = *bytes + done * gwi_dtype_size(from);
        float values[RUN];
        widen(kernels, from, source, values, count, dtype != GW_FLOAT32);
        for (size_t i = 0; i < count; i++) {
            const double value = from == GW_FLOAT64 ? ((const double *)source)[i] : values[i];
            if (fabs(value) >= limit && isfinite(value))
                return GWI_FAIL(GW_ERROR_MISMATCH, "it has the value %g, which is too large for %s",
                                value, gwi_dtype_name(dtype));
        }
        narrow(kernels, dtype, values, target + done * gwi_dtype_size(dtype), count);
    }
    block->whole.dtype = dtype;
    *bytes = target;
    return GW_OK;
}
