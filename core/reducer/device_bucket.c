/* Reducing one bucket on a device, in the comm's stream. */
#include "core/device/batch.h"
#include "core/reducer/on_device.h"

static gw_status sum_over_ranks(const gwi_bucket *bucket, gwi_device_comm *comm) {
    gw_reducer *reducer = bucket->reducer;
    const gwi_arithmetic arithmetic = {bucket->dtype, GW_SUM, gwi_reducer_scale(reducer)};
    gwi_bucket_open_runs(bucket);
    GWI_TRY(gwi_runs_reduce_scatter(comm, reducer->group, bucket->device, reducer->runs,
                                    &reducer->on_device->scratch, arithmetic));
    for (gwi_stretch stretch = {.rest = bucket->first}; gwi_stretch_next(&stretch);)
        if (stretch.elements)
            GWI_TRY(gwi_comm_all_reduce(comm, arithmetic,
                                        reducer->on_device->arena->data + stretch.offset,
                                        stretch.elements));
    return GW_OK;
}

static gw_status reduce_dense(const gwi_bucket *bucket, gwi_device_comm *comm) {
    gwi_batch batch;
    gwi_batch_start(&batch, bucket->device, gwi_comm_stream(comm));
    for (const gwi_slot *slot = bucket->first; slot; slot = slot->next)
        if (slot->used && !slot->given)
            gwi_batch_copy(&batch, slot->own->data, NULL, gwi_tensor_bytes(slot->own));
    GWI_TRY(gwi_batch_finish(&batch));
    if (bucket->reducer->group->size > 1)
        GWI_TRY(sum_over_ranks(bucket, comm));
    for (const gwi_slot *slot = bucket->first; slot; slot = slot->next)
        if (slot->submitted && !slot->sharded)
            gwi_batch_copy(&batch, slot->submitted->data, slot->own->data,
                           gwi_tensor_bytes(slot->own));
    GWI_TRY(gwi_batch_finish(&batch));
    GWI_TRY(gwi_comm_finish(comm));
    return gwi_mirrors_fill(bucket);
}

/* Only here are the indices read, so a bad one fails the window and not the call that gave it. */
static gw_status reduce_sparse(const gwi_bucket *bucket, gwi_device_comm *comm) {
    const gwi_slot *slot = bucket->first;
    const gwi_rows parts[] = {
        {slot->rows, (const int64_t *)slot->device_indices.data, slot->device_values.data},
        slot->submitted ? slot->submitted->rows : (gwi_rows){0}};
    const gw_reducer *reducer = bucket->reducer;
    return gwi_comm_sparse_of(comm, reducer->list->items[slot - reducer->slots].name, parts, 2,
                              gwi_reducer_scale(reducer),
                              slot->submitted ? slot->submitted : slot->own);
}

gw_status gwi_bucket_run_on_device(gwi_collective *collective) {
    const gwi_bucket *bucket = (gwi_bucket *)collective;
    bool any_used = false;
    for (const gwi_slot *slot = bucket->first; slot; slot = slot->next)
        any_used |= slot->used;
    if (!any_used)
        return GW_OK;
    gwi_device_comm *comm;
    GWI_TRY(gwi_comm_of(collective->group, bucket->device, &comm));
    GWI_TRY(bucket->device->ops->wait(gwi_comm_stream(comm), bucket->packed));
    return bucket->layout == GW_DENSE ? gwi_comm_outcome(comm, reduce_dense(bucket, comm))
                                      : reduce_sparse(bucket, comm);
}
