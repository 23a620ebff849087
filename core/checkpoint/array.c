#include "core/checkpoint/array.h"

#include "core/collective/shard_spec.h"
#include "core/tensor/rearrange.h"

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

/* Not formatted, which would take a tenth of a save of many small tensors. */
gwi_key gwi_array_key(const char *prefix, const char *name, const char *state) {
    const char *const parts[] = {prefix, name, *state ? ":" : "", state};
    gwi_key key;
    size_t used = 0;
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++)
        used += gwi_copy(key.text + used, parts[i], strnlen(parts[i], sizeof key.text - 1 - used));
    key.text[used] = '\0';
    return key;
}

gwi_range gwi_array_stored(const gwi_array *array) {
    return gwi_range_is_whole(&array->range) ? gwi_range_row_major(&array->range) : array->range;
}

static gwi_interleaving order_of(const gwi_range *range) {
    const gw_tensor *whole = &range->whole;
    return range->interleaved_over
               ? gwi_interleaving_of((size_t)whole->shape[0], gwi_tensor_row_width(whole),
                                     (size_t)range->interleaved_over)
               : (gwi_interleaving){0};
}

static gw_status rearrange(const gwi_array *array, const gwi_range *block, char *bytes,
                           bool into_array) {
    const gw_tensor *stored = &block->whole;
    gwi_rearrange_job job = {.element_bytes = gwi_dtype_size(stored->dtype),
                             .block_order = order_of(block),
                             .array_order = order_of(&array->range),
                             .first = block->begin,
                             .count = block->end - block->begin,
                             .begin = array->range.begin,
                             .end = array->range.end,
                             .block = bytes,
                             .array = array->data,
                             .into_array = into_array};
    for (size_t covered = 1; covered < stored->elements; covered *= job.extents[job.axes++]) {
        int i = 0;
        while (stored->shape[i] == 1 || (size_t)stored->strides[i] != covered)
            i++;
        job.extents[job.axes] = (size_t)stored->shape[i];
        job.strides[job.axes] = (size_t)array->range.whole.strides[i];
    }
    return gwi_rearrange_from_host(array->device, gwi_default_stream(array->device), &job);
}

/* Where an owner's rows start depends on how many the table has, which may have grown. */
static bool same_order(const gwi_array *array, const gwi_range *stored) {
    return array->range.interleaved_over == stored->interleaved_over &&
           (!stored->interleaved_over || array->range.whole.shape[0] == stored->whole.shape[0]) &&
           gwi_tensor_same_strides(&array->range.whole, &stored->whole);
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

/* Rows of the first dimension, outside which a range that is not empty has no elements. */
static gwi_interval rows_of(const gwi_range *range) {
    const gwi_interval all = {0, SIZE_MAX};
    const size_t width = gwi_tensor_row_width(&range->whole);
    if (!range->whole.dimensions || (size_t)range->whole.strides[0] != width)
        return all;
    const size_t first = range->begin / width, last = (range->end - 1) / width;
    if (!range->interleaved_over)
        return (gwi_interval){first, last + 1};
    /* One owner has one row of each stripe, in their order. */
    const gwi_interleaving order = order_of(range);
    const size_t from = gwi_natural_offset(order, range->begin) / width / order.ranks,
                 to = gwi_natural_offset(order, range->end - 1) / width / order.ranks;
    return to - from == last - first ? (gwi_interval){from * order.ranks, (to + 1) * order.ranks}
                                     : all;
}

bool gwi_array_needs(const gwi_array *array, const gwi_range *stored) {
    const gwi_range *held = &array->range;
    if (held->begin == held->end || stored->begin == stored->end)
        return false;
    if (!same_order(array, stored)) {
        const gwi_interval ours = rows_of(held), theirs = rows_of(stored);
        return GWI_MAX(ours.begin, theirs.begin) < GWI_MIN(ours.end, theirs.end);
    }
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
