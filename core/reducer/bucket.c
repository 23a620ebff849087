/* The collective that averages one bucket, on the host or on a device. */
#include "core/reducer/device.h"

#include "core/device/batch.h"

enum { GIVEN = 1, SHARDED = 2 };

/* Follows the header: which gradients a rank has, and where. */
typedef struct {
    gwi_place arena;
    bool has_data;
    uint8_t flags[]; /* of each entry */
} bucket_header;

static gwi_place arena_place(const gw_reducer *reducer) {
    return gwi_place_of(reducer->group, reducer->arena, reducer->arena->data);
}

static size_t pack(gwi_collective *collective, int rank, void *payload) {
    (void)rank;
    const gwi_bucket *bucket = (gwi_bucket *)collective;
    bucket_header *mine = payload;
    mine->arena = arena_place(bucket->reducer);
    mine->has_data = !bucket->reducer->joined;
    uint8_t *flags = mine->flags;
    GWI_EACH_ENTRY (bucket, entry)
        *flags++ = (entry->given ? GIVEN : 0) | (entry->sharded ? SHARDED : 0);
    return offsetof(bucket_header, flags) + (size_t)bucket->count;
}

static gw_status unpack(gwi_collective *collective) {
    gwi_bucket *bucket = (gwi_bucket *)collective;
    gw_reducer *reducer = bucket->reducer;
    gw_group *group = collective->group;
    group->team->peers[group->rank].place = arena_place(reducer);
    bucket->active = !reducer->joined;
    bucket->has_holes = false;
    GWI_EACH_ENTRY (bucket, entry)
        entry->used = entry->given;
    GWI_EACH_PEER (group, rank) {
        const bucket_header *theirs = (const bucket_header *)group->team->peers[rank].payload;
        group->team->peers[rank].place = theirs->arena;
        bucket->active += theirs->has_data;
        const uint8_t *flags = theirs->flags;
        for (gwi_bucket_entry *entry = bucket->first; entry; entry = entry->next, flags++) {
            const bool given = *flags & GIVEN;
            entry->used |= given;
            bucket->has_holes |= given != entry->given;
            /* Ranks release an optimizer at times of their own. */
            entry->sharded &= (*flags & SHARDED) != 0;
        }
    }
    return GW_OK;
}

double gwi_reducer_scale(const gw_reducer *reducer, int active) {
    if (reducer->options.divisor == GW_DIVIDE_BY_ONE)
        return 1;
    return 1.0 / (reducer->options.divisor == GW_DIVIDE_BY_ACTIVE ? active : reducer->group->size);
}

static bool is_used(const gwi_bucket_entry *entry) {
    return entry->used;
}

/* Gradients that no rank used are neither sent nor changed. */
static bool is_replicated(const gwi_bucket_entry *entry) {
    return entry->used && !entry->sharded;
}

size_t gwi_bucket_list_runs(const gwi_bucket *bucket, bool (*chosen)(const gwi_bucket_entry *entry),
                            gwi_operand *operands) {
    const size_t element = gwi_dtype_size(bucket->dtype);
    size_t count = 0;
    GWI_EACH_ENTRY (bucket, entry) {
        if (!chosen(entry))
            continue;
        const gwi_bucket_entry *first = entry;
        while (entry->next && chosen(entry->next))
            entry = entry->next;
        operands[count++] = gwi_operand_of(
            bucket->reducer->group, first->buffer->data,
            (entry->offset - first->offset) / element + entry->buffer->elements, element);
    }
    return count;
}

static size_t list_sharded(const gwi_bucket *bucket, gwi_operand *operands) {
    size_t count = 0;
    GWI_EACH_ENTRY (bucket, entry)
        if (entry->used && entry->sharded)
            operands[count++] = (gwi_operand){entry->buffer->data, gwi_dtype_size(bucket->dtype),
                                              .shards = entry->shards};
    return count;
}

