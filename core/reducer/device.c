#include "core/reducer/device.h"

gw_status gwi_reducer_device_create(gw_reducer *reducer, size_t arena_bytes) {
    gwi_reducer_device *self = reducer->device = gwi_allocate(1, sizeof *self, "a reducer");
    if (!self)
        return GW_ERROR_MEMORY;
    const gwi_device *device = self->device = reducer->list->device;
    for (gwi_bucket *bucket = reducer->buckets; bucket < reducer->buckets + reducer->bucket_count;
         bucket++)
        if (bucket->device)
            GWI_TRY(device->ops->event_create(device->index, &bucket->packed));
    GWI_TRY(gwi_storage_create(device, arena_bytes, "gradient buckets", &self->arena));
    return gwi_device_mark(device, device->own_stream, &self->tail);
}

/* The library's memory is freed in the default stream, which must not overtake the packing. */
static gw_status hold_back_frees(const gwi_reducer_device *self) {
    return self->device->ops->wait(gwi_default_stream(self->device), self->tail);
}

void gwi_reducer_device_free(gw_reducer *reducer) {
    gwi_reducer_device *self = reducer->device;
    if (!self)
        return;
    const gwi_device *device = self->device;
    const gwi_stream stream = gwi_default_stream(device);
    /* First, since this waits for the reductions that are still queued. */
    gwi_release(self->group);
    gwi_host_copies_free(reducer);
    for (int i = 0; i < reducer->count; i++)
        gwi_device_block_free(&reducer->entries[i].launch.saved, device, stream);
    gwi_device_block_free(&self->shards, device, stream);
    gwi_block_free(&self->operands);
    gwi_block_free(&self->votes);
    if (self->tail)
        (void)hold_back_frees(self);
    gwi_event_destroy(device, &self->tail);
    for (int i = 0; i < reducer->bucket_count; i++)
        gwi_event_destroy(device, &reducer->buckets[i].packed);
    gwi_release(self->arena);
    free(self);
}

static gw_status await_packing(gw_reducer *reducer) {
    return gwi_device_await(reducer->device->device, reducer->device->tail,
                            gwi_group_deadline(reducer->group));
}

/* The last step may still be reading the buckets, and the default stream is behind every step. */
static gw_status follow_last_step(const gwi_reducer_device *self) {
    GWI_TRY(hold_back_frees(self));
    return self->device->ops->record(gwi_default_stream(self->device), self->tail);
}

gw_status gwi_reducer_device_enter(gw_reducer *reducer, gw_stream stream) {
    gwi_reducer_device *self = reducer->device;
    if (!self)
        return GW_OK;
    if (!reducer->list->window_open) {
        GWI_TRY(gwi_host_copies_arrange(reducer));
        GWI_TRY(follow_last_step(self));
    }
    self->stream = gwi_device_stream(self->device, stream);
    return stream == GW_STREAM_NONE ? await_packing(reducer)
                                    : self->device->ops->wait(self->stream, self->tail);
}

gw_status gwi_reducer_device_leave(gw_reducer *reducer, gw_stream stream, bool may_be_freed) {
    const gwi_reducer_device *self = reducer->device;
    if (!self)
        return GW_OK;
    GWI_TRY(self->device->ops->record(self->stream, self->tail));
    if (may_be_freed)
        GWI_TRY(hold_back_frees(self));
    /* With no stream to order it by, the caller could not tell when its memory is free again. */
    return stream == GW_STREAM_NONE ? await_packing(reducer) : GW_OK;
}

gw_status gwi_reducer_device_end(gw_reducer *reducer, gwi_completion *completion) {
    const gwi_reducer_device *self = reducer->device;
    if (!self || !self->group)
        return GW_OK;
    gwi_stream stream;
    GWI_TRY(hold_back_frees(self));
    GWI_TRY(gwi_ops_begin(self->group, self->device, self->tail, &stream));
    GWI_TRY(gwi_host_copies_join(reducer, stream, true));
    /* The next window's packing overwrites what these read. */
    GWI_TRY(self->device->ops->record(stream, self->tail));
    gwi_parameters_note_reduction(reducer->list, self->group);
    completion->holder_waits = true;
    return gwi_ops_completion(self->group, completion);
}
