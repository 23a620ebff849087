#include "transport/shm/ranges.h"

#include "core/base/memory.h"

/* How many ranges of about the right size are tried before a larger one is split. */
enum { MOST_TRIES = 16 };

static int size_class(uint64_t bytes) {
    return 63 - __builtin_clzll(bytes);
}

static void list_as_free(gwi_ranges *ranges, gwi_heap_range *range) {
    range->is_free = true;
    LIST_INSERT_HEAD(&ranges->free[size_class(range->bytes)], range, listed);
}

gw_status gwi_ranges_add(gwi_ranges *ranges, uint64_t offset, uint64_t bytes, void *owner,
                         gwi_heap_range **first) {
    gwi_heap_range *range = gwi_allocate(1, sizeof *range, "shared memory");
    if (!range)
        return GW_ERROR_MEMORY;
    *range = (gwi_heap_range){.offset = offset, .bytes = bytes, .owner = owner};
    list_as_free(ranges, range);
    *first = range;
    return GW_OK;
}

void gwi_ranges_remove(gwi_heap_range *first) {
    for (gwi_heap_range *range = first, *next; range; range = next) {
        next = range->after;
        if (range->is_free)
            LIST_REMOVE(range, listed);
        free(range);
    }
}

gwi_heap_range *gwi_ranges_find(const gwi_ranges *ranges, uint64_t bytes) {
    gwi_heap_range *range = LIST_FIRST(&ranges->free[size_class(bytes)]);
    for (int tries = 0; range && tries < MOST_TRIES; tries++, range = LIST_NEXT(range, listed))
        if (range->bytes >= bytes)
            return range;
    for (int larger = size_class(bytes) + 1; larger < 64; larger++)
        if (!LIST_EMPTY(&ranges->free[larger]))
            return LIST_FIRST(&ranges->free[larger]);
    return NULL;
}

gw_status gwi_ranges_take(gwi_ranges *ranges, gwi_heap_range *range, uint64_t bytes) {
    if (range->bytes > bytes) {
        gwi_heap_range *rest;
        GWI_TRY(gwi_ranges_add(ranges, range->offset + bytes, range->bytes - bytes, range->owner,
                               &rest));
        rest->before = range;
        rest->after = range->after;
        if (rest->after)
            rest->after->before = rest;
        range->after = rest;
        range->bytes = bytes;
    }
    LIST_REMOVE(range, listed);
    range->is_free = false;
    return GW_OK;
}

static void absorb_next(gwi_heap_range *range) {
    gwi_heap_range *next = range->after;
    range->bytes += next->bytes;
    range->after = next->after;
    if (range->after)
        range->after->before = range;
    free(next);
}

gwi_heap_range *gwi_ranges_give_back(gwi_ranges *ranges, gwi_heap_range *range) {
    if (range->after && range->after->is_free) {
        LIST_REMOVE(range->after, listed);
        absorb_next(range);
    }
    if (range->before && range->before->is_free) {
        range = range->before;
        LIST_REMOVE(range, listed);
        absorb_next(range);
    }
    list_as_free(ranges, range);
    return range;
}
