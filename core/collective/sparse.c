/*
 * Sparse all-reduce.
 *
 * Each rank merges its own rows. Samples of their indices cut the table into ranges that hold about
 * equally many, however skewed the ids. The owner of a range sums it in rank order, and the ranges
 * are gathered, which leaves them ascending. With two ranks, or few rows, everyone owns the whole
 * table instead, which saves the gather. The bits are the same either way.
 *
 * As rows fill a range their indices turn into a bitmap, so a full table costs what a dense one
 * does.
 */
#include "core/collective/collective.h"
#include "core/sparse/indices.h"

enum { SAMPLES = 32, FEW_BYTES = 64 << 10 };

typedef struct {
    uint64_t count;
    uint64_t has_repeats;
    int64_t samples[SAMPLES];
} summary;

/* What one rank sends to one owner. */
typedef struct {
    uint64_t first, count;
    gwi_place values; /* where the sender's merged rows lie, if it shares them */
} offer;

typedef struct {
    int64_t index;
    uint64_t weight;
} sample;

typedef struct {
    gw_group *group;
    gwi_sparse_workspace *work;
    int64_t table_rows;
    size_t width;
    gw_dtype dtype, wire_dtype;
    bool replicated;
    char *merged;
    /* By rank. */
    summary *summaries;
    int64_t *splits; /* size + 1 */
    offer *outgoing, *incoming;
    gwi_rows *parts;
    uint64_t *owned_counts;
    sample *samples;
} reduction;

static void *carve(char **memory, size_t bytes) {
    *memory += bytes;
    return *memory - bytes;
}

static gw_status make_tables(reduction *self) {
    const size_t size = (size_t)self->group->size;
    const size_t per_rank = sizeof(summary) + sizeof(int64_t) + 2 * sizeof(offer) +
                            sizeof(gwi_rows) + sizeof(uint64_t) + SAMPLES * sizeof(sample);
    GWI_TRY(gwi_block_reserve(&self->work->per_rank, size + 1, per_rank, "a sparse reduction"));
    char *memory = self->work->per_rank.data;
    self->summaries = carve(&memory, size * sizeof(summary));
    self->splits = carve(&memory, (size + 1) * sizeof(int64_t));
    self->outgoing = carve(&memory, size * sizeof(offer));
    self->incoming = carve(&memory, size * sizeof(offer));
    self->parts = carve(&memory, size * sizeof(gwi_rows));
    self->owned_counts = carve(&memory, size * sizeof(uint64_t));
    self->samples = carve(&memory, size * SAMPLES * sizeof(sample));
    return GW_OK;
}

static size_t row_bytes(const reduction *self, gw_dtype dtype) {
    return self->width * gwi_dtype_size(dtype);
}

/* `count` rows of the range that `rank` owns. */
static gwi_index_set in_range_of(const reduction *self, int rank, size_t count) {
    return self->replicated ? (gwi_index_set){count, 0, self->table_rows}
                            : (gwi_index_set){count, self->splits[rank], self->splits[rank + 1]};
}

/* A shell sort, because qsort() allocates. */
static void sort_samples(sample *samples, size_t count) {
    for (size_t gap = count; gap > 1;) {
        gap = gap / 3 + 1;
        for (size_t i = gap; i < count; i++) {
            const sample moving = samples[i];
            size_t place = i;
            for (; place >= gap && samples[place - gap].index > moving.index; place -= gap)
                samples[place] = samples[place - gap];
            samples[place] = moving;
        }
    }
}

static void choose_splits(reduction *self, uint64_t total_rows) {
    const size_t size = (size_t)self->group->size, count = size * SAMPLES;
    for (size_t i = 0; i < count; i++) {
        const summary *from = &self->summaries[i / SAMPLES];
        self->samples[i] = (sample){from->samples[i % SAMPLES], from->count};
    }
    sort_samples(self->samples, count);
    self->splits[0] = 0;
    size_t next = 0;
    uint64_t passed = 0;
    for (size_t rank = 1; rank < size; rank++) {
        while (next < count - 1 && passed < total_rows * SAMPLES * rank / size)
            passed += self->samples[next++].weight;
        self->splits[rank] = self->samples[next].index;
    }
    self->splits[size] = self->table_rows;
}

