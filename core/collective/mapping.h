/* Naming this rank's shared memory to the other ranks of its host, and mapping theirs. */
#pragma once

#include "core/runtime/group.h"

/* Where in its owner's heap some data lies. `region_bytes` is 0 if it is not shared. */
typedef struct {
    uint64_t region, region_bytes, offset;
} gwi_place;

/* The place of `data` within `storage`, which may be null. */
gwi_place gwi_place_of(const gw_group *group, const gwi_storage *storage, const void *data);
/* The same for memory whose storage is not known, which the caller keeps alive. */
gwi_place gwi_place_find(const gw_group *group, const void *data, size_t bytes);

/* The regions of one other rank's heap that are mapped here. Starts as zeros. */
typedef struct {
    gwi_block regions; /* the most recently used first */
    size_t count;
} gwi_mappings;

/* The address of a place of `rank`'s. Past `limit` regions, the least recently used is unmapped. */
gw_status gwi_mappings_resolve(gwi_mappings *mappings, size_t limit, const gw_group *group,
                               int rank, gwi_place place, char **address);
void gwi_mappings_free(gwi_mappings *mappings);
