#include "core/collective/host/peers.h"

#include "core/collective/collective.h"

gw_status gwi_peers_resize(gwi_peers *peers, const gw_group *group, size_t count) {
    static const char purpose[] = "the places of sharded weights";
    if (count == peers->count)
        return GW_OK;
    const size_t all = count * (size_t)group->size;
    peers->moved = true;
    GWI_TRY(gwi_block_reserve(&peers->entries, count, sizeof(gwi_peer_entry), purpose));
    GWI_TRY(gwi_block_reserve(&peers->places, count, sizeof(gwi_place), purpose));
    GWI_TRY(gwi_block_reserve(&peers->mapped, all, sizeof(char *), purpose));
    GWI_TRY(gwi_block_grow(&peers->regions, all, sizeof(gwi_region),
                           peers->region_count * sizeof(gwi_region), purpose));
    memset(peers->entries.data, 0, count * sizeof(gwi_peer_entry));
    memset(peers->places.data, 0, count * sizeof(gwi_place));
    peers->count = count;
    return GW_OK;
}

void gwi_peers_locate(gwi_peers *peers, const gw_group *group, size_t entry, const void *address,
                      size_t bytes) {
    gwi_peer_entry *known = (gwi_peer_entry *)peers->entries.data + entry;
    const uint64_t generation = group->context->segments.generation;
    if (known->address == address && known->generation == generation)
        return;
    known->address = address;
    known->generation = generation;
    const gwi_place place = gwi_place_find(group, address, bytes);
    gwi_place *old = (gwi_place *)peers->places.data + entry;
    peers->moved |= memcmp(old, &place, sizeof place) != 0;
    *old = place;
}

static void unmap_all(gwi_peers *peers) {
    while (peers->region_count)
        gwi_region_unmap((gwi_region *)peers->regions.data + --peers->region_count);
}

/* The entries lie in a few segments, and each of those is mapped once. */
static gw_status map_rank(gwi_peers *peers, const gw_group *group, int rank,
                          const gwi_place *places) {
    const gwi_peer_entry *entries = peers->entries.data;
    const gwi_heap *heap = &group->context->link.heaps[group->members[rank].job_rank];
    gwi_region *regions = peers->regions.data, *first = regions + peers->region_count;
    for (size_t i = 0; i < peers->count; i++) {
        if (!entries[i].direct)
            continue;
        gwi_region *region = first, *end = regions + peers->region_count;
        while (region < end && !gwi_place_is_in(places[i], region))
            region++;
        if (region == end) {
            GWI_TRY(gwi_heap_map(heap, places[i].region, places[i].region_bytes, region));
            peers->region_count++;
        }
        ((char **)peers->mapped.data)[i * (size_t)group->size + (size_t)rank] =
            region->data + places[i].offset;
    }
    return GW_OK;
}

static gw_status map_all(gwi_peers *peers, const gw_group *group, const gwi_place *places) {
    gwi_peer_entry *entries = peers->entries.data;
    unmap_all(peers);
    memset(peers->mapped.data, 0, peers->count * (size_t)group->size * sizeof(char *));
    for (size_t i = 0; i < peers->count; i++) {
        entries[i].direct = true;
        for (size_t rank = 0; rank < (size_t)group->size; rank++)
            entries[i].direct &= places[rank * peers->count + i].region_bytes != 0;
    }
    GWI_EACH_PEER (group, rank)
        GWI_TRY(map_rank(peers, group, rank, places + (size_t)rank * peers->count));
    return GW_OK;
}

gw_status gwi_peers_connect(gwi_peers *peers, gw_group *group) {
    peers->moved = true;
    const void *places;
    GWI_TRY(gwi_group_gather(group, "optimizer_places", peers->places.data,
                             peers->count * sizeof(gwi_place), &places));
    GWI_TRY(gwi_group_agree(group, "optimizer_places", map_all(peers, group, places)));
    peers->moved = false;
    return GW_OK;
}

char *const *gwi_peers_addresses(const gwi_peers *peers, const gw_group *group, size_t entry) {
    if (entry >= peers->count || !((const gwi_peer_entry *)peers->entries.data)[entry].direct)
        return NULL;
    return (char *const *)peers->mapped.data + entry * (size_t)group->size;
}

void gwi_peers_free(gwi_peers *peers) {
    unmap_all(peers);
    gwi_block_free(&peers->entries);
    gwi_block_free(&peers->places);
    gwi_block_free(&peers->mapped);
    gwi_block_free(&peers->regions);
}
