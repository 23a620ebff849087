#include "core/collective/host/chain.h"

#include "core/collective/host/host.h"

/* Slices are cut at multiples of this many elements, which keeps every type's on cache lines. */
enum { GRANULE = GWI_CACHE_LINE };

// NOLINTBEGIN(bugprone-macro-parentheses): `rank` is declared here
#define EACH_MEMBER(node, rank)                                                                    \
    for (int rank = (node).first; (rank) < (node).first + (node).size; (rank)++)
// NOLINTEND(bugprone-macro-parentheses)

static gwi_interval overlap(gwi_interval a, gwi_interval b) {
    const size_t begin = GWI_MAX(a.begin, b.begin), end = GWI_MIN(a.end, b.end);
    return (gwi_interval){begin, GWI_MAX(begin, end)};
}

static gwi_interval slice_of(gwi_interval chunk, gwi_node node, int rank) {
    const gwi_shard_spec shards = {gwi_length(chunk), GRANULE, node.size, 0};
    const gwi_interval slice = gwi_shard_of(&shards, rank - node.first);
    return (gwi_interval){chunk.begin + slice.begin, chunk.begin + slice.end};
}

static gwi_interval own_slice(const gwi_chain *chain, gwi_interval chunk) {
    return slice_of(chunk, chain->own, chain->group->rank);
}

static bool is_last(const gwi_chain *chain) {
    return chain->own.first == chain->last.first;
}

static char *input_at(const gwi_chain *chain, size_t element) {
    return chain->operand->data + element * chain->element_bytes;
}

static char *result_at(const gwi_chain *chain, size_t element) {
    if (!chain->operand->own)
        return input_at(chain, element);
    return chain->operand->own +
           (element - gwi_operand_shard(chain->operand, chain->group->rank).begin) *
               chain->element_bytes;
}

static gw_status send_part(const gwi_chain *chain, int rank, gwi_interval part) {
    gwi_iovec data =
        gwi_iovec_of(input_at(chain, part.begin), gwi_length(part) * chain->element_bytes);
    return rank == chain->group->rank ? GW_OK : gwi_send_frame(chain->group, rank, &data);
}

/* Sends each other rank of a node what its slice has of `wanted`. */
static gw_status send_slices(const gwi_chain *chain, gwi_interval chunk, gwi_node node,
                             gwi_interval wanted) {
    EACH_MEMBER (node, rank)
        GWI_TRY(send_part(chain, rank, overlap(slice_of(chunk, node, rank), wanted)));
    return GW_OK;
}

static gw_status receive_results(const gwi_chain *chain, gwi_interval chunk, gwi_node node,
                                 gwi_interval wanted) {
    EACH_MEMBER (node, rank) {
        const gwi_interval part = overlap(slice_of(chunk, node, rank), wanted);
        if (!gwi_length(part) || rank == chain->group->rank)
            continue;
        gwi_iovec results =
            gwi_iovec_of(result_at(chain, part.begin), gwi_length(part) * chain->element_bytes);
        GWI_TRY(gwi_receive_frame(chain->group, rank, &results));
    }
    return GW_OK;
}

/* What this rank's slice has in common with another rank's share: one frame. */
typedef struct {
    int rank;
    gwi_interval part;
} handover;

static handover find_holder(const gwi_chain *chain, gwi_interval chunk, gwi_node node, size_t at) {
    int rank = node.first;
    while (slice_of(chunk, node, rank).end <= at)
        rank++;
    return (handover){rank, overlap(slice_of(chunk, node, rank), own_slice(chain, chunk))};
}

static handover find_receiver(const gwi_chain *chain, gwi_interval chunk, size_t at) {
    if (!is_last(chain))
        return find_holder(chain, chunk, chain->next, at);
    if (chain->op->kind == GWI_ALL_REDUCE)
        return (handover){chain->group->rank, own_slice(chain, chunk)};
    int rank = 0;
    while (
        !gwi_length(overlap(gwi_operand_shard(chain->operand, rank), (gwi_interval){at, at + 1})))
        rank++;
    return (handover){rank,
                      overlap(gwi_operand_shard(chain->operand, rank), own_slice(chain, chunk))};
}

/* Adds the node's values, at the team's `sources`, to `partial` unless that is null. */
static void add_node(const gwi_chain *chain, const void *partial, void *target, size_t count) {
    gw_group *group = chain->group;
    const gwi_arithmetic how = chain->op->arithmetic;
    gwi_reduce_job job = {how.dtype, how.reduction,
                          how.scale, chain->own.size,
                          1,         group->team->sources + chain->own.first,
                          &target};
    if (how.reduction == GW_SUM && gwi_dtype_is_float(how.dtype)) {
        group->context->kernels->sum_on(&(gwi_partial_sum_job){job, partial, is_last(chain)}, 0,
                                        count);
        return;
    }
    /* Nothing else is scaled or rounded, so the result so far is one more source. */
    if (partial) {
        group->team->sources[chain->own.first - 1] = partial;
        job.sources--;
        job.source_count++;
    }
    group->context->kernels->reduce(&job, 0, count);
}

