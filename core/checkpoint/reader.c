#include "core/checkpoint/reader.h"

#include "core/checkpoint/relay.h"

#include <inttypes.h>
#include <stdio.h>

/* A file that stays open from being verified to being applied cannot be removed in between. */
enum { MOST_OPEN_FILES = 128 };

struct gwi_data_file {
    gwi_file file;
    gwi_file_facts facts;
    bool verified; /* its size and header */
};

struct gwi_listed_tensor {
    gw_saved_tensor facts;
    int64_t shape[GW_MAX_DIMENSIONS];
};

static void destroy(gwi_object *object) {
    gwi_reader *reader = (gwi_reader *)object;
    for (size_t i = 0; reader->files && i < json_array_size(reader->manifest.files); i++)
        gwi_file_close(&reader->files[i].file);
    free(reader->files);
    free(reader->tensors);
    free(reader->buffer.data);
    json_decref(reader->manifest.root);
    gwi_folder_close(&reader->folder);
    free(reader->path.data);
    free(reader);
}

const gwi_kind gwi_reader_kind = {"checkpoint reader", destroy};

/* Rank 0 reads it for all, so that they load the same one even while another job saves. */
static gw_status read_manifest(gwi_reader *self, gwi_bytes *text) {
    gwi_file file;
    GWI_TRY(gwi_file_open(&self->folder, GWI_MANIFEST_NAME, GW_ERROR_SYSTEM, &file));
    gw_status status =
        file.bytes > GWI_JSON_MOST_BYTES
            ? GWI_FAIL(GW_ERROR_CORRUPT, GWI_PATH " has %zu bytes, and the limit is %d",
                       GWI_PATH_OF(&file), file.bytes, GWI_JSON_MOST_BYTES)
            : gwi_bytes_allocate(file.bytes, text);
    if (status == GW_OK)
        status = gwi_file_read(&file, 0, text->data, text->size);
    gwi_file_close(&file);
    return status;
}

static gw_status mark_state(const gwi_manifest *manifest) {
    const char *prefix, *name;
    json_t *record, *member;
    json_object_foreach(manifest->optimizers, prefix, record) {
        json_object_foreach(json_object_get(record, "parameters"), name, member) {
            const json_t *states = json_object_get(member, "state");
            for (size_t i = 0; json_is_string(json_array_get(states, i)); i++) {
                gwi_key key;
                snprintf(key.text, sizeof key.text, "%s%s:%s", prefix, name,
                         json_string_value(json_array_get(states, i)));
                json_t *entry = json_object_get(manifest->tensors, key.text);
                if (entry)
                    GWI_TRY(gwi_json_put(entry, "is_state", json_true()));
            }
        }
    }
    return GW_OK;
}

static gw_status take_manifest(gwi_reader *self, gwi_bytes text) {
    const gwi_manifest *manifest = &self->manifest;
    GWI_TRY(gwi_manifest_parse(text, self->folder.path, &self->manifest));
    GWI_TRY(mark_state(manifest));
    self->files = gwi_allocate(json_array_size(manifest->files), sizeof *self->files, "a reader");
    self->tensors =
        gwi_allocate(json_object_size(manifest->tensors), sizeof *self->tensors, "a reader");
    if (!self->files || !self->tensors)
        return GW_ERROR_MEMORY;
    const char *key;
    json_t *entry, *pieces;
    json_object_foreach(manifest->tensors, key, entry) {
        gw_tensor whole;
        GWI_TRY(gwi_manifest_tensor(entry, &whole, &pieces));
        struct gwi_listed_tensor *listed = &self->tensors[self->tensor_count++];
        memcpy(listed->shape, whole.shape, sizeof whole.shape);
        listed->facts =
            (gw_saved_tensor){.key = key,
                              .dtype = whole.dtype,
                              .dimensions = whole.dimensions,
                              .shape = listed->shape,
                              .is_state = json_is_true(json_object_get(entry, "is_state"))};
    }
    return GW_OK;
}

