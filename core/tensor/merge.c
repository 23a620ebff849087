#include "core/tensor/merge.h"

#include "core/tensor/sort.h"

#include <inttypes.h>

/*
 * Rows are sorted as keys of one word: the index, then the part and the row in it. An index that is
 * too wide for that is sorted a stretch of bits at a time, from the lowest.
 */
typedef struct {
    const gwi_rows *parts;
    int row_bits, place_bits, index_bits;
} key_layout;

static uint64_t low_bits(uint64_t value, int count) {
    return value & ((UINT64_C(1) << count) - 1);
}

static const gwi_rows *part_of(key_layout layout, uint64_t key) {
    return &layout.parts[low_bits(key, layout.place_bits) >> layout.row_bits];
}

static int64_t whole_index_of(key_layout layout, uint64_t key) {
    return part_of(layout, key)->indices[low_bits(key, layout.row_bits)];
}

static uint64_t *sort_wide(key_layout layout, uint64_t *keys, uint64_t *spare, size_t count) {
    const int room = 64 - layout.place_bits;
    for (int done = 0; done < layout.index_bits; done += room) {
        for (size_t i = 0; i < count; i++)
            keys[i] = (uint64_t)whole_index_of(layout, keys[i]) >> done << layout.place_bits |
                      low_bits(keys[i], layout.place_bits);
        uint64_t *sorted = gwi_sort_by_bits(keys, spare, count, layout.place_bits,
                                            GWI_MIN(room, layout.index_bits - done));
        spare = sorted == keys ? spare : keys;
        keys = sorted;
    }
    return keys;
}

gw_status gwi_merge_check_count(size_t rows) {
    if (rows < UINT32_MAX)
        return GW_OK;
    return GWI_FAIL(GW_ERROR_UNSUPPORTED, "cannot merge %zu sparse rows: the limit is %u", rows,
                    UINT32_MAX - 1);
}

gw_status gwi_merge_refuse_index(int64_t index, int64_t table_rows) {
    return GWI_FAIL(GW_ERROR_ARGUMENT, "index %" PRId64 " is out of range for %" PRId64 " rows",
                    index, table_rows);
}

static gw_status make_keys(key_layout *layout, int part_count, int64_t table_rows, uint64_t *keys) {
    const int place_bits = layout->place_bits;
    uint64_t any_bits = 0;
    for (int part = 0; part < part_count; part++) {
        const gwi_rows rows = layout->parts[part];
        const uint64_t first_place = (uint64_t)part << layout->row_bits;
        for (size_t i = 0; i < rows.count; i++) {
            const uint64_t index = (uint64_t)rows.indices[i];
            if (index >= (uint64_t)table_rows)
                return gwi_merge_refuse_index((int64_t)index, table_rows);
            any_bits |= index;
            *keys++ = index << place_bits | (first_place + i);
        }
    }
    layout->index_bits = gwi_bit_length(any_bits);
    return GW_OK;
}

gw_status gwi_merge_plan(gwi_merge *merge, const gwi_rows *parts, int part_count, size_t row_bytes,
                         int64_t table_rows) {
    size_t total = 0, longest = 0;
    for (int part = 0; part < part_count; part++) {
        total += parts[part].count;
        longest = GWI_MAX(longest, parts[part].count);
    }
    GWI_TRY(gwi_merge_check_count(total));
    GWI_TRY(gwi_block_reserve(&merge->memory, total + 1,
                              2 * sizeof(uint64_t) + sizeof(void *) + 2 * sizeof(uint32_t),
                              "merging sparse rows"));
    uint64_t *keys = merge->memory.data, *spare = keys + total;
    key_layout layout = {.parts = parts, .row_bits = gwi_bit_length(longest)};
    layout.place_bits = layout.row_bits + gwi_bit_length((uint64_t)part_count);
    GWI_TRY(make_keys(&layout, part_count, table_rows, keys));
    const bool is_wide = layout.place_bits + layout.index_bits > 64;
    const uint64_t *sorted =
        is_wide ? sort_wide(layout, keys, spare, total)
                : gwi_sort_keys(keys, spare, total, layout.place_bits, layout.index_bits);

    /* The array that the sort no longer needs takes the indices. */
    int64_t *indices = (int64_t *)(sorted == keys ? spare : keys), previous = -1;
    const void **rows = (const void **)(spare + total);
    uint32_t *starts = (uint32_t *)(rows + total);
    size_t count = 0;
    for (size_t i = 0; i < total; i++) {
        const uint64_t key = sorted[i];
        const int64_t index =
            is_wide ? whole_index_of(layout, key) : (int64_t)(key >> layout.place_bits);
        const char *values = part_of(layout, key)->values;
        rows[i] = row_bytes ? values + low_bits(key, layout.row_bits) * row_bytes : NULL;
        indices[count] = index;
        starts[count] = (uint32_t)i;
        count += index != previous;
        previous = index;
    }
    starts[count] = (uint32_t)total;
    *merge = (gwi_merge){.count = count,
                         .indices = indices,
                         .starts = starts,
                         .rows = rows,
                         .memory = merge->memory};
    if (part_count == 1 && !is_wide)
        merge->input =
            (gwi_merge_input){parts->values, sorted, layout.place_bits, starts + total + 1};
    return GW_OK;
}

void gwi_merge_free(gwi_merge *merge) {
    gwi_block_free(&merge->memory);
}
