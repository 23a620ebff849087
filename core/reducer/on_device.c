/* Packing gradients on a device, in the caller's stream. */
#include "core/reducer/on_device.h"

#include "core/device/batch.h"

gw_status gwi_on_device_create(gw_reducer *reducer, size_t arena_bytes) {
    gwi_on_device *self = reducer->on_device = gwi_allocate(1, sizeof *self, "a reducer");
    if (!self)
        return GW_ERROR_MEMORY;
    const gwi_device *device = self->device = reducer->list->device;
    const gwi_stream stream = gwi_device_stream(device, GW_STREAM_NONE);
    for (gwi_bucket *bucket = reducer->buckets; bucket < reducer->buckets + reducer->bucket_count;
         bucket++)
        if (bucket->device)
            GWI_TRY(device->ops->event_create(device->index, &bucket->packed));
    GWI_TRY(gwi_device_storage(device, stream, arena_bytes, "gradient buckets", &self->arena));
    GWI_TRY(device->ops->zero(stream, self->arena->data, arena_bytes));
    GWI_TRY(gwi_device_mark(device, stream, &self->tail));
    return gwi_device_await(device, self->tail, gwi_within(reducer->list->group->context->timeout));
}

/* The library's memory is freed in the default stream, which must not overtake the packing. */
static gw_status hold_back_frees(const gwi_on_device *self) {
    return self->device->ops->wait(gwi_default_stream(self->device), self->tail);
}

void gwi_on_device_free(gw_reducer *reducer) {
    gwi_on_device *self = reducer->on_device;
    if (!self)
        return;
    const gwi_device *device = self->device;
    gwi_mirrors_free(reducer);
    if (self->tail) {
        (void)hold_back_frees(self);
        device->ops->event_destroy(self->tail);
    }
    for (int i = 0; i < reducer->count; i++) {
        gwi_device_block_free(&reducer->slots[i].device_indices, device,
                              gwi_default_stream(device));
        gwi_device_block_free(&reducer->slots[i].device_values, device, gwi_default_stream(device));
    }
    for (int i = 0; i < reducer->bucket_count; i++)
        if (reducer->buckets[i].packed)
            device->ops->event_destroy(reducer->buckets[i].packed);
    gwi_run_scratch_free(&self->scratch, device);
    gwi_release(self->arena);
    free(self);
}

static gw_status await_packing(gw_reducer *reducer) {
    return gwi_device_await(reducer->on_device->device, reducer->on_device->tail,
                            gwi_group_deadline(reducer->group));
}

/* The last step may still be reading the buckets, and the default stream is behind every step. */
static gw_status follow_last_step(const gwi_on_device *self) {
    GWI_TRY(hold_back_frees(self));
    return self->device->ops->record(gwi_default_stream(self->device), self->tail);
}

gw_status gwi_on_device_enter(gw_reducer *reducer, gw_stream stream) {
    gwi_on_device *self = reducer->on_device;
    if (!reducer->list->window_open) {
        GWI_TRY(gwi_mirrors_arrange(reducer));
        GWI_TRY(follow_last_step(self));
    }
    self->stream = gwi_device_stream(self->device, stream);
    return stream == GW_STREAM_NONE ? await_packing(reducer)
                                    : self->device->ops->wait(self->stream, self->tail);
}

/* One call's gradients. */
typedef struct {
    gw_reducer *reducer;
    int32_t count;
    const int32_t *indices;
    gw_tensor *const *gradients;
    bool final;
} giving;

static gwi_slot *slot_at(const giving *call, int32_t position) {
    return &call->reducer->slots[gwi_index_at(call->indices, position)];
}

/* Whether a gradient is copied or added to its slot now. */
static bool moves(const giving *call, int32_t position) {
    const gw_tensor *gradient = call->gradients[position];
    if (!gradient || !gradient->device)
        return false;
    return gradient->layout == GW_DENSE ? gradient->data != slot_at(call, position)->own->data
                                        : !call->final;
}

