/*
 * Large reductions. Each rank owns a slice and sums it from every rank's raw values in rank order,
 * so the bits do not depend on the message's size or on timing, and 16-bit values round once.
 */
#include "core/collective/host/chain.h"

#include <string.h>

enum { TASK_BYTES = 1 << 20 };

void gwi_slice_evenly(gw_group *group, size_t count, gw_dtype dtype) {
    const size_t slice = gwi_round_up(gwi_divide_up(count, (size_t)group->size),
                                      GWI_CACHE_LINE / gwi_dtype_size(dtype));
    for (int rank = 0; rank <= group->size; rank++)
        group->bounds[rank] = GWI_MIN((size_t)rank * slice, count);
}

gw_status gwi_reduce_connect(gw_group *group, bool *direct) {
    *direct = true;
    for (int rank = 0; rank < group->size; rank++)
        *direct &= group->members[rank].place.region_bytes != 0;
    return *direct ? gwi_map_places(group) : GW_OK;
}

typedef struct {
    gw_group *group;
    gwi_reduce_job job;
    size_t element_bytes;
    char *input;
    size_t first;
    char *output; /* of this rank's slice */
    bool to_all;
    size_t piece; /* elements handled at a time */
} slicing;

static size_t slice_length(const slicing *all, int rank) {
    return all->group->bounds[rank + 1] - all->group->bounds[rank];
}

/* The size and start, in bytes, of a piece of a rank's slice. */
static size_t piece_bytes(const slicing *all, int rank, size_t round) {
    const size_t length = slice_length(all, rank), begin = round * all->piece;
    return begin < length ? GWI_MIN(all->piece, length - begin) * all->element_bytes : 0;
}

static size_t piece_offset(const slicing *all, int rank, size_t round) {
    return (all->first + all->group->bounds[rank] + round * all->piece) * all->element_bytes;
}

static void reduce_task(void *user, size_t task) {
    const slicing *all = user;
    const size_t begin = task * all->piece;
    all->group->context->kernels->reduce(
        &all->job, begin, begin + piece_bytes(all, all->group->rank, task) / all->element_bytes);
}

/* One pass straight over the peers' memory. */
static void reduce_direct(slicing *all) {
    gw_group *group = all->group;
    const size_t offset = piece_offset(all, group->rank, 0),
                 length = slice_length(all, group->rank);
    group->sources[group->rank] = all->input + offset;
    group->targets[all->job.target_count++] = all->output;
    GWI_EACH_PEER (group, rank) {
        group->sources[rank] = group->members[rank].mapped + offset;
        if (all->to_all)
            group->targets[all->job.target_count++] = group->members[rank].mapped + offset;
    }
    all->piece = TASK_BYTES / all->element_bytes;
    gwi_thread_pool_run(group->context->pool, gwi_divide_up(length, all->piece), reduce_task, all);
    const size_t moved = length * all->element_bytes * (size_t)(group->size - 1);
    gwi_count(&group->context->bytes_received, moved);
    gwi_count(&group->context->bytes_sent, all->to_all ? moved : 0);
}

static gw_status scatter_pieces(slicing *all, size_t round) {
    GWI_EACH_PEER (all->group, rank) {
        const size_t bytes = piece_bytes(all, rank, round);
        if (bytes)
            GWI_TRY(gwi_member_send(all->group, rank, all->input + piece_offset(all, rank, round),
                                    bytes));
    }
    return GW_OK;
}

/* Sums straight from the incoming frames, and sends the sum while it is in cache. */
static gw_status reduce_piece(slicing *all, size_t round) {
    gw_group *group = all->group;
    const size_t bytes = piece_bytes(all, group->rank, round);
    if (!bytes)
        return GW_OK;
    group->sources[group->rank] = all->input + piece_offset(all, group->rank, round);
    group->targets[0] = all->output + round * all->piece * all->element_bytes;
    all->job.target_count = 1;
    /* In shared memory a copier's copy is faster than summing into another core's frame. */
    const bool into_frames = all->to_all && !group->shares_memory;
    GWI_EACH_PEER (group, rank) {
        GWI_TRY(gwi_member_peek(group, rank, bytes, &group->sources[rank]));
        if (into_frames)
            GWI_TRY(gwi_member_reserve(group, rank, &group->targets[all->job.target_count++]));
    }
    group->context->kernels->reduce(&all->job, 0, bytes / all->element_bytes);
    GWI_EACH_PEER (group, rank) {
        gwi_member_consume(group, rank, bytes);
    }
    GWI_EACH_PEER (group, rank) {
        if (into_frames)
            gwi_member_commit(group, rank, bytes);
        else if (all->to_all)
            GWI_TRY(gwi_member_send(group, rank, group->targets[0], bytes));
    }
    return GW_OK;
}

static gw_status gather_pieces(slicing *all, size_t round) {
    GWI_EACH_PEER (all->group, rank) {
        const size_t bytes = piece_bytes(all, rank, round);
        if (!bytes)
            continue;
        const void *frame;
        GWI_TRY(gwi_member_peek(all->group, rank, bytes, &frame));
        memcpy(all->input + piece_offset(all, rank, round), frame, bytes);
        gwi_member_consume(all->group, rank, bytes);
    }
    return GW_OK;
}

/* The three stages run a round apart, so a rank seldom waits, and each piece returns while still in
 * cache. */
static gw_status reduce_staged(slicing *all) {
    size_t longest = 0;
    for (int rank = 0; rank < all->group->size; rank++)
        longest = GWI_MAX(longest, slice_length(all, rank));
    all->piece = all->group->frame_bytes / all->element_bytes;
    const size_t rounds = gwi_divide_up(longest, all->piece);
    for (size_t round = 0; round < rounds + 2; round++) {
        GWI_TRY(scatter_pieces(all, round));
        if (round >= 1)
            GWI_TRY(reduce_piece(all, round - 1));
        if (round >= 2 && all->to_all)
            GWI_TRY(gather_pieces(all, round - 2));
    }
    return GW_OK;
}

gw_status gwi_reduce_slices(gw_group *group, gwi_arithmetic arithmetic, bool direct, char *input,
                            size_t first, char *output) {
    gwi_chain chain = {
        .group = group, .arithmetic = arithmetic, .input = input, .first = first, .output = output};
    if (gwi_chain_plan(&chain))
        return gwi_chain_reduce(&chain);
    slicing all = {
        .group = group,
        .job = {arithmetic.dtype, arithmetic.reduction, arithmetic.scale, group->size, 0,
                group->sources, group->targets},
        .element_bytes = gwi_dtype_size(arithmetic.dtype),
        .input = input,
        .first = first,
        .to_all = !output,
    };
    all.output = output ? output : input + piece_offset(&all, group->rank, 0);
    if (!direct)
        return reduce_staged(&all);
    reduce_direct(&all);
    return GW_OK;
}
