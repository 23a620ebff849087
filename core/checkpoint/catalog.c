#include "core/checkpoint/catalog.h"

#include "core/checkpoint/safetensors.h"

#include <stdio.h>

#define SEPARATOR "\xff"

gw_status gwi_catalog_add_tensor(gwi_table *catalog, const char *key, const gwi_entry *fields,
                                 const gw_tensor *whole) {
    gwi_entry entry = *fields;
    entry.dtype = whole->dtype;
    entry.dimensions = (uint8_t)whole->dimensions;
    entry.strided = !gwi_tensor_is_contiguous(whole);
    const size_t numbers = entry.dimensions * sizeof(int64_t);
    char payload[sizeof entry + sizeof whole->shape + sizeof whole->strides];
    size_t bytes = gwi_copy(payload, &entry, sizeof entry);
    bytes += gwi_copy(payload + bytes, whole->shape, numbers);
    bytes += gwi_copy(payload + bytes, whole->strides, entry.strided ? numbers : 0);
    return gwi_table_add(catalog, GWI_TENSOR_ROW, key, payload, bytes);
}

gwi_range gwi_entry_range(const gwi_entry *entry) {
    gw_tensor whole = {.dtype = entry->dtype, .dimensions = entry->dimensions, .elements = 1};
    for (int i = whole.dimensions - 1; i >= 0; i--) {
        whole.shape[i] = entry->shape[i];
        whole.strides[i] =
            entry->strided ? entry->shape[whole.dimensions + i] : (int64_t)whole.elements;
        whole.elements *= (size_t)whole.shape[i];
    }
    return (gwi_range){whole, 0, whole.elements};
}

bool gwi_entry_same_shape(const gwi_entry *a, const gwi_entry *b) {
    return a->dtype == b->dtype && a->dimensions == b->dimensions &&
           memcmp(a->shape, b->shape, a->dimensions * sizeof(int64_t)) == 0;
}

bool gwi_entry_same_layout(const gwi_entry *a, const gwi_entry *b) {
    const size_t count = a->dimensions;
    return gwi_entry_same_shape(a, b) && a->strided == b->strided &&
           (!a->strided ||
            memcmp(a->shape + count, b->shape + count, count * sizeof(int64_t)) == 0);
}

gwi_key gwi_member_key(const char *prefix, const char *name) {
    gwi_key key;
    snprintf(key.text, sizeof key.text, "%s" SEPARATOR "%s", prefix, name);
    return key;
}

const gwi_row *gwi_member_optimizer(const gwi_table *catalog, const gwi_row *member,
                                    const char **name) {
    const char *key = gwi_row_key(member);
    const size_t length = strcspn(key, SEPARATOR);
    gwi_key prefix;
    prefix.text[gwi_copy(prefix.text, key, length)] = 0;
    *name = key + length + 1;
    return gwi_table_find(catalog, GWI_OPTIMIZER_ROW, prefix.text);
}

/* A file may have no gaps, so putting wide types first is what keeps every tensor aligned. */
gw_status gwi_catalog_each_stored(const gwi_table *catalog,
                                  gw_status (*visit)(void *user, const gwi_row *tensor),
                                  void *user) {
    for (size_t width = sizeof(double); width; width /= 2) {
        GWI_EACH_ROW (catalog, GWI_TENSOR_ROW, row) {
            const gwi_entry *entry = gwi_row_entry(row);
            if (entry->storing != GWI_NOT_STORED && entry->storing != GWI_AS_ALIAS &&
                gwi_dtype_size(entry->dtype) == width)
                GWI_TRY(visit(user, row));
        }
    }
    return GW_OK;
}

typedef struct {
    const gwi_table *catalog;
    gwi_piece_visitor visit;
    void *user;
    struct {
        size_t bytes, blocks;
    } * filled; /* so far, in each file */
    gwi_buffer pieces;
} walking;

static gw_status place(walking *self, size_t file, gwi_interval range, gw_dtype dtype) {
    const size_t bytes = (range.end - range.begin) * gwi_dtype_size(dtype);
    const gwi_piece piece = {range.begin, range.end, file, self->filled[file].bytes,
                             GWI_CHECKSUMS_AT + self->filled[file].blocks * GWI_CHECKSUM_DIGITS};
    self->filled[file].bytes += bytes;
    self->filled[file].blocks += gwi_divide_up(bytes, GWI_BLOCK_BYTES);
    return gwi_buffer_add(&self->pieces, &piece, sizeof piece);
}

static gw_status place_slices(walking *self, const gwi_row *tensor, size_t elements) {
    const gwi_entry *entry = gwi_row_entry(tensor);
    const int32_t *files = (const int32_t *)gwi_table_row(self->catalog, entry->row)->payload;
    const gwi_shard_spec shards = {elements, entry->granule, entry->ranks, entry->first};
    gwi_interval slice = {0};
    for (int rank = shards.first; slice.end < elements; rank = (rank + 1) % shards.ranks) {
        slice = gwi_shard_of(&shards, rank);
        if (files[rank] == GWI_NO_FILE)
            return GWI_FAIL(GW_ERROR_CORRUPT, "tensor \"%.200s\": slice %d is in no file",
                            gwi_row_key(tensor), rank);
        GWI_TRY(place(self, (size_t)files[rank], slice, entry->dtype));
    }
    return GW_OK;
}

static gw_status find_pieces(walking *self, const gwi_row *tensor) {
    const gwi_entry *entry = gwi_row_entry(tensor);
    const size_t elements = gwi_entry_range(entry).end;
    self->pieces.size = 0;
    if (entry->storing == GWI_IN_ONE_FILE)
        return place(self, (size_t)entry->file, (gwi_interval){0, elements}, entry->dtype);
    if (entry->storing == GWI_IN_SLICES)
        return place_slices(self, tensor, elements);
    const gwi_row *listed = gwi_table_find(self->catalog, GWI_PIECES_ROW, gwi_row_key(tensor));
    return gwi_buffer_add(&self->pieces, listed->payload, listed->bytes);
}

static gw_status visit_pieces(void *user, const gwi_row *tensor) {
    walking *self = user;
    GWI_TRY(find_pieces(self, tensor));
    return self->visit(self->user, tensor, (const gwi_piece *)self->pieces.data,
                       self->pieces.size / sizeof(gwi_piece));
}

gw_status gwi_catalog_walk(const gwi_table *catalog, size_t file_count, gwi_piece_visitor visit,
                           void *user) {
    walking self = {.catalog = catalog, .visit = visit, .user = user};
    self.filled = gwi_allocate(file_count, sizeof *self.filled, "a checkpoint's files");
    const gw_status status =
        self.filled ? gwi_catalog_each_stored(catalog, visit_pieces, &self) : GW_ERROR_MEMORY;
    gwi_buffer_free(&self.pieces);
    free(self.filled);
    return status;
}
