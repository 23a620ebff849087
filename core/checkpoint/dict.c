#include "core/checkpoint/dict.h"

#include "core/base/hash.h"

/* Several times what the largest manifest needs. */
enum { MOST_BYTES = 1000000000 };

static size_t row_bytes(size_t key_bytes, size_t bytes) {
    return gwi_round_up(sizeof(gwi_row) + bytes + 1 + key_bytes + 1, _Alignof(gwi_row));
}

/* The cell of a key, or the empty one where it belongs. */
static uint32_t *cell_for(const gwi_dict *dict, uint32_t kind, const char *key) {
    /* Seeded by an address, so that no file can hold keys that were chosen to collide. */
    for (size_t probe = gwi_hash((uintptr_t)dict->cells + kind, key, strlen(key));; probe++) {
        uint32_t *cell = &dict->cells[probe & (dict->cell_count - 1)];
        if (!*cell)
            return cell;
        const gwi_row *row = gwi_dict_row(dict, *cell - 1);
        if (row->kind == kind && strcmp(gwi_row_key(row), key) == 0)
            return cell;
    }
}

gwi_row *gwi_dict_next(const gwi_dict *dict, uint32_t kind, uint32_t from) {
    for (; from < dict->count; from++)
        if (gwi_dict_row(dict, from)->kind == kind)
            return gwi_dict_row(dict, from);
    return NULL;
}

gwi_row *gwi_dict_find(const gwi_dict *dict, uint32_t kind, const char *key) {
    const uint32_t found = dict->count ? *cell_for(dict, kind, key) : 0;
    return found ? gwi_dict_row(dict, found - 1) : NULL;
}

static size_t enter(gwi_dict *dict, size_t offset) {
    const gwi_row *row = (const gwi_row *)(dict->rows.data + offset);
    dict->offsets[dict->count] = (uint32_t)offset;
    *cell_for(dict, row->kind, gwi_row_key(row)) = ++dict->count;
    return offset + row_bytes(row->key_bytes, row->bytes);
}

/* Leaves room for at least one more row. */
gw_status gwi_dict_index(gwi_dict *dict) {
    size_t count = 0, cell_count = 16;
    for (size_t offset = 0; offset < dict->rows.size; count++) {
        const gwi_row *row = (const gwi_row *)(dict->rows.data + offset);
        offset += row_bytes(row->key_bytes, row->bytes);
    }
    while (cell_count / 2 <= count)
        cell_count *= 2;
    uint32_t *cells = gwi_allocate(cell_count + cell_count / 2, sizeof *cells, "a checkpoint");
    if (!cells)
        return GW_ERROR_MEMORY;
    free(dict->cells);
    *dict = (gwi_dict){dict->rows, 0, cells + cell_count, cells, cell_count};
    for (size_t offset = 0; offset < dict->rows.size;)
        offset = enter(dict, offset);
    return GW_OK;
}

gw_status gwi_dict_add(gwi_dict *dict, uint32_t kind, const char *key, const void *payload,
                       size_t bytes) {
    const size_t key_bytes = strlen(key), offset = dict->rows.size,
                 size = row_bytes(key_bytes, bytes);
    if (offset + size > MOST_BYTES)
        return GWI_FAIL(GW_ERROR_UNSUPPORTED,
                        "the checkpoint's keys and values pass the limit of %d bytes in memory",
                        MOST_BYTES);
    if (dict->count == dict->cell_count / 2)
        GWI_TRY(gwi_dict_index(dict));
    gwi_row *row = gwi_buffer_extend(&dict->rows, size);
    dict->rows.status = GW_OK; /* the dict stays usable */
    if (!row)
        return GW_ERROR_MEMORY;
    memset(row, 0, size);
    *row = (gwi_row){dict->count, (uint32_t)bytes, (uint16_t)kind, (uint16_t)key_bytes, 0};
    gwi_copy(row->payload, payload, bytes);
    gwi_copy(row->payload + bytes + 1, key, key_bytes);
    enter(dict, offset);
    return GW_OK;
}

/* From the last row back, so that no probe for a remaining row passes a cell that is emptied. */
void gwi_dict_truncate(gwi_dict *dict, uint32_t count) {
    for (; dict->count > count; dict->count--) {
        const gwi_row *row = gwi_dict_row(dict, dict->count - 1);
        *cell_for(dict, row->kind, gwi_row_key(row)) = 0;
        dict->rows.size = dict->offsets[row->number];
    }
}

void gwi_dict_free(gwi_dict *dict) {
    gwi_buffer_free(&dict->rows);
    free(dict->cells);
    *dict = (gwi_dict){0};
}
