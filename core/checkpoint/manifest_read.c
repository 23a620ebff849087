/* Reading the sections of a manifest, in either format, into a catalog. */
#include "core/checkpoint/json.h"
#include "core/checkpoint/manifest.h"

typedef struct {
    const gwi_manifest *manifest;
    gwi_dict *catalog;
    uint32_t shards_count; /* they are the first rows */
    const char *prefix;    /* of the optimizer that is being read */
    gwi_buffer scratch, digits;
} manifest_reader;

static gw_status require_new(const manifest_reader *self, uint32_t kind, const char *key) {
    return gwi_dict_find(self->catalog, kind, key) ? GWI_FAIL(GW_ERROR_CORRUPT, "it is a duplicate")
                                                   : GW_OK;
}

static gw_status check_file(const manifest_reader *self, json_int_t file) {
    return file >= 0 && (size_t)file < self->manifest->files.size / sizeof(gwi_file_info)
               ? GW_OK
               : GWI_FAIL(GW_ERROR_CORRUPT, "there is no file %lld", (long long)file);
}

static gw_status read_shards(manifest_reader *self, gwi_bytes text) {
    json_auto_t *list = NULL;
    GWI_TRY(gwi_json_parse(text, &list));
    if (json_array_size(list) < 1 || json_array_size(list) > GW_MAX_RANKS)
        return GWI_FAIL(GW_ERROR_CORRUPT, "shards must list 1 to %d files", GW_MAX_RANKS);
    self->scratch.size = 0;
    for (size_t i = 0; i < json_array_size(list); i++) {
        json_int_t file;
        GWI_TRY(gwi_json_read(json_array_get(list, i), "I", &file));
        if (file != GWI_NO_FILE)
            GWI_TRY(check_file(self, file));
        GWI_TRY(gwi_buffer_add(&self->scratch, &(int32_t){(int32_t)file}, sizeof(int32_t)));
    }
    return gwi_dict_add(self->catalog, GWI_SHARDS_ROW,
                        gwi_key_format("%u", self->shards_count++).text, self->scratch.data,
                        self->scratch.size);
}

/* Appends a piece of format 1 to `scratch`, and its checksums to `digits`. */
static gw_status read_piece(manifest_reader *self, const json_t *fields, gwi_range *range) {
    json_int_t begin, end, file, offset;
    const char *checksums;
    size_t digits;
    GWI_TRY(gwi_json_read(fields, "{sI sI sI sI ss%}", "begin", &begin, "end", &end, "file", &file,
                          "offset", &offset, "checksums", &checksums, &digits));
    if (begin < 0 || end < begin || (size_t)end > range->whole.elements || offset < 0 ||
        offset > GWI_LARGEST_SIZE)
        return GWI_FAIL(GW_ERROR_CORRUPT, "a piece is out of range");
    if ((size_t)begin != range->end)
        return GWI_FAIL(GW_ERROR_CORRUPT, "its pieces do not meet at element %zu", range->end);
    GWI_TRY(check_file(self, file));
    range->begin = (size_t)begin;
    range->end = (size_t)end;
    if (digits != gwi_range_blocks(range) * GWI_CHECKSUM_DIGITS)
        return GWI_FAIL(GW_ERROR_CORRUPT, "a piece lacks a checksum for each block");
    const size_t next_payload = self->catalog->rows.size + sizeof(gwi_row);
    const gwi_file_piece piece = {range->begin, range->end, (size_t)file, (size_t)offset,
                                  next_payload + self->digits.size};
    GWI_TRY(gwi_buffer_add(&self->digits, checksums, digits));
    return gwi_buffer_add(&self->scratch, &piece, sizeof piece);
}

static gw_status read_pieces(manifest_reader *self, const char *key, const json_t *pieces,
                             const gw_tensor *whole) {
    gwi_range last = {.whole = *whole};
    self->scratch.size = self->digits.size = 0;
    for (size_t i = 0; i < json_array_size(pieces); i++)
        GWI_TRY(read_piece(self, json_array_get(pieces, i), &last));
    if (last.end != whole->elements)
        return GWI_FAIL(GW_ERROR_CORRUPT, "its pieces end at element %zu of %zu", last.end,
                        whole->elements);
    GWI_TRY(
        gwi_dict_add(self->catalog, GWI_CHECKSUMS_ROW, key, self->digits.data, self->digits.size));
    return gwi_dict_add(self->catalog, GWI_PIECES_ROW, key, self->scratch.data, self->scratch.size);
}

