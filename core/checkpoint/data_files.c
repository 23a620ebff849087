#include "core/checkpoint/data_files.h"

#include <inttypes.h>
#include <sys/resource.h>

typedef struct gwi_data_file {
    gwi_file_info info;
    gwi_file file;
    bool held;     /* open until the end */
    bool verified; /* its size and header */
} data_file;

gw_status gwi_data_files_open(const gwi_folder *folder, const gwi_file_info *info, size_t count,
                              gwi_data_files *files, bool *found) {
    data_file *items = gwi_allocate(count, sizeof *items, "a checkpoint's files");
    if (!items)
        return GW_ERROR_MEMORY;
    *files = (gwi_data_files){folder, items, count};
    struct rlimit limit = {0};
    (void)getrlimit(RLIMIT_NOFILE, &limit);
    bool room = true;
    *found = count > 0;
    for (size_t i = 0; i < count; i++) {
        data_file *data = &items[i];
        data->info = info[i];
        if (!room)
            continue;
        data->held =
            gwi_file_open(folder, data->info.name.text, GW_ERROR_CORRUPT, &data->file) == GW_OK;
        *found &= data->held;
        /* A new descriptor is the lowest that is free, so it tells how many are in use. */
        room = !data->held || (rlim_t)data->file.descriptor < limit.rlim_cur / 4 * 3;
    }
    return GW_OK;
}

void gwi_data_files_close(gwi_data_files *files) {
    for (size_t i = 0; i < files->count; i++)
        gwi_file_close(&files->items[i].file);
    free(files->items);
    *files = (gwi_data_files){0};
}

static gw_status check_size(const gwi_data_files *files, const gwi_dict *catalog, size_t index) {
    const gwi_file *file = &files->items[index].file;
    const gwi_file_info *info = &files->items[index].info;
    if (file->bytes == info->bytes)
        return GW_OK;
    if (file->bytes > info->bytes)
        return GWI_FAIL(GW_ERROR_CORRUPT, GWI_PATH " has grown from %" PRIu64 " to %zu bytes",
                        GWI_PATH_OF(file), info->bytes, file->bytes);
    /* Names the first piece that is not all there. */
    const size_t bytes_left = file->bytes - GWI_MIN(file->bytes, info->header_bytes);
    size_t lowest = SIZE_MAX;
    const char *key = "";
    GWI_SCOPED(gwi_piece_walk_end) gwi_piece_walk walk = {.catalog = catalog};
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

static gw_status read_block(const data_file *data, const gwi_stored *stored,
                            const gwi_file_piece *piece, size_t index, size_t bytes, char *buffer) {
    const size_t offset = data->info.header_bytes + piece->offset + index * GWI_BLOCK_BYTES,
                 checksum_at = piece->checksums_at + index * GWI_CHECKSUM_DIGITS;
    char wanted[GWI_CHECKSUM_DIGITS];
    if (stored->entry->storing == GWI_IN_PIECES)
        memcpy(wanted, stored->catalog->rows.data + checksum_at, sizeof wanted);
    else
        GWI_TRY(gwi_file_read(&data->file, checksum_at, wanted, sizeof wanted));
    GWI_TRY(gwi_file_read(&data->file, offset, buffer, bytes));
    if (memcmp(gwi_checksum_of(buffer, bytes).digits, wanted, sizeof wanted) == 0)
        return GW_OK;
    return GWI_FAIL(GW_ERROR_CORRUPT,
                    GWI_PATH " was altered: the checksum of bytes %zu to %zu does not match",
                    GWI_PATH_OF(&data->file), offset, offset + bytes);
}

static gw_status read_piece(const gwi_data_files *files, const gwi_stored *stored,
                            const gwi_file_piece *piece, const gwi_array *array, char *buffer,
                            bool apply) {
    data_file *data = &files->items[piece->file];
    if (!data->held)
        GWI_TRY(gwi_file_open(files->folder, data->info.name.text, GW_ERROR_CORRUPT, &data->file));
    if (!data->verified) {
        GWI_TRY(check_size(files, stored->catalog, piece->file));
        GWI_TRY(check_header(data));
        data->verified = true;
    }
    const gwi_range range = {gwi_entry_range(stored->entry).whole, piece->begin, piece->end};
    for (size_t index = 0; index < gwi_range_blocks(&range); index++) {
        const gwi_range block = gwi_range_block(&range, index);
        if (!gwi_array_needs(array, &block))
            continue;
        GWI_TRY(read_block(data, stored, piece, index, gwi_range_bytes(&block), buffer));
        if (apply)
            GWI_TRY(gwi_array_scatter(array, &block, buffer));
    }
    return GW_OK;
}

gw_status gwi_data_files_read(const gwi_data_files *files, const gwi_stored *stored,
                              const gwi_array *array, char *buffer, bool apply) {
    for (size_t i = 0; i < stored->count; i++) {
        const gw_status status =
            read_piece(files, stored, &stored->pieces[i], array, buffer, apply);
        data_file *data = &files->items[stored->pieces[i].file];
        if (!data->held)
            gwi_file_close(&data->file);
        if (status != GW_OK)
            return GWI_FAIL(status, "cannot load tensor \"%.200s\": %s", array->key,
                            gwi_error_message());
    }
    return GW_OK;
}
