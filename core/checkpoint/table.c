#include "core/checkpoint/table.h"

#include "core/base/hash.h"

/* Several times what the largest manifest needs. */
enum { MOST_BYTES = 1000000000 };

static size_t row_bytes(size_t key_bytes, size_t bytes) {
    return gwi_round_up(sizeof(gwi_row) + bytes + 1 + key_bytes + 1, _Alignof(gwi_row));
}

/* The slot of a key, or the empty one where it belongs. */
static uint32_t *slot_for(const gwi_table *table, uint32_t kind, const char *key) {
    /* Seeded by an address, so that no file can hold keys that were chosen to collide. */
    for (size_t probe = gwi_hash((uintptr_t)table->slots + kind, key, strlen(key));; probe++) {
        uint32_t *slot = &table->slots[probe & (table->slot_count - 1)];
        if (!*slot)
            return slot;
        const gwi_row *row = gwi_table_row(table, *slot - 1);
        if (row->kind == kind && strcmp(gwi_row_key(row), key) == 0)
            return slot;
    }
}

gwi_row *gwi_table_next(const gwi_table *table, uint32_t kind, uint32_t from) {
    for (; from < table->count; from++)
        if (gwi_table_row(table, from)->kind == kind)
            return gwi_table_row(table, from);
    return NULL;
}

gwi_row *gwi_table_find(const gwi_table *table, uint32_t kind, const char *key) {
    const uint32_t found = table->count ? *slot_for(table, kind, key) : 0;
    return found ? gwi_table_row(table, found - 1) : NULL;
}

static size_t enter(gwi_table *table, size_t offset) {
    const gwi_row *row = (const gwi_row *)(table->rows.data + offset);
    table->offsets[table->count] = (uint32_t)offset;
    *slot_for(table, row->kind, gwi_row_key(row)) = ++table->count;
    return offset + row_bytes(row->key_bytes, row->bytes);
}

/* Leaves room for at least one more row. */
gw_status gwi_table_index(gwi_table *table) {
    size_t count = 0, slot_count = 16;
    for (size_t offset = 0; offset < table->rows.size; count++) {
        const gwi_row *row = (const gwi_row *)(table->rows.data + offset);
        offset += row_bytes(row->key_bytes, row->bytes);
    }
    while (slot_count / 2 <= count)
        slot_count *= 2;
    uint32_t *slots = gwi_allocate(slot_count + slot_count / 2, sizeof *slots, "a checkpoint");
    if (!slots)
        return GW_ERROR_MEMORY;
    free(table->slots);
    *table = (gwi_table){table->rows, 0, slots + slot_count, slots, slot_count};
    for (size_t offset = 0; offset < table->rows.size;)
        offset = enter(table, offset);
    return GW_OK;
}

gw_status gwi_table_add(gwi_table *table, uint32_t kind, const char *key, const void *payload,
                        size_t bytes) {
    const size_t key_bytes = strlen(key), offset = table->rows.size,
                 size = row_bytes(key_bytes, bytes);
    if (offset + size > MOST_BYTES)
        return GWI_FAIL(GW_ERROR_UNSUPPORTED,
                        "the checkpoint's keys and values pass the limit of %d bytes in memory",
                        MOST_BYTES);
    if (table->count == table->slot_count / 2)
        GWI_TRY(gwi_table_index(table));
    gwi_row *row = gwi_buffer_extend(&table->rows, size);
    table->rows.status = GW_OK; /* the table stays usable */
    if (!row)
        return GW_ERROR_MEMORY;
    memset(row, 0, size);
    *row = (gwi_row){table->count, (uint32_t)bytes, (uint16_t)kind, (uint16_t)key_bytes, 0};
    gwi_copy(row->payload, payload, bytes);
    gwi_copy(row->payload + bytes + 1, key, key_bytes);
    enter(table, offset);
    return GW_OK;
}

/* From the last row back, so that no probe for a remaining row passes a slot that is emptied. */
void gwi_table_truncate(gwi_table *table, uint32_t count) {
    for (; table->count > count; table->count--) {
        const gwi_row *row = gwi_table_row(table, table->count - 1);
        *slot_for(table, row->kind, gwi_row_key(row)) = 0;
        table->rows.size = table->offsets[row->number];
    }
}

void gwi_table_free(gwi_table *table) {
    gwi_buffer_free(&table->rows);
    free(table->slots);
    *table = (gwi_table){0};
}
