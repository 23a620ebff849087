/* Tensors to and from DLPack. */
#include "core/tensor/dlpack.h"

#include "core/tensor/tensor.h"

static uint8_t code_of(gw_dtype dtype) {
    if (gwi_dtype_is_float(dtype))
        return dtype == GW_BFLOAT16 ? DL_BFLOAT : DL_FLOAT;
    return dtype == GW_BOOL ? DL_BOOL : dtype >= GW_UINT8 ? DL_UINT : DL_INT;
}

static gw_status check_kind(gw_dlpack kind) {
    if (kind == GW_DLPACK_LEGACY || kind == GW_DLPACK_VERSIONED)
        return GW_OK;
    return GWI_FAIL(GW_ERROR_ARGUMENT, "DLPack kind %d does not exist", kind);
}

static void delete_legacy(void *managed) {
    dl_legacy *legacy = managed;
    if (legacy->deleter)
        legacy->deleter(legacy);
}

static void delete_versioned(void *managed) {
    dl_versioned *versioned = managed;
    if (versioned->deleter)
        versioned->deleter(versioned);
}

static gw_status import(const dl_tensor *source, gw_wrap_options options, gw_tensor **tensor) {
    gw_dtype dtype = GW_FLOAT64;
    while (dtype <= GW_BOOL &&
           (code_of(dtype) != source->code || 8 * gwi_dtype_size(dtype) != source->bits))
        dtype++;
    if (dtype > GW_BOOL || source->lanes != 1)
        return GWI_FAIL(GW_ERROR_UNSUPPORTED,
                        "the DLPack type with code %d, %d bits and %d lanes is not supported",
                        source->code, source->bits, source->lanes);
    if (source->ndim > 0 && !source->shape)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "the DLPack tensor's shape is null");
    options.device = source->device_type == DL_CUDA_HOST ? GW_DEVICE_CPU : source->device_type;
    options.device_index = source->device_id;
    char *data = source->data ? (char *)source->data + source->byte_offset : NULL;
    return gwi_tensor_wrap(data, dtype, source->ndim, source->shape, source->strides, &options,
                           tensor);
}

gw_status gwi_tensor_from_dlpack(void *managed, gw_dlpack kind, gw_tensor **tensor) {
    GWI_TRY(check_kind(kind));
    gw_wrap_options options = {.deleter = delete_legacy, .deleter_user = managed};
    if (kind == GW_DLPACK_LEGACY)
        return import(&((dl_legacy *)managed)->tensor, options, tensor);
    const dl_versioned *versioned = managed;
    if (versioned->major != 1)
        return GWI_FAIL(GW_ERROR_UNSUPPORTED, "DLPack version %u.%u is not supported, only 1.x",
                        versioned->major, versioned->minor);
    options.deleter = delete_versioned;
    options.read_only = (versioned->flags & DL_READ_ONLY) != 0;
    return import(&versioned->tensor, options, tensor);
}

static void release_legacy(dl_legacy *self) {
    gwi_release(self->manager);
    free(self);
}

static void release_versioned(dl_versioned *self) {
    gwi_release(self->manager);
    free(self);
}

gw_status gwi_tensor_to_dlpack(gw_tensor *tensor, gw_dlpack kind, void **managed) {
    GWI_TRY(check_kind(kind));
    if (tensor->layout != GW_DENSE)
        return GWI_FAIL(GW_ERROR_UNSUPPORTED,
                        "DLPack has no sparse tensors: export the views from gw_tensor_get_rows()");
    if (tensor->read_only && kind == GW_DLPACK_LEGACY)
        return GWI_FAIL(GW_ERROR_UNSUPPORTED,
                        "tensor is read-only, which only versioned DLPack can say");
    void *made =
        gwi_allocate(1, GWI_MAX(sizeof(dl_legacy), sizeof(dl_versioned)), "a DLPack export");
    if (!made)
        return GW_ERROR_MEMORY;
    const dl_tensor view = {tensor->data,
                            gwi_device_kind(tensor->device),
                            gwi_device_index(tensor->device),
                            tensor->dimensions,
                            code_of(tensor->dtype),
                            (uint8_t)(8 * gwi_dtype_size(tensor->dtype)),
                            1,
                            tensor->shape,
                            tensor->strides,
                            0};
    if (kind == GW_DLPACK_LEGACY)
        *(dl_legacy *)made = (dl_legacy){view, gwi_retain(tensor), release_legacy};
    else
        *(dl_versioned *)made = (dl_versioned){
            1,   0, gwi_retain(tensor), release_versioned, tensor->read_only ? DL_READ_ONLY : 0,
            view};
    *managed = made;
    return GW_OK;
}
