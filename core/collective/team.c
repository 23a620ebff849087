#include "core/collective/team.h"

enum { MOST_MAPPINGS = 64 };

static void free_workspace(gwi_sparse_workspace *workspace, gwi_heap *heap) {
    gwi_merge_free(&workspace->local);
    gwi_merge_free(&workspace->owned);
    gwi_block_free(&workspace->per_rank);
    gwi_block_free(&workspace->merged);
    gwi_block_free(&workspace->encoded);
    gwi_block_free(&workspace->indices);
    gwi_block_free(&workspace->values);
    gwi_block_free(&workspace->partial);
    gwi_block_free(&workspace->summed);
    gwi_buffer_pool_free(&workspace->results);
    gwi_heap_free(heap, &workspace->shared_merged);
}

static void destroy(gwi_object *object) {
    gwi_team *team = (gwi_team *)object;
    gwi_release(team->comm);
    for (int rank = 0; rank < team->group->size; rank++)
        gwi_mappings_free(&team->peers[rank].mappings);
    free_workspace(&team->sparse, gwi_link_heap(&team->group->context->link));
    gwi_block_free(&team->gathered);
    gwi_block_free(&team->frames);
    gwi_relay_free(&team->relay);
    free(team);
}

/* The ranks of a node take the rails in turn. */
static void list_by_rail(const gwi_topology *topology, gwi_team *team) {
    int count = 0;
    for (int rail = 0; rail < topology->rails; team->rail_starts[++rail] = count)
        for (int behind = 0; behind < topology->nodes; behind++) {
            const int node = gwi_node_ahead(topology, -behind);
            for (int place = rail; place < gwi_node_size(topology, node); place += topology->rails)
                team->by_rail[count++] = topology->starts[node] + place;
        }
}

gw_status gwi_team_create(gw_group *group) {
    static const gwi_kind kind = {"team", destroy};
    const size_t size = (size_t)group->size, per_rank = sizeof(gwi_peer) + 2 * sizeof(void *) +
                                                        sizeof(gwi_route) + 2 * sizeof(gwi_iovec) +
                                                        sizeof(size_t) + 2 * sizeof(int);
    gwi_team *team = gwi_object_create(&kind, sizeof *team + (size + 1) * per_rank);
    if (!team)
        return GW_ERROR_MEMORY;
    char *memory = (char *)(team + 1);
    team->group = group;
    team->peers = gwi_carve(&memory, size * sizeof(gwi_peer));
    team->sources = gwi_carve(&memory, size * sizeof(void *));
    team->targets = gwi_carve(&memory, size * sizeof(void *));
    team->routes = gwi_carve(&memory, size * sizeof(gwi_route));
    team->sends = gwi_carve(&memory, size * sizeof(gwi_iovec));
    team->receives = gwi_carve(&memory, size * sizeof(gwi_iovec));
    team->bounds = gwi_carve(&memory, (size + 1) * sizeof(size_t));
    team->by_rail = gwi_carve(&memory, size * sizeof(int));
    team->rail_starts = gwi_carve(&memory, (size + 1) * sizeof(int));
    list_by_rail(&group->topology, team);
    group->team = team;
    return GW_OK;
}

gw_status gwi_team_map(gw_group *group, bool *shared) {
    gwi_peer *peers = group->team->peers;
    *shared = true;
    for (int rank = 0; rank < group->size; rank++)
        *shared &= peers[rank].place.region_bytes != 0;
    if (!*shared)
        return GW_OK;
    GWI_EACH_PEER (group, rank)
        GWI_TRY(gwi_mappings_resolve(&peers[rank].mappings, MOST_MAPPINGS, group, rank,
                                     peers[rank].place, &peers[rank].mapped));
    return GW_OK;
}
