/* The collective that reduces one bucket. */
#include "core/reducer/reducer.h"

typedef struct {
    gwi_place arena;
    bool has_data;
    bool given[];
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
    bool *given = mine->given;
    for (const gwi_slot *slot = bucket->first; slot; slot = slot->next)
        *given++ = slot->given;
    return offsetof(attendance, given) + (size_t)bucket->count;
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
        const bool *given = theirs->given;
        for (gwi_slot *slot = bucket->first; slot; slot = slot->next, given++) {
            slot->used |= *given;
            bucket->has_holes |= *given != slot->given;
        }
    }
    return GW_OK;
}

static double scale_of(const gw_reducer *reducer) {
    if (reducer->options.divisor == GW_DIVIDE_BY_ONE)
        return 1;
    return 1.0 / (reducer->options.divisor == GW_DIVIDE_BY_ACTIVE ? reducer->active
                                                                  : reducer->group->size);
}

/* Reduces each stretch of used gradients. Those that no rank used are neither sent nor changed. */
static gw_status reduce_stretches(const gwi_bucket *bucket, bool direct) {
    gw_reducer *reducer = bucket->reducer;
    const gwi_arithmetic arithmetic = {bucket->dtype, GW_SUM, scale_of(reducer)};
    const size_t element = gwi_dtype_size(bucket->dtype);
    for (const gwi_slot *slot = bucket->first; slot; slot = slot->next) {
        if (!slot->used)
            continue;
        const size_t first = slot->offset / element;
        while (slot->next && slot->next->used)
            slot = slot->next;
        gwi_slice_evenly(reducer->group, slot->offset / element + slot->own->elements - first,
                         bucket->dtype);
        GWI_TRY(gwi_reduce_slices(reducer->group, arithmetic, direct, reducer->arena->data, first,
                                  NULL));
    }
    return GW_OK;
}

static gw_status run_dense(gwi_collective *collective) {
    const gwi_bucket *bucket = (gwi_bucket *)collective;
    gw_group *group = collective->group;
    bool direct;
    GWI_TRY(gwi_reduce_connect(group, &direct));
    for (const gwi_slot *slot = bucket->first; slot && bucket->has_holes; slot = slot->next)
        if (slot->used && !slot->given)
            memset(slot->own->data, 0, gwi_tensor_bytes(slot->own));
    if (direct && bucket->has_holes)
        GWI_TRY(gwi_fence(group));
    if (group->size > 1)
        GWI_TRY(reduce_stretches(bucket, direct));
    if (direct)
        GWI_TRY(gwi_fence(group));
    for (const gwi_slot *slot = bucket->first; slot; slot = slot->next)
        if (slot->submitted)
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
    return gwi_reduce_sparse(collective->group, parts, 2, scale_of(bucket->reducer),
                             slot->submitted ? slot->submitted : slot->own);
}

gwi_work *gwi_bucket_prepare(gwi_bucket *bucket) {
    static const gwi_algorithm dense = {pack, unpack, run_dense},
                               sparse = {pack, unpack, run_sparse};
    const bool is_dense = bucket->layout == GW_DENSE;
    gwi_collective_init(
        &bucket->collective, bucket->reducer->group, is_dense ? &dense : &sparse,
        is_dense ? "the reducer's bucket" : "the reducer's sparse table", bucket->dtype,
        is_dense ? bucket->bytes / gwi_dtype_size(bucket->dtype) : bucket->first->own->elements);
    return &bucket->collective.work;
}
