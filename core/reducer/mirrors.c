/* The host's copies of the gradients that an offloaded optimizer will read. See gwi_mirror. */
#include "core/reducer/on_device.h"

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

static gw_status drain(const gw_reducer *reducer, gw_group *group) {
    return gwi_device_drain(reducer->on_device->device, reducer->on_device->mirrors.stream,
                            group ? gwi_group_deadline(group)
                                  : gwi_within(reducer->list->group->context->timeout));
}

/* Memory that the device may yet write to is never freed. */
static void drop_all(gw_reducer *reducer) {
    const gwi_device *device = reducer->on_device->device;
    gwi_mirrors *self = &reducer->on_device->mirrors;
    if (!self->pinned)
        return;
    if (drain(reducer, NULL) == GW_OK)
        device->ops->free_pinned(device->index, self->pinned);
    self->pinned = NULL;
    for (int i = 0; i < reducer->count; i++)
        reducer->list->items[i].mirror = reducer->slots[i].mirror = (gwi_mirror){0};
}

static gw_status allocate(gw_reducer *reducer, size_t bytes) {
    static const char purpose[] = "offloaded gradients";
    const gwi_device *device = reducer->on_device->device;
    gwi_mirrors *self = &reducer->on_device->mirrors;
    if (!self->has_stream)
        GWI_TRY(device->ops->stream_create(device->index, &self->stream));
    self->has_stream = true;
    GWI_TRY(gwi_device_block_grow(&self->fingerprints, device, self->stream,
                                  fingerprint_bytes(reducer), 0, purpose));
    return device->ops->allocate_pinned(device->index, fingerprint_bytes(reducer) + bytes, purpose,
                                        (void **)&self->pinned);
}

gw_status gwi_mirrors_arrange(gw_reducer *reducer) {
    const gw_parameters *list = reducer->list;
    size_t bytes = 0;
    bool changed = false;
    for (int i = 0; i < reducer->count; i++) {
        const gwi_interval wanted = wanted_range(list, i), held = reducer->slots[i].mirror.range;
        changed |= wanted.begin != held.begin || wanted.end != held.end;
        bytes += gwi_round_up(bytes_of(&list->items[i], wanted), GWI_CACHE_LINE);
    }
    if (!changed)
        return GW_OK;
    drop_all(reducer);
    if (!bytes)
        return GW_OK;
    GWI_TRY(allocate(reducer, bytes));
    uint64_t *fingerprints = (uint64_t *)reducer->on_device->mirrors.pinned;
    char *next = reducer->on_device->mirrors.pinned + fingerprint_bytes(reducer);
    for (int i = 0; i < reducer->count; i++) {
        const gwi_interval range = wanted_range(list, i);
        if (range.end)
            reducer->slots[i].mirror = (gwi_mirror){next, range, &fingerprints[i]};
        next += gwi_round_up(bytes_of(&list->items[i], range), GWI_CACHE_LINE);
    }
    return GW_OK;
}

gw_status gwi_mirrors_fill(const gwi_bucket *bucket) {
    const gw_reducer *reducer = bucket->reducer;
    const gwi_mirrors *self = &reducer->on_device->mirrors;
    const gwi_device_ops *ops = bucket->device->ops;
    for (const gwi_slot *slot = bucket->first; slot; slot = slot->next) {
        const gwi_mirror *mirror = &slot->mirror;
        if (!slot->used || !mirror->data)
            continue;
        const size_t element = gwi_dtype_size(bucket->dtype),
                     bytes = (mirror->range.end - mirror->range.begin) * element;
        const char *source = slot->own->data + mirror->range.begin * element;
        GWI_TRY(ops->copy(self->stream, mirror->data, source, bytes));
        GWI_TRY(ops->fingerprint(self->stream, source, bytes,
                                 (uint64_t *)self->fingerprints.data + (slot - reducer->slots)));
    }
    return GW_OK;
}

gw_status gwi_mirrors_settle(gw_reducer *reducer) {
    const gwi_mirrors *self = &reducer->on_device->mirrors;
    const gwi_device_ops *ops = reducer->on_device->device->ops;
    GWI_TRY(
        ops->copy(self->stream, self->pinned, self->fingerprints.data, fingerprint_bytes(reducer)));
    GWI_TRY(ops->zero(self->stream, self->fingerprints.data, fingerprint_bytes(reducer)));
    return drain(reducer, reducer->group);
}

void gwi_mirrors_free(gw_reducer *reducer) {
    const gwi_device *device = reducer->on_device->device;
    gwi_mirrors *self = &reducer->on_device->mirrors;
    drop_all(reducer);
    if (!self->has_stream)
        return;
    gwi_device_block_free(&self->fingerprints, device, self->stream);
    device->ops->stream_destroy(self->stream);
}
