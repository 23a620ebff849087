#include "core/collective/host/chain.h"

/* Slices are cut at multiples of this many elements, which keeps every type's on cache lines. */
enum { GRANULE = GWI_CACHE_LINE };

// NOLINTBEGIN(bugprone-macro-parentheses): `rank` is declared here
#define EACH_MEMBER(team, rank)                                                                    \
    for (int rank = (team).first; (rank) < (team).first + (team).size; (rank)++)
// NOLINTEND(bugprone-macro-parentheses)

static size_t length_of(gwi_interval part) {
    return part.end - part.begin;
}

static gwi_interval overlap(gwi_interval a, gwi_interval b) {
    const size_t begin = GWI_MAX(a.begin, b.begin), end = GWI_MIN(a.end, b.end);
    return (gwi_interval){begin, GWI_MAX(begin, end)};
}

static gwi_interval slice_of(gwi_interval chunk, gwi_team team, int rank) {
    const gwi_shard_spec shards = {length_of(chunk), GRANULE, team.size, 0};
    const gwi_interval slice = gwi_shard_of(&shards, rank - team.first);
    return (gwi_interval){chunk.begin + slice.begin, chunk.begin + slice.end};
}

static gwi_interval own_slice(const gwi_chain *chain, gwi_interval chunk) {
    return slice_of(chunk, chain->own, chain->group->rank);
}

static gwi_interval owned_by(const gwi_chain *chain, int rank) {
    if (chain->shards)
        return gwi_shard_of(chain->shards, rank);
    return (gwi_interval){chain->group->bounds[rank], chain->group->bounds[rank + 1]};
}

static bool is_last(const gwi_chain *chain) {
    return chain->own.first == chain->last.first;
}

static char *input_at(const gwi_chain *chain, size_t element) {
    return chain->input + (chain->first + element) * chain->element_bytes;
}

static char *result_at(const gwi_chain *chain, size_t element) {
    if (!chain->output)
        return input_at(chain, element);
    return chain->output +
           (element - owned_by(chain, chain->group->rank).begin) * chain->element_bytes;
}

static gw_status send_part(const gwi_chain *chain, int rank, gwi_interval part) {
    const size_t bytes = length_of(part) * chain->element_bytes;
    if (!bytes || rank == chain->group->rank)
        return GW_OK;
    return gwi_member_send(chain->group, rank, input_at(chain, part.begin), bytes);
}

/* Sends each other rank of a team what its slice has of `wanted`. */
static gw_status send_slices(const gwi_chain *chain, gwi_interval chunk, gwi_team team,
                             gwi_interval wanted) {
    EACH_MEMBER (team, rank)
        GWI_TRY(send_part(chain, rank, overlap(slice_of(chunk, team, rank), wanted)));
    return GW_OK;
}

static gw_status receive_results(const gwi_chain *chain, gwi_interval chunk, gwi_team team,
                                 gwi_interval wanted) {
    EACH_MEMBER (team, rank) {
        const gwi_interval part = overlap(slice_of(chunk, team, rank), wanted);
        const size_t bytes = length_of(part) * chain->element_bytes;
        if (!bytes || rank == chain->group->rank)
            continue;
        const void *frame;
        GWI_TRY(gwi_member_peek(chain->group, rank, bytes, &frame));
        memcpy(result_at(chain, part.begin), frame, bytes);
        gwi_member_consume(chain->group, rank, bytes);
    }
    return GW_OK;
}

/* What this rank's slice has in common with another rank's share: one frame. */
typedef struct {
    int rank;
    gwi_interval part;
} handover;

static handover find_carrier(const gwi_chain *chain, gwi_interval chunk, gwi_team team, size_t at) {
    int rank = team.first;
    while (slice_of(chunk, team, rank).end <= at)
        rank++;
    return (handover){rank, overlap(slice_of(chunk, team, rank), own_slice(chain, chunk))};
}

static handover find_taker(const gwi_chain *chain, gwi_interval chunk, size_t at) {
    if (!is_last(chain))
        return find_carrier(chain, chunk, chain->next, at);
    if (!chain->output)
        return (handover){chain->group->rank, own_slice(chain, chunk)};
    int rank = 0;
    while (!length_of(overlap(owned_by(chain, rank), (gwi_interval){at, at + 1})))
        rank++;
    return (handover){rank, overlap(owned_by(chain, rank), own_slice(chain, chunk))};
}

