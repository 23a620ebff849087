/* One rank's look-up as plain numbers. Every rank draws every rank's. */
#pragma once

#include "tests/support/tensors.h"

typedef struct {
    gw_dtype dtype;
    int64_t rows, width;
} table_form;

typedef struct {
    int rank, table;
    gw_lookup_options options;
    gw_dtype index_type;
    int64_t bags, length; /* some ids may come after the last bag */
    int64_t *ids, *starts;
    double *weights;  /* or null */
    double *gradient; /* of the output */
    bool has_offsets;
    bool stays_on_host; /* though the table may not */
    bool gives_rows;    /* to the accumulator, as a sparse gradient */
} batch;

/* A multiple of 1/16 from -2 to 2, which every type holds. */
double draw_value(uint64_t *state);
double *draw_values(uint64_t *state, int64_t count);

/* `bags` bags of `each` uniform ids, with the default options. */
batch batch_even(uint64_t *state, table_form form, gw_pooling pooling, int64_t bags, int64_t each);
/* Any shape and options but a max_norm. Some ids are frequent, and the others rare. */
batch batch_draw(uint64_t *state, table_form form, gw_pooling pooling);
void batches_free(int count, batch *batches);