static gw_status agree_on_plan(reduction *self) {
    gw_group *group = self->group;
    const gwi_merge *local = &self->work->local;
    summary *mine = &self->summaries[group->rank];
    *mine = (summary){local->count, gwi_merge_has_repeats(local), {0}};
    for (size_t i = 0; i < SAMPLES && local->count; i++)
        mine->samples[i] = local->indices[local->count * i / SAMPLES];
    GWI_TRY(gwi_exchange_equal(group, self->summaries, sizeof *mine));
    uint64_t total_rows = 0;
    self->wire_dtype = self->dtype;
    for (int rank = 0; rank < group->size; rank++) {
        total_rows += self->summaries[rank].count;
        /* A partial sum must not be rounded to 16 bits. */
        if (self->summaries[rank].has_repeats)
            self->wire_dtype = gwi_dtype_widened(self->dtype);
    }
    self->replicated =
        group->size == 2 ||
        total_rows <= FEW_BYTES / (row_bytes(self, self->wire_dtype) + sizeof(int64_t));
    if (!self->replicated)
        choose_splits(self, total_rows);
    return GW_OK;
}

static gw_status merge_own_rows(reduction *self) {
    gwi_sparse_workspace *work = self->work;
    const size_t bytes = work->local.count * row_bytes(self, self->wire_dtype);
    if (!self->group->shares_memory) {
        GWI_TRY(gwi_block_reserve(&work->merged, bytes, 1, "merged sparse rows"));
    } else if (work->shared_merged.bytes <= bytes) {
        gwi_heap *heap = gwi_link_heap(&self->group->context->link);
        gwi_heap_free(heap, &work->shared_merged);
        GWI_TRY(gwi_heap_allocate(heap, 2 * bytes, "merged sparse rows", &work->shared_merged));
    }
    self->merged = self->group->shares_memory ? work->shared_merged.data : work->merged.data;
    gwi_merge_sum(&work->local, self->group->context, self->dtype, self->wire_dtype, self->width, 1,
                  self->merged);
    return GW_OK;
}

