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
    bool per_row;        /* it has an element for each row, and is not laid out as the weights */
    size_t length;       /* of the whole array */
    size_t begin, end;   /* in storage order; may be empty; everything unless `options.shard` */
    void *data;          /* element `begin` */
    const gwi_device *device; /* that holds `data`, or null */
} gwi_state_slice;

enum { GWI_MOST_SLICES = GWI_MOST_ARRAYS + 1 };

/* The group of any parameter of the list, or -1 if it is not a member. */
int gwi_optimizer_group_of(const gw_optimizer *optimizer, int32_t index);

/* Lists a member's state arrays, the same ones on every rank, and returns how many there are. */
int gwi_optimizer_slices(const gw_optimizer *optimizer, int32_t index,
                         gwi_state_slice slices[GWI_MOST_SLICES]);
