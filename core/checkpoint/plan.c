#include "core/checkpoint/plan.h"

#include <inttypes.h>
#include <stdio.h>

#define ADVICE "ranks that add the same key must hold the same, so give each stage its own prefix"

static gw_status refuse(const char *kind, const char *key, const char *how, int rank) {
    return GWI_FAIL(GW_ERROR_MISMATCH, "%s \"%.200s\" %s on rank %d than on a lower rank: " ADVICE,
                    kind, key, how, rank);
}

static size_t bytes_of(const gwi_entry *entry) {
    const gwi_range all = gwi_entry_range(entry);
    return gwi_range_bytes(&all);
}

/* A tensor that either of two ranks could write. */
typedef struct {
    size_t bytes;
    uint32_t row;
    int32_t writers[2];
} choice;

typedef struct {
    gwi_table *plan;
    gwi_buffer choices;
} merging;

static gw_status merge_tensor(merging *self, const gwi_row *row, const gwi_entry *theirs,
                              int rank) {
    gwi_entry *ours = gwi_row_entry(row);
    const char *key = gwi_row_key(row);
    if (!gwi_entry_same_shape(ours, theirs))
        return refuse("tensor", key, "has another type or shape", rank);
    if (ours->storing != theirs->storing || ours->ranks != theirs->ranks ||
        ours->first != theirs->first || ours->granule != theirs->granule ||
        !gwi_entry_same_layout(ours, theirs))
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
    const choice open = {
        ours->initial ? 0 : bytes_of(ours), row->number, {ours->file, theirs->file}};
    ours->file = GWI_NO_FILE;
    return gwi_buffer_add(&self->choices, &open, sizeof open);
}

