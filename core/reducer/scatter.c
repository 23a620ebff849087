/* The reduce-scatter of a bucket's sharded gradients, for ranks that cannot read each other's. */
#include "core/reducer/reducer.h"

#include "core/collective/host/chain.h"

/* A gradient that fills a chunk may go through a chain of hosts. The rest share frames. */
static gw_status chain_large_gradients(const gwi_bucket *bucket, double scale) {
    gw_group *group = bucket->reducer->group;
    for (gwi_slot *slot = bucket->first; slot; slot = slot->next) {
        slot->chained = false;
        if (!slot->used || !slot->sharded || !slot->own->elements)
            continue;
        const size_t begin = gwi_shard_of(&slot->shards, group->rank).begin;
        gwi_chain chain = {.group = group,
                           .arithmetic = {bucket->dtype, GW_SUM, scale},
                           .input = slot->own->data,
                           .output = slot->own->data + begin * gwi_dtype_size(bucket->dtype),
                           .shards = &slot->shards};
        slot->chained = gwi_chain_plan(&chain) && chain.count >= chain.chunk;
        if (slot->chained)
            GWI_TRY(gwi_chain_reduce(&chain));
    }
    return GW_OK;
}

/* The run's source is the next slot. */
static bool next_slice(gwi_byte_run *run) {
    const gwi_slot *slot = run->source;
    while (slot && !(slot->used && slot->sharded && !slot->chained))
        slot = slot->next;
    if (!slot)
        return false;
    const gwi_interval slice = gwi_shard_of(&slot->shards, run->rank);
    const size_t element = gwi_dtype_size(slot->own->dtype);
    run->data = slot->own->data + slice.begin * element;
    run->bytes = (slice.end - slice.begin) * element;
    run->source = slot->next;
    return true;
}

/* Sums one frame from each peer into this rank's own slices. */
static gw_status sum_frames(gw_group *group, gwi_byte_run *own, gw_dtype dtype, double scale) {
    const size_t bytes = gwi_byte_run_frame(own, group);
    if (!bytes)
        return GW_OK;
    GWI_EACH_PEER (group, rank)
        GWI_TRY(gwi_member_peek(group, rank, bytes, &group->sources[rank]));
    const gwi_reduce_job job = {dtype, GW_SUM,         scale,         group->size,
                                1,     group->sources, group->targets};
    for (size_t done = 0; done < bytes;) {
        char *data;
        const size_t piece = gwi_byte_run_take(own, bytes - done, &data);
        group->sources[group->rank] = group->targets[0] = data;
        group->context->kernels->reduce(&job, 0, piece / gwi_dtype_size(dtype));
        GWI_EACH_PEER (group, rank)
            group->sources[rank] = (const char *)group->sources[rank] + piece;
        done += piece;
    }
    GWI_EACH_PEER (group, rank)
        gwi_member_consume(group, rank, bytes);
    return GW_OK;
}

void gwi_bucket_open_runs(const gwi_bucket *bucket) {
    for (int rank = 0; rank < bucket->reducer->group->size; rank++)
        bucket->reducer->runs[rank] = gwi_byte_run_open(next_slice, bucket->first, rank);
}

gw_status gwi_bucket_scatter(const gwi_bucket *bucket, double scale) {
    gw_group *group = bucket->reducer->group;
    gwi_byte_run *runs = bucket->reducer->runs;
    GWI_TRY(chain_large_gradients(bucket, scale));
    size_t longest = 0;
    gwi_bucket_open_runs(bucket);
    for (int rank = 0; rank < group->size; rank++)
        longest = GWI_MAX(longest, runs[rank].left);
    /* Sums run a round behind sends, so that a rank seldom waits. */
    for (size_t round = 0; round <= gwi_divide_up(longest, group->frame_bytes); round++) {
        GWI_EACH_PEER (group, rank)
            GWI_TRY(gwi_byte_run_send(&runs[rank], group, rank));
        if (round)
            GWI_TRY(sum_frames(group, &runs[group->rank], bucket->dtype, scale));
    }
    return GW_OK;
}
