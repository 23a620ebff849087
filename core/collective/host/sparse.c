/*
 * Sparse all-reduce of host memory. As rows fill a range their indices turn into a bitmap, so a
 * full table costs what a dense one does.
 */
#include "core/collective/host/host.h"
#include "core/collective/row_routing.h"

static gw_status merge_own_rows(const gwi_routing *self, char **merged) {
    gwi_sparse_workspace *work = &self->group->team->sparse;
    const size_t bytes = work->local.count * gwi_routing_row_bytes(self, self->wire_dtype);
    if (!self->group->shares_memory) {
        GWI_TRY(gwi_block_reserve(&work->merged, bytes, 1, "merged sparse rows"));
    } else if (work->shared_merged.bytes <= bytes) {
        gwi_heap *heap = gwi_link_heap(&self->group->context->link);
        gwi_heap_free(heap, &work->shared_merged);
        GWI_TRY(gwi_heap_allocate(heap, 2 * bytes, "merged sparse rows", &work->shared_merged));
    }
    *merged = self->group->shares_memory ? work->shared_merged.data : work->merged.data;
    gwi_merge_sum(&work->local, self->group->context->kernels, self->group->context->pool,
                  self->dtype, self->wire_dtype, self->width, 1, *merged);
    return GW_OK;
}

/*
 * Sends each rank its `outgoing` range of `indices`, and puts each rank's `incoming` range in
 * `received`. Going to the owners, the indices are in the receiver's range; coming back, in the
 * sender's.
 */
static gw_status exchange_indices(gwi_routing *self, const int64_t *indices, bool to_owners,
                                  int64_t *received) {
    gw_group *group = self->group;
    size_t rows = 0;
    GWI_EACH_PEER (group, rank) {
        rows += self->outgoing[rank].count + self->incoming[rank].count;
    }
    GWI_TRY(gwi_block_reserve(&self->group->team->sparse.encoded, rows, sizeof(int64_t),
                              "sparse indices"));
    char *wire = self->group->team->sparse.encoded.data;
    GWI_EACH_PEER (group, rank) {
        gwi_route *route = &group->team->routes[rank];
        const gwi_index_set out =
            gwi_routing_range(self, to_owners ? rank : group->rank, self->outgoing[rank].count);
        gwi_indices_encode(out, indices + self->outgoing[rank].first, (uint64_t *)wire);
        route->send_bytes = gwi_indices_bytes(out);
        route->send = gwi_carve(&wire, route->send_bytes);
        route->receive_bytes = gwi_indices_bytes(
            gwi_routing_range(self, to_owners ? group->rank : rank, self->incoming[rank].count));
        route->receive = gwi_carve(&wire, route->receive_bytes);
    }
    GWI_TRY(gwi_exchange(group, group->team->routes));
    GWI_EACH_PEER (group, rank) {
        gwi_indices_decode(
            gwi_routing_range(self, to_owners ? group->rank : rank, self->incoming[rank].count),
            (const uint64_t *)group->team->routes[rank].receive,
            received + self->incoming[rank].first);
    }
    return GW_OK;
}

/* Fills `parts` with every rank's rows in this rank's range. On one host the values stay where they
 * are. */
