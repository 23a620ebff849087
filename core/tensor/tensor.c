#include "core/tensor/tensor.h"

#include <string.h>

static void destroy(gwi_object *object) {
    gw_tensor *tensor = (gw_tensor *)object;
    gwi_release(tensor->storage);
    gwi_release(tensor->index_storage);
    free(tensor);
}

const gwi_kind gwi_tensor_kind = {"tensor", destroy};

/* Leaves room to add sizes and to widen 16-bit values without checking again. */
static const int64_t LARGEST_BYTES = INT64_MAX / 8;

gw_status gwi_geometry_check(gw_dtype dtype, int dimensions, const int64_t *shape,
                             const int64_t *strides) {
    if (!gwi_dtype_is_valid(dtype))
        return GWI_FAIL(GW_ERROR_ARGUMENT, "dtype %d does not exist", dtype);
    if (dimensions < 0 || dimensions > GW_MAX_DIMENSIONS)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "a tensor has 0 to %d dimensions, not %d",
                        GW_MAX_DIMENSIONS, dimensions);
    const int64_t limit = LARGEST_BYTES >> __builtin_ctzl(gwi_dtype_size(dtype));
    int64_t elements = 1, reach;
    for (int i = 0; i < dimensions; i++) {
        if (shape[i] < 0)
            return GWI_FAIL(GW_ERROR_ARGUMENT, "shape %s has a negative extent",
                            gwi_text_numbers(dimensions, shape).data);
        if (__builtin_mul_overflow(elements, GWI_MAX(shape[i], 1), &elements) || elements > limit)
            return GWI_FAIL(GW_ERROR_ARGUMENT, "shape %s is too large: its size overflows",
                            gwi_text_numbers(dimensions, shape).data);
        if (strides && shape[i] > 1 &&
            (__builtin_mul_overflow(strides[i], shape[i], &reach) || reach > limit ||
             reach < -limit))
            return GWI_FAIL(GW_ERROR_ARGUMENT, "strides %s are too large: an offset overflows",
                            gwi_text_numbers(dimensions, strides).data);
    }
    return GW_OK;
}

gw_status gwi_tensor_create_bare(gw_dtype dtype, gw_layout layout, int dimensions,
                                 const int64_t *shape, const int64_t *strides, gw_tensor **tensor) {
    GWI_TRY(gwi_geometry_check(dtype, dimensions, shape, strides));
    if (layout == GW_SPARSE && dimensions == 0)
        return GWI_FAIL(GW_ERROR_ARGUMENT,
                        "the shape of a sparse tensor needs at least one dimension");
    gw_tensor *made = gwi_object_create(&gwi_tensor_kind, sizeof *made);
    if (!made)
        return GW_ERROR_MEMORY;
    made->dtype = dtype;
    made->layout = layout;
    made->dimensions = dimensions;
    made->elements = 1;
    for (int i = dimensions - 1; i >= 0; i--) {
        made->shape[i] = shape[i];
        made->strides[i] = strides ? strides[i] : (int64_t)made->elements;
        made->elements *= (size_t)shape[i];
    }
    *tensor = made;
    return GW_OK;
}

gw_status gwi_tensor_create(const gwi_device *device, gw_layout layout, gw_dtype dtype,
                            int dimensions, const int64_t *shape, gw_tensor **tensor) {
    gw_tensor *made;
    GWI_TRY(gwi_tensor_create_bare(dtype, layout, dimensions, shape, NULL, &made));
    made->device = device;
    const gw_status status = layout == GW_DENSE ? gwi_storage_create(device, gwi_tensor_bytes(made),
                                                                     "a tensor", &made->storage)
                                                : GW_OK;
    made->data = made->storage ? made->storage->data : NULL;
    return GWI_KEEP_IF_OK(status, made, tensor);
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
    gw_status status = gwi_address_check(device, data, dtype, made->elements, "data");
    /* Last, since a refused call must not run the deleter. */
    if (status == GW_OK && options->deleter)
        status = gwi_storage_adopt(options->deleter, options->deleter_user, &made->storage);
    return GWI_KEEP_IF_OK(status, made, tensor);
}

gw_status gwi_tensor_view_like(const gw_tensor *model, gw_dtype dtype, void *data,
                               gwi_storage *storage, gw_tensor **view) {
    GWI_TRY(gwi_tensor_create_bare(dtype, GW_DENSE, model->dimensions, model->shape, model->strides,
                                   view));
    (*view)->device = model->device;
    (*view)->data = data;
    (*view)->storage = gwi_retain(storage);
    return GW_OK;
}

size_t gwi_tensor_row_width(const gw_tensor *tensor) {
    size_t width = 1;
    for (int i = 1; i < tensor->dimensions; i++)
        width *= (size_t)tensor->shape[i];
    return width;
}

/* The stride of a dimension of size 1 means nothing, and frameworks leave any value in it. */
bool gwi_tensor_is_contiguous(const gw_tensor *tensor) {
    int64_t expected = 1;
    for (int i = tensor->dimensions - 1; i >= 0 && tensor->elements; i--) {
        if (tensor->shape[i] > 1 && tensor->strides[i] != expected)
            return false;
        expected *= tensor->shape[i];
    }
    return true;
}

bool gwi_tensor_is_compact(const gw_tensor *tensor) {
    for (int64_t covered = 1; covered < (int64_t)tensor->elements;) {
        int i = 0;
        while (i < tensor->dimensions && (tensor->shape[i] == 1 || tensor->strides[i] != covered))
            i++;
        if (i == tensor->dimensions)
            return false;
        covered *= tensor->shape[i];
    }
    return true;
}

bool gwi_tensor_same_shape(const gw_tensor *a, const gw_tensor *b) {
    return a->dimensions == b->dimensions &&
           memcmp(a->shape, b->shape, (size_t)a->dimensions * sizeof *a->shape) == 0;
}

bool gwi_tensor_same_strides(const gw_tensor *a, const gw_tensor *b) {
    for (int i = 0; i < a->dimensions && a->elements; i++)
        if (a->shape[i] > 1 && a->strides[i] != b->strides[i])
            return false;
    return true;
}

gwi_text gwi_tensor_text(const gw_tensor *tensor) {
    gwi_text text = gwi_text_of("%s%s %s", tensor->layout == GW_SPARSE ? "sparse " : "",
                                gwi_dtype_name(tensor->dtype),
                                gwi_text_numbers(tensor->dimensions, tensor->shape).data);
    if (gwi_tensor_is_contiguous(tensor))
        return text;
    int64_t strides[GW_MAX_DIMENSIONS] = {0};
    for (int i = 0; i < tensor->dimensions; i++)
        strides[i] = tensor->shape[i] > 1 ? tensor->strides[i] : 1;
    gwi_text_add(&text, " with strides %s", gwi_text_numbers(tensor->dimensions, strides).data);
    return text;
}

gw_status gwi_tensor_require_contiguous(const gw_tensor *tensor, const char *name) {
    if (tensor->layout == GW_DENSE && gwi_tensor_is_contiguous(tensor))
        return GW_OK;
    return GWI_FAIL(GW_ERROR_UNSUPPORTED, "%s must be dense and contiguous, but is %s", name,
                    gwi_tensor_text(tensor).data);
}

gw_status gwi_tensor_require_writable(const gw_tensor *tensor, const char *name) {
    return tensor->read_only ? GWI_FAIL(GW_ERROR_ARGUMENT, "%s is read-only", name) : GW_OK;
}
