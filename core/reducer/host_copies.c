/* The host's copies of the gradients that an offloaded optimizer will read. See gwi_host_copy. */
#include "core/reducer/device.h"

/* Smaller ones are better off sharing a copy with their neighbours, during the step. */
enum { SMALLEST_BYTES = 4 << 10 };

static size_t bytes_of(const gwi_parameter *parameter, gwi_interval range) {
    return (range.end - range.begin) * gwi_dtype_size(parameter->tensor->dtype);
}

/* A tied gradient changes after the window, when it is summed over its stages. */
static gwi_interval wanted_range(const gw_parameters *list, int index) {
    const gwi_parameter *parameter = &list->items[index];
    if (!parameter->offloaders || !parameter->has_bucket || parameter->holders ||
        parameter->gradient_layout != GW_DENSE)
        return (gwi_interval){0};
    const gwi_interval range = parameter->sharders
                                   ? gwi_shard_of(&parameter->shards, list->group->rank)
                                   : (gwi_interval){0, parameter->tensor->elements};
    return bytes_of(parameter, range) < SMALLEST_BYTES ? (gwi_interval){0} : range;
}

static size_t fingerprint_bytes(const gw_reducer *reducer) {
    return gwi_round_up((size_t)reducer->count * sizeof(uint64_t), GWI_CACHE_LINE);
}

/* Memory that the device may yet write to is never freed. */
static void drop_all(gw_reducer *reducer) {
    gwi_host_copies *self = &reducer->device->host_copies;
    const gwi_deadline deadline = gwi_within(reducer->list->group->context->timeout);
    if (!self->pinned)
        return;
    if (gwi_device_drain(reducer->device->device, self->stream, deadline) == GW_OK)
        gwi_pinned_free(self->pinned, deadline);
    self->pinned = NULL;
    for (int i = 0; i < reducer->count; i++) {
        gwi_parameter_drop_host_copy(&reducer->list->items[i]);
        reducer->entries[i].host_copy = (gwi_host_copy){0};
    }
}

static gw_status allocate(gw_reducer *reducer, size_t bytes) {
    static const char purpose[] = "offloaded gradients";
    const gwi_device *device = reducer->device->device;
    gwi_host_copies *self = &reducer->device->host_copies;
    if (!self->stream.handle)
        GWI_TRY(device->ops->stream_create(device->index, &self->stream));
    GWI_TRY(gwi_device_block_grow(&self->fingerprints, device, self->stream,
                                  fingerprint_bytes(reducer), 0, purpose));
    return gwi_pinned_take(device, fingerprint_bytes(reducer) + bytes, purpose, &self->pinned);
}

gw_status gwi_host_copies_arrange(gw_reducer *reducer) {
    const gw_parameters *list = reducer->list;
    size_t bytes = 0;
    bool changed = false;
    for (int i = 0; i < reducer->count; i++) {
        const gwi_interval wanted = wanted_range(list, i),
                           held = reducer->entries[i].host_copy.range;
        changed |= wanted.begin != held.begin || wanted.end != held.end;
        bytes += gwi_round_up(bytes_of(&list->items[i], wanted), GWI_CACHE_LINE);
    }
    if (!changed)
        return GW_OK;
    drop_all(reducer);
    if (!bytes)
        return GW_OK;
    GWI_TRY(allocate(reducer, bytes));
    uint64_t *fingerprints = (uint64_t *)reducer->device->host_copies.pinned->data;
    char *next = reducer->device->host_copies.pinned->data + fingerprint_bytes(reducer);
    for (int i = 0; i < reducer->count; i++) {
        const gwi_interval range = wanted_range(list, i);
        if (range.end)
            reducer->entries[i].host_copy = (gwi_host_copy){next, range, &fingerprints[i]};
        next += gwi_round_up(bytes_of(&list->items[i], range), GWI_CACHE_LINE);
    }
    return GW_OK;
}

static bool is_own_shard(const gwi_bucket_entry *entry, gwi_interval range) {
    const gwi_interval shard = gwi_shard_of(&entry->shards, entry->bucket->reducer->group->rank);
    return shard.begin == range.begin && shard.end == range.end;
}

gw_status gwi_host_copies_fill(const gwi_bucket *bucket, gwi_stream reducing,
                               bool (*chosen)(const gwi_bucket_entry *entry)) {
    const gw_reducer *reducer = bucket->reducer;
    const gwi_host_copies *self = &reducer->device->host_copies;
    const gwi_device_ops *ops = bucket->device->ops;
    if (!self->pinned)
        return GW_OK;
    GWI_TRY(gwi_device_order(bucket->device, reducing, self->stream));
    GWI_EACH_ENTRY (bucket, entry) {
        const gwi_host_copy *copy = &entry->host_copy;
        const bool is_apart = entry->launch.now == GWI_SCATTERED;
        if (!chosen(entry) || !copy->data || (is_apart && !is_own_shard(entry, copy->range)))
            continue;
        const size_t element = gwi_dtype_size(bucket->dtype),
                     bytes = gwi_length(copy->range) * element;
        const char *source =
            is_apart ? entry->launch.shard : entry->buffer->data + copy->range.begin * element;
        uint64_t *fingerprint = (uint64_t *)self->fingerprints.data + (entry - reducer->entries);
        GWI_TRY(ops->copy(self->stream, copy->data, source, bytes));
        if (bucket->is_launched) /* for the second time */
            GWI_TRY(ops->zero(self->stream, fingerprint, sizeof *fingerprint));
        GWI_TRY(ops->fingerprint(self->stream, source, bytes, fingerprint));
    }
    return GW_OK;
}

gw_status gwi_host_copies_join(gw_reducer *reducer, gwi_stream stream, bool ends_window) {
    const gwi_host_copies *self = &reducer->device->host_copies;
    const gwi_device *device = reducer->device->device;
    if (!self->pinned)
        return GW_OK;
    if (ends_window) {
        GWI_TRY(device->ops->copy(self->stream, self->pinned->data, self->fingerprints.data,
                                  fingerprint_bytes(reducer)));
        GWI_TRY(
            device->ops->zero(self->stream, self->fingerprints.data, fingerprint_bytes(reducer)));
    }
    return gwi_device_order(device, self->stream, stream);
}

void gwi_host_copies_free(gw_reducer *reducer) {
    const gwi_device *device = reducer->device->device;
    gwi_host_copies *self = &reducer->device->host_copies;
    drop_all(reducer);
    gwi_device_block_free(&self->fingerprints, device, self->stream);
    gwi_stream_destroy(device, self->stream);
}
