/* A whole table in double precision, and look-ups in it as torch's manual states them. */
#pragma once

#include "tests/optimizer/formulas.h"
#include "tests/table/batch.h"

/* A sum, and that of its terms' sizes, which bounds its rounding. */
typedef struct {
    double value, size;
} estimate;

typedef struct {
    table_form form;
    model_element *elements;
    /* The library's weights as last compared with those, so that no rounding decides a maximum. */
    double *stored;
    estimate *gradient; /* summed over the ranks */
    bool *touched;      /* by row */
    bool has_gradient;
    int steps;
} mirror;

mirror mirror_create(table_form form, uint64_t seed);
void mirror_free(mirror *self);
void mirror_clear(mirror *self);

/* These three are for free(). The last has a row for each id in a bag, but for the padding. */
estimate *mirror_output(const mirror *self, const batch *ids);
estimate *mirror_weight_gradient(const mirror *self, const batch *ids);
estimate *mirror_row_gradients(const mirror *self, const batch *ids, int64_t *count);

void mirror_add_gradient(mirror *self, const batch *ids);
/* Applies the batch's max_norm to the stored rows, so a repeated id is rescaled once. */
void mirror_rescale(mirror *self, const batch *ids);
double mirror_squares(const mirror *self);
void mirror_step(mirror *self, const gw_rule_options *rule, double factor);

/* How far `wanted` may be off once it is summed in the widened type, and rounded to `dtype`. */
double tolerance(gw_dtype dtype, estimate wanted);
