/*
 * Routes the rows of a sparse all-reduce to their owners and back, on the host and on a device.
 *
 * Each rank merges its own rows. Samples of their indices cut the table into ranges that hold about
 * equally many, however skewed the ids. The owner of a range sums it in rank order, and the ranges
 * are gathered, which leaves them ascending. With two ranks, or few rows, everyone owns the whole
 * table instead, which saves the gather. The bits are the same either way.
 */
#pragma once

#include "core/collective/team.h"
#include "core/tensor/indices.h"

/* Consecutive merged rows that one rank sends to another. */
typedef struct {
    uint64_t first, count;
    gwi_place values; /* where the sender's merged rows lie, if it shares them */
} gwi_row_range;

typedef struct {
    gw_group *group;
    int64_t table_rows;
    size_t width;
    gw_dtype dtype, wire_dtype;
    bool replicated;
    uint64_t total_rows; /* of all ranks, each merged */
    /* By rank, once owners have been chosen. */
    struct gwi_summary *summaries;
    int64_t *splits; /* size + 1 */
    gwi_row_range *outgoing, *incoming;
    gwi_rows *parts;
    uint64_t *owned_counts;
    struct gwi_sample *samples;
} gwi_routing;

/* Enough for a group of one rank. Larger ones go on to the next two. */
gwi_routing gwi_routing_of(gw_group *group, const gw_tensor *table);
/* Gathers samples of each rank's merged `indices`, and chooses `wire_dtype`. */
gw_status gwi_routing_sample(gwi_routing *self, const int64_t *indices, size_t count,
                             bool has_repeats);
/* Then cuts the table into ranges with about equally many rows. `splits` gets one more than those.
 */
void gwi_routing_split(gwi_routing *self, size_t ranges, int64_t *splits);
/* Both, for a range on each rank, unless all are to own everything. */
gw_status gwi_routing_choose_owners(gwi_routing *self, const int64_t *indices, size_t count,
                                    bool has_repeats);
/* Sets `outgoing` and `incoming` for the way to the owners. The caller places what comes in. */
gw_status gwi_routing_to_owners(gwi_routing *self, const int64_t *indices, size_t count,
                                const gwi_region *shared);
/* Finds where this rank's `owned` rows go in the result, and sets both for the way back. */
gw_status gwi_routing_from_owners(gwi_routing *self, size_t owned, size_t *first, size_t *total);
/* The routes of an exchange of those ranges, with `bytes` for each row. */
gwi_route *gwi_routing_routes(const gwi_routing *self, const void *rows, size_t bytes,
                              void *received);

static inline size_t gwi_routing_row_bytes(const gwi_routing *self, gw_dtype dtype) {
    return self->width * gwi_dtype_size(dtype);
}

/* `count` rows of the range that `rank` owns. */
static inline gwi_index_set gwi_routing_range(const gwi_routing *self, int rank, size_t count) {
    return self->replicated ? (gwi_index_set){count, 0, self->table_rows}
                            : (gwi_index_set){count, self->splits[rank], self->splits[rank + 1]};
}
