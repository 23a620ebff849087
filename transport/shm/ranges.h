/*
 * An allocator of offsets, in constant time: free ranges are listed by the power of two of their
 * size, and merge with free neighbours. It keeps nothing in the memory itself, which other ranks
 * can write to. The caller locks.
 */
#pragma once

#include "core/base/error.h"

#include <stdbool.h>
#include <sys/queue.h>

typedef struct gwi_heap_range {
    uint64_t offset, bytes;
    void *owner; /* as given for its span */
    bool is_free;
    struct gwi_heap_range *before, *after; /* in its span */
    LIST_ENTRY(gwi_heap_range) listed;
} gwi_heap_range;

/* Starts as zeros. */
typedef struct {
    LIST_HEAD(, gwi_heap_range) free[64];
} gwi_ranges;

/* Adds a span of free offsets, and gives its first range, which lasts as long as the span. */
gw_status gwi_ranges_add(gwi_ranges *ranges, uint64_t offset, uint64_t bytes, void *owner,
                         gwi_heap_range **first);
/* Ends a span, with any ranges that were never given back. */
void gwi_ranges_remove(gwi_heap_range *first);

/* A free range of at least `bytes`, or null. */
gwi_heap_range *gwi_ranges_find(const gwi_ranges *ranges, uint64_t bytes);
/* Takes the start of a free range: `range` is then those `bytes`. */
gw_status gwi_ranges_take(gwi_ranges *ranges, gwi_heap_range *range, uint64_t bytes);
/* Returns the free range that it has become part of. */
gwi_heap_range *gwi_ranges_give_back(gwi_ranges *ranges, gwi_heap_range *range);
