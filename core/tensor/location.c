/* Checks of where memory lies. */
#include "core/tensor/tensor.h"

static gwi_text place_text(const gwi_device *device) {
    gwi_text text = {0};
    if (device)
        gwi_text_add(&text, "GPU %d", device->index);
    else
        gwi_text_add(&text, "the host");
    return text;
}

gw_status gwi_tensor_require_on(const gw_tensor *tensor, const gwi_device *device,
                                const char *name) {
    if (tensor->device == device)
        return GW_OK;
    return GWI_FAIL(GW_ERROR_ARGUMENT, "%s is on %s, but must be on %s", name,
                    place_text(tensor->device).data, place_text(device).data);
}

gw_status gwi_address_check(const gwi_device *device, const void *address, gw_dtype dtype,
                            size_t elements, const char *name) {
    if (!address && elements)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "%s is null, but has %zu elements", name, elements);
    if ((uintptr_t)address % gwi_dtype_size(dtype) && elements)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "%s is at %p, which is not aligned for %s", name,
                        address, gwi_dtype_name(dtype));
    if (!device || !elements)
        return GW_OK;
    int found;
    GWI_TRY(device->ops->locate(device->index, address, &found));
    if (found == device->index)
        return GW_OK;
    return GWI_FAIL(GW_ERROR_ARGUMENT, "%s is at %p, which is not in the memory of GPU %d", name,
                    address, device->index);
}
