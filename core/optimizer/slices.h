/*
 * What an optimizer holds on this rank, for saving and restoring it. Also see optimizer.h for
 * `group_count`, `scaler`, and the functions that get and set rules and step counts.
 */
#pragma once

#include "core/optimizer/optimizer.h"

/* This rank's part of one state array. The parts of a sharded optimizer's ranks tile the array. */
typedef struct {
    const char *name; /* "master", "exp_avg" and so on */
    gw_dtype dtype;
    bool is_master;
    bool is_accumulator; /* it starts at the rule's initial_accumulator, and not at zero */
    /* If it is not laid out as the weights: 1, or 2 for rows of `row_length` elements. Else 0. */
    int dimensions;
    size_t row_length;
    gwi_shard_spec shards; /* of the whole array, in its own elements */
    size_t begin, end;     /* in storage order; may be empty; everything unless `options.shard` */
    void *data;            /* element `begin` */
    const gwi_device *device; /* that holds `data`, or null */
} gwi_state_slice;

static inline size_t gwi_slice_bytes(const gwi_state_slice *slice) {
    return (slice->end - slice->begin) * gwi_dtype_size(slice->dtype);
}

enum { GWI_MOST_SLICES = GWI_MOST_ARRAYS + 1 };

/* The group of any parameter of the list, or -1 if it is not a member. */
int gwi_optimizer_group_of(const gw_optimizer *optimizer, int32_t index);

/*
 * Lists a member's state arrays, the same ones on every rank, and returns how many there are. While
 * it has an `other_encoding`, these are the arrays of that.
 */
int gwi_optimizer_slices(const gw_optimizer *optimizer, int32_t index,
                         gwi_state_slice slices[GWI_MOST_SLICES]);
/* The same in one encoding. Only the member's own has `data`. */
int gwi_optimizer_slices_as(const gw_optimizer *optimizer, int32_t index, bool packed,
                            gwi_state_slice slices[GWI_MOST_SLICES]);
/* Finds one of those by name, and gives its number. */
gw_status gwi_optimizer_find_slice(const gw_optimizer *optimizer, int32_t index, bool packed,
                                   const char *name, gwi_state_slice *slice, int *number);
/* What the caller sees of a slice: its shape and strides, as a tensor that is no handle. */
gw_tensor gwi_slice_form(const gw_optimizer *optimizer, int32_t index,
                         const gwi_state_slice *slice);

gw_status gwi_optimizer_state(gw_optimizer *optimizer, int32_t index, const char *name,
                              gw_tensor **state);

/* ---- encoding.c ---- */

gw_status gwi_optimizer_get_state(gw_optimizer *optimizer, int32_t index, const char *name,
                                  gw_tensor **values);
gw_status gwi_optimizer_set_state(gw_optimizer *optimizer, int32_t index, const char *name,
                                  const gw_tensor *values);

/* Gives a member its `other_encoding`, of zeros that take no memory yet. */
gw_status gwi_other_encoding_create(gw_optimizer *optimizer, int32_t index);
/* Converts that into the member's state, and frees it. The weights must be final. */
gw_status gwi_other_encoding_adopt(gw_optimizer *optimizer, int32_t index);
