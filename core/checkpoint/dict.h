/*
 * A hash table whose rows lie end to end in one buffer, in the order they were added. So it is
 * small enough for a million rows, and goes to another rank as it is.
 */
#pragma once

#include "core/checkpoint/buffer.h"

/* A row is found by its kind and key. Pointers to rows last until the next is added. */
typedef struct {
    uint32_t number, bytes;
    uint16_t kind, key_bytes;
    int32_t holder;             /* in a save, the lowest rank that has this row */
    _Alignas(8) char payload[]; /* `bytes` of it and a zero byte, then the key */
} gwi_row;

/* Start from zeros. */
typedef struct {
    gwi_buffer rows;
    uint32_t count;
    uint32_t *offsets; /* of each row */
    uint32_t *cells;   /* open addressing: a row's number + 1 */
    size_t cell_count;
} gwi_dict;

static inline gwi_row *gwi_dict_row(const gwi_dict *dict, uint32_t number) {
    return (gwi_row *)(dict->rows.data + dict->offsets[number]);
}

static inline const char *gwi_row_key(const gwi_row *row) {
    return row->payload + row->bytes + 1;
}

static inline gwi_bytes gwi_row_bytes(const gwi_row *row) {
    return (gwi_bytes){row->payload, row->bytes};
}

/* The first row of a kind that has number `from` or a later one, or null. */
gwi_row *gwi_dict_next(const gwi_dict *dict, uint32_t kind, uint32_t from);

/* The body must add no row to this dict. */
#define GWI_EACH_ROW(dict, kind, row)                                                              \
    for (gwi_row * (row) = gwi_dict_next(dict, kind, 0); (row);                                    \
         (row) = gwi_dict_next(dict, kind, (row)->number + 1))

gwi_row *gwi_dict_find(const gwi_dict *dict, uint32_t kind, const char *key);
/* Adds a row that the dict lacks. `key` fits a gwi_key. Neither it nor `payload` lies in it. */
gw_status gwi_dict_add(gwi_dict *dict, uint32_t kind, const char *key, const void *payload,
                       size_t bytes);
/* Removes all rows but the first `count`. */
void gwi_dict_truncate(gwi_dict *dict, uint32_t count);
/* Call once `rows` has been filled with those of another dict. */
gw_status gwi_dict_index(gwi_dict *dict);
/* Leaves it empty, to be used again. */
void gwi_dict_free(gwi_dict *dict);
