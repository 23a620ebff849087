#include "core/table/bags.h"

#include "core/collective/team.h"

static const char purpose[] = "a look-up in a table";

gwi_table_call gwi_table_call_begin(gw_sharding *sharding, gwi_arena *arena, gw_stream stream) {
    const bool waits = stream == GW_STREAM_NONE;
    return (gwi_table_call){sharding, arena,
                            gwi_device_stream(sharding->device, waits ? 0 : stream), waits};
}

/* A device frees storage in its default stream, which must not overtake the call's. */
gw_status gwi_table_call_release(const gwi_table_call *call) {
    const gwi_device *device = call->sharding->device;
    return device && call->stream.handle
               ? gwi_device_order(device, call->stream, gwi_default_stream(device))
               : GW_OK;
}

gw_status gwi_table_call_end(const gwi_table_call *call, gw_status status) {
    const gwi_device *device = call->sharding->device;
    gwi_arena_reset(call->arena);
    GWI_TRY(gwi_table_call_release(call));
    GWI_TRY(status);
    return call->waits
               ? gwi_device_drain(device, call->stream, gwi_group_deadline(call->sharding->group))
               : GW_OK;
}

gw_status gwi_table_storage(const gwi_table_call *call, size_t bytes, gwi_storage **storage) {
    gw_sharding *sharding = call->sharding;
    if (sharding->device)
        return gwi_device_storage(sharding->device, call->stream, bytes + 1, purpose, storage);
    GWI_TRY(gwi_buffer_pool_take(&sharding->row_buffers, bytes + 1, purpose, storage));
    gwi_retain(*storage);
    return GW_OK;
}

gw_status gwi_table_rows_at(const gwi_table_call *call, const gwi_storage *storage,
                            const int64_t *indices, size_t count, gwi_rows *rows) {
    const gwi_device *device = call->sharding->device;
    const size_t bytes = count * sizeof *indices;
    *rows = (gwi_rows){count, (int64_t *)storage->data,
                       storage->data + gwi_round_up(bytes, GWI_CACHE_LINE)};
    if (device && count)
        return gwi_device_upload(device, call->stream, storage->data, indices, bytes);
    gwi_copy(storage->data, indices, bytes);
    return GW_OK;
}

size_t gwi_bags_bytes(gwi_bags_room room) {
    return room.length * (sizeof(void *) + room.has_scales * sizeof(double)) +
           room.count * room.has_outputs * sizeof(void *) + (room.count + 1) * sizeof(uint32_t);
}

gwi_bags gwi_bags_at(gwi_bags_room room, char *memory) {
    gwi_bags bags = {.rows = (const void **)gwi_carve(&memory, room.length * sizeof(void *)),
                     .bytes = gwi_bags_bytes(room)};
    if (room.has_scales)
        bags.scales = gwi_carve(&memory, room.length * sizeof(double));
    if (room.has_outputs)
        bags.outputs = (void **)gwi_carve(&memory, room.count * sizeof(void *));
    bags.starts = (uint32_t *)memory;
    bags.starts[0] = 0;
    return bags;
}

gw_status gwi_bags_create(gwi_arena *arena, gwi_bags_room room, gwi_bags *bags) {
    GWI_TRY(gwi_merge_check_count(room.length));
    char *memory = gwi_arena_take(arena, gwi_bags_bytes(room), 1, purpose);
    if (!memory)
        return GW_ERROR_MEMORY;
    *bags = gwi_bags_at(room, memory);
    return GW_OK;
}

gwi_bag_job gwi_bag_job_of(gwi_bag_kind kind, const gwi_sharded_tensor *table, gw_dtype input,
                           gw_dtype output) {
    return (gwi_bag_job){kind, .sum = {.input_dtype = input,
                                       .output_dtype = output,
                                       .scale = 1,
                                       .width = table->order.width}};
}

void gwi_bags_locate(const gwi_bags *bags, const void *memory, gwi_row_sum_job *job) {
    const char *first = (const char *)bags->rows;
#define MOVED(list)                                                                                \
    ((list) ? (const void *)((const char *)memory + ((const char *)(list)-first)) : NULL)
    job->rows = (const void *const *)memory;
    job->scales = MOVED(bags->scales);
    job->outputs = (void *const *)MOVED(bags->outputs);
    job->starts = MOVED(bags->starts);
}

static bool is_aligned(const gwi_bags *bags, const void *output) {
    uintptr_t all = (uintptr_t)output;
    for (size_t i = 0; i < bags->length; i++)
        all |= (uintptr_t)bags->rows[i];
    for (size_t i = 0; bags->outputs && i < bags->count; i++)
        all |= (uintptr_t)bags->outputs[i];
    return all % 16 == 0;
}

gw_status gwi_bags_run(const gwi_table_call *call, const gwi_bags *bags, gwi_bag_job job) {
    const gwi_device *device = call->sharding->device;
    const gw_context *context = call->sharding->group->context;
    if (!bags->count)
        return GW_OK;
    if (!device) {
        gwi_bags_locate(bags, (const void *)bags->rows, &job.sum);
        gwi_bags_on_threads(context->kernels, context->pool, &job, bags->count);
        return GW_OK;
    }
    void *lists;
    GWI_TRY(device->ops->allocate(call->stream, bags->bytes, purpose, &lists));
    gwi_bags_locate(bags, lists, &job.sum);
    job.is_aligned = is_aligned(bags, job.sum.output);
    gw_status status =
        gwi_device_upload(device, call->stream, lists, (const void *)bags->rows, bags->bytes);
    if (status == GW_OK)
        status = device->ops->bags(call->stream, &job, bags->count);
    device->ops->free(call->stream, lists);
    return status;
}
