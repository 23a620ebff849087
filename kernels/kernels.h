/* The table of CPU kernels. Every instruction set gives the same bits. */
#ifndef GWI_KERNELS_H
#define GWI_KERNELS_H

#include "core/base/error.h"

#include <stddef.h>

/*
 * Combines element i of every source, in order, and writes it to element i of every target. A
 * target may be one of the sources. Pointers need only their element's alignment.
 *
 * A floating-point sum starts from +0 and adds source * scale, rounding the product and the sum
 * separately, so that a source of zeros and an absent source give the same bits. 16-bit types are
 * summed in fp32 and rounded once, to nearest even. Integers wrap and ignore `scale`. For bool,
 * sum and max are "or" and min is "and", of bytes that are true unless zero. NaN wins min and max.
 */
typedef struct {
    gw_dtype dtype;
    gw_reduction reduction; /* GW_SUM, GW_MIN or GW_MAX: a mean is a scaled sum */
    double scale;
    int source_count, target_count;
    const void *const *sources;
    void *const *targets;
} gwi_reduce_job;

/*
 * Output row r is the sum, by the rule above, of rows[starts[r]] up to rows[starts[r + 1] - 1].
 * The types are the same floating-point type, or one is 16-bit and the other is fp32.
 */
typedef struct {
    gw_dtype input_dtype, output_dtype;
    double scale;
    size_t width; /* elements in a row */
    const void *const *rows;
    const uint32_t *starts;
    void *output; /* rows end to end */
} gwi_row_sum_job;

/*
 * The numbers in one step of the Adam family, rounded to the state's type before use:
 *
 *     g += decay * w
 *     m = beta1 * m + (1 - beta1) * g
 *     v = beta2 * v + (1 - beta2) * g * g
 *     w = shrink * w - step_size * m / (sqrt(v) * root_scale + epsilon)
 */
typedef struct {
    double decay, shrink, beta1, beta2, root_scale, epsilon, step_size;
} gwi_coefficients;

enum { GWI_STATE_SLOTS = 2 };

/*
 * Updates weights and state in one pass. State has the widened type of the weights, and is stored
 * as zero once it is below that type's smallest normal number. The gradient has the weights' type
 * or the state's.
 *
 * 16-bit weights are a rounded copy of `master`. Where a master does not round to its weight, the
 * user has overwritten the weight, which then replaces it: so masters may start as zeros.
 */
typedef struct {
    gw_dtype dtype, gradient_dtype;
    double gradient_factor;
    gwi_coefficients coefficients;
    const void *gradient;
    void *weights, *master, *state[GWI_STATE_SLOTS];
    const int64_t *indices; /* null if dense; else the distinct table rows that `gradient` holds */
    size_t width;           /* elements in such a row */
} gwi_update_job;

/* Each kernel works on [begin, end): elements, output rows, or the rows of a sparse gradient. */
typedef struct {
    const char *name;
    void (*reduce)(const gwi_reduce_job *job, size_t begin, size_t end);
    void (*sum_rows)(const gwi_row_sum_job *job, size_t begin, size_t end);
    void (*update)(const gwi_update_job *job, size_t begin, size_t end);
} gwi_kernels;

enum { GWI_MAX_KERNEL_TABLES = 3 };

/* Lists the tables that this CPU and its operating system can run: scalar first, the best last. */
int gwi_kernels_list(const gwi_kernels *tables[GWI_MAX_KERNEL_TABLES]);

/* The best table for this CPU, or the one that GRADWIRE_ISA names. */
gw_status gwi_kernels_select(const gwi_kernels **kernels);

#endif
