/*
 * Sparse all-reduce of device memory, by the plan of core/collective/row_routing.h and with the
 * bits of the host's. Values stay on the devices. Only a rank's merged indices come down, for the
 * plan.
 */
#include "core/collective/device/comm.h"
#include "core/collective/row_routing.h"
#include "core/tensor/merge.h"

/* Rows that can be written. */
typedef struct {
    size_t count;
    int64_t *indices;
    char *values;
} row_buffer;

typedef struct {
    gwi_device_comm *comm;
    gwi_routing routing;
} reduction;

/* Such alignment lets every kernel use its widest loads. */
enum { ALIGNMENT = 256 };

static size_t index_bytes(size_t rows) {
    return gwi_round_up(rows * sizeof(int64_t), ALIGNMENT);
}

static size_t row_bytes(const reduction *self, gw_dtype dtype) {
    return gwi_routing_row_bytes(&self->routing, dtype);
}

static row_buffer rows_at(char *memory, size_t count) {
    return (row_buffer){count, (int64_t *)memory, memory + index_bytes(count)};
}

static gwi_rows readable(row_buffer rows) {
    return (gwi_rows){rows.count, rows.indices, rows.values};
}

/* The scratch starts with room for a merge's outcome. */
static gw_status reserve_rows(const reduction *self, int which, size_t count, gw_dtype dtype,
                              row_buffer *rows) {
    char *memory;
    GWI_TRY(gwi_comm_reserve(self->comm, which,
                             ALIGNMENT + index_bytes(count) + count * row_bytes(self, dtype),
                             &memory));
    *rows = rows_at(memory + ALIGNMENT, count);
    return GW_OK;
}

static gw_status copy_rows(const reduction *self, row_buffer target, size_t first, gwi_rows source,
                           gw_dtype dtype) {
    const size_t bytes = row_bytes(self, dtype);
    GWI_TRY(gwi_comm_copy(self->comm, target.indices + first, source.indices,
                          source.count * sizeof(int64_t)));
    return gwi_comm_copy(self->comm, target.values + first * bytes, source.values,
                         source.count * bytes);
}

static gw_status join_parts(const reduction *self, const gwi_rows *parts, int part_count,
                            gwi_rows *joined) {
    size_t total = 0;
    *joined = (gwi_rows){0};
    for (int part = 0; part < part_count; part++) {
        total += parts[part].count;
        *joined = parts[part].count ? parts[part] : *joined;
    }
    if (total == joined->count)
        return GW_OK;
    row_buffer all;
    GWI_TRY(reserve_rows(self, GWI_SCRATCH_PIECES, total, self->routing.dtype, &all));
    size_t first = 0;
    for (int part = 0; part < part_count; first += parts[part++].count)
        GWI_TRY(copy_rows(self, all, first, parts[part], self->routing.dtype));
    *joined = readable(all);
    return GW_OK;
}

/* Waits to learn how many rows are left. */
static gw_status merge(const reduction *self, gwi_rows rows, gw_dtype from, gw_dtype to,
                       double scale, row_buffer *merged) {
    gwi_device_comm *comm = self->comm;
    GWI_TRY(gwi_merge_check_count(rows.count));
    GWI_TRY(reserve_rows(self, GWI_SCRATCH_MERGED, rows.count, to, merged));
    if (!rows.count)
        return GW_OK;
    gwi_merge_outcome outcome,
        *on_device = (gwi_merge_outcome *)comm->scratch[GWI_SCRATCH_MERGED].data;
    const gwi_merge_job job = {.input_dtype = from,
                               .output_dtype = to,
                               .scale = scale,
                               .rows = rows.count,
                               .width = self->routing.width,
                               .table_rows = (size_t)self->routing.table_rows,
                               .indices = rows.indices,
                               .values = rows.values,
                               .merged_indices = merged->indices,
                               .merged_values = merged->values,
                               .outcome = on_device};
    GWI_TRY(comm->device->ops->merge_rows(comm->stream, &job));
    GWI_TRY(gwi_comm_drain(comm));
    GWI_TRY(gwi_device_download(comm->device, comm->stream, &outcome, on_device, sizeof outcome));
    if (outcome.has_bad_index)
        return gwi_merge_refuse_index(outcome.bad_index, self->routing.table_rows);
    merged->count = (size_t)outcome.rows;
    return GW_OK;
}

static gw_status plan(reduction *self, row_buffer local, bool has_repeats) {
    gwi_device_comm *comm = self->comm;
    gwi_block *indices = &comm->group->team->sparse.indices;
    GWI_TRY(gwi_block_reserve(indices, local.count, sizeof(int64_t), "sparse indices"));
    GWI_TRY(gwi_device_download(comm->device, comm->stream, indices->data, local.indices,
                                local.count * sizeof(int64_t)));
    GWI_TRY(gwi_routing_choose_owners(&self->routing, indices->data, local.count, has_repeats));
    return gwi_routing_to_owners(&self->routing, indices->data, local.count, &(gwi_region){0});
}