static gw_status merge_text(const gwi_table *plan, const gwi_row *ours, const gwi_row *theirs) {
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

static gw_status merge_row(merging *self, const gwi_row *theirs) {
    gwi_row *ours = gwi_table_find(self->plan, theirs->kind, gwi_row_key(theirs));
    if (!ours) {
        GWI_TRY(gwi_table_add(self->plan, theirs->kind, gwi_row_key(theirs), theirs->payload,
                              theirs->bytes));
        gwi_table_row(self->plan, self->plan->count - 1)->holder = theirs->holder;
        return GW_OK;
    }
    switch (ours->kind) {
    case GWI_TENSOR_ROW:
        return merge_tensor(self, ours, gwi_row_entry(theirs), theirs->holder);
    case GWI_SLICES_ROW:
        ((gwi_slices *)ours->payload)->digest += ((const gwi_slices *)theirs->payload)->digest;
        ((gwi_slices *)ours->payload)->elements += ((const gwi_slices *)theirs->payload)->elements;
        return GW_OK;
    case GWI_PLACE_ROW:
    case GWI_LOADED_VALUE_ROW:
        return GW_OK;
    default:
        return merge_text(self->plan, ours, theirs);
    }
}

static int largest_first(const void *left, const void *right) {
    const choice *a = left, *b = right;
    if (a->bytes != b->bytes)
        return a->bytes > b->bytes ? -1 : 1;
    return (a->row > b->row) - (a->row < b->row);
}

/* Each tensor, from the largest down, goes to the rank that has less to write so far. */
static gw_status choose_writers(const merging *self, int ranks) {
    choice *choices = (choice *)self->choices.data;
    const size_t count = self->choices.size / sizeof *choices;
    if (!count)
        return GW_OK;
    size_t *loads = gwi_allocate((size_t)ranks, sizeof *loads, "a checkpoint's plan");
    if (!loads)
        return GW_ERROR_MEMORY;
    GWI_EACH_ROW (self->plan, GWI_TENSOR_ROW, row) {
        const gwi_entry *entry = gwi_row_entry(row);
        if (entry->file != GWI_NO_FILE && !entry->initial)
            loads[entry->file] += bytes_of(entry);
    }
    qsort(choices, count, sizeof *choices, largest_first);
    for (size_t i = 0; i < count; i++) {
        const int32_t *writers = choices[i].writers;
        const int32_t chosen = writers[loads[writers[1]] < loads[writers[0]]];
        gwi_row_entry(gwi_table_row(self->plan, choices[i].row))->file = chosen;
        loads[chosen] += choices[i].bytes;
    }
    free(loads);
    return GW_OK;
}

gw_status gwi_plan_merge(gwi_table *plan, const gwi_table *theirs, int ranks) {
    merging self = {.plan = plan};
    gw_status status = GW_OK;
    for (uint32_t number = 0; number < theirs->count && status == GW_OK; number++)
        status = merge_row(&self, gwi_table_row(theirs, number));
    if (status == GW_OK)
        status = choose_writers(&self, ranks);
    gwi_buffer_free(&self.choices);
    return status;
}

static gw_status refuse_partial(const char *key) {
    return GWI_FAIL(GW_ERROR_MISMATCH,
                    "some of tensor \"%.200s\" is on no rank: the checkpoint's group must hold all "
                    "slices of each optimizer, under the same prefix and names",
                    key);
}

/* The row that says which rank writes each slice of a group's optimizers. */
static gw_status find_shards(gwi_table *plan, uint64_t group, int ranks, uint32_t *number) {
    const gwi_key key = gwi_place_key(group, ranks);
    const gwi_row *known = gwi_table_find(plan, GWI_SHARDS_ROW, key.text);
    *number = known ? known->number : plan->count;
    if (known)
        return GW_OK;
    int32_t writers[GW_MAX_RANKS];
    for (int rank = 0; rank < ranks; rank++) {
        const gwi_row *place = gwi_table_find(plan, GWI_PLACE_ROW, gwi_place_key(group, rank).text);
        writers[rank] = place ? place->holder : GWI_NO_FILE;
    }
    return gwi_table_add(plan, GWI_SHARDS_ROW, key.text, writers, (size_t)ranks * sizeof *writers);
}

/* The first group that holds a tensor's slices writes them. Any other must hold the same. */
static gw_status assign_slices(gwi_table *plan, const gwi_row *row) {
    const gwi_slices slices = *(const gwi_slices *)row->payload;
    const char *key = strchr(gwi_row_key(row), ' ') + 1;
    const gwi_row *tensor = gwi_table_find(plan, GWI_TENSOR_ROW, key);
    gwi_entry *entry = gwi_row_entry(tensor);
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
    gwi_row_entry(gwi_table_row(plan, number))->row = shards;
    return GW_OK;
}

/* Tied copies are known by their digests, so that copies that have drifted are both kept. */
static gw_status find_original(const gwi_table *plan, const gwi_row *row, gwi_table *originals) {
    gwi_entry *entry = gwi_row_entry(row);
    char key[64];
    snprintf(key, sizeof key, "%" PRIx64 " %" PRIx64, entry->tie, entry->digest);
    const gwi_row *found = gwi_table_find(originals, 0, key);
    if (!found)
        return gwi_table_add(originals, 0, key, &row->number, sizeof row->number);
    const uint32_t original = *(const uint32_t *)found->payload;
    if (gwi_entry_same_layout(entry, gwi_row_entry(gwi_table_row(plan, original)))) {
        entry->storing = GWI_AS_ALIAS;
        entry->row = original;
    }
    return GW_OK;
}

static gw_status settle_tensors(const gwi_table *plan, gwi_table *originals) {
    GWI_EACH_ROW (plan, GWI_TENSOR_ROW, row) {
        gwi_entry *entry = gwi_row_entry(row);
        if (entry->file == GWI_NO_FILE)
            return refuse_partial(gwi_row_key(row));
        if (entry->initial)
            entry->storing = GWI_NOT_STORED;
        else if (entry->tie)
            GWI_TRY(find_original(plan, row, originals));
    }
    return GW_OK;
}

gw_status gwi_plan_finish(gwi_table *plan) {
    for (uint32_t number = 0; number < plan->count; number++)
        if (gwi_table_row(plan, number)->kind == GWI_SLICES_ROW)
            GWI_TRY(assign_slices(plan, gwi_table_row(plan, number)));
    gwi_table originals = {0};
    const gw_status status = settle_tensors(plan, &originals);
    gwi_table_free(&originals);
    return status;
}

typedef struct {
    const gwi_table *plan;
    const gwi_contents *contents;
    int rank;
    gwi_buffer *numbers;
} sharing;

static bool writes_slice(const sharing *self, const gwi_entry *entry, uint32_t number) {
    const gwi_origin origin = gwi_contents_origin(self->contents, number);
    const int32_t *writers = (const int32_t *)gwi_table_row(self->plan, entry->row)->payload;
    return origin.slice.begin < origin.slice.end &&
           writers[origin.optimizer->list->group->rank] == self->rank;
}

static gw_status take_if_written(void *user, const gwi_row *tensor) {
    const sharing *self = user;
    const gwi_entry *entry = gwi_row_entry(tensor);
    const gwi_row *own = gwi_table_find(&self->contents->keys, 0, gwi_row_key(tensor));
    if (!own)
        return GW_OK;
    const bool writes = entry->storing == GWI_IN_SLICES ? writes_slice(self, entry, own->number)
                                                        : entry->file == self->rank;
    return writes ? gwi_buffer_add(self->numbers, &own->number, sizeof own->number) : GW_OK;
}

gw_status gwi_plan_share_of(const gwi_table *plan, const gwi_contents *contents, int rank,
                            gwi_buffer *numbers) {
    return gwi_catalog_each_stored(plan, take_if_written,
                                   &(sharing){plan, contents, rank, numbers});
}
