#include "core/collective/op.h"

#include "core/tensor/indices.h"

gwi_operand gwi_operand_of(const gw_group *group, void *data, size_t elements,
                           size_t element_bytes) {
    return (gwi_operand){.data = data,
                         .element_bytes = element_bytes,
                         .shards = {elements, GWI_CACHE_LINE / element_bytes, group->size, 0}};
}

gwi_interval gwi_operand_rows(const gwi_operand *operand, int rank) {
    const gwi_interval shard = gwi_operand_shard(operand, rank);
    const size_t width = operand->shards.granule;
    return (gwi_interval){
        gwi_indices_below(operand->rows, operand->row_count, (int64_t)(shard.begin / width)),
        gwi_indices_below(operand->rows, operand->row_count, (int64_t)(shard.end / width))};
}

size_t gwi_operand_longest(const gwi_operand *operand, int ranks) {
    size_t longest = 0;
    for (int rank = 0; rank < ranks; rank++)
        longest = GWI_MAX(longest, gwi_length(gwi_operand_shard(operand, rank)));
    return longest;
}

typedef struct {
    char *data;
    size_t bytes;
} span;

static span whole_if(bool wanted, const gwi_operand *operand) {
    return wanted ? (span){operand->data, gwi_operand_bytes(operand)} : (span){0};
}

/* An empty tensor may have no address to add to. */
static span shard_of(const gwi_operand *operand, int rank, char *elsewhere) {
    const gwi_interval shard = gwi_operand_shard(operand, rank);
    if (!gwi_length(shard))
        return (span){0};
    return (span){elsewhere ? elsewhere : operand->data + shard.begin * operand->element_bytes,
                  gwi_length(shard) * operand->element_bytes};
}

static gwi_route route(span send, span receive) {
    return (gwi_route){send.data, receive.data, send.bytes, receive.bytes};
}

gwi_route gwi_op_route(const gw_group *group, const gwi_op *op, int rank) {
    const gwi_operand *first = op->operands;
    switch (op->kind) {
    case GWI_REDUCE_SCATTER:
        return route(shard_of(first, rank, NULL), shard_of(first, group->rank, first->own));
    case GWI_ALL_GATHER:
        return route(shard_of(first, group->rank, first->own), shard_of(first, rank, NULL));
    case GWI_BROADCAST:
        return route(whole_if(group->rank == op->root, first), whole_if(rank == op->root, first));
    case GWI_ALL_TO_ALL:
        return route(shard_of(first, rank, NULL), shard_of(first + 1, rank, NULL));
    case GWI_SEND_RECEIVE:
        return route(whole_if(rank == op->to, first), whole_if(rank == op->from, first + 1));
    default:
        return route(whole_if(true, first), whole_if(true, first));
    }
}