/* Sums from `*at` until the incoming or the outgoing frame ends, and moves `*at` there. */
static gw_status sum_stretch(const gwi_chain *chain, gwi_interval chunk, size_t *at) {
    gw_group *group = chain->group;
    const size_t in_bytes = chain->partial_bytes,
                 out_bytes = is_last(chain) ? chain->element_bytes : in_bytes;
    const handover out = find_receiver(chain, chunk, *at),
                   in = chain->place ? find_holder(chain, chunk, chain->previous, *at) : out;
    const size_t end = GWI_MIN(in.part.end, out.part.end);
    const void *partial = NULL;
    void *target;
    if (chain->place) {
        GWI_TRY(gwi_member_peek(group, in.rank, gwi_length(in.part) * in_bytes, &partial));
        partial = (const char *)partial + (*at - in.part.begin) * in_bytes;
    }
    if (out.rank == group->rank)
        target = result_at(chain, out.part.begin);
    else
        GWI_TRY(gwi_member_reserve(group, out.rank, &target));
    add_node(chain, partial, (char *)target + (*at - out.part.begin) * out_bytes, end - *at);
    EACH_MEMBER (chain->own, rank)
        group->team->sources[rank] =
            (const char *)group->team->sources[rank] + (end - *at) * chain->element_bytes;
    if (chain->place && end == in.part.end)
        gwi_member_consume(group, in.rank, gwi_length(in.part) * in_bytes);
    if (out.rank != group->rank && end == out.part.end)
        gwi_member_commit(group, out.rank, gwi_length(out.part) * out_bytes);
    *at = end;
    return GW_OK;
}

/* ---- The phases of a chunk ---- */

static gw_status share_in_node(const gwi_chain *chain, gwi_interval chunk) {
    return send_slices(chain, chunk, chain->own, chunk);
}

static gw_status sum(const gwi_chain *chain, gwi_interval chunk) {
    gw_group *group = chain->group;
    const gwi_interval slice = own_slice(chain, chunk);
    const size_t bytes = gwi_length(slice) * chain->element_bytes;
    if (!bytes)
        return GW_OK;
    group->team->sources[group->rank] = input_at(chain, slice.begin);
    EACH_MEMBER (chain->own, rank)
        if (rank != group->rank)
            GWI_TRY(gwi_member_peek(group, rank, bytes, &group->team->sources[rank]));
    for (size_t at = slice.begin; at < slice.end;)
        GWI_TRY(sum_stretch(chain, chunk, &at));
    EACH_MEMBER (chain->own, rank)
        if (rank != group->rank)
            gwi_member_consume(group, rank, bytes);
    return GW_OK;
}

static gw_status spread(const gwi_chain *chain, gwi_interval chunk) {
    const gwi_interval slice = own_slice(chain, chunk);
    if (!is_last(chain))
        GWI_TRY(receive_results(chain, chunk, chain->previous, slice));
    if (chain->next.first != chain->last.first)
        GWI_TRY(send_slices(chain, chunk, chain->next, slice));
    EACH_MEMBER (chain->own, rank)
        GWI_TRY(send_part(chain, rank, slice));
    return GW_OK;
}

static gw_status collect(const gwi_chain *chain, gwi_interval chunk) {
    return receive_results(chain, chunk, chain->own, chunk);
}

static gw_status take(const gwi_chain *chain, gwi_interval chunk) {
    return receive_results(chain, chunk, chain->last,
                           gwi_operand_shard(chain->operand, chain->group->rank));
}

typedef struct {
    gw_status (*run)(const gwi_chain *chain, gwi_interval chunk);
    int delay; /* in rounds */
} phase;

/*
 * Whatever is sent in one round is read in the next, and a lane carries at most two frames a round.
 * So its four slots always let the rank that is furthest behind go on.
 */
gw_status gwi_chain_reduce(const gwi_chain *chain) {
    const int place = chain->place, summed = chain->nodes, arrived = summed + (place + 1) % summed;
    const phase to_all[] = {
        {share_in_node, place}, {sum, place + 1}, {spread, arrived}, {collect, arrived + 1}, {0}};
    const phase to_owners[] = {{share_in_node, place}, {sum, place + 1}, {take, summed + 1}, {0}};
    const size_t chunks = gwi_divide_up(chain->operand->shards.elements, chain->chunk);
    for (size_t round = 0; round < chunks + 2 * (size_t)chain->nodes; round++) {
        for (const phase *each = chain->op->kind == GWI_ALL_REDUCE ? to_all : to_owners; each->run;
             each++) {
            if (round < (size_t)each->delay || round - (size_t)each->delay >= chunks)
                continue;
            const size_t begin = (round - (size_t)each->delay) * chain->chunk;
            GWI_TRY(
                each->run(chain, (gwi_interval){begin, GWI_MIN(begin + chain->chunk,
                                                               chain->operand->shards.elements)}));
        }
    }
    return GW_OK;
}