static gw_status collect_owned_rows(gwi_routing *self, const char *merged) {
    gw_group *group = self->group;
    gwi_sparse_workspace *work = &self->group->team->sparse;
    const size_t bytes = gwi_routing_row_bytes(self, self->wire_dtype);
    GWI_TRY(
        gwi_routing_to_owners(self, work->local.indices, work->local.count, &work->shared_merged));
    size_t rows = 0, offered = 0;
    GWI_EACH_PEER (group, rank) {
        self->incoming[rank].first = rows;
        rows += self->incoming[rank].count;
        offered += self->outgoing[rank].count;
    }
    for (int rank = 0; rank < group->size; rank++)
        group->team->peers[rank].place = self->incoming[rank].values;
    GWI_TRY(gwi_block_reserve(&work->indices, rows, sizeof(int64_t), "sparse indices"));
    GWI_TRY(exchange_indices(self, work->local.indices, true, work->indices.data));
    if (group->shares_memory) {
        GWI_TRY(gwi_team_map(group, &(bool){0}));
        gwi_count(&group->context->bytes_sent, offered * bytes);
        gwi_count(&group->context->bytes_received, rows * bytes);
    } else {
        GWI_TRY(gwi_block_reserve(&work->values, rows, bytes, "sparse rows"));
        GWI_TRY(gwi_exchange(group, gwi_routing_routes(self, merged, bytes, work->values.data)));
    }
    GWI_EACH_PEER (group, rank) {
        const gwi_row_range *from = &self->incoming[rank];
        self->parts[rank] =
            (gwi_rows){from->count, (int64_t *)work->indices.data + from->first,
                       group->shares_memory ? group->team->peers[rank].mapped
                                            : (char *)work->values.data + from->first * bytes};
    }
    const gwi_row_range *own = &self->outgoing[group->rank];
    self->parts[group->rank] =
        (gwi_rows){own->count, work->local.indices + own->first, merged + own->first * bytes};
    return GW_OK;
}

gw_status gwi_sparse_result_take(gw_group *group, size_t count, size_t row_bytes, gwi_rows *rows,
                                 gwi_storage **storage) {
    const size_t index_bytes = gwi_round_up(count * sizeof(int64_t), GWI_CACHE_LINE);
    GWI_TRY(gwi_buffer_pool_take(&group->team->sparse.results, index_bytes + count * row_bytes,
                                 "a sparse result", storage));
    *rows = (gwi_rows){count, (const int64_t *)(*storage)->data, (*storage)->data + index_bytes};
    return GW_OK;
}

/* Sums the rows of `owned` into their place in the result, and gathers the other owners' around
 * them. */
static gw_status finish(gwi_routing *self, const gwi_merge *owned, gw_dtype from, double scale,
                        gw_tensor *result) {
    gw_group *group = self->group;
    size_t first, total;
    GWI_TRY(gwi_routing_from_owners(self, owned->count, &first, &total));
    const size_t bytes = gwi_routing_row_bytes(self, self->dtype);
    gwi_storage *storage;
    gwi_rows rows;
    GWI_TRY(gwi_sparse_result_take(group, total, bytes, &rows, &storage));
    int64_t *indices = (int64_t *)rows.indices;
    char *values = (char *)rows.values;
    gwi_copy(indices + first, owned->indices, owned->count * sizeof *indices);
    gwi_merge_sum(owned, group->context->kernels, group->context->pool, from, self->dtype,
                  self->width, scale, values + first * bytes);
    if (!self->replicated) {
        GWI_TRY(exchange_indices(self, indices, false, indices));
        GWI_TRY(gwi_exchange(group, gwi_routing_routes(self, values, bytes, values)));
    }
    if (group->shares_memory)
        GWI_TRY(gwi_fence(group));
    gwi_tensor_assign_rows(result, rows, storage, storage);
    return GW_OK;
}

gw_status gwi_sparse_all_reduce(gw_group *group, const gwi_op *op) {
    gwi_sparse_workspace *work = &group->team->sparse;
    gwi_routing self = gwi_routing_of(group, op->result);
    GWI_TRY(gwi_merge_plan(&work->local, op->parts, op->part_count,
                           gwi_routing_row_bytes(&self, self.dtype), self.table_rows));
    if (group->size == 1)
        return finish(&self, &work->local, self.dtype, op->arithmetic.scale, op->result);
    GWI_TRY(gwi_routing_choose_owners(&self, work->local.indices, work->local.count,
                                      gwi_merge_has_repeats(&work->local)));
    char *merged;
    GWI_TRY(merge_own_rows(&self, &merged));
    GWI_TRY(collect_owned_rows(&self, merged));
    GWI_TRY(gwi_merge_plan(&work->owned, self.parts, group->size,
                           gwi_routing_row_bytes(&self, self.wire_dtype), self.table_rows));
    return finish(&self, &work->owned, self.wire_dtype, op->arithmetic.scale, op->result);
}
