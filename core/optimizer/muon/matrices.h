/* A tensor as a stack of matrices, and the arithmetic on one of those, wherever it lies. */
#pragma once

#include "core/runtime/context.h"
#include "core/tensor/tensor.h"

typedef struct {
    size_t count;         /* of matrices, which lie end to end */
    size_t rows, columns; /* of each */
    bool is_transposed;   /* in memory */
} gwi_matrices;

/* Refuses weights that are no such stack under this rule. `name` is theirs. */
gw_status gwi_matrices_of(const gw_tensor *weights, const gw_rule_options *rule, const char *name,
                          gwi_matrices *matrices);

static inline size_t gwi_matrix_elements(const gwi_matrices *matrices) {
    return matrices->rows * matrices->columns;
}

/* Where arithmetic runs: in a device's stream, or with null on the host. */
typedef struct {
    const gwi_kernels *kernels;
    const gwi_device *device;
    gwi_stream stream;
} gwi_site;

typedef struct {
    gw_dtype dtype;
    char *data;
} gwi_values;

static inline gwi_values gwi_values_at(gwi_values values, size_t offset) {
    return (gwi_values){values.dtype, values.data + offset * gwi_dtype_size(values.dtype)};
}

/* target = source, which it may narrow. */
gw_status gwi_values_copy(const gwi_site *site, gwi_values target, gwi_values source, size_t count);
/* target = source * scale, or with `adds` target += that. The target has the widened type. */
gw_status gwi_values_scale(const gwi_site *site, gwi_values target, gwi_values source, size_t count,
                           double scale, bool adds);

/* The scratch that the next function takes, in bytes. */
size_t gwi_orthogonalise_scratch(const gwi_matrices *matrices, gw_dtype dtype);
/*
 * Replaces a matrix of fp32 or fp64 by Muon's direction: nearly its nearest orthogonal matrix, and
 * sized as the rule says. It overwrites `spare`, which is as large.
 */
gw_status gwi_orthogonalise(const gwi_site *site, const gw_rule_options *rule,
                            const gwi_matrices *matrices, gwi_values matrix, char *spare,
                            char *scratch);
