#include "core/checkpoint/array.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

_Static_assert(XXH_VERSION_NUMBER >= 800, "XXH3 gave other checksums before xxHash 0.8");

gwi_checksum gwi_checksum_of(const void *data, size_t bytes) {
    gwi_checksum checksum;
    snprintf(checksum.digits, sizeof checksum.digits, "%016" PRIx64,
             (uint64_t)XXH3_64bits(data, bytes));
    return checksum;
}

gwi_range gwi_range_block(const gwi_range *range, size_t index) {
    const size_t elements = GWI_BLOCK_BYTES / gwi_dtype_size(range->whole.dtype);
    gwi_range block = *range;
    block.begin += index * elements;
    block.end = GWI_MIN(range->end, block.begin + elements);
    return block;
}

gwi_range gwi_range_row_major(const gwi_range *range) {
    gwi_range ordered = *range;
    int64_t stride = 1;
    for (int i = ordered.whole.dimensions - 1; i >= 0; i--) {
        ordered.whole.strides[i] = stride;
        stride *= ordered.whole.shape[i];
    }
    return ordered;
}

gwi_key gwi_key_format(const char *format, ...) {
    gwi_key key;
    va_list values;
    va_start(values, format);
    vsnprintf(key.text, sizeof key.text, format, values);
    va_end(values);
    return key;
}

gwi_key gwi_array_key(const char *prefix, const char *name, const char *state) {
    return gwi_key_format("%s%s%s%s", prefix, name, *state ? ":" : "", state);
}

gwi_range gwi_array_stored(const gwi_array *array) {
    return gwi_range_is_whole(&array->range) ? gwi_range_row_major(&array->range) : array->range;
}

/* A dimension of a walk through a block: its extent, its stride in memory, and where we are. */
typedef struct {
    size_t extent, stride, index;
} walk_axis;

/* Fills `axes`, innermost first, and returns the place in memory of the block's first element. */
static size_t start_walk(const gw_tensor *live, const gwi_range *block, walk_axis *axes) {
    const gw_tensor *stored = &block->whole;
    size_t place = 0;
    for (size_t covered = 1; covered < stored->elements; covered *= axes++->extent) {
        int i = 0;
        while (stored->shape[i] == 1 || (size_t)stored->strides[i] != covered)
            i++;
        const size_t extent = (size_t)stored->shape[i];
        *axes = (walk_axis){extent, (size_t)live->strides[i], block->begin / covered % extent};
        place += axes->index * axes->stride;
    }
    return place;
}

/* Inlined for each size, so that an element is one move. */
__attribute__((always_inline)) static inline void
walk(const gwi_array *array, const gwi_range *block, char *bytes, bool into_array, size_t size) {
    walk_axis axes[GW_MAX_DIMENSIONS + 1] = {0}; /* the spare one ends the last carry */
    size_t place = start_walk(&array->range.whole, block, axes);
    const size_t begin = array->range.begin, end = array->range.end;
    for (size_t left = block->end - block->begin; left; left--, bytes += size) {
        if (place >= begin && place < end) {
            char *element = array->data + (place - begin) * size;
            memcpy(into_array ? element : bytes, into_array ? bytes : element, size);
        }
        walk_axis *turning = axes;
        for (; ++turning->index == turning->extent; turning++) {
            place -= (turning->extent - 1) * turning->stride;
            turning->index = 0;
        }
        place += turning->stride;
    }
}

static gw_status pass_through(const gwi_device *device, const gwi_rearrange_job *job, char *bytes) {
    const gwi_stream stream = gwi_default_stream(device);
    const size_t size = job->count * job->element_bytes;
    if (job->into_array)
        GWI_TRY(gwi_device_upload(device, stream, job->block, bytes, size));
    GWI_TRY(device->ops->rearrange(stream, job));
    return job->into_array ? gwi_device_drain(device, stream, gwi_device_deadline(device))
                           : gwi_device_download(device, stream, bytes, job->block, size);
}

/* A block's elements may lie all over the array, so the device does the walk. */
static gw_status rearrange_on_device(const gwi_array *array, const gwi_range *block, char *bytes,
                                     bool into_array) {
    const gwi_device *device = array->device;
    gwi_rearrange_job job = {.element_bytes = gwi_dtype_size(block->whole.dtype),
                             .first = block->begin,
                             .count = block->end - block->begin,
                             .begin = array->range.begin,
                             .end = array->range.end,
                             .array = array->data,
                             .into_array = into_array};
    walk_axis axes[GW_MAX_DIMENSIONS + 1] = {0};
    (void)start_walk(&array->range.whole, block, axes);
    for (; axes[job.axes].extent; job.axes++) {
        job.extents[job.axes] = axes[job.axes].extent;
        job.strides[job.axes] = axes[job.axes].stride;
    }
    GWI_TRY(device->ops->allocate(gwi_default_stream(device), gwi_range_bytes(block),
                                  "a block of a checkpoint", &job.block));
    const gw_status status = pass_through(device, &job, bytes);
    device->ops->free(gwi_default_stream(device), job.block);
    return status;
}

static gw_status rearrange(const gwi_array *array, const gwi_range *block, char *bytes,
                           bool into_array) {
    if (array->device)
        return rearrange_on_device(array, block, bytes, into_array);
    switch (gwi_dtype_size(block->whole.dtype)) {
    case 1:
        walk(array, block, bytes, into_array, 1);
        break;
    case 2:
        walk(array, block, bytes, into_array, 2);
        break;
    case 4:
        walk(array, block, bytes, into_array, 4);
        break;
    default:
        walk(array, block, bytes, into_array, 8);
    }
    return GW_OK;
}

static bool same_order(const gwi_array *array, const gwi_range *stored) {
    return gwi_tensor_same_strides(&array->range.whole, &stored->whole);
}

gw_status gwi_array_gather(const gwi_array *array, const gwi_range *block, char *buffer,
                           const char **bytes) {
    *bytes = buffer;
    if (!same_order(array, block))
        return rearrange(array, block, buffer, false);
    const char *source =
        array->data + (block->begin - array->range.begin) * gwi_dtype_size(block->whole.dtype);
    if (array->device)
        return gwi_device_download(array->device, gwi_default_stream(array->device), buffer, source,
                                   gwi_range_bytes(block));
    *bytes = source;
    return GW_OK;
}

bool gwi_array_needs(const gwi_array *array, const gwi_range *stored) {
    const gwi_range *held = &array->range;
    if (!same_order(array, stored))
        return held->begin < held->end;
    return GWI_MAX(held->begin, stored->begin) < GWI_MIN(held->end, stored->end);
}

gw_status gwi_array_scatter(const gwi_array *array, const gwi_range *block, char *bytes) {
    if (!same_order(array, block))
        return rearrange(array, block, bytes, true);
    const size_t size = gwi_dtype_size(block->whole.dtype);
    const size_t begin = GWI_MAX(array->range.begin, block->begin),
                 end = GWI_MIN(array->range.end, block->end);
    char *target = array->data + (begin - array->range.begin) * size;
    const char *source = bytes + (begin - block->begin) * size;
    if (array->device)
        return gwi_device_upload(array->device, gwi_default_stream(array->device), target, source,
                                 (end - begin) * size);
    memcpy(target, source, (end - begin) * size);
    return GW_OK;
}
