#include "core/collective/host/chain.h"

static gwi_team team_from(const gw_group *group, int first) {
    int end = first + 1;
    while (end < group->size &&
           gwi_link_are_neighbours(&group->context->link, group->members[first].job_rank,
                                   group->members[end].job_rank))
        end++;
    return (gwi_team){first, end - first};
}

/* Returns the size of the smallest team, and adds up how many pairs of ranks are in two teams. */
static int form_teams(gwi_chain *chain, double *distant_pairs) {
    const gw_group *group = chain->group;
    int smallest = group->size;
    for (int first = 0; first < group->size; first += chain->last.size, chain->teams++) {
        const gwi_team team = team_from(group, first);
        if (first <= group->rank) {
            chain->place = chain->teams;
            chain->previous = chain->last;
            chain->own = team;
        }
        chain->last = team;
        smallest = GWI_MIN(smallest, team.size);
        *distant_pairs += (double)team.size * (group->size - team.size);
    }
    if (chain->place == 0)
        chain->previous = chain->last;
    chain->next = team_from(group, (chain->own.first + chain->own.size) % group->size);
    return smallest;
}

bool gwi_chain_plan(gwi_chain *chain) {
    const gw_group *group = chain->group;
    chain->count = chain->shards ? chain->shards->elements : group->bounds[group->size];
    if (group->shares_memory || !chain->count)
        return false;
    const gw_dtype dtype = chain->arithmetic.dtype;
    chain->element_bytes = gwi_dtype_size(dtype);
    chain->partial_bytes =
        gwi_dtype_size(chain->arithmetic.reduction == GW_SUM ? gwi_dtype_widened(dtype) : dtype);
    double distant_pairs = 0;
    const int smallest = form_teams(chain, &distant_pairs);
    chain->chunk = (size_t)smallest * (group->frame_bytes / chain->partial_bytes);

    /* Costs are in copies of the data that cross the network. A long chain is also slow to fill. */
    const double size = group->size, links = chain->teams - 1;
    const double straight = (chain->output ? 1 : 2) * distant_pairs / size;
    const double there = links * (double)chain->partial_bytes / (double)chain->element_bytes;
    const double back = chain->output ? 1 - chain->last.size / size : links;
    const double filling = 2 * (links - 1) / (double)gwi_divide_up(chain->count, chain->chunk);
    return chain->teams > 1 && (there + back) * (1 + filling) < straight;
}
