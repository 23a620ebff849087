#include "core/collective/host/chain.h"

static gwi_node node_from(const gw_group *group, int first) {
    int end = first + 1;
    while (end < group->size &&
           gwi_link_are_neighbours(&group->context->link, group->members[first].job_rank,
                                   group->members[end].job_rank))
        end++;
    return (gwi_node){first, end - first};
}

/* Returns the size of the smallest node, and adds up how many pairs of ranks are in two nodes. */
static int form_nodes(gwi_chain *chain, double *distant_pairs) {
    const gw_group *group = chain->group;
    int smallest = group->size;
    for (int first = 0; first < group->size; first += chain->last.size, chain->nodes++) {
        const gwi_node node = node_from(group, first);
        if (first <= group->rank) {
            chain->place = chain->nodes;
            chain->previous = chain->last;
            chain->own = node;
        }
        chain->last = node;
        smallest = GWI_MIN(smallest, node.size);
        *distant_pairs += (double)node.size * (group->size - node.size);
    }
    if (chain->place == 0)
        chain->previous = chain->last;
    chain->next = node_from(group, (chain->own.first + chain->own.size) % group->size);
    return smallest;
}

gwi_chain gwi_chain_plan(gw_group *group, const gwi_op *op, const gwi_operand *operand) {
    const gw_dtype dtype = op->arithmetic.dtype;
    gwi_chain chain = {.group = group,
                       .op = op,
                       .operand = operand,
                       .element_bytes = operand->element_bytes,
                       .partial_bytes = gwi_dtype_size(
                           op->arithmetic.reduction == GW_SUM ? gwi_dtype_widened(dtype) : dtype)};
    double distant_pairs = 0;
    const int smallest = form_nodes(&chain, &distant_pairs);
    chain.chunk = (size_t)smallest * (group->frame_bytes / chain.partial_bytes);
    const size_t chunks = gwi_divide_up(operand->shards.elements, chain.chunk);
    if (chain.nodes == 1 || !chunks)
        return chain;

    /* Costs are in copies of the data that cross the network. A long chain is also slow to fill. */
    const bool to_all = op->kind == GWI_ALL_REDUCE;
    const double size = group->size, links = chain.nodes - 1;
    const double straight = (to_all ? 2 : 1) * distant_pairs / size;
    const double there = links * (double)chain.partial_bytes / (double)chain.element_bytes;
    const double back = to_all ? links : 1 - chain.last.size / size;
    const double filling = 2 * (links - 1) / (double)chunks;
    chain.saves_bytes = (there + back) * (1 + filling) < straight;
    return chain;
}
