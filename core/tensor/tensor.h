/* Tensors, and the storage that they view. */
#pragma once

#include "core/base/dtype.h"
#include "core/base/text.h"
#include "core/tensor/storage.h"

extern const gwi_kind gwi_tensor_kind;

/* Rows of a table, end to end, in any order and maybe repeated. */
typedef struct {
    size_t count;
    const int64_t *indices;
    const void *values;
} gwi_rows;

struct gw_tensor {
    gwi_object object;
    gw_dtype dtype;
    gw_layout layout;
    int dimensions;
    bool read_only;
    const gwi_device *device; /* null if its memory is the host's */
    int64_t shape[GW_MAX_DIMENSIONS], strides[GW_MAX_DIMENSIONS];
    size_t elements;
    char *data;    /* dense only */
    gwi_rows rows; /* sparse only */
    gwi_storage
        *storage; /* behind `data` or the rows' values; null if the caller keeps them alive */
    gwi_storage *index_storage;
    atomic_int reductions; /* under way, each of which will replace `rows` from any thread */
};

/* Whether a tensor can have this type, shape and strides, which may be null. */
gw_status gwi_geometry_check(gw_dtype dtype, int dimensions, const int64_t *shape,
                             const int64_t *strides);
/* A tensor with no memory yet. Null `strides` are row-major. Checks the type, shape and strides. */
gw_status gwi_tensor_create_bare(gw_dtype dtype, gw_layout layout, int dimensions,
                                 const int64_t *shape, const int64_t *strides, gw_tensor **tensor);
/* A dense tensor of zeros, ready for any stream, or a sparse one with no rows. Null is the host. */
gw_status gwi_tensor_create(const gwi_device *device, gw_layout layout, gw_dtype dtype,
                            int dimensions, const int64_t *shape, gw_tensor **tensor);
gw_status gwi_tensor_wrap(void *data, gw_dtype dtype, int dimensions, const int64_t *shape,
                          const int64_t *strides, const gw_wrap_options *options,
                          gw_tensor **tensor);
/* A dense `dtype` at `data`, with the device, shape and strides of `model`. Retains `storage`. */
gw_status gwi_tensor_view_like(const gw_tensor *model, gw_dtype dtype, void *data,
                               gwi_storage *storage, gw_tensor **view);

gw_status gwi_tensor_copy(const gw_tensor *source, gw_tensor *target, gw_stream stream);

/* Gives a sparse tensor new rows. Retains both storages, which may be null. */
void gwi_tensor_assign_rows(gw_tensor *tensor, gwi_rows rows, gwi_storage *index_storage,
                            gwi_storage *storage);
gw_status gwi_tensor_wrap_rows(gw_tensor *tensor, gwi_rows rows, gwi_storage *index_storage,
                               gwi_storage *storage);
gw_status gwi_tensor_set_rows(gw_tensor *tensor, gw_tensor *indices, gw_tensor *values);
gw_status gwi_tensor_get_rows(gw_tensor *tensor, gw_tensor **indices, gw_tensor **values);

gw_status gwi_tensor_from_dlpack(void *managed, gw_dlpack kind, gw_tensor **tensor);
gw_status gwi_tensor_to_dlpack(gw_tensor *tensor, gw_dlpack kind, void **managed);

static inline size_t gwi_tensor_bytes(const gw_tensor *tensor) {
    return tensor->elements * gwi_dtype_size(tensor->dtype);
}

/* Elements in one row of the first dimension. */
size_t gwi_tensor_row_width(const gw_tensor *tensor);
/* Row-major with no gaps. */
bool gwi_tensor_is_contiguous(const gw_tensor *tensor);
/* No gaps and no overlaps, with the dimensions stored in any order. */
bool gwi_tensor_is_compact(const gw_tensor *tensor);
bool gwi_tensor_same_shape(const gw_tensor *a, const gw_tensor *b);
/* For equal shapes: whether they store their elements in the same order. */
bool gwi_tensor_same_strides(const gw_tensor *a, const gw_tensor *b);
/* Such as "sparse float32 [10, 3]", with the strides if it is not contiguous. */
gwi_text gwi_tensor_text(const gw_tensor *tensor);

/* Each fails with a message that starts with `name`. */
gw_status gwi_tensor_require_contiguous(const gw_tensor *tensor, const char *name);
gw_status gwi_tensor_require_writable(const gw_tensor *tensor, const char *name);
/* Checks for null and alignment, and that the memory is that of `device`, unless that is null. */
gw_status gwi_address_check(const gwi_device *device, const void *address, gw_dtype dtype,
                            size_t elements, const char *name);
/* A null `device` is the host. */
gw_status gwi_tensor_require_on(const gw_tensor *tensor, const gwi_device *device,
                                const char *name);
/* Rows on a device pass: merging them finds a bad index. */
gw_status gwi_tensor_require_rows_in_range(const gw_tensor *tensor, const char *name);
