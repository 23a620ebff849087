/* The collective that reduces one bucket. */
#include "core/reducer/on_device.h"

enum { GIVEN = 1, SHARDED = 2 };

typedef struct {
    gwi_place arena;
    bool has_data;
    uint8_t flags[]; /* of each slot */
} attendance;

static gwi_place arena_place(const gw_reducer *reducer) {
    return gwi_place_of(reducer->group, reducer->arena, reducer->arena->data);
}

static size_t pack(gwi_collective *collective, int rank, void *payload) {
    (void)rank;
    const gwi_bucket *bucket = (gwi_bucket *)collective;
    attendance *mine = payload;
    mine->arena = arena_place(bucket->reducer);
    mine->has_data = !bucket->reducer->joined;
    uint8_t *flags = mine->flags;
    for (const gwi_slot *slot = bucket->first; slot; slot = slot->next)
        *flags++ = (slot->given ? GIVEN : 0) | (slot->sharded ? SHARDED : 0);
    return offsetof(attendance, flags) + (size_t)bucket->count;
}

static gw_status unpack(gwi_collective *collective) {
    gwi_bucket *bucket = (gwi_bucket *)collective;
    gw_reducer *reducer = bucket->reducer;
    gw_group *group = collective->group;
    group->members[group->rank].place = arena_place(reducer);
    reducer->active = !reducer->joined;
    bucket->has_holes = false;
    for (gwi_slot *slot = bucket->first; slot; slot = slot->next)
        slot->used = slot->given;
    GWI_EACH_PEER (group, rank) {
        const attendance *theirs = (const attendance *)group->members[rank].payload;
        group->members[rank].place = theirs->arena;
        reducer->active += theirs->has_data;
        const uint8_t *flags = theirs->flags;
        for (gwi_slot *slot = bucket->first; slot; slot = slot->next, flags++) {
            const bool given = *flags & GIVEN;
            slot->used |= given;
            bucket->has_holes |= given != slot->given;
            /* Ranks release an optimizer at times of their own. */
            slot->sharded &= (*flags & SHARDED) != 0;
        }
    }
    return GW_OK;
}

double gwi_reducer_scale(const gw_reducer *reducer) {
    if (reducer->options.divisor == GW_DIVIDE_BY_ONE)
        return 1;
    return 1.0 / (reducer->options.divisor == GW_DIVIDE_BY_ACTIVE ? reducer->active
                                                                  : reducer->group->size);
}

/* Gradients that no rank used are neither sent nor changed. */
static bool needs_whole(const gwi_slot *slot) {
    return slot->used && !slot->sharded;
}

bool gwi_stretch_next(gwi_stretch *stretch) {
    const gwi_slot *slot = stretch->rest;
    while (slot && !needs_whole(slot))
        slot = slot->next;
    if (!slot)
        return false;
    const size_t offset = slot->offset;
    while (slot->next && needs_whole(slot->next))
        slot = slot->next;
    const size_t before = (slot->offset - offset) / gwi_dtype_size(slot->own->dtype);
    *stretch = (gwi_stretch){slot->next, offset, before + slot->own->elements};
    return true;
}

static gw_status reduce_stretches(const gwi_bucket *bucket, bool direct) {
    gw_reducer *reducer = bucket->reducer;
    const gwi_arithmetic arithmetic = {bucket->dtype, GW_SUM, gwi_reducer_scale(reducer)};
    for (gwi_stretch stretch = {.rest = bucket->first}; gwi_stretch_next(&stretch);) {
        gwi_slice_evenly(reducer->group, stretch.elements, bucket->dtype);
        GWI_TRY(gwi_reduce_slices(reducer->group, arithmetic, direct, reducer->arena->data,
                                  stretch.offset / gwi_dtype_size(bucket->dtype), NULL));
    }
    return GW_OK;
}

static gw_status run_dense(gwi_collective *collective) {
    gwi_bucket *bucket = (gwi_bucket *)collective;
    gw_group *group = collective->group;
    GWI_TRY(gwi_reduce_connect(group, &bucket->direct));
    bool any_whole = false;
    for (const gwi_slot *slot = bucket->first; slot; slot = slot->next) {
        any_whole |= needs_whole(slot);
        if (slot->used && !slot->given)
            memset(slot->own->data, 0, gwi_tensor_bytes(slot->own));
    }
    /* Where ranks can read each other's buckets, a sharded step does its own summing. */
    if (!bucket->direct)
        GWI_TRY(gwi_bucket_scatter(bucket, gwi_reducer_scale(bucket->reducer)));
    if (!any_whole)
        return GW_OK;
    if (bucket->direct && bucket->has_holes)
        GWI_TRY(gwi_fence(group));
    if (group->size > 1)
        GWI_TRY(reduce_stretches(bucket, bucket->direct));
    if (bucket->direct)
        GWI_TRY(gwi_fence(group));
    for (const gwi_slot *slot = bucket->first; slot; slot = slot->next)
        if (slot->submitted && !slot->sharded)
            gwi_copy(slot->submitted->data, slot->own->data, gwi_tensor_bytes(slot->own));
    return GW_OK;
}

static gw_status run_sparse(gwi_collective *collective) {
    const gwi_bucket *bucket = (gwi_bucket *)collective;
    const gwi_slot *slot = bucket->first;
    if (!slot->used)
        return GW_OK;
    const gwi_rows parts[] = {{slot->rows, slot->indices.data, slot->values.data},
                              slot->submitted ? slot->submitted->rows : (gwi_rows){0}};
    return gwi_reduce_sparse(collective->group, parts, 2, gwi_reducer_scale(bucket->reducer),
                             slot->submitted ? slot->submitted : slot->own);
}

gwi_work *gwi_bucket_prepare(gwi_bucket *bucket) {
    static const gwi_algorithm dense = {pack, unpack, run_dense},
                               sparse = {pack, unpack, run_sparse},
                               on_device = {pack, unpack, gwi_bucket_run_on_device};
    const bool is_dense = bucket->layout == GW_DENSE;
    for (gwi_slot *slot = bucket->first; is_dense && slot; slot = slot->next) {
        const gwi_parameter *parameter =
            &bucket->reducer->list->items[slot - bucket->reducer->slots];
        /* A tied gradient is summed over its stages next, which takes all of it. */
        slot->sharded = parameter->sharders && !parameter->holders;
        slot->shards = parameter->shards;
    }
    if (bucket->device) {
        const gw_status status =
            bucket->device->ops->record(bucket->reducer->on_device->stream, bucket->packed);
        if (status != GW_OK)
            (void)gwi_group_fail(bucket->reducer->group, status);
    }
    gwi_collective_init(
        &bucket->collective, bucket->reducer->group,
        bucket->device ? &on_device
        : is_dense     ? &dense
                       : &sparse,
        is_dense ? "the reducer's bucket" : "the reducer's sparse table", bucket->dtype,
        is_dense ? bucket->bytes / gwi_dtype_size(bucket->dtype) : bucket->first->own->elements);
    return &bucket->collective.work;
}
