/* The memory of a new group's state, on the host and on a device. */
#include "core/optimizer/optimizer.h"

enum { DEVICE_LINE = 128 };

typedef struct {
    gw_optimizer *optimizer;
    const gwi_rule_group *group;
    int32_t count;
    const int32_t *indices;
} new_group;

static size_t wide_bytes(const gw_tensor *weights, size_t elements) {
    return gwi_round_up(elements * gwi_dtype_size(gwi_dtype_widened(weights->dtype)),
                        weights->device ? DEVICE_LINE : GWI_CACHE_LINE);
}

/* Adds the bytes of those on `device` to `plane` and `masters`, and points them into `memory`. */
static gw_status lay_out(const new_group *members, const gwi_device *device, char *memory,
                         size_t stride, size_t *plane, size_t *masters) {
    const int arrays = members->group->arrays;
    for (int32_t position = 0; position < members->count; position++) {
        const int32_t index = gwi_index_at(members->indices, position);
        const gwi_parameter *parameter = &members->optimizer->list->items[index];
        const gw_tensor *weights = parameter->tensor;
        gwi_trained *trained = &members->optimizer->trained[index];
        if (trained->device != device)
            continue;
        const size_t elements = gwi_length(trained->slice), most = SIZE_MAX / 16;
        if (elements > most || *plane + *masters + wide_bytes(weights, elements) > most)
            return GWI_FAIL(GW_ERROR_MEMORY,
                            "the optimizer state of parameter \"%s\" is too large to address",
                            parameter->name);
        if (trained->is_packed) {
            trained->packed = memory ? memory + (size_t)arrays * stride + *masters : NULL;
            *masters += gwi_round_up(gwi_packed_bytes(elements, trained->row_width,
                                                      gwi_state_planes(members->group, weights)),
                                     DEVICE_LINE);
            continue;
        }
        for (int array = 0; memory && array < arrays; array++)
            trained->state[array] = memory + (size_t)array * stride + *plane;
        *plane += wide_bytes(weights, elements / gwi_state_span(members->group, trained));
        if (gwi_dtype_widened(weights->dtype) == weights->dtype)
            continue;
        trained->master = memory ? memory + (size_t)arrays * stride + *masters : NULL;
        *masters += wide_bytes(weights, elements);
    }
    return GW_OK;
}

/*
 * One block holds a group's state, so that small tensors get huge pages too. It has a plane for
 * each array and one for masters and packed state, each at another offset within a page.
 */
static gw_status allocate_state(const new_group *members, const gwi_device *device,
                                gwi_storage **storage) {
    static const char purpose[] = "optimizer state";
    size_t plane = 0, masters = 0;
    GWI_TRY(lay_out(members, device, NULL, 0, &plane, &masters));
    if (plane >= GWI_PAGE)
        plane = gwi_round_up(plane, GWI_PAGE) + (device ? 0 : 17 * (size_t)GWI_CACHE_LINE);
    const size_t bytes = (size_t)members->group->arrays * plane + masters;
    GWI_TRY(gwi_storage_create(device, bytes, purpose, storage));
    return lay_out(members, device, (*storage)->data, plane, &(size_t){0}, &(size_t){0});
}

/* A device gets the first sum from the host, and copies that to the rest. */
static gw_status start_sums(const new_group *members, int32_t index) {
    const gwi_trained *trained = &members->optimizer->trained[index];
    const double wide = members->group->rule.initial_accumulator;
    const float narrow = (float)wide;
    const bool is_wide = members->optimizer->list->items[index].tensor->dtype == GW_FLOAT64;
    const void *value = is_wide ? (const void *)&wide : &narrow;
    const size_t size = is_wide ? sizeof wide : sizeof narrow,
                 count = gwi_length(trained->slice) / gwi_state_span(members->group, trained);
    char *sums = trained->state[0];
    const gwi_device *device = trained->device;
    if (wide == 0 || !count)
        return GW_OK;
    if (!device) {
        for (size_t i = 0; i < count; i++)
            memcpy(sums + i * size, value, size);
        return GW_OK;
    }
    GWI_TRY(gwi_device_upload(device, device->own_stream, sums, value, size));
    return device->ops->gather(device->own_stream,
                               &(gwi_gather_job){size, 1, &(int64_t){(int64_t)count - 1},
                                                 &(int64_t){0}, sums, sums + size});
}

gw_status gwi_state_create(gw_optimizer *optimizer, gwi_rule_group *group, int32_t count,
                           const int32_t *indices) {
    const new_group members = {optimizer, group, count, indices};
    const gwi_device *device = optimizer->options.offload ? NULL : optimizer->list->device;
    gw_status status = allocate_state(&members, NULL, &group->storage);
    if (status == GW_OK && device)
        status = allocate_state(&members, device, &group->device_storage);
    for (int32_t position = 0; position < count && status == GW_OK; position++)
        status = start_sums(&members, gwi_index_at(indices, position));
    if (device)
        GWI_TRY(gwi_device_drain(device, device->own_stream, gwi_device_deadline(device)));
    return status;
}