static gw_status average(gwi_bucket *bucket, gwi_op op) {
    gw_reducer *reducer = bucket->reducer;
    if (!bucket->device)
        GWI_TRY(gwi_team_map(reducer->group, &bucket->shared));
    op.operands = reducer->operands;
    op.shared = bucket->shared ? reducer->arena->data : NULL;
    op.written_since_header = bucket->has_holes;
    /* Where ranks can read each other's buckets, a sharded step sums as it updates. */
    op.kind = GWI_REDUCE_SCATTER;
    op.count = bucket->shared ? 0 : list_sharded(bucket, reducer->operands);
    if (op.count)
        GWI_TRY(gwi_op_run(reducer->group, &op));
    op.kind = GWI_ALL_REDUCE;
    op.count = gwi_bucket_list_runs(bucket, is_replicated, reducer->operands);
    return op.count ? gwi_op_run(reducer->group, &op) : GW_OK;
}

static gw_status reduce_dense(gwi_bucket *bucket, gwi_op op, gwi_stream stream) {
    gwi_batch batch;
    gwi_batch_start(&batch, bucket->device, stream);
    GWI_EACH_ENTRY (bucket, entry)
        if (entry->used && !entry->given)
            gwi_batch_copy(&batch, entry->buffer->data, NULL, gwi_tensor_bytes(entry->buffer));
    GWI_TRY(gwi_batch_finish(&batch));
    if (bucket->reducer->group->size > 1)
        GWI_TRY(average(bucket, op));
    GWI_EACH_ENTRY (bucket, entry)
        if (entry->submitted && !entry->sharded)
            gwi_batch_copy(&batch, entry->submitted->data, entry->buffer->data,
                           gwi_tensor_bytes(entry->buffer));
    return gwi_batch_finish(&batch);
}

static gw_status reduce_sparse(const gwi_bucket *bucket, gwi_op op) {
    gw_group *group = bucket->collective.group;
    const gwi_bucket_entry *entry = bucket->first;
    const gwi_rows parts[] = {
        {entry->rows, (const int64_t *)entry->indices.data, entry->values.data},
        entry->submitted ? entry->submitted->rows : (gwi_rows){0}};
    op.kind = GWI_SPARSE_ALL_REDUCE;
    op.parts = parts;
    op.part_count = 2;
    op.result = entry->submitted ? entry->submitted : entry->buffer;
    const gw_status status = gwi_op_run(group, &op);
    /* A device's indices are first read here, so a bad one fails the window and not its call. */
    if (status != GW_ERROR_ARGUMENT)
        return status;
    GWI_TRY(gwi_group_check(group)); /* another rank's report has the name already */
    return GWI_FAIL(status, "parameter \"%s\": %s", gwi_entry_parameter(entry)->name,
                    gwi_error_message());
}

static gw_status run(gwi_collective *collective) {
    gwi_bucket *bucket = (gwi_bucket *)collective;
    gw_group *group = collective->group;
    bool any_used = false;
    GWI_EACH_ENTRY (bucket, entry)
        any_used |= entry->used;
    if (!any_used)
        return GW_OK;
    const gwi_op op = {.device = bucket->device,
                       .arithmetic = {bucket->dtype, GW_SUM,
                                      gwi_reducer_scale(bucket->reducer, bucket->active),
                                      bucket->reducer->list->wire_dtype}};
    gwi_stream stream = {0};
    GWI_TRY(gwi_ops_begin(group, bucket->device, bucket->packed, &stream));
    gw_status status =
        bucket->layout == GW_DENSE ? reduce_dense(bucket, op, stream) : reduce_sparse(bucket, op);
    if (status == GW_OK && bucket->device)
        status = gwi_host_copies_fill(bucket, stream, is_used);
    return gwi_ops_end(group, bucket->device, status);
}

gwi_work *gwi_bucket_prepare(gwi_bucket *bucket, gw_group *group) {
    static const gwi_phases phases = {pack, unpack, run};
    const bool is_dense = bucket->layout == GW_DENSE;
    GWI_EACH_ENTRY (bucket, entry) {
        entry->sharded = is_dense && gwi_entry_wants_shard(entry);
        entry->shards = gwi_entry_parameter(entry)->shards;
    }
    if (bucket->device) {
        const gw_status status =
            bucket->device->ops->record(bucket->reducer->device->stream, bucket->packed);
        if (status != GW_OK)
            (void)gwi_group_fail(group, status);
    }
    gwi_collective_init(
        &bucket->collective, group, &phases,
        is_dense ? "the reducer's bucket" : "the reducer's sparse table", bucket->dtype,
        is_dense ? bucket->bytes / gwi_dtype_size(bucket->dtype) : bucket->first->buffer->elements);
    return &bucket->collective.work;
}
