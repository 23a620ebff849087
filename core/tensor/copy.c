/* Copying tensors within and between the host and devices. */
#include "core/tensor/tensor.h"

static gw_status copy_between_devices(const gw_tensor *source, gw_tensor *target,
                                      gwi_stream stream) {
    const gwi_device *device = target->device;
    const size_t bytes = gwi_tensor_bytes(source);
    const uintptr_t from = (uintptr_t)source->data, to = (uintptr_t)target->data;
    if (from != to && GWI_MAX(from, to) - GWI_MIN(from, to) < bytes)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "source and target overlap on GPU %d", device->index);
    if (source->device != device)
        GWI_TRY(device->ops->copy_across(stream, target->data, source->device->index, source->data,
                                         bytes));
    else if (from != to)
        GWI_TRY(device->ops->copy(stream, target->data, source->data, bytes));
    return gwi_device_drain(device, stream, gwi_device_deadline(device));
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
    const gwi_stream on_device = gwi_device_stream(device, stream);
    if (!target->device)
        return gwi_device_download(device, on_device, target->data, source->data, bytes);
    if (!source->device)
        return gwi_device_upload(device, on_device, target->data, source->data, bytes);
    return copy_between_devices(source, target, on_device);
}