static gw_status open_folder(gwi_reader *self, const char *path) {
    GWI_TRY(gwi_bytes_allocate(strlen(path), &self->path));
    return gwi_folder_open(memcpy(self->path.data, path, self->path.size), &self->folder);
}

gw_status gwi_reader_create(gw_group *group, const char *path, gwi_reader **reader) {
    gwi_reader *made = gwi_object_create(&gwi_reader_kind, sizeof *made);
    gwi_bytes text = {0};
    gw_status status = made ? open_folder(made, path) : GW_ERROR_MEMORY;
    if (status == GW_OK && group->rank == 0)
        status = read_manifest(made, &text);
    status = gwi_relay_share(group, "checkpoint_load", status, &text);
    if (status == GW_OK && made)
        status = gwi_group_agree(group, "checkpoint_load", take_manifest(made, text));
    free(text.data);
    if (status == GW_OK)
        *reader = made;
    else
        gwi_release(made);
    return status;
}

gw_saved_tensor gwi_reader_describe(const gwi_reader *reader, int32_t index) {
    return reader->tensors[index].facts;
}

const char *gwi_reader_get_value(const gwi_reader *reader, const char *key) {
    return json_string_value(json_object_get(reader->manifest.values, key));
}

gw_status gwi_reader_match(const gwi_reader *reader, const gwi_array *array, gwi_match *match) {
    const gw_tensor *live = &array->range.whole, *stored = &match->whole;
    if (live->read_only)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "tensor \"%.200s\" is read-only", array->key);
    const json_t *entry = json_object_get(reader->manifest.tensors, array->key);
    if (!entry)
        return GWI_FAIL(GW_ERROR_MISMATCH, GWI_PATH " has no tensor \"%.200s\"",
                        reader->folder.path, GWI_MANIFEST_NAME, array->key);
    GWI_TRY(gwi_manifest_tensor(entry, &match->whole, &match->pieces));
    if (stored->dtype == live->dtype && gwi_tensor_same_shape(stored, live))
        return GW_OK;
    return GWI_FAIL(
        GW_ERROR_MISMATCH, GWI_PATH " has tensor \"%.200s\" as %s %s, but it is %s %s",
        reader->folder.path, GWI_MANIFEST_NAME, array->key, gwi_dtype_name(stored->dtype),
        gwi_text_numbers(stored->dimensions, stored->shape).data, gwi_dtype_name(live->dtype),
        gwi_text_numbers(live->dimensions, live->shape).data);
}

/* The key of the piece that the end of a truncated file falls in or before, for a message. */
static const char *first_lost(const gwi_reader *reader, size_t index) {
    const gwi_data_file *data = &reader->files[index];
    const char *key, *lost = "";
    size_t lowest = SIZE_MAX;
    json_t *entry, *pieces;
    json_object_foreach(reader->manifest.tensors, key, entry) {
        gw_tensor whole;
        gwi_piece piece;
        if (gwi_manifest_tensor(entry, &whole, &pieces) != GW_OK)
            continue;
        for (size_t i = 0; i < json_array_size(pieces); i++)
            if (gwi_manifest_piece(json_array_get(pieces, i), &whole, &piece) == GW_OK &&
                piece.file == index && piece.offset < lowest &&
                data->facts.header_bytes + piece.offset + gwi_range_bytes(&piece.range) >
                    data->file.bytes) {
                lost = key;
                lowest = piece.offset;
            }
    }
    return lost;
}

