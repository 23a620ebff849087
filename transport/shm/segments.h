/*
 * Shared tensors, packed into a few large regions of the heap: segments. A peer maps whole
 * segments, and a process may have only some 65,000 mappings. Each new segment holds at least a
 * quarter of what is in use, so their number grows with the logarithm of that.
 */
#pragma once

#include "transport/shm/heap.h"

/* Starts as zeros but for its lock, and holds nothing once all that it gave has been freed. */
typedef struct {
    pthread_mutex_t lock;
    gwi_ranges ranges;
    LIST_HEAD(, gwi_segment) all;
    _Atomic uint64_t generation; /* counts those unmapped, whose addresses may come again */
} gwi_segments;

/* Zeros, aligned to a cache line, at `*data`. */
gw_status gwi_segments_allocate(gwi_segments *segments, gwi_heap *heap, size_t bytes,
                                const char *purpose, gwi_heap_range **range, char **data);
/* A range that another process may still write to is not `reusable`: nobody gets it again. */
void gwi_segments_free(gwi_segments *segments, gwi_heap *heap, gwi_heap_range *range,
                       bool reusable);

const gwi_region *gwi_segment_of(const gwi_heap_range *range);
/* The segment that holds this memory, which the caller keeps alive, or null. */
const gwi_region *gwi_segments_find(gwi_segments *segments, const void *data, size_t bytes);
