/* The rows of sparse tensors. */
#include "core/tensor/tensor.h"

#include <inttypes.h>
#include <string.h>

void gwi_tensor_assign_rows(gw_tensor *tensor, gwi_rows rows, gwi_storage *index_storage,
                            gwi_storage *storage) {
    gwi_storage *old_indices = tensor->index_storage, *old_values = tensor->storage;
    tensor->rows = rows;
    tensor->index_storage = gwi_retain(index_storage);
    tensor->storage = gwi_retain(storage);
    gwi_release(old_indices);
    gwi_release(old_values);
}

static gw_status require_sparse(const gw_tensor *tensor) {
    if (tensor->layout == GW_SPARSE)
        return GW_OK;
    return GWI_FAIL(GW_ERROR_ARGUMENT, "tensor must be sparse, but is dense %s",
                    gwi_tensor_text(tensor).data);
}

gw_status gwi_tensor_wrap_rows(gw_tensor *tensor, gwi_rows rows, gwi_storage *index_storage,
                               gwi_storage *storage) {
    GWI_TRY(require_sparse(tensor));
    size_t elements;
    if (rows.count > INT32_MAX ||
        __builtin_mul_overflow(rows.count, gwi_tensor_row_width(tensor), &elements) ||
        elements > INT64_MAX / 64)
        return GWI_FAIL(GW_ERROR_ARGUMENT,
                        "%zu rows are too many: the limit is %d, and their size must not overflow",
                        rows.count, INT32_MAX);
    GWI_TRY(gwi_address_check(tensor->device, rows.indices, GW_INT64, rows.count, "indices"));
    GWI_TRY(gwi_address_check(tensor->device, rows.values, tensor->dtype, elements, "values"));
    gwi_tensor_assign_rows(tensor, rows, index_storage, storage);
    return GW_OK;
}

gw_status gwi_tensor_set_rows(gw_tensor *tensor, gw_tensor *indices, gw_tensor *values) {
    GWI_TRY(require_sparse(tensor));
    GWI_TRY(gwi_tensor_require_contiguous(indices, "indices"));
    GWI_TRY(gwi_tensor_require_contiguous(values, "values"));
    GWI_TRY(gwi_tensor_require_on(indices, tensor->device, "indices"));
    GWI_TRY(gwi_tensor_require_on(values, tensor->device, "values"));
    if (indices->dtype != GW_INT64 || indices->dimensions != 1)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "indices must be int64 with one dimension, but are %s",
                        gwi_tensor_text(indices).data);
    if (values->dtype != tensor->dtype || values->dimensions != tensor->dimensions ||
        values->shape[0] != indices->shape[0] ||
        memcmp(values->shape + 1, tensor->shape + 1,
               (size_t)(tensor->dimensions - 1) * sizeof(int64_t)) != 0)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "values are %s, which is not %zu rows of %s",
                        gwi_tensor_text(values).data, indices->elements,
                        gwi_tensor_text(tensor).data);
    return gwi_tensor_wrap_rows(
        tensor, (gwi_rows){indices->elements, (int64_t *)indices->data, values->data},
        indices->storage, values->storage);
}

static gw_status view_rows(const gw_tensor *tensor, gw_dtype dtype, int dimensions,
                           const void *data, gwi_storage *storage, gw_tensor **view) {
    int64_t shape[GW_MAX_DIMENSIONS];
    memcpy(shape, tensor->shape, sizeof shape);
    shape[0] = (int64_t)tensor->rows.count;
    GWI_TRY(gwi_tensor_create_bare(dtype, GW_DENSE, dimensions, shape, NULL, view));
    (*view)->device = tensor->device;
    (*view)->data = (char *)data;
    (*view)->storage = gwi_retain(storage);
    /* Rows that came from the caller are never written. */
    (*view)->read_only = !storage || !storage->data;
    return GW_OK;
}

gw_status gwi_tensor_get_rows(gw_tensor *tensor, gw_tensor **indices, gw_tensor **values) {
    GWI_TRY(require_sparse(tensor));
    gw_tensor *index_view;
    GWI_TRY(
        view_rows(tensor, GW_INT64, 1, tensor->rows.indices, tensor->index_storage, &index_view));
    return GWI_KEEP_IF_OK(view_rows(tensor, tensor->dtype, tensor->dimensions, tensor->rows.values,
                                    tensor->storage, values),
                          index_view, indices);
}

gw_status gwi_tensor_require_rows_in_range(const gw_tensor *tensor, const char *name) {
    const gwi_rows rows = tensor->rows;
    for (size_t i = 0; i < rows.count && !tensor->device; i++)
        if ((uint64_t)rows.indices[i] >= (uint64_t)tensor->shape[0])
            return GWI_FAIL(GW_ERROR_ARGUMENT,
                            "%s has index %" PRId64 " at position %zu, out of range for %" PRId64
                            " rows",
                            name, rows.indices[i], i, tensor->shape[0]);
    return GW_OK;
}
