#include "core/checkpoint/matches.h"

#include "core/base/hash.h"

typedef struct gwi_match {
    const gwi_row *tensor; /* no alias */
    uint32_t next;         /* 1 + the number of another array that wants it, or 0 */
    size_t first_piece, piece_count;
} match;

static bool fits(const gwi_matches *matches, gw_tensor stored, const gw_tensor *live) {
    if (matches->allows_new_rows && stored.dimensions && stored.shape[0] < live->shape[0])
        stored.shape[0] = live->shape[0];
    return gwi_tensor_same_shape(&stored, live) &&
           (stored.dtype == live->dtype ||
            (gwi_dtype_is_float(stored.dtype) && gwi_dtype_is_float(live->dtype)));
}

/* `wanted_by` has, for each row of the catalog, the start of the chain of `next`. */
static gw_status find_tensor(gwi_matches *matches, uint32_t *wanted_by, const gwi_record *records,
                             uint32_t number) {
    const gw_checkpoint_reader *reader = matches->reader;
    const gwi_array array = gwi_contents_array(matches->contents, number);
    const gw_tensor *live = &array.range.whole;
    if (live->read_only)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "tensor \"%.200s\" is read-only", array.key);
    const gwi_row *row = gwi_dict_find(&reader->catalog, GWI_TENSOR_ROW, array.key);
    if (!row) {
        GWI_TRY(gwi_reader_refuse_foreign(
            reader, gwi_dict_find(&reader->catalog, GWI_FOREIGN_ROW, array.key)));
        const gwi_origin origin = gwi_contents_origin(matches->contents, number);
        const gwi_record *record = &records[origin.source];
        if (origin.optimizer && (record->steps[origin.index] == 0 ||
                                 (origin.slice.is_master && record->lacks_master[origin.index])))
            return GW_OK;
        return GWI_FAIL(GW_ERROR_MISMATCH, GWI_PATH " has no tensor \"%.200s\"",
                        reader->folder.path, reader->source.text, array.key);
    }
    if (gwi_row_entry(row)->storing == GWI_AS_ALIAS)
        row = gwi_dict_row(&reader->catalog, gwi_row_entry(row)->row);
    const gw_tensor stored = gwi_entry_range(gwi_row_entry(row)).whole;
    if (!fits(matches, stored, live))
        return GWI_FAIL(
            GW_ERROR_MISMATCH, GWI_PATH " has tensor \"%.200s\" as %s %s, but it is %s %s",
            reader->folder.path, reader->source.text, array.key, gwi_dtype_name(stored.dtype),
            gwi_text_numbers(stored.dimensions, stored.shape).data, gwi_dtype_name(live->dtype),
            gwi_text_numbers(live->dimensions, live->shape).data);
    matches->items[number] = (match){.tensor = row, .next = wanted_by[row->number]};
    wanted_by[row->number] = number + 1;
    return GW_OK;
}

/* Keeps those pieces of the walk's tensor that an array needs. */
static gw_status take_pieces(gwi_matches *matches, uint32_t number, const gwi_piece_walk *walk) {
    const gwi_array array = gwi_contents_array(matches->contents, number);
    gwi_range range = gwi_entry_range(gwi_row_entry(walk->tensor));
    match *found = &matches->items[number];
    found->first_piece = matches->pieces.size / sizeof(gwi_file_piece);
    GWI_EACH_ITEM (&walk->pieces, gwi_file_piece, piece) {
        range.begin = piece->begin;
        range.end = piece->end;
        if (!gwi_array_needs(&array, &range))
            continue;
        GWI_TRY(gwi_buffer_add(&matches->pieces, piece, sizeof *piece));
        found->piece_count++;
    }
    return GW_OK;
}

gw_status gwi_matches_find(const gw_checkpoint_reader *reader, const gwi_contents *contents,
                           const gwi_record *records, gwi_matches *matches) {
    matches->reader = reader;
    matches->contents = contents;
    matches->items = gwi_allocate(contents->keys.count, sizeof(match), "a checkpoint");
    GWI_SCOPED_FREE uint32_t *wanted_by =
        gwi_allocate(reader->catalog.count, sizeof *wanted_by, "a checkpoint");
    if (!matches->items || !wanted_by)
        return GW_ERROR_MEMORY;
    GWI_TRY(gwi_buffer_resize(&matches->pieces, 0));
    for (uint32_t number = 0; number < contents->keys.count; number++)
        GWI_TRY(find_tensor(matches, wanted_by, records, number));
    GWI_SCOPED(gwi_piece_walk_end) gwi_piece_walk walk = {.catalog = &reader->catalog};
    while (gwi_piece_walk_next(&walk))
        for (uint32_t next = wanted_by[walk.tensor->number]; next;
             next = matches->items[next - 1].next)
            GWI_TRY(take_pieces(matches, next - 1, &walk));
    return walk.status;
}

