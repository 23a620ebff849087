/*
 * On one host a sharded step needs no separate reduce-scatter and all-gather. For each block that
 * it updates, a source sums the gradient from all ranks' buckets, and a sink writes the new weights
 * to all ranks, while the block is in the first cache.
 */
#pragma once

#include "core/collective/team.h"

typedef struct {
    const void **terms; /* each rank's values of this rank's shard; null if there is no source */
    gwi_arithmetic arithmetic;
} gwi_fused_source;

/* Writes what a reduction would have, bit for bit. The shard's element 0 belongs at `target`. */
void gwi_fused_source_read(const gw_group *group, const gwi_fused_source *source, size_t begin,
                           size_t end, void *target);

typedef struct {
    char *const *copies; /* the whole array on each other rank; null if there is no sink */
    const char *own;
    size_t row_bytes;
    const int64_t *rows; /* which are written; if null, those from `first_row` on */
    size_t first_row;
    bool nontemporal;
} gwi_fused_sink;

void gwi_fused_sink_write(const gw_group *group, const gwi_fused_sink *sink, size_t begin,
                          size_t end);

/* Where the other ranks' counterparts of some arrays lie in this process. Starts as zeros. */
typedef struct {
    size_t count;
    bool moved;         /* an array's place has changed since gwi_counterparts_map() */
    gwi_block arrays;   /* what is known of each */
    gwi_block places;   /* this rank's gwi_place of each */
    gwi_block mapped;   /* each one's address for each rank */
    gwi_block mappings; /* a gwi_mappings for each rank */
} gwi_counterparts;

/* The number of arrays never falls. */
gw_status gwi_counterparts_resize(gwi_counterparts *self, const gw_group *group, size_t count);
/* Says where one of this rank's arrays is now. Cheap unless that has changed. */
void gwi_counterparts_locate(gwi_counterparts *self, const gw_group *group, size_t array,
                             const void *address, size_t bytes);
/* Maps all anew. Collective, and needed once `moved` is set on any rank. */
gw_status gwi_counterparts_map(gwi_counterparts *self, gw_group *group);
/* An array's address for each other rank, or null unless it is shared on all. */
char *const *gwi_counterparts_of(const gwi_counterparts *self, const gw_group *group, size_t array);
void gwi_counterparts_free(gwi_counterparts *self, const gw_group *group);