static gw_status read_slices(const manifest_reader *self, const json_t *slices,
                             gwi_catalog_entry *entry) {
    json_int_t shards, first, granule;
    GWI_TRY(gwi_json_read(slices, "[III]", &shards, &first, &granule));
    if (shards < 0 || shards >= self->shards_count)
        return GWI_FAIL(GW_ERROR_CORRUPT, "there are no shards %lld", (long long)shards);
    const size_t ranks = gwi_dict_row(self->catalog, (uint32_t)shards)->bytes / sizeof(int32_t);
    if (first < 0 || (size_t)first >= ranks || granule < 1 || granule > GWI_LARGEST_SIZE)
        return GWI_FAIL(GW_ERROR_CORRUPT, "its slices are out of range");
    *entry = (gwi_catalog_entry){.storing = GWI_IN_SLICES,
                                 .row = (uint32_t)shards,
                                 .ranks = (int32_t)ranks,
                                 .first = (int32_t)first,
                                 .granule = (size_t)granule};
    return GW_OK;
}

static gw_status add_alias(const manifest_reader *self, const char *key, const json_t *name,
                           const gw_tensor *whole) {
    const char *text;
    GWI_TRY(gwi_json_read(name, "s", &text));
    const gwi_row *found = gwi_dict_find(self->catalog, GWI_TENSOR_ROW, text);
    if (found && gwi_row_entry(found)->storing != GWI_AS_ALIAS) {
        gwi_dict *catalog = self->catalog;
        const gwi_catalog_entry entry = {.storing = GWI_AS_ALIAS, .row = found->number};
        GWI_TRY(gwi_catalog_add_tensor(catalog, key, &entry, whole));
        if (gwi_entry_same_layout(gwi_row_entry(gwi_dict_row(catalog, entry.row)),
                                  gwi_row_entry(gwi_dict_row(catalog, catalog->count - 1))))
            return GW_OK;
    }
    return GWI_FAIL(GW_ERROR_CORRUPT, "no tensor \"%.200s\" like it is stored before it", text);
}

static gw_status read_tensor(void *user, const char *key, gwi_bytes text) {
    manifest_reader *self = user;
    GWI_TRY(require_new(self, GWI_TENSOR_ROW, key));
    json_auto_t *fields = NULL;
    GWI_TRY(gwi_json_parse(text, &fields));
    gw_tensor whole;
    gwi_catalog_entry entry = {.storing = GWI_IN_ONE_FILE};
    GWI_TRY(gwi_safetensors_read_layout(fields, &whole));
    if (self->manifest->version == 1) {
        entry.storing = GWI_IN_PIECES;
        GWI_TRY(read_pieces(self, key, json_object_get(fields, "pieces"), &whole));
    } else if (json_object_get(fields, "same_as")) {
        return add_alias(self, key, json_object_get(fields, "same_as"), &whole);
    } else if (json_object_get(fields, "slices")) {
        GWI_TRY(read_slices(self, json_object_get(fields, "slices"), &entry));
    } else {
        json_int_t file;
        GWI_TRY(gwi_json_read(json_object_get(fields, "file"), "I", &file));
        GWI_TRY(check_file(self, file));
        entry.file = (int32_t)file;
    }
    entry.interleaved = json_is_true(json_object_get(fields, "interleaved"));
    if (entry.interleaved &&
        !(whole.dimensions && whole.elements && gwi_tensor_is_contiguous(&whole) &&
          entry.granule == gwi_tensor_row_width(&whole)))
        return GWI_FAIL(GW_ERROR_CORRUPT,
                        "it is interleaved, but no row-major table that is sliced by row");
    return gwi_catalog_add_tensor(self->catalog, key, &entry, &whole);
}

static void mark_state(const manifest_reader *self, const char *name, const char *state) {
    const gwi_key key = gwi_array_key(self->prefix, name, state);
    const gwi_row *row = gwi_dict_find(self->catalog, GWI_TENSOR_ROW, key.text);
    if (row)
        gwi_row_entry(row)->is_state = true;
}

