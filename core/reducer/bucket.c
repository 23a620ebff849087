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
    for (const gwi_bucket_entry *entry = bucket->first; entry; entry = entry->next)
        *flags++ = (entry->given ? GIVEN : 0) | (entry->sharded ? SHARDED : 0);
    return offsetof(bucket_header, flags) + (size_t)bucket->count;
}

static gw_status unpack(gwi_collective *collective) {
    gwi_bucket *bucket = (gwi_bucket *)collective;
    gw_reducer *reducer = bucket->reducer;
    gw_group *group = collective->group;
    group->team->peers[group->rank].place = arena_place(reducer);
    reducer->active = !reducer->joined;
    bucket->has_holes = false;
    for (gwi_bucket_entry *entry = bucket->first; entry; entry = entry->next)
        entry->used = entry->given;
    GWI_EACH_PEER (group, rank) {
        const bucket_header *theirs = (const bucket_header *)group->team->peers[rank].payload;
        group->team->peers[rank].place = theirs->arena;
        reducer->active += theirs->has_data;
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

double gwi_reducer_scale(const gw_reducer *reducer) {
    if (reducer->options.divisor == GW_DIVIDE_BY_ONE)
        return 1;
    return 1.0 / (reducer->options.divisor == GW_DIVIDE_BY_ACTIVE ? reducer->active
                                                                  : reducer->group->size);
}

/* Gradients that no rank used are neither sent nor changed. */
static bool is_replicated(const gwi_bucket_entry *entry) {
    return entry->used && !entry->sharded;
}

/* An operand for each run of neighbours that every rank needs the whole average of. */
static size_t list_replicated(const gwi_bucket *bucket, gwi_operand *operands) {
    const size_t element = gwi_dtype_size(bucket->dtype);
    size_t count = 0;
    for (const gwi_bucket_entry *entry = bucket->first; entry; entry = entry->next) {
        if (!is_replicated(entry))
            continue;
        const gwi_bucket_entry *first = entry;
        while (entry->next && is_replicated(entry->next))
            entry = entry->next;
        operands[count++] = gwi_operand_of(
            bucket->reducer->group, first->buffer->data,
            (entry->offset - first->offset) / element + entry->buffer->elements, element);
    }
    return count;
}

static size_t list_sharded(const gwi_bucket *bucket, gwi_operand *operands) {
    size_t count = 0;
    for (const gwi_bucket_entry *entry = bucket->first; entry; entry = entry->next)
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
    op.count = list_replicated(bucket, reducer->operands);
    return op.count ? gwi_op_run(reducer->group, &op) : GW_OK;
}

static gw_status reduce_dense(gwi_bucket *bucket, gwi_op op, gwi_stream stream) {
    gwi_batch batch;
    gwi_batch_start(&batch, bucket->device, stream);
    for (const gwi_bucket_entry *entry = bucket->first; entry; entry = entry->next)
        if (entry->used && !entry->given)
            gwi_batch_copy(&batch, entry->buffer->data, NULL, gwi_tensor_bytes(entry->buffer));
    GWI_TRY(gwi_batch_finish(&batch));
    if (bucket->reducer->group->size > 1)
        GWI_TRY(average(bucket, op));
    for (const gwi_bucket_entry *entry = bucket->first; entry; entry = entry->next)
        if (entry->submitted && !entry->sharded)
            gwi_batch_copy(&batch, entry->submitted->data, entry->buffer->data,
                           gwi_tensor_bytes(entry->buffer));
    return gwi_batch_finish(&batch);
}

static gw_status reduce_sparse(const gwi_bucket *bucket, gwi_op op) {
    const gw_reducer *reducer = bucket->reducer;
    const gwi_bucket_entry *entry = bucket->first;
    const gwi_rows parts[] = {
        {entry->rows, (const int64_t *)entry->indices.data, entry->values.data},
        entry->submitted ? entry->submitted->rows : (gwi_rows){0}};
    op.kind = GWI_SPARSE_ALL_REDUCE;
    op.parts = parts;
    op.part_count = 2;
    op.result = entry->submitted ? entry->submitted : entry->buffer;
    const gw_status status = gwi_op_run(reducer->group, &op);
    /* A device's indices are first read here, so a bad one fails the window and not its call. */
    if (status != GW_ERROR_ARGUMENT)
        return status;
    GWI_TRY(gwi_group_check(reducer->group)); /* another rank's report has the name already */
    return GWI_FAIL(status, "parameter \"%s\": %s",
                    reducer->list->items[entry - reducer->entries].name, gwi_error_message());
}

static gw_status run(gwi_collective *collective) {
    gwi_bucket *bucket = (gwi_bucket *)collective;
    gw_group *group = collective->group;
    bool any_used = false;
    for (const gwi_bucket_entry *entry = bucket->first; entry; entry = entry->next)
        any_used |= entry->used;
    if (!any_used)
        return GW_OK;
    const gwi_op op = {.device = bucket->device,
                       .arithmetic = {bucket->dtype, GW_SUM, gwi_reducer_scale(bucket->reducer)}};
    gwi_stream stream = {0};
    GWI_TRY(gwi_ops_begin(group, bucket->device, bucket->packed, &stream));
    GWI_TRY(gwi_ops_end(group, bucket->device,
                        bucket->layout == GW_DENSE ? reduce_dense(bucket, op, stream)
                                                   : reduce_sparse(bucket, op)));
    return bucket->device ? gwi_host_copies_fill(bucket) : GW_OK;
}

gwi_work *gwi_bucket_prepare(gwi_bucket *bucket) {
    static const gwi_phases phases = {pack, unpack, run};
    const bool is_dense = bucket->layout == GW_DENSE;
    for (gwi_bucket_entry *entry = bucket->first; is_dense && entry; entry = entry->next) {
        const gwi_parameter *parameter =
            &bucket->reducer->list->items[entry - bucket->reducer->entries];
        /* A tied gradient is summed over its stages next, which takes all of it. */
        entry->sharded = parameter->sharders && !parameter->holders;
        entry->shards = parameter->shards;
    }
    if (bucket->device) {
        const gw_status status =
            bucket->device->ops->record(bucket->reducer->device->stream, bucket->packed);
        if (status != GW_OK)
            (void)gwi_group_fail(bucket->reducer->group, status);
    }
    gwi_collective_init(
        &bucket->collective, bucket->reducer->group, &phases,
        is_dense ? "the reducer's bucket" : "the reducer's sparse table", bucket->dtype,
        is_dense ? bucket->bytes / gwi_dtype_size(bucket->dtype) : bucket->first->buffer->elements);
    return &bucket->collective.work;
}
