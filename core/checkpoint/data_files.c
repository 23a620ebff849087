/* Reads arrays from a checkpoint's data files. */
#include "core/checkpoint/reader.h"

#include "core/checkpoint/convert.h"
#include "core/checkpoint/plain.h"

#include <inttypes.h>
#include <sys/resource.h>
#include <sys/stat.h>

typedef struct gwi_data_file {
    gwi_file_info info;
    const char *name;
    gwi_file file;
    struct timespec written; /* of a plain file, when it was first checked */
    bool held;               /* open until the end */
    bool verified;           /* its size and header */
} data_file;

gw_status gwi_data_files_open(gw_checkpoint_reader *reader, const gwi_file_info *info, size_t count,
                              bool *found) {
    data_file *items = reader->files = gwi_allocate(count, sizeof *items, "a checkpoint's files");
    if (!items)
        return GW_ERROR_MEMORY;
    reader->file_count = count;
    struct rlimit limit = {0};
    (void)getrlimit(RLIMIT_NOFILE, &limit);
    bool room = true;
    *found = count > 0;
    for (size_t i = 0; i < count; i++) {
        data_file *data = &items[i];
        data->info = info[i];
        data->name = reader->version ? data->info.name.text
                                     : ((const gwi_long_name *)reader->plain_names.data)[i].text;
        if (!room)
            continue;
        data->held =
            gwi_file_open(&reader->folder, data->name, GW_ERROR_CORRUPT, &data->file) == GW_OK;
        *found &= data->held;
        /* A new descriptor is the lowest that is free, so it tells how many are in use. */
        room = !data->held || (rlim_t)data->file.descriptor < limit.rlim_cur / 4 * 3;
    }
    return GW_OK;
}

void gwi_data_files_close(gw_checkpoint_reader *reader) {
    while (reader->file_count)
        gwi_file_close(&reader->files[--reader->file_count].file);
    free(reader->files);
    reader->files = NULL;
}

static gw_status check_size(const gw_checkpoint_reader *reader, size_t index) {
    const gwi_file *file = &reader->files[index].file;
    const gwi_file_info *info = &reader->files[index].info;
    if (file->bytes == info->bytes)
        return GW_OK;
    if (file->bytes > info->bytes)
        return GWI_FAIL(GW_ERROR_CORRUPT, GWI_PATH " has grown from %" PRIu64 " to %zu bytes",
                        GWI_PATH_OF(file), info->bytes, file->bytes);
    /* Names the first piece that is not all there. */
    const size_t bytes_left = file->bytes - GWI_MIN(file->bytes, info->header_bytes);
    size_t lowest = SIZE_MAX;
    const char *key = "";
    GWI_SCOPED(gwi_piece_walk_end) gwi_piece_walk walk = {.catalog = &reader->catalog};
    while (gwi_piece_walk_next(&walk)) {
        const size_t size = gwi_dtype_size(gwi_row_entry(walk.tensor)->dtype);
        GWI_EACH_ITEM (&walk.pieces, gwi_file_piece, piece)
            if (piece->file == index && piece->offset < lowest &&
                piece->offset + (piece->end - piece->begin) * size > bytes_left) {
                key = gwi_row_key(walk.tensor);
                lowest = piece->offset;
            }
    }
    GWI_TRY(walk.status);
    return GWI_FAIL(GW_ERROR_CORRUPT,
                    GWI_PATH " is truncated to %zu of %" PRIu64 " bytes, from tensor \"%.200s\" on",
                    GWI_PATH_OF(file), file->bytes, info->bytes, key);
}

/* The manifest implies where everything lies, so the header is verified but never parsed. */
static gw_status check_header(const data_file *data) {
    const size_t bytes = data->info.header_bytes;
    GWI_SCOPED_FREE char *header = gwi_allocate(bytes, 1, "a safetensors header");
    if (!header)
        return GW_ERROR_MEMORY;
    GWI_TRY(gwi_file_read(&data->file, 0, header, bytes));
    if (strcmp(gwi_checksum_of(header, bytes).digits, data->info.header_checksum.digits) == 0)
        return GW_OK;
    return GWI_FAIL(GW_ERROR_CORRUPT,
                    GWI_PATH " was altered: the checksum of its header does not match",
                    GWI_PATH_OF(&data->file));
}

/* With no checksums, only its time tells that a plain file is being written over. */
static gw_status check_unchanged(data_file *data) {
    struct stat now;
    if (fstat(data->file.descriptor, &now) != 0)
        return GWI_FAIL_ERRNO("cannot read " GWI_PATH, GWI_PATH_OF(&data->file));
    if (!data->verified)
        data->written = now.st_mtim;
    return now.st_mtim.tv_sec == data->written.tv_sec &&
                   now.st_mtim.tv_nsec == data->written.tv_nsec
               ? GW_OK
               : GWI_FAIL(GW_ERROR_CORRUPT, GWI_PATH " has changed since it was opened",
                          GWI_PATH_OF(&data->file));
}

