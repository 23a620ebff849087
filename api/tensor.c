#include "api/arguments.h"

#include "core/device/device.h"
#include "core/reducer/accumulate.h"
#include "core/runtime/context.h"

static const gw_wrap_options defaults = {.device = GW_DEVICE_CPU};

gw_status gw_tensor_create(gw_dtype dtype, int32_t dimensions, const int64_t *shape,
                           gw_tensor **tensor) {
    GWI_REQUIRE_ARRAY(shape, dimensions);
    GWI_REQUIRE(tensor);
    return gwi_tensor_create(NULL, GW_DENSE, dtype, dimensions, shape, tensor);
}

gw_status gw_tensor_create_shared(gw_context *context, gw_dtype dtype, int32_t dimensions,
                                  const int64_t *shape, gw_tensor **tensor) {
    GWI_REQUIRE_HANDLE(context, context);
    GWI_REQUIRE_ARRAY(shape, dimensions);
    GWI_REQUIRE(tensor);
    return gwi_tensor_create_shared(context, dtype, dimensions, shape, tensor);
}

gw_status gw_tensor_create_sparse(gw_dtype dtype, int32_t dimensions, const int64_t *shape,
                                  gw_tensor **tensor) {
    GWI_REQUIRE_ARRAY(shape, dimensions);
    GWI_REQUIRE(tensor);
    return gwi_tensor_create_bare(dtype, GW_SPARSE, dimensions, shape, NULL, tensor);
}

gw_status gw_tensor_create_on(gw_device device, int32_t device_index, gw_layout layout,
                              gw_dtype dtype, int32_t dimensions, const int64_t *shape,
                              gw_tensor **tensor) {
    GWI_REQUIRE_ARRAY(shape, dimensions);
    GWI_REQUIRE(tensor);
    if (layout != GW_DENSE && layout != GW_SPARSE)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "layout %d does not exist", layout);
    if (device != GW_DEVICE_CPU && device != GW_DEVICE_CUDA)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "device %d does not exist", device);
    const gwi_device *place;
    GWI_TRY(gwi_device_resolve(device, device_index, &place));
    return gwi_tensor_create(place, layout, dtype, dimensions, shape, tensor);
}

gw_status gw_tensor_copy(gw_tensor *source, gw_tensor *target, gw_stream stream) {
    GWI_REQUIRE_HANDLE(source, tensor);
    GWI_REQUIRE_HANDLE(target, tensor);
    return gwi_tensor_copy(source, target, stream);
}

gw_status gw_tensor_accumulate(gw_context *context, gw_tensor *term, gw_tensor *sum,
                               gw_tensor *master, gw_stream stream) {
    GWI_REQUIRE_HANDLE(context, context);
    GWI_REQUIRE_HANDLE(term, tensor);
    GWI_REQUIRE_HANDLE(sum, tensor);
    GWI_REQUIRE_HANDLE(master, tensor);
    return gwi_tensor_accumulate(context, term, sum, master, stream);
}

gw_status gw_wrap_options_init(gw_wrap_options *options, uint64_t size) {
    return GWI_WRITE_STRUCT(options, size, &defaults, deleter_user);
}

gw_status gw_tensor_wrap(void *data, gw_dtype dtype, int32_t dimensions, const int64_t *shape,
                         const int64_t *strides, const gw_wrap_options *options,
                         gw_tensor **tensor) {
    GWI_REQUIRE_ARRAY(shape, dimensions);
    GWI_REQUIRE(tensor);
    gw_wrap_options known = defaults;
    GWI_TRY(GWI_READ_STRUCT(options, &known, deleter_user));
    return gwi_tensor_wrap(data, dtype, dimensions, shape, strides, &known, tensor);
}

gw_status gw_tensor_wrap_rows(gw_tensor *tensor, int64_t rows, const int64_t *indices,
                              const void *values) {
    GWI_REQUIRE_HANDLE(tensor, tensor);
    GWI_REQUIRE_ARRAY(indices, rows);
    return gwi_tensor_wrap_rows(tensor, (gwi_rows){(size_t)rows, indices, values}, NULL, NULL);
}

gw_status gw_tensor_set_rows(gw_tensor *tensor, gw_tensor *indices, gw_tensor *values) {
    GWI_REQUIRE_HANDLE(tensor, tensor);
    GWI_REQUIRE_HANDLE(indices, tensor);
    GWI_REQUIRE_HANDLE(values, tensor);
    return gwi_tensor_set_rows(tensor, indices, values);
}

gw_status gw_tensor_get_rows(gw_tensor *tensor, gw_tensor **indices, gw_tensor **values) {
    GWI_REQUIRE_HANDLE(tensor, tensor);
    GWI_REQUIRE(indices);
    GWI_REQUIRE(values);
    return gwi_tensor_get_rows(tensor, indices, values);
}

gw_status gw_tensor_describe(const gw_tensor *tensor, gw_tensor_info *info) {
    GWI_REQUIRE_HANDLE(tensor, tensor);
    GWI_REQUIRE(info);
    gw_tensor_info known = {
        .dtype = tensor->dtype,
        .layout = tensor->layout,
        .device = gwi_device_kind(tensor->device),
        .device_index = gwi_device_index(tensor->device),
        .dimensions = tensor->dimensions,
        .read_only = tensor->read_only,
        .shape = tensor->shape,
        .strides = tensor->strides,
        .elements = (int64_t)tensor->elements,
        .data = tensor->layout == GW_DENSE ? tensor->data : (void *)tensor->rows.values,
        .rows = (int64_t)tensor->rows.count,
        .indices = tensor->rows.indices,
    };
    return GWI_WRITE_STRUCT(info, info->size, &known, indices);
}

gw_status gw_tensor_from_dlpack(void *managed, gw_dlpack kind, gw_tensor **tensor) {
    GWI_REQUIRE(managed);
    GWI_REQUIRE(tensor);
    return gwi_tensor_from_dlpack(managed, kind, tensor);
}

gw_status gw_tensor_to_dlpack(gw_tensor *tensor, gw_dlpack kind, void **managed) {
    GWI_REQUIRE_HANDLE(tensor, tensor);
    GWI_REQUIRE(managed);
    return gwi_tensor_to_dlpack(tensor, kind, managed);
}