static size_t count_below(const gwi_merge *merge, int64_t index) {
    size_t low = 0, high = merge->count;
    while (low < high) {
        const size_t middle = low + (high - low) / 2;
        if (merge->indices[middle] < index)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static gw_status exchange_offers(reduction *self) {
    gw_group *group = self->group;
    const gwi_region *shared = &self->work->shared_merged;
    for (int rank = 0; rank < group->size; rank++) {
        const gwi_index_set range = in_range_of(self, rank, 0);
        const size_t first = count_below(&self->work->local, range.low);
        self->outgoing[rank] =
            (offer){first,
                    count_below(&self->work->local, range.high) - first,
                    {shared->offset, shared->bytes, first * row_bytes(self, self->wire_dtype)}};
    }
    self->incoming[group->rank] = self->outgoing[group->rank];
    GWI_EACH_PEER (group, rank) {
        gwi_member *member = &group->members[rank];
        member->send = (char *)&self->outgoing[rank];
        member->receive = (char *)&self->incoming[rank];
        member->send_bytes = member->receive_bytes = sizeof(offer);
    }
    return gwi_exchange(group);
}

/*
 * Sends each rank its `outgoing` stretch of `indices`, and puts each rank's `incoming` stretch in
 * `received`. Going to the owners, the indices are in the receiver's range; coming back, in the
 * sender's.
 */
static gw_status exchange_indices(reduction *self, const int64_t *indices, bool to_owners,
                                  int64_t *received) {
    gw_group *group = self->group;
    size_t rows = 0;
    GWI_EACH_PEER (group, rank) {
        rows += self->outgoing[rank].count + self->incoming[rank].count;
    }
    GWI_TRY(gwi_block_reserve(&self->work->encoded, rows, sizeof(int64_t), "sparse indices"));
    char *wire = self->work->encoded.data;
    GWI_EACH_PEER (group, rank) {
        gwi_member *member = &group->members[rank];
        const gwi_index_set out =
            in_range_of(self, to_owners ? rank : group->rank, self->outgoing[rank].count);
        gwi_indices_encode(out, indices + self->outgoing[rank].first, (uint64_t *)wire);
        member->send_bytes = gwi_indices_bytes(out);
        member->send = carve(&wire, member->send_bytes);
        member->receive_bytes = gwi_indices_bytes(
            in_range_of(self, to_owners ? group->rank : rank, self->incoming[rank].count));
        group->sources[rank] = member->receive = carve(&wire, member->receive_bytes);
    }
    GWI_TRY(gwi_exchange(group));
    GWI_EACH_PEER (group, rank) {
        gwi_indices_decode(
            in_range_of(self, to_owners ? group->rank : rank, self->incoming[rank].count),
            group->sources[rank], received + self->incoming[rank].first);
    }
    return GW_OK;
}

static gw_status exchange_values(reduction *self, const char *values, size_t bytes,
                                 char *received) {
    GWI_EACH_PEER (self->group, rank) {
        gwi_member *member = &self->group->members[rank];
        member->send = values + self->outgoing[rank].first * bytes;
        member->send_bytes = self->outgoing[rank].count * bytes;
        member->receive = received + self->incoming[rank].first * bytes;
        member->receive_bytes = self->incoming[rank].count * bytes;
    }
    return gwi_exchange(self->group);
}

/* Fills `parts` with every rank's rows in this rank's range. On one host the values stay where they
 * are. */
static gw_status collect_owned_rows(reduction *self) {
    gw_group *group = self->group;
    gwi_sparse_workspace *work = self->work;
    const size_t bytes = row_bytes(self, self->wire_dtype);
    GWI_TRY(exchange_offers(self));
    size_t rows = 0, offered = 0;
    GWI_EACH_PEER (group, rank) {
        self->incoming[rank].first = rows;
        rows += self->incoming[rank].count;
        offered += self->outgoing[rank].count;
        group->members[rank].place = self->incoming[rank].values;
    }
    GWI_TRY(gwi_block_reserve(&work->indices, rows, sizeof(int64_t), "sparse indices"));
    GWI_TRY(exchange_indices(self, work->local.indices, true, work->indices.data));
    if (group->shares_memory) {
        GWI_TRY(gwi_map_places(group));
        gwi_count(&group->context->bytes_sent, offered * bytes);
        gwi_count(&group->context->bytes_received, rows * bytes);
    } else {
        GWI_TRY(gwi_block_reserve(&work->values, rows, bytes, "sparse rows"));
        GWI_TRY(exchange_values(self, self->merged, bytes, work->values.data));
    }
    GWI_EACH_PEER (group, rank) {
        const offer *from = &self->incoming[rank];
        self->parts[rank] =
            (gwi_rows){from->count, (int64_t *)work->indices.data + from->first,
                       group->shares_memory ? group->members[rank].mapped
                                            : (char *)work->values.data + from->first * bytes};
    }
    const offer *own = &self->outgoing[group->rank];
    self->parts[group->rank] =
        (gwi_rows){own->count, work->local.indices + own->first, self->merged + own->first * bytes};
    return GW_OK;
}

/* Sums the rows of `owned` into their place in the result, and gathers the other owners' around
 * them. */
static gw_status publish(reduction *self, const gwi_merge *owned, gw_dtype from, double scale,
                         gw_tensor *result) {
    gw_group *group = self->group;
    size_t total = owned->count, first = 0;
    if (!self->replicated) {
        self->owned_counts[group->rank] = owned->count;
        GWI_TRY(gwi_exchange_equal(group, self->owned_counts, sizeof(uint64_t)));
        total = 0;
        for (int rank = 0; rank < group->size; total += self->owned_counts[rank++])
            self->incoming[rank] = (offer){.first = total, .count = self->owned_counts[rank]};
        for (int rank = 0; rank < group->size; rank++)
            self->outgoing[rank] = self->incoming[group->rank];
        first = self->incoming[group->rank].first;
    }
    const size_t bytes = row_bytes(self, self->dtype),
                 index_bytes = gwi_round_up(total * sizeof(int64_t), GWI_CACHE_LINE);
    gwi_storage *storage;
    GWI_TRY(gwi_recycler_take(&self->work->results, index_bytes + total * bytes, "a sparse result",
                              &storage));
    int64_t *indices = (int64_t *)storage->data;
    char *values = storage->data + index_bytes;
    gwi_copy(indices + first, owned->indices, owned->count * sizeof *indices);
    gwi_merge_sum(owned, group->context, from, self->dtype, self->width, scale,
                  values + first * bytes);
    if (!self->replicated) {
        GWI_TRY(exchange_indices(self, indices, false, indices));
        GWI_TRY(exchange_values(self, values, bytes, values));
    }
    if (group->shares_memory)
        GWI_TRY(gwi_fence(group));
    gwi_tensor_assign_rows(result, (gwi_rows){total, indices, values}, storage, storage);
    return GW_OK;
}

gw_status gwi_reduce_sparse(gw_group *group, const gwi_rows *parts, int part_count, double scale,
                            gw_tensor *result) {
    gwi_sparse_workspace *work = &group->sparse;
    reduction self = {.group = group,
                      .work = work,
                      .table_rows = result->shape[0],
                      .width = gwi_tensor_row_width(result),
                      .dtype = result->dtype,
                      .replicated = true};
    GWI_TRY(gwi_merge_plan(&work->local, parts, part_count, row_bytes(&self, self.dtype),
                           self.table_rows));
    if (group->size == 1)
        return publish(&self, &work->local, self.dtype, scale, result);
    GWI_TRY(make_tables(&self));
    GWI_TRY(agree_on_plan(&self));
    GWI_TRY(merge_own_rows(&self));
    GWI_TRY(collect_owned_rows(&self));
    GWI_TRY(gwi_merge_plan(&work->owned, self.parts, group->size, row_bytes(&self, self.wire_dtype),
                           self.table_rows));
    return publish(&self, &work->owned, self.wire_dtype, scale, result);
}
