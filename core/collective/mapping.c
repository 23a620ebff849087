#include "core/collective/mapping.h"

static gwi_place place_in(const gwi_region *segment, const void *data) {
    return (gwi_place){segment->offset, segment->bytes,
                       (uint64_t)((const char *)data - segment->data)};
}

gwi_place gwi_place_of(const gw_group *group, const gwi_storage *storage, const void *data) {
    if (!group->shares_memory || !storage || storage->context != group->context)
        return (gwi_place){0};
    return place_in(storage->segment, data);
}

gwi_place gwi_place_find(const gw_group *group, const void *data, size_t bytes) {
    const gwi_region *segment =
        group->shares_memory ? gwi_segments_find(&group->context->segments, data, bytes) : NULL;
    return segment ? place_in(segment, data) : (gwi_place){0};
}

/* An offset alone is not enough: it may have been freed, and used again for a larger region. */
static bool is_in(gwi_place place, const gwi_region *region) {
    return region->offset == place.region && region->bytes == place.region_bytes;
}

gw_status gwi_mappings_resolve(gwi_mappings *mappings, size_t limit, const gw_group *group,
                               int rank, gwi_place place, char **address) {
    GWI_TRY(gwi_block_grow(&mappings->regions, mappings->count + 1, sizeof(gwi_region),
                           mappings->count * sizeof(gwi_region), "another rank's shared memory"));
    gwi_region *regions = mappings->regions.data;
    size_t found = 0;
    while (found < mappings->count && !is_in(place, &regions[found]))
        found++;
    if (found == limit)
        gwi_region_unmap(&regions[found = --mappings->count]);
    if (found == mappings->count) {
        GWI_TRY(gwi_heap_map(&group->context->link.heaps[group->members[rank].job_rank],
                             place.region, place.region_bytes, &regions[found]));
        mappings->count++;
    }
    const gwi_region region = regions[found];
    memmove(regions + 1, regions, found * sizeof region);
    regions[0] = region;
    *address = region.data + place.offset;
    return GW_OK;
}

void gwi_mappings_free(gwi_mappings *mappings) {
    while (mappings->count)
        gwi_region_unmap((gwi_region *)mappings->regions.data + --mappings->count);
    gwi_block_free(&mappings->regions);
}