/* The manifest has all that the header says, so the header is verified but never parsed. */
static gw_status verify_file(gwi_reader *reader, size_t index) {
    const gwi_file *file = &reader->files[index].file;
    const gwi_file_facts *facts = &reader->files[index].facts;
    if (file->bytes < facts->bytes) {
        const char *lost = first_lost(reader, index);
        return GWI_FAIL(GW_ERROR_CORRUPT,
                        GWI_PATH " is truncated to %zu of %" PRIu64
                                 " bytes, from tensor \"%.200s\" on",
                        GWI_PATH_OF(file), file->bytes, facts->bytes, lost);
    }
    if (file->bytes > facts->bytes)
        return GWI_FAIL(GW_ERROR_CORRUPT, GWI_PATH " has grown from %" PRIu64 " to %zu bytes",
                        GWI_PATH_OF(file), facts->bytes, file->bytes);
    gwi_bytes header;
    GWI_TRY(gwi_bytes_allocate(facts->header_bytes, &header));
    gw_status status = gwi_file_read(file, 0, header.data, header.size);
    if (status == GW_OK && strcmp(gwi_checksum_of(header.data, header.size).digits,
                                  facts->header_checksum.digits) != 0)
        status = GWI_FAIL(GW_ERROR_CORRUPT,
                          GWI_PATH " was altered: the checksum of its header does not match",
                          GWI_PATH_OF(file));
    free(header.data);
    return status;
}

static gw_status open_file(gwi_reader *reader, size_t index) {
    gwi_data_file *data = &reader->files[index];
    if (data->file.folder)
        return GW_OK;
    const char *name;
    GWI_TRY(gwi_manifest_file(&reader->manifest, index, &name, &data->facts));
    GWI_TRY(gwi_file_open(&reader->folder, name, GW_ERROR_CORRUPT, &data->file));
    reader->open_files++;
    if (!data->verified)
        GWI_TRY(verify_file(reader, index));
    data->verified = true;
    return GW_OK;
}

static gw_status reserve(gwi_bytes *buffer, size_t bytes) {
    if (buffer->size >= bytes)
        return GW_OK;
    free(buffer->data);
    *buffer = (gwi_bytes){0};
    return gwi_bytes_allocate(bytes, buffer);
}

static gw_status read_piece(gwi_reader *reader, const gwi_array *array, const gwi_piece *piece,
                            bool apply) {
    GWI_TRY(open_file(reader, piece->file));
    gwi_data_file *data = &reader->files[piece->file];
    GWI_TRY(reserve(&reader->buffer, GWI_MIN(gwi_range_bytes(&piece->range), GWI_BLOCK_BYTES)));
    char *buffer = reader->buffer.data;
    for (size_t index = 0; index < gwi_range_blocks(&piece->range); index++) {
        const gwi_range block = gwi_range_block(&piece->range, index);
        if (!gwi_array_needs(array, &block))
            continue;
        const size_t offset = data->facts.header_bytes + piece->offset + index * GWI_BLOCK_BYTES,
                     bytes = gwi_range_bytes(&block);
        GWI_TRY(gwi_file_read(&data->file, offset, buffer, bytes));
        if (memcmp(gwi_checksum_of(buffer, bytes).digits,
                   piece->checksums + index * GWI_CHECKSUM_DIGITS, GWI_CHECKSUM_DIGITS) != 0)
            return GWI_FAIL(GW_ERROR_CORRUPT,
                            GWI_PATH
                            " was altered: the checksum of bytes %zu to %zu does not match",
                            GWI_PATH_OF(&data->file), offset, offset + bytes);
        if (apply)
            GWI_TRY(gwi_array_scatter(array, &block, buffer));
    }
    if (reader->open_files > MOST_OPEN_FILES) {
        gwi_file_close(&data->file);
        reader->open_files--;
    }
    return GW_OK;
}

gw_status gwi_reader_read(gwi_reader *reader, const gwi_array *array, const gwi_match *match,
                          bool apply) {
    for (size_t i = 0; i < json_array_size(match->pieces); i++) {
        gwi_piece piece;
        gw_status status =
            gwi_manifest_piece(json_array_get(match->pieces, i), &match->whole, &piece);
        if (status == GW_OK && gwi_array_needs(array, &piece.range))
            status = read_piece(reader, array, &piece, apply);
        if (status != GW_OK)
            return GWI_FAIL(status, "cannot load tensor \"%.200s\": %s", array->key,
                            gwi_error_message());
    }
    return GW_OK;
}
