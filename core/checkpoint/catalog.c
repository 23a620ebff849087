#include "core/checkpoint/catalog.h"

#include "core/checkpoint/safetensors.h"

#define SEPARATOR "\xff"

gw_status gwi_catalog_add_tensor(gwi_dict *catalog, const char *key,
                                 const gwi_catalog_entry *fields, const gw_tensor *whole) {
    gwi_catalog_entry entry = *fields;
    entry.dtype = whole->dtype;
    entry.dimensions = (uint8_t)whole->dimensions;
    entry.strided = !gwi_tensor_is_contiguous(whole);
    const size_t numbers = entry.dimensions * sizeof(int64_t);
    char payload[sizeof entry + sizeof whole->shape + sizeof whole->strides];
    size_t bytes = gwi_copy(payload, &entry, sizeof entry);
    bytes += gwi_copy(payload + bytes, whole->shape, numbers);
    bytes += gwi_copy(payload + bytes, whole->strides, entry.strided ? numbers : 0);
    return gwi_dict_add(catalog, GWI_TENSOR_ROW, key, payload, bytes);
}

gw_status gwi_catalog_add_value(gwi_dict *catalog, const char *key, gwi_bytes text) {
    json_auto_t *value = NULL;
    GWI_TRY(gwi_json_parse(text, &value));
    if (!json_is_string(value))
        return GWI_FAIL(GW_ERROR_CORRUPT, "it is not text");
    return gwi_dict_add(catalog, GWI_VALUE_ROW, key, json_string_value(value),
                        json_string_length(value));
}

gwi_range gwi_entry_range(const gwi_catalog_entry *entry) {
    gw_tensor whole = {.dtype = entry->dtype, .dimensions = entry->dimensions, .elements = 1};
    for (int i = whole.dimensions - 1; i >= 0; i--) {
        whole.shape[i] = entry->shape[i];
        whole.strides[i] =
            entry->strided ? entry->shape[whole.dimensions + i] : (int64_t)whole.elements;
        whole.elements *= (size_t)whole.shape[i];
    }
    return (gwi_range){whole, 0, whole.elements, entry->interleaved ? entry->ranks : 0};
}

bool gwi_entry_same_shape(const gwi_catalog_entry *a, const gwi_catalog_entry *b) {
    return a->dtype == b->dtype && a->dimensions == b->dimensions &&
           memcmp(a->shape, b->shape, a->dimensions * sizeof(int64_t)) == 0;
}

bool gwi_entry_same_layout(const gwi_catalog_entry *a, const gwi_catalog_entry *b) {
    const size_t count = a->dimensions;
    return gwi_entry_same_shape(a, b) && a->strided == b->strided &&
           (!a->strided ||
            memcmp(a->shape + count, b->shape + count, count * sizeof(int64_t)) == 0);
}

gwi_key gwi_member_key(const char *prefix, const char *name) {
    return gwi_key_format("%s" SEPARATOR "%s", prefix, name);
}

const gwi_row *gwi_member_optimizer(const gwi_dict *catalog, const gwi_row *member,
                                    const char **name) {
    const char *key = gwi_row_key(member);
    const int length = (int)strcspn(key, SEPARATOR);
    *name = key + length + 1;
    return gwi_dict_find(catalog, GWI_OPTIMIZER_ROW, gwi_key_format("%.*s", length, key).text);
}

/* A file may have no gaps, so putting wide types first is what keeps every tensor aligned. */
const gwi_row *gwi_catalog_next_stored(const gwi_dict *catalog, const gwi_row *previous) {
    size_t width = previous ? gwi_dtype_size(gwi_row_entry(previous)->dtype) : sizeof(double);
    for (uint32_t from = previous ? previous->number + 1 : 0; width; width /= 2, from = 0) {
        for (const gwi_row *row; (row = gwi_dict_next(catalog, GWI_TENSOR_ROW, from));) {
            const gwi_catalog_entry *entry = gwi_row_entry(row);
            if (entry->storing != GWI_NOT_STORED && entry->storing != GWI_AS_ALIAS &&
                gwi_dtype_size(entry->dtype) == width)
                return row;
            from = row->number + 1;
        }
    }
    return NULL;
}

/* How much of a file the pieces so far have filled. */
typedef struct gwi_file_position {
    size_t bytes, blocks;
} file_position;

static gw_status add_piece(gwi_piece_walk *walk, size_t file, gwi_interval range) {
    const size_t bytes =
        (range.end - range.begin) * gwi_dtype_size(gwi_row_entry(walk->tensor)->dtype);
    file_position *at = &walk->positions[file];
    const gwi_file_piece piece = {range.begin, range.end, file, at->bytes,
                                  GWI_CHECKSUMS_AT + at->blocks * GWI_CHECKSUM_DIGITS};
    at->bytes += bytes;
    at->blocks += gwi_divide_up(bytes, GWI_BLOCK_BYTES);
    return gwi_buffer_add(&walk->pieces, &piece, sizeof piece);
}

static gw_status find_pieces(gwi_piece_walk *walk) {
    const gwi_catalog_entry *entry = gwi_row_entry(walk->tensor);
    const char *key = gwi_row_key(walk->tensor);
    const size_t elements = gwi_entry_range(entry).end;
    walk->pieces.size = 0;
    if (entry->storing == GWI_IN_ONE_FILE)
        return add_piece(walk, (size_t)entry->file, (gwi_interval){0, elements});
    if (entry->storing == GWI_IN_PIECES) {
        const gwi_row *listed = gwi_dict_find(walk->catalog, GWI_PIECES_ROW, key);
        return gwi_buffer_add(&walk->pieces, listed->payload, listed->bytes);
    }
    const int32_t *files = (const int32_t *)gwi_dict_row(walk->catalog, entry->row)->payload;
    const gwi_shard_spec shards = {elements, entry->granule, entry->ranks, entry->first};
    gwi_interval slice = {0};
    for (int rank = shards.first; slice.end < elements; rank = (rank + 1) % shards.ranks) {
        slice = gwi_shard_of(&shards, rank);
        if (files[rank] == GWI_NO_FILE)
            return GWI_FAIL(GW_ERROR_CORRUPT, "tensor \"%.200s\": slice %d is in no file", key,
                            rank);
        GWI_TRY(add_piece(walk, (size_t)files[rank], slice));
    }
    return GW_OK;
}

bool gwi_piece_walk_next(gwi_piece_walk *walk) {
    walk->tensor = gwi_catalog_next_stored(walk->catalog, walk->tensor);
    if (!walk->tensor)
        return false;
    if (!walk->positions)
        walk->positions = gwi_allocate(GW_MAX_RANKS, sizeof(file_position), "a checkpoint's files");
    walk->status = walk->positions ? find_pieces(walk) : GW_ERROR_MEMORY;
    return walk->status == GW_OK;
}

void gwi_piece_walk_end(gwi_piece_walk *walk) {
    gwi_buffer_free(&walk->pieces);
    free(walk->positions);
}
