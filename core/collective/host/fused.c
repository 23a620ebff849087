#include "core/collective/host/fused.h"

#include "core/collective/agree.h"

void gwi_fused_source_read(const gw_group *group, const gwi_fused_source *source, size_t begin,
                           size_t end, void *target) {
    const gwi_arithmetic how = source->arithmetic;
    const gwi_reduce_job job = {how.dtype, how.reduction, how.scale, group->size,
                                1,         source->terms, &target};
    group->context->kernels->reduce(&job, begin, end);
    gwi_count(&group->context->bytes_received,
              (end - begin) * gwi_dtype_size(how.dtype) * (size_t)(group->size - 1));
}

void gwi_fused_sink_write(const gw_group *group, const gwi_fused_sink *sink, size_t begin,
                          size_t end) {
    const size_t rows = sink->rows ? 1 : end - begin, bytes = rows * sink->row_bytes;
    for (size_t i = begin; i < end; i += rows) {
        const size_t offset =
            (sink->rows ? (size_t)sink->rows[i] : sink->first_row + i) * sink->row_bytes;
        GWI_EACH_PEER (group, rank) {
            if (sink->nontemporal)
                gwi_copy_nontemporal(sink->copies[rank] + offset, sink->own + offset, bytes);
            else
                memcpy(sink->copies[rank] + offset, sink->own + offset, bytes);
        }
    }
    gwi_count(&group->context->bytes_sent,
              (end - begin) * sink->row_bytes * (size_t)(group->size - 1));
}

typedef struct {
    const void *address;
    uint64_t generation; /* of the context's segments, when the address was looked up */
    bool shared;         /* on every rank */
} known_array;

gw_status gwi_counterparts_resize(gwi_counterparts *self, const gw_group *group, size_t count) {
    static const char purpose[] = "the places of sharded weights";
    if (count == self->count)
        return GW_OK;
    const size_t ranks = (size_t)group->size;
    self->moved = true;
    GWI_TRY(gwi_block_reserve(&self->mappings, ranks, sizeof(gwi_mappings), purpose));
    GWI_TRY(gwi_block_reserve(&self->arrays, count, sizeof(known_array), purpose));
    GWI_TRY(gwi_block_reserve(&self->places, count, sizeof(gwi_place), purpose));
    GWI_TRY(gwi_block_reserve(&self->mapped, count, ranks * sizeof(char *), purpose));
    memset(self->arrays.data, 0, count * sizeof(known_array));
    memset(self->places.data, 0, count * sizeof(gwi_place));
    self->count = count;
    return GW_OK;
}

void gwi_counterparts_locate(gwi_counterparts *self, const gw_group *group, size_t array,
                             const void *address, size_t bytes) {
    known_array *known = (known_array *)self->arrays.data + array;
    const uint64_t generation = group->context->segments.generation;
    if (known->address == address && known->generation == generation)
        return;
    known->address = address;
    known->generation = generation;
    const gwi_place place = gwi_place_find(group, address, bytes);
    gwi_place *old = (gwi_place *)self->places.data + array;
    self->moved |= memcmp(old, &place, sizeof place) != 0;
    *old = place;
}

static void unmap_all(gwi_counterparts *self, const gw_group *group) {
    for (int rank = 0; self->mappings.data && rank < group->size; rank++)
        gwi_mappings_free((gwi_mappings *)self->mappings.data + rank);
}

static gw_status map_all(gwi_counterparts *self, const gw_group *group, const gwi_place *places) {
    known_array *arrays = self->arrays.data;
    unmap_all(self, group);
    for (size_t i = 0; i < self->count; i++) {
        arrays[i].shared = true;
        for (size_t rank = 0; rank < (size_t)group->size; rank++)
            arrays[i].shared &= places[rank * self->count + i].region_bytes != 0;
        if (!arrays[i].shared)
            continue;
        char **addresses = (char **)self->mapped.data + i * (size_t)group->size;
        GWI_EACH_PEER (group, rank)
            GWI_TRY(gwi_mappings_resolve((gwi_mappings *)self->mappings.data + rank, SIZE_MAX,
                                         group, rank, places[(size_t)rank * self->count + i],
                                         &addresses[rank]));
    }
    return GW_OK;
}

gw_status gwi_counterparts_map(gwi_counterparts *self, gw_group *group) {
    self->moved = true;
    const void *places;
    GWI_TRY(gwi_group_gather(group, "optimizer_places", self->places.data,
                             self->count * sizeof(gwi_place), &places));
    GWI_TRY(gwi_group_agree(group, "optimizer_places", map_all(self, group, places)));
    self->moved = false;
    return GW_OK;
}

char *const *gwi_counterparts_of(const gwi_counterparts *self, const gw_group *group,
                                 size_t array) {
    if (array >= self->count || !((const known_array *)self->arrays.data)[array].shared)
        return NULL;
    return (char *const *)self->mapped.data + array * (size_t)group->size;
}

void gwi_counterparts_free(gwi_counterparts *self, const gw_group *group) {
    unmap_all(self, group);
    gwi_block_free(&self->arrays);
    gwi_block_free(&self->places);
    gwi_block_free(&self->mapped);
    gwi_block_free(&self->mappings);
}