/* Adds the team's values, at the group's `sources`, to `partial` unless that is null. */
static void add_team(const gwi_chain *chain, const void *partial, void *target, size_t count) {
    gw_group *group = chain->group;
    const gwi_arithmetic how = chain->arithmetic;
    gwi_reduce_job job = {
        how.dtype, how.reduction, how.scale, chain->own.size, 1, group->sources + chain->own.first,
        &target};
    if (how.reduction == GW_SUM && gwi_dtype_is_float(how.dtype)) {
        group->context->kernels->sum_on(&(gwi_partial_sum_job){job, partial, is_last(chain)}, 0,
                                        count);
        return;
    }
    /* Nothing else is scaled or rounded, so the result so far is one more source. */
    if (partial) {
        group->sources[chain->own.first - 1] = partial;
        job.sources--;
        job.source_count++;
    }
    group->context->kernels->reduce(&job, 0, count);
}

/* Sums from `*at` to the end of the incoming frame or of the outgoing one, and moves `*at` there.
 */
static gw_status sum_stretch(const gwi_chain *chain, gwi_interval chunk, size_t *at) {
    gw_group *group = chain->group;
    const size_t in_bytes = chain->partial_bytes,
                 out_bytes = is_last(chain) ? chain->element_bytes : in_bytes;
    const handover out = find_taker(chain, chunk, *at),
                   in = chain->place ? find_carrier(chain, chunk, chain->previous, *at) : out;
    const size_t end = GWI_MIN(in.part.end, out.part.end);
    const void *partial = NULL;
    void *target;
    if (chain->place) {
        GWI_TRY(gwi_member_peek(group, in.rank, length_of(in.part) * in_bytes, &partial));
        partial = (const char *)partial + (*at - in.part.begin) * in_bytes;
    }
    if (out.rank == group->rank)
        target = result_at(chain, out.part.begin);
    else
        GWI_TRY(gwi_member_reserve(group, out.rank, &target));
    add_team(chain, partial, (char *)target + (*at - out.part.begin) * out_bytes, end - *at);
    EACH_MEMBER (chain->own, rank)
        group->sources[rank] =
            (const char *)group->sources[rank] + (end - *at) * chain->element_bytes;
    if (chain->place && end == in.part.end)
        gwi_member_consume(group, in.rank, length_of(in.part) * in_bytes);
    if (out.rank != group->rank && end == out.part.end)
        gwi_member_commit(group, out.rank, length_of(out.part) * out_bytes);
    *at = end;
    return GW_OK;
}

/* ---- The stages of a chunk ---- */

static gw_status offer(const gwi_chain *chain, gwi_interval chunk) {
    return send_slices(chain, chunk, chain->own, chunk);
}

static gw_status sum(const gwi_chain *chain, gwi_interval chunk) {
    gw_group *group = chain->group;
    const gwi_interval slice = own_slice(chain, chunk);
    const size_t bytes = length_of(slice) * chain->element_bytes;
    if (!bytes)
        return GW_OK;
    group->sources[group->rank] = input_at(chain, slice.begin);
    EACH_MEMBER (chain->own, rank)
        if (rank != group->rank)
            GWI_TRY(gwi_member_peek(group, rank, bytes, &group->sources[rank]));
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
    return receive_results(chain, chunk, chain->last, owned_by(chain, chain->group->rank));
}

typedef struct {
    gw_status (*run)(const gwi_chain *chain, gwi_interval chunk);
    int delay; /* in rounds */
} stage;

/*
 * Whatever is sent in one round is read in the next, and a lane carries at most two frames a round.
 * So its four slots always let the rank that is furthest behind go on.
 */
gw_status gwi_chain_reduce(const gwi_chain *chain) {
    const int place = chain->place, summed = chain->teams, arrived = summed + (place + 1) % summed;
    const stage to_all[] = {
        {offer, place}, {sum, place + 1}, {spread, arrived}, {collect, arrived + 1}, {0}};
    const stage to_owners[] = {{offer, place}, {sum, place + 1}, {take, summed + 1}, {0}};
    const size_t chunks = gwi_divide_up(chain->count, chain->chunk);
    for (size_t round = 0; round < chunks + 2 * (size_t)chain->teams; round++) {
        for (const stage *each = chain->output ? to_owners : to_all; each->run; each++) {
            if (round < (size_t)each->delay || round - (size_t)each->delay >= chunks)
                continue;
            const size_t begin = (round - (size_t)each->delay) * chain->chunk;
            GWI_TRY(each->run(chain,
                              (gwi_interval){begin, GWI_MIN(begin + chain->chunk, chain->count)}));
        }
    }
    return GW_OK;
}
