/* One tensor of a checkpoint as this rank holds it, and the blocks in which files hold it. */
#pragma once

#include "core/tensor/tensor.h"

/* Data is checksummed, and so read, in blocks. */
enum { GWI_BLOCK_BYTES = 1 << 20, GWI_CHECKSUM_DIGITS = 16 };

/* Elements [begin, end) of a compact tensor, counted in the order that its strides give. */
typedef struct {
    gw_tensor whole; /* the type, shape and strides only: it is no handle */
    size_t begin, end;
    int interleaved_over; /* unless 0, it is a row-major table, in gwi_interleaving's order */
} gwi_range;

typedef struct {
    const char *key;
    gwi_range range;
    char *data;               /* element `range.begin` */
    const gwi_device *device; /* that holds `data`, or null; read behind its default stream */
} gwi_array;

/* A prefix, a name, and what follows them. */
typedef struct {
    char text[2 * GW_MAX_NAME + 128];
} gwi_key;

typedef struct {
    char digits[GWI_CHECKSUM_DIGITS + 1];
} gwi_checksum;

gwi_checksum gwi_checksum_of(const void *data, size_t bytes);

static inline bool gwi_range_is_whole(const gwi_range *range) {
    return range->begin == 0 && range->end == range->whole.elements;
}

static inline size_t gwi_range_bytes(const gwi_range *range) {
    return (range->end - range->begin) * gwi_dtype_size(range->whole.dtype);
}

static inline size_t gwi_range_blocks(const gwi_range *range) {
    return gwi_divide_up(gwi_range_bytes(range), GWI_BLOCK_BYTES);
}

gwi_range gwi_range_block(const gwi_range *range, size_t index);
gwi_range gwi_range_row_major(const gwi_range *range);

__attribute__((format(printf, 1, 2))) gwi_key gwi_key_format(const char *format, ...);
/* `state` is empty for weights. */
gwi_key gwi_array_key(const char *prefix, const char *name, const char *state);

/* How an array is stored: row-major if this rank has all of it, else as it lies in memory. */
gwi_range gwi_array_stored(const gwi_array *array);

/* The bytes of a block of gwi_array_stored(): in place, or else in `buffer`. */
gw_status gwi_array_gather(const gwi_array *array, const gwi_range *block, char *buffer,
                           const char **bytes);
/* Whether `stored` may have elements that the array holds. */
bool gwi_array_needs(const gwi_array *array, const gwi_range *stored);
/* Copies those elements from a block into the array. */
gw_status gwi_array_scatter(const gwi_array *array, const gwi_range *block, char *bytes);
