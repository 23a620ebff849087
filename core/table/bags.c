#include "core/table/bags.h"

#include "core/collective/team.h"

static const char purpose[] = "a look-up in a table";

gwi_table_call gwi_table_call_begin(gw_sharding *sharding, gw_stream stream) {
    const bool waits = stream == GW_STREAM_NONE;
    return (gwi_table_call){sharding, gwi_device_stream(sharding->device, waits ? 0 : stream),
                            waits};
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

gw_status gwi_bags_create(gwi_bags_room room, gwi_bags *bags) {
    GWI_TRY(gwi_merge_check_count(room.length));
    const size_t scale_bytes = room.has_scales ? room.length * sizeof(double) : 0,
                 output_bytes = room.has_outputs ? room.count * sizeof(void *) : 0,
                 bytes = room.length * sizeof(void *) + scale_bytes + output_bytes +
                         (room.count + 1) * sizeof(uint32_t);
    char *memory = gwi_allocate(1, bytes, purpose);
    if (!memory)
        return GW_ERROR_MEMORY;
    *bags = (gwi_bags){.rows = (const void **)gwi_carve(&memory, room.length * sizeof(void *)),
                       .bytes = bytes};
    bags->scales = room.has_scales ? gwi_carve(&memory, scale_bytes) : NULL;
    bags->outputs = room.has_outputs ? (void **)gwi_carve(&memory, output_bytes) : NULL;
    bags->starts = (uint32_t *)memory;
    return GW_OK;
}

void gwi_bags_free(gwi_bags *bags) {
    free((void *)bags->rows);
    *bags = (gwi_bags){0};
}

gwi_bag_job gwi_bag_job_of(gwi_bag_kind kind, const gwi_sharded_tensor *table, gw_dtype input,
                           gw_dtype output) {
    return (gwi_bag_job){kind, .sum = {.input_dtype = input,
                                       .output_dtype = output,
                                       .scale = 1,
                                       .width = table->order.width}};
}

/* Points a job at the lists, which have been copied to `memory`. */
static void point_at(const gwi_bags *bags, const char *memory, gwi_row_sum_job *job) {
    const char *first = (const char *)bags->rows;
#define MOVED(list) ((list) ? (const void *)(memory + ((const char *)(list)-first)) : NULL)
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
        point_at(bags, (const char *)bags->rows, &job.sum);
        gwi_bags_on_threads(context->kernels, context->pool, &job, bags->count);
        return GW_OK;
    }
    void *lists;
    GWI_TRY(device->ops->allocate(call->stream, bags->bytes, purpose, &lists));
    point_at(bags, lists, &job.sum);
    job.is_aligned = is_aligned(bags, job.sum.output);
    gw_status status =
        gwi_device_upload(device, call->stream, lists, (const void *)bags->rows, bags->bytes);
    if (status == GW_OK)
        status = device->ops->bags(call->stream, &job, bags->count);
    device->ops->free(call->stream, lists);
    return status;
}
