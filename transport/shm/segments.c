#include "transport/shm/segments.h"

#include "core/base/object.h"

enum { SMALLEST_SEGMENT = 1 << 20 };

typedef struct gwi_segment {
    gwi_region region;
    gwi_heap_range *first;
    size_t users;
    bool has_retired; /* ranges that are never to be given out again */
    LIST_ENTRY(gwi_segment) listed;
} segment;

const gwi_region *gwi_segment_of(const gwi_heap_range *range) {
    return &((const segment *)range->owner)->region;
}

static void close_segment(gwi_segments *segments, gwi_heap *heap, segment *unused) {
    LIST_REMOVE(unused, listed);
    gwi_ranges_remove(unused->first);
    segments->generation++;
    if (unused->has_retired)
        gwi_heap_retire(heap, &unused->region);
    else
        gwi_heap_free(heap, &unused->region);
    free(unused);
}

static gw_status open_segment(gwi_segments *segments, gwi_heap *heap, size_t bytes,
                              const char *purpose, gwi_heap_range **range) {
    segment *made = gwi_allocate(1, sizeof *made, purpose);
    if (!made)
        return GW_ERROR_MEMORY;
    LIST_INSERT_HEAD(&segments->all, made, listed);
    const size_t least = GWI_MAX(gwi_heap_header(heap)->shared_bytes / 4, SMALLEST_SEGMENT);
    gw_status status = gwi_heap_reserve(heap, GWI_MAX(bytes, least), purpose, &made->region);
    if (status == GW_OK)
        status = gwi_ranges_add(&segments->ranges, made->region.offset, made->region.bytes, made,
                                &made->first);
    *range = made->first;
    if (status != GW_OK)
        close_segment(segments, heap, made);
    return status;
}

static gw_status take(gwi_segments *segments, gwi_heap *heap, size_t bytes, const char *purpose,
                      gwi_heap_range **range) {
    GWI_SCOPED_LOCK(&segments->lock);
    *range = gwi_ranges_find(&segments->ranges, bytes);
    if (!*range)
        GWI_TRY(open_segment(segments, heap, bytes, purpose, range));
    segment *home = (*range)->owner;
    const gw_status status = gwi_ranges_take(&segments->ranges, *range, bytes);
    if (status == GW_OK) {
        home->users++;
        gwi_heap_header(heap)->shared_bytes += bytes;
    } else if (!home->users) {
        close_segment(segments, heap, home);
    }
    return status;
}

gw_status gwi_segments_allocate(gwi_segments *segments, gwi_heap *heap, size_t bytes,
                                const char *purpose, gwi_heap_range **range, char **data) {
    bytes = gwi_round_up(GWI_MAX(bytes, 1), GWI_CACHE_LINE);
    gwi_heap_range *taken;
    GWI_TRY(take(segments, heap, bytes, purpose, &taken));
    const gwi_region *region = gwi_segment_of(taken);
    *range = taken;
    *data = region->data + (taken->offset - region->offset);
    gwi_heap_zero(heap, *data, taken->offset, bytes);
    return GW_OK;
}

void gwi_segments_free(gwi_segments *segments, gwi_heap *heap, gwi_heap_range *range,
                       bool reusable) {
    segment *home = range->owner;
    const uint64_t page = gwi_page_bytes();
    const uint64_t first_page = range->offset / page * page,
                   end_of_pages = gwi_round_up(range->offset + range->bytes, page);
    GWI_SCOPED_LOCK(&segments->lock);
    gwi_heap_header(heap)->shared_bytes -= range->bytes;
    home->has_retired |= !reusable;
    if (--home->users == 0) {
        close_segment(segments, heap, home);
    } else {
        /* A page that it shared goes once its other users have gone too. */
        const gwi_heap_range *unused =
            reusable ? gwi_ranges_give_back(&segments->ranges, range) : range;
        const uint64_t begin = GWI_MAX(unused->offset, first_page);
        gwi_heap_discard(heap, begin,
                         GWI_MIN(unused->offset + unused->bytes, end_of_pages) - begin);
    }
}

static bool holds(const gwi_region *region, const void *data, size_t bytes) {
    const uintptr_t offset = (uintptr_t)data - (uintptr_t)region->data;
    return offset < region->bytes && bytes <= region->bytes - offset;
}

const gwi_region *gwi_segments_find(gwi_segments *segments, const void *data, size_t bytes) {
    GWI_SCOPED_LOCK(&segments->lock);
    const segment *each = LIST_FIRST(&segments->all);
    while (each && !holds(&each->region, data, bytes))
        each = LIST_NEXT(each, listed);
    return each ? &each->region : NULL;
}
