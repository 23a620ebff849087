#include "core/checkpoint/plan.h"

#include <inttypes.h>

#define ADVICE "ranks that add the same key must hold the same, so give each stage its own prefix"

static gw_status refuse(const char *kind, const char *key, const char *how, int rank) {
    return GWI_FAIL(GW_ERROR_MISMATCH, "%s \"%.200s\" %s on rank %d than on a lower rank: " ADVICE,
                    kind, key, how, rank);
}

static size_t bytes_of(const gwi_catalog_entry *entry) {
    const gwi_range all = gwi_entry_range(entry);
    return gwi_range_bytes(&all);
}

/* A tensor that either of two ranks could write. */
typedef struct {
    size_t bytes;
    uint32_t row;
    int32_t writers[2];
} writer_choice;

static gw_status merge_tensor(gwi_buffer *choices, const gwi_row *row,
                              const gwi_catalog_entry *theirs, int rank) {
    gwi_catalog_entry *ours = gwi_row_entry(row);
    const char *key = gwi_row_key(row);
    if (!gwi_entry_same_shape(ours, theirs))
        return refuse("tensor", key, "has another type or shape", rank);
    if (ours->storing != theirs->storing || ours->ranks != theirs->ranks ||
        ours->first != theirs->first || ours->granule != theirs->granule ||
        ours->interleaved != theirs->interleaved || !gwi_entry_same_layout(ours, theirs))
        return refuse("tensor", key, "is sliced in another way", rank);
    ours->initial &= theirs->initial;
    if (theirs->file == GWI_NO_FILE)
        return GW_OK;
    if (ours->file == GWI_NO_FILE) {
        ours->file = theirs->file;
        ours->digest = theirs->digest;
        return GW_OK;
    }
    if (ours->digest != theirs->digest)
        return theirs->may_differ ? GW_OK : refuse("tensor", key, "has other contents", rank);
    const writer_choice open = {
        ours->initial ? 0 : bytes_of(ours), row->number, {ours->file, theirs->file}};
    ours->file = GWI_NO_FILE;
    return gwi_buffer_add(choices, &open, sizeof open);
}

static gw_status merge_text(const gwi_dict *plan, const gwi_row *ours, const gwi_row *theirs) {
    if (ours->bytes == theirs->bytes && memcmp(ours->payload, theirs->payload, ours->bytes) == 0)
        return GW_OK;
    const char *name = gwi_row_key(ours);
    gwi_text what = {0};
    if (ours->kind == GWI_MEMBER_ROW)
        gwi_text_add(&what, "in optimizer \"%.200s\", parameter",
                     gwi_row_key(gwi_member_optimizer(plan, ours, &name)));
    else
        gwi_text_add(&what, "%s", ours->kind == GWI_VALUE_ROW ? "value" : "optimizer");
    return refuse(what.data, name, "has other contents", theirs->holder);
}

static gw_status merge_row(gwi_dict *plan, gwi_buffer *choices, const gwi_row *theirs) {
    gwi_row *ours = gwi_dict_find(plan, theirs->kind, gwi_row_key(theirs));
    if (!ours) {
        GWI_TRY(
            gwi_dict_add(plan, theirs->kind, gwi_row_key(theirs), theirs->payload, theirs->bytes));
        gwi_dict_row(plan, plan->count - 1)->holder = theirs->holder;
        return GW_OK;
    }
    switch (ours->kind) {
    case GWI_TENSOR_ROW:
        return merge_tensor(choices, ours, gwi_row_entry(theirs), theirs->holder);
    case GWI_SLICES_ROW:
        ((gwi_slices *)ours->payload)->digest += ((const gwi_slices *)theirs->payload)->digest;
        ((gwi_slices *)ours->payload)->elements += ((const gwi_slices *)theirs->payload)->elements;
        return GW_OK;
    case GWI_SHARD_OWNER_ROW:
    case GWI_LOADED_VALUE_ROW:
        return GW_OK;
    default:
        return merge_text(plan, ours, theirs);
    }
}

static int largest_first(const void *left, const void *right) {
    const writer_choice *a = left, *b = right;
    if (a->bytes != b->bytes)
        return a->bytes > b->bytes ? -1 : 1;
    return (a->row > b->row) - (a->row < b->row);
}

/* Each tensor, from the largest down, goes to the rank that has less to write so far. */
static gw_status choose_writers(const gwi_dict *plan, const gwi_buffer *open, int ranks) {
    writer_choice *choices = (writer_choice *)open->data;
    const size_t count = open->size / sizeof *choices;
    if (!count)
        return GW_OK;
    GWI_SCOPED_FREE size_t *loads =
        gwi_allocate((size_t)ranks, sizeof *loads, "a checkpoint's plan");
    if (!loads)
        return GW_ERROR_MEMORY;
    GWI_EACH_ROW (plan, GWI_TENSOR_ROW, row) {
        const gwi_catalog_entry *entry = gwi_row_entry(row);
        if (entry->file != GWI_NO_FILE && !entry->initial)
            loads[entry->file] += bytes_of(entry);
    }
    qsort(choices, count, sizeof *choices, largest_first);
    for (size_t i = 0; i < count; i++) {
        const int32_t *writers = choices[i].writers;
        const int32_t chosen = writers[loads[writers[1]] < loads[writers[0]]];
        gwi_row_entry(gwi_dict_row(plan, choices[i].row))->file = chosen;
        loads[chosen] += choices[i].bytes;
    }
    return GW_OK;
}

