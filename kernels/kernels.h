/* The table of CPU kernels. Every instruction set gives the same bits. */
#pragma once

#include "core/base/error.h"
#include "kernels/exact.h"
#include "kernels/interleaving.h"

#include <math.h>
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
 * Part of a floating-point sum into one target, so that the parts together give the bits of the
 * whole. `partial` has the widened type, as has the target unless this part is the last.
 */
typedef struct {
    gwi_reduce_job sum;
    const void *partial; /* what the parts before this one came to, or null */
    bool is_last;
} gwi_partial_sum_job;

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
    void *output;     /* rows end to end */
    bool nontemporal; /* write them past the cache, if their type and alignment allow */
    /*
     * If `targets` is set, [begin, end) counts the rows of `input` instead, each of which is added
     * to its target. Ranges must then run in order, and the output cannot be 16-bit.
     */
    const uint32_t *targets;
    const void *input;
    /* Either may be set unless `targets` is. */
    const double *scales; /* one for each of `rows`, in place of `scale` */
    void *const *outputs; /* where each output row goes, in place of `output` */
} gwi_row_sum_job;

/* A target is an output row, shifted, with flags for the first and last row that is added to it. */
enum { GWI_FIRST_ADDEND = 1, GWI_LAST_ADDEND = 2, GWI_TARGET_SHIFT = 2 };

/* What is computed for each bag: row r of a gwi_row_sum_job, whose `rows` are the bag's entries. */
typedef enum {
    GWI_BAG_SUM,
    /* Output row r is the largest of each column. `winners` gets each one's place in its bag. */
    GWI_BAG_MAX,
    /* An output row for each entry: the bag's `gradient` where it won, else 0. Reads no rows. */
    GWI_BAG_MAX_GRADIENT,
    /* An output element for each entry: its row, or 0 if null, times the bag's `gradient`. */
    GWI_BAG_DOTS,
    /* Scales the bag's one row down to `max_norm`, in place. */
    GWI_BAG_RENORM
} gwi_bag_kind;

/* Winners are numbers of the widened type, which holds places up to this exactly. */
enum { GWI_LONGEST_MAX_BAG = 1 << 24 };

typedef struct {
    gwi_bag_kind kind;
    gwi_row_sum_job sum;
    const void *gradient; /* a row for each bag, of the output's type */
    void *winners;
    double max_norm, norm_type;
    bool is_aligned; /* for a device: all rows and outputs start at multiples of 16 bytes */
} gwi_bag_job;

/* Adds an element to the p-th power of a norm, or to the norm itself if p is infinite. */
GWI_ANYWHERE double gwi_norm_add(double total, double value, double p) {
    const double size = fabs(value);
    if (isinf(p))
        return size > total ? size : total;
    return total + (p == 2 ? size * size : p == 1 ? size : pow(size, p));
}

/* What a row is multiplied by, as in torch. */
GWI_ANYWHERE double gwi_renorm_factor(double total, double p, double max_norm) {
    const double norm = isinf(p) ? total : p == 2 ? sqrt(total) : pow(total, 1 / p);
    return norm > max_norm ? max_norm / (norm + 1e-7) : 1;
}

/* Within a block, squares are summed in GWI_SQUARE_BYTES of partial sums on any processor. */
enum { GWI_NORM_BLOCK = 1024, GWI_SQUARE_BYTES = 128 };

/* Multiplying or dividing by these brings the square of any finite number into range. */
#define GWI_FLOAT_RESCALE  0x1p90f
#define GWI_DOUBLE_RESCALE 0x1p600

/*
 * Adds the squares of `values` to `sum`. They are rounded only within blocks of GWI_NORM_BLOCK
 * elements, counted from the start of each row, or of the range if `width` is 0. Finite values
 * never overflow or vanish.
 */
typedef struct {
    gw_dtype dtype;
    const void *values;
    size_t width;
    gwi_exact_sum *sum;
} gwi_squares_job;

/*
 * What an update computes. Every formula starts with g += decay * w and ends with
 * w = shrink * w - step_size * d, where the direction d comes from a body in kernels/body/rules.h.
 */
typedef struct {
    gw_rule body; /* the rule whose case there it uses, or one of the next */
    int arrays;   /* of state with an element for each weight; GW_ROWWISE_ADAGRAD's is not one */
} gwi_formula;

/* In place of a rule, for what is no step. */
enum {
    GWI_REFRESH = 0, /* replaces the masters of overwritten weights */
    GWI_UNPACK = -1, /* from `packed` to each of `master` and `state` that is not null */
    GWI_PACK = -2    /* the other way */
};

/* The formula that most weights take, which gets the fastest code. */
GWI_ANYWHERE bool gwi_is_plain_adam(gwi_formula formula) {
    return formula.body == GW_ADAM && formula.arrays == 2;
}

/* The numbers of one step, rounded to the state's type before use. */
typedef struct {
    double decay, shrink, beta1, gain1, beta2, root_scale, epsilon, step_size;
    bool nesterov;
} gwi_coefficients;

enum { GWI_MOST_ARRAYS = 3 };

/*
 * Updates weights and state in one pass. State has the widened type of the weights, and is stored
 * as zero once it is below that type's smallest normal number. The gradient has the weights' type
 * or the state's.
 *
 * 16-bit weights are a rounded copy of `master`. Where a master does not round to its weight, the
 * user has overwritten the weight, which then replaces it: so masters may start as zeros.
 */
typedef struct {
    gwi_formula formula;
    gw_dtype dtype, gradient_dtype;
    double gradient_factor;
    gwi_coefficients coefficients;
    const void *gradient;
    void *weights, *master, *state[GWI_MOST_ARRAYS];
    const int64_t *indices; /* null if dense; else the distinct table rows that `gradient` holds */
    size_t width;           /* elements in a row; any will do if dense, unless GW_ROWWISE_ADAGRAD */
    size_t first_row;       /* the table row at which weights, masters and state start */
    /* If set, this is the shard of a table's owner at `place`, and `indices` are positions. */
    gwi_interleaving order;
    size_t place;
    bool
        has_whole_table; /* on the host: `weights` alone is not that shard, but the natural table */
    /*
     * If set, it stands for `master` and `state`, as kernels/packed.h has it. Then `width` is 1
     * unless blocks start anew in each row, and if it is 1, `first_row` and ranges start at blocks.
     */
    void *packed;
    int planes;
    int64_t step; /* counted from 1 */
} gwi_update_job;

/* Each kernel works on [begin, end): rows or bags if it has any, else elements. */
typedef struct {
    const char *name;
    void (*reduce)(const gwi_reduce_job *job, size_t begin, size_t end);
    void (*sum_on)(const gwi_partial_sum_job *job, size_t begin, size_t end);
    void (*sum_rows)(const gwi_row_sum_job *job, size_t begin, size_t end);
    void (*bags)(const gwi_bag_job *job, size_t begin, size_t end);
    void (*sum_squares)(const gwi_squares_job *job, size_t begin, size_t end);
    void (*update)(const gwi_update_job *job, size_t begin, size_t end);
} gwi_kernels;

enum { GWI_MAX_KERNEL_TABLES = 3 };

/* Lists the tables that this CPU and its operating system can run: scalar first, the best last. */
int gwi_kernels_list(const gwi_kernels *tables[GWI_MAX_KERNEL_TABLES]);

/* The best table for this CPU, or the one that GRADWIRE_ISA names. */
gw_status gwi_kernels_select(const gwi_kernels **kernels);
