#include "core/checkpoint/reader.h"

#include <inttypes.h>

/* A file that stays open from being verified to being applied cannot be removed in between. */
enum { MOST_OPEN_FILES = 128 };

struct gwi_data_file {
    gwi_file file;
    gwi_file_facts facts;
    bool verified; /* its size and header */
};

gw_status gwi_reader_open(const gwi_folder *folder, const gwi_manifest *manifest,
                          gwi_reader *reader) {
    reader->folder = folder;
    reader->manifest = manifest;
    reader->files = gwi_allocate(json_array_size(manifest->files), sizeof *reader->files,
                                 "a checkpoint's files");
    return reader->files ? GW_OK : GW_ERROR_MEMORY;
}

void gwi_reader_close(gwi_reader *reader) {
    for (size_t i = 0; reader->files && i < json_array_size(reader->manifest->files); i++)
        gwi_file_close(&reader->files[i].file);
    free(reader->files);
    free(reader->buffer.data);
}

gw_status gwi_reader_match(const gwi_reader *reader, const gwi_array *array, gwi_match *match) {
    const gw_tensor *live = &array->range.whole, *stored = &match->whole;
    if (live->read_only)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "tensor \"%.200s\" is read-only", array->key);
    const json_t *entry = json_object_get(reader->manifest->tensors, array->key);
    if (!entry)
        return GWI_FAIL(GW_ERROR_MISMATCH, GWI_PATH " has no tensor \"%.200s\"",
                        reader->folder->path, GWI_MANIFEST_NAME, array->key);
    GWI_TRY(gwi_manifest_tensor(entry, &match->whole, &match->pieces));
    if (stored->dtype == live->dtype && gwi_tensor_same_shape(stored, live))
        return GW_OK;
    return GWI_FAIL(
        GW_ERROR_MISMATCH, GWI_PATH " has tensor \"%.200s\" as %s %s, but it is %s %s",
        reader->folder->path, GWI_MANIFEST_NAME, array->key, gwi_dtype_name(stored->dtype),
        gwi_text_numbers(stored->dimensions, stored->shape).data, gwi_dtype_name(live->dtype),
        gwi_text_numbers(live->dimensions, live->shape).data);
}

/* The key of the piece that the end of a truncated file falls in or before, for a message. */
static const char *first_lost(const gwi_reader *reader, size_t index) {
    const gwi_data_file *data = &reader->files[index];
    const char *key, *lost = "";
    size_t lowest = SIZE_MAX;
    json_t *entry, *pieces;
    json_object_foreach(reader->manifest->tensors, key, entry) {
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
    GWI_TRY(gwi_manifest_file(reader->manifest, index, &name, &data->facts));
    GWI_TRY(gwi_file_open(reader->folder, name, GW_ERROR_CORRUPT, &data->file));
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
