/* Making and copying tensors wherever they lie. */
#include "core/device/device.h"

typedef struct {
    const gwi_device *device;
    void *memory;
    gwi_event *allocated;
} allocation;

/* Memory that was never used is freed at once, perhaps before its own stream has allocated it. */
static void free_allocation(void *user) {
    allocation *held = user;
    const gwi_device_ops *ops = held->device->ops;
    const gwi_flow flow = gwi_device_flow(held->device, 0);
    gwi_error message;
    gwi_error_save(&message, GW_OK);
    if (held->allocated) {
        if (ops->wait(flow, held->allocated) == GW_OK)
            ops->free(flow, held->memory);
        ops->event_destroy(held->allocated);
    }
    (void)gwi_error_raise(&message);
    free(held);
}

static gw_status allocate(allocation *held, gwi_flow flow, size_t bytes, const char *purpose) {
    const gwi_device_ops *ops = held->device->ops;
    GWI_TRY(ops->allocate(flow, bytes, purpose, &held->memory));
    const gw_status status = gwi_device_mark(held->device, flow, &held->allocated);
    if (status != GW_OK)
        ops->free(flow, held->memory);
    return status;
}

gw_status gwi_device_storage(const gwi_device *device, gwi_flow flow, size_t bytes,
                             const char *purpose, gwi_storage **storage) {
    allocation *held = gwi_allocate(1, sizeof *held, purpose);
    if (!held)
        return GW_ERROR_MEMORY;
    held->device = device;
    gw_status status = allocate(held, flow, bytes, purpose);
    if (status == GW_OK)
        status = gwi_storage_adopt(free_allocation, held, storage);
    if (status == GW_OK)
        (*storage)->data = held->memory;
    else
        free_allocation(held);
    return status;
}

static gw_status fill_with_zeros(gw_tensor *tensor) {
    const gwi_device *device = tensor->device;
    const size_t bytes = gwi_tensor_bytes(tensor);
    GWI_TRY(gwi_device_storage(device, device->own_flow, bytes, "a tensor", &tensor->storage));
    tensor->data = tensor->storage->data;
    GWI_TRY(device->ops->zero(device->own_flow, tensor->data, bytes));
    return gwi_device_drain(device, device->own_flow, NULL, device->timeout);
}

gw_status gwi_tensor_create_on(const gwi_device *device, gw_layout layout, gw_dtype dtype,
                               int dimensions, const int64_t *shape, gw_tensor **tensor) {
    if (!device && layout == GW_DENSE)
        return gwi_tensor_create(NULL, dtype, dimensions, shape, tensor);
    gw_tensor *made;
    GWI_TRY(gwi_tensor_create_bare(dtype, layout, dimensions, shape, NULL, &made));
    made->device = device;
    return gwi_tensor_keep_if_ok(layout == GW_DENSE ? fill_with_zeros(made) : GW_OK, made, tensor);
}

gw_status gwi_tensor_wrap(void *data, gw_dtype dtype, int dimensions, const int64_t *shape,
                          const int64_t *strides, const gw_wrap_options *options,
                          gw_tensor **tensor) {
    const gwi_device *device;
    GWI_TRY(gwi_device_resolve(options->device, options->device_index, &device));
    gw_tensor *made;
    GWI_TRY(gwi_tensor_create_bare(dtype, GW_DENSE, dimensions, shape, strides, &made));
    made->device = device;
    made->data = data;
    made->read_only = options->read_only != 0;
    gw_status status = gwi_address_check_on(device, data, dtype, made->elements, "data");
    /* Last, since a refused call must not run the deleter. */
    if (status == GW_OK && options->deleter)
        status = gwi_storage_adopt(options->deleter, options->deleter_user, &made->storage);
    return gwi_tensor_keep_if_ok(status, made, tensor);
}

static gw_status copy_between_devices(const gw_tensor *source, gw_tensor *target, gwi_flow flow) {
    const gwi_device *device = target->device;
    const size_t bytes = gwi_tensor_bytes(source);
    const uintptr_t from = (uintptr_t)source->data, to = (uintptr_t)target->data;
    if (from != to && GWI_MAX(from, to) - GWI_MIN(from, to) < bytes)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "source and target overlap on GPU %d", device->index);
    if (source->device != device)
        GWI_TRY(device->ops->copy_across(flow, target->data, source->device->index, source->data,
                                         bytes));
    else if (from != to)
        GWI_TRY(device->ops->copy(flow, target->data, source->data, bytes));
    return gwi_device_drain(device, flow, NULL, device->timeout);
}

gw_status gwi_tensor_copy(const gw_tensor *source, gw_tensor *target, gw_stream stream) {
    GWI_TRY(gwi_tensor_require_writable(target, "target"));
    if (source->layout != GW_DENSE || target->layout != GW_DENSE ||
        source->dtype != target->dtype || !gwi_tensor_same_shape(source, target) ||
        !gwi_tensor_same_strides(source, target) || !gwi_tensor_is_compact(source))
        return GWI_FAIL(
            GW_ERROR_ARGUMENT,
            "source is %s and target is %s, but they must be dense, alike and without gaps",
            gwi_tensor_text(source).data, gwi_tensor_text(target).data);
    const size_t bytes = gwi_tensor_bytes(source);
    const gwi_device *device = target->device ? target->device : source->device;
    if (!bytes)
        return GW_OK;
    if (!device) {
        memmove(target->data, source->data, bytes);
        return GW_OK;
    }
    const gwi_flow flow = gwi_device_flow(device, stream);
    if (!target->device)
        return gwi_device_download(device, flow, target->data, source->data, bytes);
    if (!source->device)
        return gwi_device_upload(device, flow, target->data, source->data, bytes);
    return copy_between_devices(source, target, flow);
}