gw_status gwi_save_plan_merge(gwi_dict *plan, const gwi_dict *theirs, int ranks) {
    GWI_SCOPED(gwi_buffer_free) gwi_buffer choices = {0};
    for (uint32_t number = 0; number < theirs->count; number++)
        GWI_TRY(merge_row(plan, &choices, gwi_dict_row(theirs, number)));
    return choose_writers(plan, &choices, ranks);
}

static gw_status refuse_partial(const char *key) {
    return GWI_FAIL(GW_ERROR_MISMATCH,
                    "some of tensor \"%.200s\" is on no rank: the checkpoint's group must hold all "
                    "slices of it, under the same prefix and names",
                    key);
}

/* The row that says which rank writes each slice of a group's sharded tensors. */
static gw_status find_shards(gwi_dict *plan, uint64_t group, int ranks, uint32_t *number) {
    const gwi_key key = gwi_shard_owner_key(group, ranks);
    const gwi_row *known = gwi_dict_find(plan, GWI_SHARDS_ROW, key.text);
    *number = known ? known->number : plan->count;
    if (known)
        return GW_OK;
    int32_t writers[GW_MAX_RANKS];
    for (int rank = 0; rank < ranks; rank++) {
        const gwi_row *place =
            gwi_dict_find(plan, GWI_SHARD_OWNER_ROW, gwi_shard_owner_key(group, rank).text);
        writers[rank] = place ? place->holder : GWI_NO_FILE;
    }
    return gwi_dict_add(plan, GWI_SHARDS_ROW, key.text, writers, (size_t)ranks * sizeof *writers);
}

/* The first group that holds a tensor's slices writes them. Any other must hold the same. */
static gw_status assign_slices(gwi_dict *plan, const gwi_row *row) {
    const gwi_slices slices = *(const gwi_slices *)row->payload;
    const char *key = strchr(gwi_row_key(row), ' ') + 1;
    const gwi_row *tensor = gwi_dict_find(plan, GWI_TENSOR_ROW, key);
    gwi_catalog_entry *entry = gwi_row_entry(tensor);
    if (slices.elements != gwi_entry_range(entry).end)
        return refuse_partial(key);
    if (entry->file != GWI_NO_FILE)
        return entry->digest == slices.digest
                   ? GW_OK
                   : refuse("tensor", key, "has other contents", row->holder);
    entry->file = row->holder;
    entry->digest = slices.digest;
    const uint32_t number = tensor->number;
    uint32_t shards;
    GWI_TRY(find_shards(plan, slices.group, entry->ranks, &shards));
    gwi_row_entry(gwi_dict_row(plan, number))->row = shards;
    return GW_OK;
}

/* Tied copies are known by their digests, so that copies that have drifted are both kept. */
static gw_status find_original(const gwi_dict *plan, const gwi_row *row, gwi_dict *originals) {
    gwi_catalog_entry *entry = gwi_row_entry(row);
    const gwi_key key = gwi_key_format("%" PRIx64 " %" PRIx64, entry->tie, entry->digest);
    const gwi_row *found = gwi_dict_find(originals, 0, key.text);
    if (!found)
        return gwi_dict_add(originals, 0, key.text, &row->number, sizeof row->number);
    const uint32_t original = *(const uint32_t *)found->payload;
    if (gwi_entry_same_layout(entry, gwi_row_entry(gwi_dict_row(plan, original)))) {
        entry->storing = GWI_AS_ALIAS;
        entry->row = original;
    }
    return GW_OK;
}

gw_status gwi_save_plan_finish(gwi_dict *plan) {
    for (uint32_t number = 0; number < plan->count; number++)
        if (gwi_dict_row(plan, number)->kind == GWI_SLICES_ROW)
            GWI_TRY(assign_slices(plan, gwi_dict_row(plan, number)));
    GWI_SCOPED(gwi_dict_free) gwi_dict originals = {0};
    GWI_EACH_ROW (plan, GWI_TENSOR_ROW, row) {
        gwi_catalog_entry *entry = gwi_row_entry(row);
        if (entry->file == GWI_NO_FILE)
            return refuse_partial(gwi_row_key(row));
        if (entry->initial)
            entry->storing = GWI_NOT_STORED;
        else if (entry->tie)
            GWI_TRY(find_original(plan, row, &originals));
    }
    return GW_OK;
}

static bool is_writer(const gwi_dict *plan, const gwi_catalog_entry *entry, gwi_origin origin,
                      int rank) {
    if (entry->storing != GWI_IN_SLICES)
        return entry->file == rank;
    const int32_t *writers = (const int32_t *)gwi_dict_row(plan, entry->row)->payload;
    return gwi_length(gwi_shard_of(&origin.shards, origin.owners->rank)) &&
           writers[origin.owners->rank] == rank;
}

gw_status gwi_save_plan_share_of(const gwi_dict *plan, const gwi_contents *contents, int rank,
                                 gwi_buffer *numbers) {
    for (const gwi_row *tensor = NULL; (tensor = gwi_catalog_next_stored(plan, tensor));) {
        const gwi_row *own = gwi_dict_find(&contents->keys, 0, gwi_row_key(tensor));
        if (own && is_writer(plan, gwi_row_entry(tensor),
                             gwi_contents_origin(contents, own->number), rank))
            GWI_TRY(gwi_buffer_add(numbers, &own->number, sizeof own->number));
    }
    return GW_OK;
}