static gw_status make_room(const giving *call) {
    const gwi_on_device *self = call->reducer->on_device;
    for (int32_t position = 0; position < call->count; position++) {
        gwi_slot *slot = slot_at(call, position);
        if (!moves(call, position))
            continue;
        const char *name = call->reducer->list->items[slot - call->reducer->slots].name;
        if (!slot->master && gwi_slot_sums_in_float32(slot, call->gradients[position]))
            GWI_TRY(gwi_device_storage(self->device, self->stream,
                                       slot->own->elements * sizeof(float), name, &slot->master));
        if (slot->bucket->layout == GW_DENSE)
            continue;
        const size_t rows = slot->rows + call->gradients[position]->rows.count,
                     bytes = gwi_slot_row_bytes(slot);
        GWI_TRY(gwi_device_block_grow(&slot->device_indices, self->device, self->stream,
                                      rows * sizeof(int64_t), slot->rows * sizeof(int64_t), name));
        GWI_TRY(gwi_device_block_grow(&slot->device_values, self->device, self->stream,
                                      rows * bytes, slot->rows * bytes, name));
    }
    return GW_OK;
}

static void add_rows(gwi_batch *copies, gwi_slot *slot, gwi_rows rows) {
    const size_t bytes = gwi_slot_row_bytes(slot);
    if (!rows.count)
        return;
    gwi_batch_copy(copies, slot->device_indices.data + slot->rows * sizeof(int64_t), rows.indices,
                   rows.count * sizeof(int64_t));
    if (bytes)
        gwi_batch_copy(copies, slot->device_values.data + slot->rows * bytes, rows.values,
                       rows.count * bytes);
    slot->rows += rows.count;
}

static gw_status add_in_float32(const gwi_on_device *self, gwi_slot *slot,
                                const gw_tensor *gradient) {
    const gwi_accumulation job = gwi_slot_accumulation(slot, gradient);
    if (!slot->has_master)
        GWI_TRY(self->device->ops->zero(self->stream, job.master, job.elements * sizeof(float)));
    slot->has_master = true;
    return gwi_accumulate_on_device(self->device, self->stream, &job);
}

static gw_status pack(const giving *call) {
    gwi_on_device *self = call->reducer->on_device;
    gwi_batch copies, sums;
    gwi_batch_start(&copies, self->device, self->stream);
    gwi_batch_start(&sums, self->device, self->stream);
    bool may_be_freed = false;
    for (int32_t position = 0; position < call->count; position++) {
        gwi_slot *slot = slot_at(call, position);
        if (!moves(call, position))
            continue;
        const gw_tensor *gradient = call->gradients[position];
        may_be_freed |= gradient->storage || gradient->index_storage;
        if (gradient->layout == GW_SPARSE)
            add_rows(&copies, slot, gradient->rows);
        else if (gwi_slot_sums_in_float32(slot, gradient))
            GWI_TRY(add_in_float32(self, slot, gradient));
        else if (slot->given)
            gwi_batch_add(&sums, gradient->dtype, slot->own->data, gradient->data,
                          gradient->elements);
        else
            gwi_batch_copy(&copies, slot->own->data, gradient->data, gwi_tensor_bytes(gradient));
    }
    GWI_TRY(gwi_batch_finish(&copies));
    GWI_TRY(gwi_batch_finish(&sums));
    GWI_TRY(self->device->ops->record(self->stream, self->tail));
    /* A submitted gradient is held until the window ends, but any other may be released next. */
    return may_be_freed && !call->final ? hold_back_frees(self) : GW_OK;
}

gw_status gwi_on_device_take(gw_reducer *reducer, int32_t count, const int32_t *indices,
                             gw_tensor *const *gradients, bool final, gw_stream stream) {
    const giving call = {reducer, gradients ? count : 0, indices, gradients, final};
    gwi_on_device *self = reducer->on_device;
    GWI_TRY(gwi_on_device_enter(reducer, stream));
    gw_status status = make_room(&call);
    if (status != GW_OK) {
        /* The rows of earlier calls may be on their way to larger blocks. */
        (void)self->device->ops->record(self->stream, self->tail);
        return status;
    }
    status = pack(&call);
    /* With no stream to order it by, the caller could not tell when its memory is free again. */
    if (status == GW_OK && stream == GW_STREAM_NONE)
        status = await_packing(reducer);
    return status == GW_OK ? GW_OK : gwi_group_fail(reducer->group, status);
}
