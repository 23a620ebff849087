#include "core/table/sum.h"

#include "core/base/caches.h"

static const char purpose[] = "the gradient of a table";

/* Such storage has the job, then the indices, then the job's lists. */
const gwi_row_sum_job *gwi_table_sum_addends(const gw_tensor *sum) {
    return sum->rows.count && !sum->rows.values ? (const gwi_row_sum_job *)sum->index_storage->data
                                                : NULL;
}

/* Gives `sum` the `wanted` rows, which `job` writes: from `bags`, or with null its own lists. */
static gw_status write_rows(const gwi_table_call *call, const gwi_sharded_tensor *table,
                            gwi_rows wanted, const gwi_bags *bags, gwi_bag_job job,
                            gw_tensor *sum) {
    const gw_context *context = call->sharding->group->context;
    const size_t bytes = gwi_table_rows_bytes(table, sum->dtype, wanted.count);
    GWI_SCOPED_RELEASE gwi_storage *storage = NULL;
    GWI_TRY(gwi_table_storage(call, bytes, &storage));
    gwi_rows rows;
    GWI_TRY(gwi_table_rows_at(call, storage, wanted.indices, wanted.count, &rows));
    job.sum.output = (void *)rows.values;
    job.sum.nontemporal = gwi_overfills_cache(bytes);
    if (bags)
        GWI_TRY(gwi_bags_run(call, bags, job));
    else
        gwi_bags_on_threads(context->kernels, context->pool, &job, rows.count);
    GWI_TRY(gwi_table_call_release(call));
    gwi_tensor_assign_rows(sum, rows, storage, storage);
    return GW_OK;
}

gw_status gwi_table_sum_write(gw_sharding *sharding, const gwi_sharded_tensor *table,
                              gw_tensor *sum) {
    const gwi_row_sum_job *addends = gwi_table_sum_addends(sum);
    return addends ? write_rows(&(gwi_table_call){.sharding = sharding}, table, sum->rows, NULL,
                                (gwi_bag_job){GWI_BAG_SUM, .sum = *addends}, sum)
                   : GW_OK;
}

typedef struct {
    const void *row;
    double scale;
} addend;

/* Sorts the sum so far, and then each rank's slots, into the sharding's merge of addends. */
static gw_status merge_addends(const gwi_table_call *call, const gw_tensor *sum,
                               const gwi_owned_slots *first, size_t count) {
    const size_t row_bytes = gwi_table_row_bytes(first->table, sum->dtype);
    const gwi_rows earlier = sum->rows;
    size_t length = earlier.count;
    for (size_t i = 0; i < count; i++)
        length += first[i].length;
    gwi_rows *parts = gwi_arena_take(call->arena, count + 1, sizeof *parts, purpose);
    addend *next = gwi_arena_take(call->arena, length, sizeof *next, purpose);
    int64_t *on_host = gwi_arena_take(call->arena, earlier.count, sizeof *on_host, purpose);
    if (!parts || !next || !on_host)
        return GW_ERROR_MEMORY;
    if (sum->device && earlier.count)
        GWI_TRY(gwi_device_download(sum->device, call->stream, on_host, earlier.indices,
                                    earlier.count * sizeof *on_host));
    parts[0] = (gwi_rows){earlier.count, sum->device ? on_host : earlier.indices, next};
    for (size_t row = 0; row < earlier.count; row++)
        *next++ = (addend){(const char *)earlier.values + row * row_bytes, 1};
    for (const gwi_owned_slots *each = first; each < first + count; each++) {
        parts[each - first + 1] = (gwi_rows){each->length, each->positions, next};
        for (size_t slot = 0, at = 0; slot < each->count; slot++)
            for (const size_t end = each->starts[slot + 1] - each->starts[0]; at < end; at++)
                *next++ =
                    (addend){each->rows + slot * row_bytes, each->weights ? each->weights[at] : 1};
    }
    return gwi_merge_plan(&call->sharding->merge, parts, (int)count + 1, sizeof(addend),
                          sum->shape[0]);
}

static gwi_bags list_addends(const gwi_merge *merge, gwi_bags_room room, char *memory) {
    gwi_bags bags = gwi_bags_at(room, memory);
    for (size_t i = 0; i < room.length; i++) {
        const addend *each = merge->rows[i];
        gwi_bags_add(&bags, each->row, each->scale);
    }
    gwi_copy(bags.starts, merge->starts, (room.count + 1) * sizeof *bags.starts);
    bags.count = room.count;
    return bags;
}

static gw_status add(const gwi_table_exchange *exchange, const gwi_owned_slots *first, size_t count,
                     gw_tensor *sum) {
    const gwi_table_call *call = exchange->call;
    const gwi_sharded_tensor *table = first->table;
    GWI_TRY(gwi_table_sum_write(call->sharding, table, sum));
    GWI_TRY(merge_addends(call, sum, first, count));
    const gwi_merge *merge = &call->sharding->merge;
    gwi_bags_room room = {merge->count, merge->starts[merge->count], false, false};
    for (size_t i = 0; i < count; i++)
        room.has_scales |= first[i].weights != NULL;
    gwi_bag_job job = gwi_bag_job_of(GWI_BAG_SUM, table, sum->dtype, sum->dtype);

    if (sum->device || sum->rows.count ||
        gwi_table_row_bytes(table, sum->dtype) > GWI_SUMMED_BLOCK_BYTES) {
        char *memory = gwi_arena_take(call->arena, gwi_bags_bytes(room), 1, purpose);
        if (!memory)
            return GW_ERROR_MEMORY;
        const gwi_bags bags = list_addends(merge, room, memory);
        return write_rows(call, table, (gwi_rows){room.count, merge->indices, NULL}, &bags, job,
                          sum);
    }
    const size_t index_bytes = room.count * sizeof(int64_t);
    GWI_SCOPED_RELEASE gwi_storage *storage = NULL;
    GWI_TRY(gwi_table_storage(call, sizeof job.sum + index_bytes + gwi_bags_bytes(room), &storage));
    int64_t *indices = memcpy(storage->data + sizeof job.sum, merge->indices, index_bytes);
    const gwi_bags bags = list_addends(merge, room, (char *)indices + index_bytes);
    gwi_bags_locate(&bags, (const void *)bags.rows, &job.sum);
    memcpy(storage->data, &job.sum, sizeof job.sum);
    gwi_tensor_assign_rows(sum, (gwi_rows){room.count, indices, NULL}, storage,
                           exchange->owned_rows);
    return GW_OK;
}

gw_status gwi_table_sum_add(const gwi_table_exchange *exchange, const gwi_sharded_tensor *table,
                            gw_tensor *sum) {
    const gwi_owned_slots *first = exchange->owned, *last = first + exchange->owned_count;
    while (first < last && first->table != table)
        first++;
    if (first == last)
        return GW_OK;
    const size_t used = exchange->call->arena->used;
    GWI_TRY(add(exchange, first, (size_t)(gwi_table_exchange_next(exchange, first) - first), sum));
    exchange->call->arena->used = used;
    return GW_OK;
}