/* An optimizer and its members stay text, which is checked if a rank loads them. */
static gw_status read_member(void *user, const char *name, gwi_bytes text) {
    manifest_reader *self = user;
    const gwi_key key = gwi_member_key(self->prefix, name);
    GWI_TRY(require_new(self, GWI_MEMBER_ROW, key.text));
    json_auto_t *fields = NULL;
    GWI_TRY(gwi_json_parse(text, &fields));
    const json_t *states = json_object_get(fields, "state");
    for (size_t i = 0; json_is_string(json_array_get(states, i)); i++)
        mark_state(self, name, json_string_value(json_array_get(states, i)));
    if (json_object_get(fields, "packed"))
        mark_state(self, name, "packed");
    return gwi_dict_add(self->catalog, GWI_MEMBER_ROW, key.text, text.data, text.size);
}

static gw_status read_optimizer(void *user, const char *prefix, gwi_bytes text) {
    manifest_reader *self = user;
    GWI_TRY(require_new(self, GWI_OPTIMIZER_ROW, prefix));
    gwi_bytes members;
    gwi_buffer *rest = &self->scratch;
    GWI_TRY(gwi_json_split(text, (const char *[]){"parameters", NULL}, &members, rest));
    GWI_TRY(gwi_dict_add(self->catalog, GWI_OPTIMIZER_ROW, prefix, rest->data, rest->size));
    self->prefix = prefix;
    return gwi_json_each(members, "parameter", GWI_LONGEST_SAVED_NAME, read_member, self);
}

static gw_status read_value(void *user, const char *key, gwi_bytes text) {
    manifest_reader *self = user;
    GWI_TRY(require_new(self, GWI_VALUE_ROW, key));
    return gwi_catalog_add_value(self->catalog, key, text);
}

static gw_status check_pieces(const manifest_reader *self, const gwi_row *tensor,
                              const gwi_buffer *pieces) {
    const gwi_catalog_entry *entry = gwi_row_entry(tensor);
    GWI_EACH_ITEM (pieces, gwi_file_piece, piece) {
        const gwi_file_info *file = (const gwi_file_info *)self->manifest->files.data + piece->file;
        const size_t bytes = (piece->end - piece->begin) * gwi_dtype_size(entry->dtype),
                     digits = gwi_divide_up(bytes, GWI_BLOCK_BYTES) * GWI_CHECKSUM_DIGITS;
        if (file->header_bytes + piece->offset + bytes > file->bytes ||
            (entry->storing != GWI_IN_PIECES && piece->checksums_at + digits > file->header_bytes))
            return GWI_FAIL(GW_ERROR_CORRUPT, "tensor \"%.200s\": a piece lies past the end of %s",
                            gwi_row_key(tensor), file->name.text);
    }
    return GW_OK;
}

static gw_status read_sections(manifest_reader *self) {
    const gwi_bytes *sections = self->manifest->sections;
    if (self->manifest->version > 1) {
        gwi_json_cursor shards = gwi_json_iterate(sections[GWI_SHARDS_SECTION], '[');
        while (gwi_json_next(&shards))
            GWI_TRY(read_shards(self, shards.value));
        GWI_TRY(shards.status);
    }
    GWI_TRY(gwi_json_each(sections[GWI_TENSORS_SECTION], "tensor", sizeof(gwi_key) - 1, read_tensor,
                          self));
    GWI_TRY(gwi_json_each(sections[GWI_OPTIMIZERS_SECTION], "optimizer", GW_MAX_NAME,
                          read_optimizer, self));
    GWI_TRY(gwi_json_each(sections[GWI_VALUES_SECTION], "value", GW_MAX_NAME, read_value, self));
    GWI_SCOPED(gwi_piece_walk_end) gwi_piece_walk walk = {.catalog = self->catalog};
    while (gwi_piece_walk_next(&walk))
        GWI_TRY(check_pieces(self, walk.tensor, &walk.pieces));
    return walk.status;
}

gw_status gwi_manifest_read(const gwi_manifest *manifest, gwi_dict *catalog) {
    manifest_reader self = {.manifest = manifest, .catalog = catalog};
    const gw_status status = read_sections(&self);
    gwi_buffer_free(&self.scratch);
    gwi_buffer_free(&self.digits);
    return gwi_manifest_blame(manifest, status);
}
