#include "core/collective/row_routing.h"

#include "core/collective/host/host.h"

enum { SAMPLES = 32, FEW_BYTES = 64 << 10 };

typedef struct gwi_summary {
    uint64_t count;
    uint64_t has_repeats;
    int64_t samples[SAMPLES];
} summary;

typedef struct gwi_sample {
    int64_t index;
    uint64_t weight;
} sample;

gwi_routing gwi_routing_of(gw_group *group, const gw_tensor *table) {
    return (gwi_routing){.group = group,
                         .table_rows = table->shape[0],
                         .width = gwi_tensor_row_width(table),
                         .dtype = table->dtype,
                         .replicated = true};
}

static gw_status make_tables(gwi_routing *self) {
    const size_t size = (size_t)self->group->size;
    const size_t per_rank = sizeof(summary) + sizeof(int64_t) + 2 * sizeof(gwi_row_range) +
                            sizeof(gwi_rows) + sizeof(uint64_t) + SAMPLES * sizeof(sample);
    GWI_TRY(gwi_block_reserve(&self->group->team->sparse.per_rank, size + 1, per_rank,
                              "a sparse reduction"));
    char *memory = self->group->team->sparse.per_rank.data;
    self->summaries = gwi_carve(&memory, size * sizeof(summary));
    self->splits = gwi_carve(&memory, (size + 1) * sizeof(int64_t));
    self->outgoing = gwi_carve(&memory, size * sizeof(gwi_row_range));
    self->incoming = gwi_carve(&memory, size * sizeof(gwi_row_range));
    self->parts = gwi_carve(&memory, size * sizeof(gwi_rows));
    self->owned_counts = gwi_carve(&memory, size * sizeof(uint64_t));
    self->samples = gwi_carve(&memory, size * SAMPLES * sizeof(sample));
    return GW_OK;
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

void gwi_routing_split(gwi_routing *self, size_t ranges, int64_t *splits) {
    const size_t count = (size_t)self->group->size * SAMPLES;
    for (size_t i = 0; i < count; i++) {
        const summary *from = &self->summaries[i / SAMPLES];
        self->samples[i] = (sample){from->samples[i % SAMPLES], from->count};
    }
    sort_samples(self->samples, count);
    splits[0] = 0;
    size_t next = 0;
    uint64_t passed = 0;
    for (size_t range = 1; range < ranges; range++) {
        while (next < count - 1 && passed < self->total_rows * SAMPLES * range / ranges)
            passed += self->samples[next++].weight;
        splits[range] = self->samples[next].index;
    }
    splits[ranges] = self->table_rows;
}

gw_status gwi_routing_sample(gwi_routing *self, const int64_t *indices, size_t count,
                             bool has_repeats) {
    gw_group *group = self->group;
    GWI_TRY(make_tables(self));
    summary *mine = &self->summaries[group->rank];
    *mine = (summary){count, has_repeats, {0}};
    for (size_t i = 0; i < SAMPLES && count; i++)
        mine->samples[i] = indices[count * i / SAMPLES];
    GWI_TRY(gwi_exchange_equal(group, self->summaries, sizeof *mine));
    self->wire_dtype = self->dtype;
    for (int rank = 0; rank < group->size; rank++) {
        self->total_rows += self->summaries[rank].count;
        /* A partial sum must not be rounded to 16 bits. */
        if (self->summaries[rank].has_repeats)
            self->wire_dtype = gwi_dtype_widened(self->dtype);
    }
    return GW_OK;
}

gw_status gwi_routing_choose_owners(gwi_routing *self, const int64_t *indices, size_t count,
                                    bool has_repeats) {
    GWI_TRY(gwi_routing_sample(self, indices, count, has_repeats));
    self->replicated =
        self->group->size == 2 ||
        self->total_rows <=
            FEW_BYTES / (gwi_routing_row_bytes(self, self->wire_dtype) + sizeof(int64_t));
    if (!self->replicated)
        gwi_routing_split(self, (size_t)self->group->size, self->splits);
    return GW_OK;
}

gw_status gwi_routing_to_owners(gwi_routing *self, const int64_t *indices, size_t count,
                                const gwi_region *shared) {
    gw_group *group = self->group;
    for (int rank = 0; rank < group->size; rank++) {
        const gwi_index_set range = gwi_routing_range(self, rank, 0);
        const size_t first = gwi_indices_below(indices, count, range.low);
        self->outgoing[rank] = (gwi_row_range){
            first,
            gwi_indices_below(indices, count, range.high) - first,
            {shared->offset, shared->bytes, first * gwi_routing_row_bytes(self, self->wire_dtype)}};
    }
    self->incoming[group->rank] = self->outgoing[group->rank];
    gwi_route *routes = group->team->routes;
    GWI_EACH_PEER (group, rank)
        routes[rank] = (gwi_route){(char *)&self->outgoing[rank], (char *)&self->incoming[rank],
                                   sizeof(gwi_row_range), sizeof(gwi_row_range)};
    return gwi_exchange_small(group, routes);
}

gw_status gwi_routing_from_owners(gwi_routing *self, size_t owned, size_t *first, size_t *total) {
    gw_group *group = self->group;
    *first = 0;
    *total = owned;
    if (self->replicated)
        return GW_OK;
    self->owned_counts[group->rank] = owned;
    GWI_TRY(gwi_exchange_equal(group, self->owned_counts, sizeof(uint64_t)));
    *total = 0;
    for (int rank = 0; rank < group->size; *total += self->owned_counts[rank++])
        self->incoming[rank] = (gwi_row_range){.first = *total, .count = self->owned_counts[rank]};
    for (int rank = 0; rank < group->size; rank++)
        self->outgoing[rank] = self->incoming[group->rank];
    *first = self->incoming[group->rank].first;
    return GW_OK;
}

gwi_route *gwi_routing_routes(const gwi_routing *self, const void *rows, size_t bytes,
                              void *received) {
    gwi_route *routes = self->group->team->routes;
    GWI_EACH_PEER (self->group, rank) {
        const gwi_row_range out = self->outgoing[rank], in = self->incoming[rank];
        routes[rank] =
            (gwi_route){(const char *)rows + out.first * bytes, (char *)received + in.first * bytes,
                        out.count * bytes, in.count * bytes};
    }
    return routes;
}