/* Where no rank had repeats, nothing was added and so nothing is rounded. */
static gw_status narrow(const reduction *self, row_buffer *rows) {
    gwi_device_comm *comm = self->comm;
    const gw_dtype dtype = self->routing.dtype;
    const char *wide = rows->values;
    GWI_TRY(gwi_comm_reserve(comm, GWI_SCRATCH_NARROWED, rows->count * row_bytes(self, dtype),
                             &rows->values));
    const gwi_transfer_span span = {wide, rows->values, rows->count * self->routing.width};
    const gwi_convert_job job = {gwi_dtype_widened(dtype), dtype, 1, false, 1, &span};
    return span.elements ? comm->device->ops->convert(comm->stream, &job) : GW_OK;
}

static gw_status exchange_rows(const reduction *self, gwi_rows rows, gw_dtype dtype,
                               row_buffer received) {
    const gwi_routing *routing = &self->routing;
    GWI_TRY(gwi_comm_exchange(
        self->comm, gwi_routing_routes(routing, rows.indices, sizeof(int64_t), received.indices)));
    return gwi_comm_exchange(
        self->comm,
        gwi_routing_routes(routing, rows.values, row_bytes(self, dtype), received.values));
}

/* Every rank's rows in this rank's range, in rank order. */
static gw_status collect(reduction *self, gwi_rows local, row_buffer *collected) {
    const gwi_routing *routing = &self->routing;
    const gw_group *group = routing->group;
    size_t total = 0;
    for (int rank = 0; rank < group->size; total += routing->incoming[rank++].count)
        routing->incoming[rank].first = total;
    GWI_TRY(reserve_rows(self, GWI_SCRATCH_PIECES, total, routing->wire_dtype, collected));
    const gwi_row_range own = routing->outgoing[group->rank];
    const gwi_rows kept = {own.count, local.indices + own.first,
                           (const char *)local.values +
                               own.first * row_bytes(self, routing->wire_dtype)};
    GWI_TRY(copy_rows(self, *collected, routing->incoming[group->rank].first, kept,
                      routing->wire_dtype));
    return exchange_rows(self, local, routing->wire_dtype, *collected);
}

static gw_status reduce_own_range(reduction *self, gwi_rows rows, double scale, row_buffer *owned) {
    const gw_dtype dtype = self->routing.dtype;
    row_buffer local, collected;
    GWI_TRY(merge(self, rows, dtype, gwi_dtype_widened(dtype), 1, &local));
    GWI_TRY(plan(self, local, local.count < rows.count));
    if (self->routing.wire_dtype != gwi_dtype_widened(dtype))
        GWI_TRY(narrow(self, &local));
    GWI_TRY(collect(self, readable(local), &collected));
    return merge(self, readable(collected), self->routing.wire_dtype, dtype, scale, owned);
}

static gw_status fill(const reduction *self, row_buffer all, size_t first, row_buffer owned) {
    GWI_TRY(copy_rows(self, all, first, readable(owned), self->routing.dtype));
    return self->routing.replicated ? GW_OK
                                    : exchange_rows(self, readable(all), self->routing.dtype, all);
}

static gw_status finish(reduction *self, row_buffer owned, gw_tensor *result) {
    gwi_device_comm *comm = self->comm;
    size_t first, total;
    GWI_TRY(gwi_routing_from_owners(&self->routing, owned.count, &first, &total));
    const size_t bytes = index_bytes(total) + total * row_bytes(self, result->dtype);
    gwi_storage *storage;
    GWI_TRY(gwi_device_storage(comm->device, comm->stream, GWI_MAX(bytes, 1), "a sparse result",
                               &storage));
    const row_buffer all = rows_at(storage->data, total);
    /* The result changes only if all has succeeded. */
    gw_status status = fill(self, all, first, owned);
    status =
        gwi_ops_end(comm->group, comm->device, status == GW_OK ? gwi_comm_drain(comm) : status);
    if (status == GW_OK)
        gwi_tensor_assign_rows(result, readable(all), storage, storage);
    gwi_release(storage);
    return status;
}

gw_status gwi_comm_sparse_all_reduce(gwi_device_comm *comm, const gwi_op *op) {
    reduction self = {comm, gwi_routing_of(comm->group, op->result)};
    const gw_dtype dtype = op->result->dtype;
    gwi_rows rows;
    row_buffer owned;
    GWI_TRY(join_parts(&self, op->parts, op->part_count, &rows));
    GWI_TRY(comm->group->size == 1 ? merge(&self, rows, dtype, dtype, op->arithmetic.scale, &owned)
                                   : reduce_own_range(&self, rows, op->arithmetic.scale, &owned));
    return finish(&self, owned, op->result);
}