void gwi_matches_free(gwi_matches *matches) {
    free(matches->items);
    gwi_buffer_free(&matches->pieces);
}

gwi_stored gwi_matches_get(const gwi_matches *matches, uint32_t number) {
    const match *found = &matches->items[number];
    return (gwi_stored){matches->reader, found->tensor ? gwi_row_entry(found->tensor) : NULL,
                        (const gwi_file_piece *)matches->pieces.data + found->first_piece,
                        found->piece_count, NULL};
}

bool gwi_matches_fill(const gwi_matches *matches, uint32_t number) {
    const gwi_row *tensor = matches->items[number].tensor;
    return tensor && gwi_entry_range(gwi_row_entry(tensor)).end ==
                         gwi_contents_array(matches->contents, number).range.whole.elements;
}

/* A digest of what loading an array would put in the bytes from `begin` to `end`. */
static gw_status digest_after_load(const gwi_matches *matches, uint32_t number, uintptr_t begin,
                                   uintptr_t end, uint64_t *digest) {
    gwi_array part = gwi_contents_array(matches->contents, number);
    const size_t size = gwi_dtype_size(part.range.whole.dtype);
    const uintptr_t start = (uintptr_t)part.data;
    part.range.end = part.range.begin + gwi_divide_up(end - start, size);
    part.range.begin += (begin - start) / size;
    GWI_SCOPED(gwi_block_free) gwi_block scratch = {0};
    GWI_TRY(gwi_block_allocate(&scratch, gwi_range_bytes(&part.range), "comparing tied tensors"));
    part.data = scratch.data;
    part.device = NULL;
    const gwi_stored stored = gwi_matches_get(matches, number);
    GWI_TRY(gwi_stored_read(&stored, &part, matches->contents->block.data, true));
    *digest = gwi_hash(0, part.data + (begin - start) % size, end - begin);
    return GW_OK;
}

/* Tied when they were saved too, which needs no reading. */
static bool are_one(const gwi_matches *matches, const gwi_array *a, const gwi_array *b,
                    const gwi_span *first, const gwi_span *second) {
    return matches->items[first->number].tensor == matches->items[second->number].tensor &&
           a->data == b->data && a->range.begin == b->range.begin &&
           gwi_tensor_same_strides(&a->range.whole, &b->range.whole);
}

static gw_status check_overlap(const gwi_matches *matches, const gwi_span *first,
                               const gwi_span *second) {
    const gwi_array a = gwi_contents_array(matches->contents, first->number),
                    b = gwi_contents_array(matches->contents, second->number);
    if (are_one(matches, &a, &b, first, second))
        return GW_OK;
    const uintptr_t end = GWI_MIN(first->end, second->end);
    uint64_t digests[2];
    GWI_TRY(digest_after_load(matches, first->number, second->begin, end, &digests[0]));
    GWI_TRY(digest_after_load(matches, second->number, second->begin, end, &digests[1]));
    if (digests[0] == digests[1])
        return GW_OK;
    return GWI_FAIL(GW_ERROR_MISMATCH,
                    "tensors \"%.200s\" and \"%.200s\" share memory, but " GWI_PATH
                    " has different values for them",
                    a.key, b.key, matches->reader->folder.path, matches->reader->source.text);
}

/* What an array shares with all that start before it lies within the one that reaches furthest. */
gw_status gwi_matches_check_overlaps(const gwi_matches *matches) {
    GWI_SCOPED(gwi_buffer_free) gwi_buffer spans = {0};
    GWI_TRY(gwi_contents_spans(matches->contents, &spans));
    const gwi_span *furthest = NULL;
    GWI_EACH_ITEM (&spans, gwi_span, span) {
        if (!matches->items[span->number].tensor)
            continue;
        const bool overlaps =
            furthest && furthest->device == span->device && span->begin < furthest->end;
        if (overlaps)
            GWI_TRY(check_overlap(matches, furthest, span));
        if (!overlaps || span->end > furthest->end)
            furthest = span;
    }
    return GW_OK;
}
