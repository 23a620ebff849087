/* How a tensor's elements are divided among the ranks of a group. */
#pragma once

#include "core/base/memory.h"

/*
 * Each rank's shard is a whole number of granules, as evenly as they go. Rank `first` has the first
 * shard, the rank after it the second, and so on round the group.
 */
typedef struct {
    size_t elements, granule;
    int ranks, first;
} gwi_shard_spec;

typedef struct {
    size_t begin, end;
} gwi_interval;

static inline size_t gwi_length(gwi_interval interval) {
    return interval.end - interval.begin;
}

static inline gwi_interval gwi_shard_of(const gwi_shard_spec *shards, int rank) {
    const size_t granules = gwi_divide_up(shards->elements, shards->granule),
                 ranks = (size_t)shards->ranks;
    const size_t place = (size_t)(rank + shards->ranks - shards->first) % ranks;
    const size_t each = granules / ranks, extra = granules % ranks;
    const size_t begin = place * each + GWI_MIN(place, extra), end = begin + each + (place < extra);
    return (gwi_interval){GWI_MIN(begin * shards->granule, shards->elements),
                          GWI_MIN(end * shards->granule, shards->elements)};
}