static gw_status check_plain(data_file *data) {
    GWI_TRY(check_unchanged(data));
    gwi_checksum found;
    GWI_TRY(gwi_plain_fingerprint(&data->file, data->info.header_bytes, &found));
    return strcmp(found.digits, data->info.header_checksum.digits) == 0
               ? GW_OK
               : GWI_FAIL(GW_ERROR_CORRUPT, GWI_PATH " has changed since it was opened",
                          GWI_PATH_OF(&data->file));
}

/* end_use() must follow. Size and header are checked once, or `again`. */
static gw_status begin_use(const gw_checkpoint_reader *reader, size_t index, bool again) {
    data_file *data = &reader->files[index];
    if (!data->held)
        GWI_TRY(gwi_file_open(&reader->folder, data->name, GW_ERROR_CORRUPT, &data->file));
    if (data->verified && !again)
        return GW_OK;
    GWI_TRY(check_size(reader, index));
    GWI_TRY(reader->version ? check_header(data) : check_plain(data));
    data->verified = true;
    return GW_OK;
}

static gw_status end_use(const gw_checkpoint_reader *reader, size_t index, gw_status status) {
    data_file *data = &reader->files[index];
    if (status == GW_OK && !reader->version)
        status = check_unchanged(data);
    if (!data->held)
        gwi_file_close(&data->file);
    return status;
}

gw_status gwi_data_files_check(const gw_checkpoint_reader *reader) {
    for (size_t i = 0; i < reader->file_count; i++)
        GWI_TRY(end_use(reader, i, begin_use(reader, i, true)));
    return GW_OK;
}

size_t gwi_data_files_bytes(const gw_checkpoint_reader *reader) {
    size_t bytes = 0;
    for (size_t i = 0; i < reader->file_count; i++)
        bytes += reader->files[i].info.bytes;
    return bytes;
}

static gw_status read_block(const data_file *data, const gwi_stored *stored,
                            const gwi_file_piece *piece, size_t index, size_t bytes, char *buffer) {
    const size_t offset = data->info.header_bytes + piece->offset + index * GWI_BLOCK_BYTES,
                 checksum_at = piece->checksums_at + index * GWI_CHECKSUM_DIGITS;
    if (!stored->reader->version)
        return gwi_file_read(&data->file, offset, buffer, bytes);
    char wanted[GWI_CHECKSUM_DIGITS];
    if (stored->entry->storing == GWI_IN_PIECES)
        memcpy(wanted, stored->reader->catalog.rows.data + checksum_at, sizeof wanted);
    else
        GWI_TRY(gwi_file_read(&data->file, checksum_at, wanted, sizeof wanted));
    GWI_TRY(gwi_file_read(&data->file, offset, buffer, bytes));
    if (memcmp(gwi_checksum_of(buffer, bytes).digits, wanted, sizeof wanted) == 0)
        return GW_OK;
    return GWI_FAIL(GW_ERROR_CORRUPT,
                    GWI_PATH " was altered: the checksum of bytes %zu to %zu does not match",
                    GWI_PATH_OF(&data->file), offset, offset + bytes);
}

static gw_status read_piece(const gwi_stored *stored, const gwi_file_piece *piece,
                            const gwi_array *array, char *buffer, bool apply) {
    GWI_TRY(begin_use(stored->reader, piece->file, false));
    const data_file *data = &stored->reader->files[piece->file];
    gwi_range range = gwi_entry_range(stored->entry);
    range.begin = piece->begin;
    range.end = piece->end;
    for (size_t index = 0; index < gwi_range_blocks(&range); index++) {
        gwi_range block = gwi_range_block(&range, index);
        if (!gwi_array_needs(array, &block))
            continue;
        GWI_TRY(read_block(data, stored, piece, index, gwi_range_bytes(&block), buffer));
        char *bytes = buffer;
        GWI_TRY(gwi_block_convert(&block, &bytes, array->range.whole.dtype));
        if (apply)
            GWI_TRY(gwi_array_scatter(array, &block, bytes));
        gwi_meter_add(stored->meter, gwi_range_bytes(&block));
    }
    return GW_OK;
}

gw_status gwi_stored_read(const gwi_stored *stored, const gwi_array *array, char *buffer,
                          bool apply) {
    for (size_t i = 0; i < stored->count; i++) {
        const gwi_file_piece *piece = &stored->pieces[i];
        const gw_status status =
            end_use(stored->reader, piece->file, read_piece(stored, piece, array, buffer, apply));
        if (status != GW_OK)
            return GWI_FAIL(status, "cannot load tensor \"%.200s\": %s", array->key,
                            gwi_error_message());
    }
    return GW_OK;
}
