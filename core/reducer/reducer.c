/* Making a reducer: which gradients share a bucket, and where they lie. */
#include "core/reducer/device.h"

#include "core/base/hash.h"
#include "core/collective/agree.h"
#include "core/membership/membership.h"

#include <inttypes.h>

/* A bucket's header carries a byte for each. */
enum { MOST_ENTRIES = GWI_SMALLEST_FRAME / 4 };

static void destroy(gwi_object *object) {
    gw_reducer *reducer = (gw_reducer *)object;
    if (reducer->started || gwi_launches_have_begun(reducer))
        gwi_group_abort(reducer->group->context, reducer->group,
                        "its reducer was released in the middle of a window");
    if (reducer->started) {
        (void)gwi_queue_wait(&reducer->group->queue,
                             &reducer->order[reducer->started - 1]->collective.work, GW_UNTIL_DONE);
    }
    if (reducer->group) {
        reducer->list->reduced = 0;
        reducer->list->window_open = false;
        gwi_parameters_note_reduction(reducer->list, NULL);
        for (int i = 0; i < reducer->count; i++)
            gwi_parameter_set_has_bucket(&reducer->list->items[i], false);
    }
    const gwi_device *device = reducer->list->device;
    const gwi_stream stream = gwi_default_stream(device);
    gwi_release(reducer->group);
    gwi_reducer_device_free(reducer);
    for (int i = 0; reducer->entries && i < reducer->count; i++) {
        gwi_bucket_entry *entry = &reducer->entries[i];
        gwi_release(entry->buffer);
        gwi_release(entry->submitted);
        gwi_release(entry->master);
        gwi_device_block_free(&entry->indices, device, stream);
        gwi_device_block_free(&entry->values, device, stream);
    }
    gwi_release(reducer->arena);
    gwi_release(reducer->list);
    free(reducer->entries);
    free(reducer->buckets);
    free(reducer->order);
    free(reducer->operands);
    free(reducer->claims);
    free(reducer);
}

const gwi_kind gwi_reducer_kind = {"reducer", destroy};

static size_t entry_bytes(const gwi_parameter *parameter) {
    return parameter->gradient_layout == GW_DENSE
               ? gwi_round_up(gwi_tensor_bytes(parameter->tensor), GWI_CACHE_LINE)
               : 0;
}

/* The parameters that a reducer is made for, in the order of the forward pass. */
typedef struct {
    int32_t count;
    const int32_t *indices;
} selection;

/* From the last parameter to the first, as a backward pass goes. Each type fills its own buckets,
 * on the host and on the device. */
static gw_status fill_buckets(gw_reducer *reducer, selection chosen) {
    gwi_bucket *open[2][GW_BFLOAT16 + 1] = {0};
    for (int32_t position = chosen.count - 1; position >= 0; position--) {
        const int32_t index = gwi_index_at(chosen.indices, position);
        const gwi_parameter *parameter = &reducer->list->items[index];
        const gw_dtype dtype = parameter->tensor->dtype;
        gwi_bucket_entry *entry = &reducer->entries[index];
        if (parameter->local)
            continue;
        if (entry->bucket)
            return GWI_FAIL(GW_ERROR_ARGUMENT, "parameter \"%s\" is listed twice", parameter->name);
        if (parameter->has_accumulator)
            return GWI_FAIL(GW_ERROR_STATE,
                            "parameter \"%s\" has an accumulator: leave it out of the reducer",
                            parameter->name);
        if (parameter->is_scattered || parameter->table ||
            (parameter->sharding && parameter->sharding->replicas))
            return GWI_FAIL(GW_ERROR_STATE,
                            "parameter \"%s\" is fully sharded: give it an accumulator, and leave "
                            "it out of the reducer",
                            parameter->name);
        gwi_bucket **filling = &open[parameter->tensor->device != NULL][dtype];
        gwi_bucket *bucket = parameter->gradient_layout == GW_DENSE ? *filling : NULL;
        if (bucket && bucket->count < MOST_ENTRIES &&
            bucket->bytes + entry_bytes(parameter) <= (size_t)reducer->options.bucket_bytes) {
            bucket->last->next = entry;
        } else {
            bucket = &reducer->buckets[reducer->bucket_count++];
            *bucket = (gwi_bucket){.reducer = reducer,
                                   .dtype = dtype,
                                   .layout = parameter->gradient_layout,
                                   .device = parameter->tensor->device,
                                   .first = entry};
            if (bucket->layout == GW_DENSE)
                *filling = bucket;
        }
        *entry = (gwi_bucket_entry){.bucket = bucket, .offset = bucket->bytes};
        bucket->last = entry;
        bucket->bytes += entry_bytes(parameter);
        bucket->missing = ++bucket->count;
    }
    return GW_OK;
}

/* Buckets start, and lie in their arena, in the order in which that pass completes them. */
static void order_buckets(gw_reducer *reducer, selection chosen, size_t *host_bytes,
                          size_t *device_bytes) {
    for (int32_t position = chosen.count - 1, ordered = 0; position >= 0; position--) {
        const gwi_bucket_entry *reached = &reducer->entries[gwi_index_at(chosen.indices, position)];
        gwi_bucket *bucket = reached->bucket;
        if (!bucket || bucket->last != reached)
            continue;
        reducer->order[ordered++] = bucket;
        size_t *bytes = bucket->device ? device_bytes : host_bytes;
        GWI_EACH_ENTRY (bucket, entry)
            entry->offset += *bytes;
        *bytes += bucket->bytes;
    }
}

gwi_storage *gwi_bucket_arena(const gwi_bucket *bucket) {
    return bucket->device ? bucket->reducer->device->arena : bucket->reducer->arena;
}

static gw_status make_buffer(gwi_bucket_entry *entry, const gw_tensor *weights) {
    if (!entry->bucket)
        return GW_OK;
    if (entry->bucket->layout == GW_SPARSE)
        return gwi_tensor_create(weights->device, GW_SPARSE, weights->dtype, weights->dimensions,
                                 weights->shape, &entry->buffer);
    gwi_storage *arena = gwi_bucket_arena(entry->bucket);
    return gwi_tensor_view_like(weights, weights->dtype, arena->data + entry->offset, arena,
                                &entry->buffer);
}

static gw_status lay_out(gw_reducer *reducer, selection chosen) {
    const size_t count = (size_t)reducer->count;
    reducer->entries = gwi_allocate(count, sizeof *reducer->entries, "a reducer");
    reducer->buckets = gwi_allocate(count, sizeof *reducer->buckets, "a reducer");
    reducer->order = gwi_allocate(count, sizeof(gwi_bucket *), "a reducer");
    reducer->operands = gwi_allocate(count, sizeof *reducer->operands, "a reducer");
    reducer->claims = gwi_allocate(2 * count, sizeof *reducer->claims, "a reducer");
    if (!reducer->entries || !reducer->buckets || !reducer->order || !reducer->operands ||
        !reducer->claims)
        return GW_ERROR_MEMORY;
    GWI_TRY(fill_buckets(reducer, chosen));
    size_t host_bytes = 0, device_bytes = 0;
    order_buckets(reducer, chosen, &host_bytes, &device_bytes);
    const gw_group *group = reducer->list->group;
    GWI_TRY(group->shares_memory && group->size > 1
                ? gwi_storage_create_shared(group->context, host_bytes, "gradient buckets",
                                            &reducer->arena)
                : gwi_storage_create(NULL, host_bytes, "gradient buckets", &reducer->arena));
    if (reducer->list->device)
        GWI_TRY(gwi_reducer_device_create(reducer, device_bytes));
    for (int i = 0; i < reducer->count; i++)
        GWI_TRY(make_buffer(&reducer->entries[i], reducer->list->items[i].tensor));
    return GW_OK;
}

static gw_status check_options(const gw_parameters *list, const gw_reducer_options *options) {
    if (options->bucket_bytes <= 0)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "bucket_bytes is %" PRId64 ", but must be positive",
                        options->bucket_bytes);
    if (options->divisor < GW_DIVIDE_BY_RANKS || options->divisor > GW_DIVIDE_BY_ONE)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "divisor %d does not exist", options->divisor);
    if (options->accumulate_in_16_bits != 0 && options->accumulate_in_16_bits != 1)
        return GWI_FAIL(GW_ERROR_ARGUMENT,
                        "accumulate_in_16_bits is %" PRId64 ", but must be 0 or 1",
                        options->accumulate_in_16_bits);
    if (!list->count)
        return GWI_FAIL(GW_ERROR_STATE, "the parameter list is empty");
    if (list->reduced)
        return GWI_FAIL(GW_ERROR_STATE,
                        "the parameter list has a reducer already: release that first");
    return gwi_parameters_check_indices(list, list->count, NULL);
}

static gw_status compare_options(const gw_parameters *list, const gw_reducer_options *options,
                                 selection chosen) {
    uint64_t digest = list->items[list->count - 1].digest;
    for (int32_t position = 0; position < chosen.count; position++)
        digest = gwi_hash_number(digest, (uint64_t)gwi_index_at(chosen.indices, position));
    gwi_text mine = gwi_text_of(
        "bucket_bytes %" PRId64
        ", divisor %d, require_all %d, accumulate_in_16_bits %d and %d parameters (digest %" PRIx64
        ")",
        options->bucket_bytes, options->divisor, options->require_all != 0,
        (int)options->accumulate_in_16_bits, chosen.count, digest);
    return gwi_group_compare(list->group, "reducer_create", "the reducer", &mine);
}

static gw_status build(gw_parameters *list, const gw_reducer_options *options, selection chosen,
                       gw_group *group, gw_reducer **reducer) {
    *reducer = gwi_object_create(&gwi_reducer_kind, sizeof **reducer);
    if (!*reducer)
        return GW_ERROR_MEMORY;
    (*reducer)->list = gwi_retain(list);
    (*reducer)->object.family = &list->object;
    (*reducer)->options = *options;
    (*reducer)->count = list->count;
    GWI_TRY(lay_out(*reducer, chosen));
    return gwi_queue_prepare(&group->queue);
}

/* Moves the buckets from `first` on that are on the host, or else dense, before the others. */
static int move_forward(gw_reducer *reducer, int first, bool those_on_host) {
    for (int at = first; at < reducer->bucket_count; at++) {
        gwi_bucket *bucket = reducer->order[at];
        if (those_on_host ? bucket->device != NULL : bucket->layout != GW_DENSE)
            continue;
        memmove(&reducer->order[first + 1], &reducer->order[first],
                (size_t)(at - first) * sizeof(gwi_bucket *));
        reducer->order[first++] = bucket;
    }
    return first;
}

/*
 * Opens the device's communicator, on the group that has the queue. If that turns out to be NCCL's,
 * the caller's thread launches the device's buckets, so NCCL gets a group apart. Collective.
 */
static gw_status open_device(gw_reducer *reducer, gw_group **group) {
    const gwi_device *device = NULL;
    for (int at = 0; at < reducer->bucket_count; at++)
        device = device ? device : reducer->order[at]->device;
    reducer->queued = reducer->dense_end = reducer->bucket_count;
    if (!device)
        return GW_OK;
    gw_group *opened = reducer->device->group = gwi_retain(*group);
    GWI_TRY(gwi_call_run(opened, "reducer_create",
                         &(gwi_op){.kind = GWI_ALL_REDUCE, .device = device}, GW_STREAM_NONE));
    if (!gwi_ops_use_nccl(opened))
        return GW_OK;
    reducer->device->launched = reducer->queued = move_forward(reducer, 0, true);
    reducer->dense_end = move_forward(reducer, reducer->queued, false);
    if (!reducer->queued)
        return GW_OK;
    gw_group *for_queue;
    GWI_TRY(gwi_group_split(opened, 0, 0, &for_queue));
    gwi_group_make_part_of(for_queue, opened);
    gwi_release(*group);
    *group = for_queue;
    return gwi_group_agree(opened, "reducer_create", gwi_queue_prepare(&for_queue->queue));
}

gw_status gwi_reducer_create(gw_parameters *list, const gw_reducer_options *options, int32_t count,
                             const int32_t *indices, gw_reducer **reducer) {
    const selection chosen = {count, indices};
    GWI_TRY(check_options(list, options));
    GWI_TRY(gwi_parameters_check_indices(list, count, indices));
    GWI_TRY(compare_options(list, options, chosen));
    gw_group *group;
    GWI_TRY(gwi_group_duplicate(list->group, &group));
    gw_reducer *made;
    gw_status status =
        gwi_group_agree(list->group, "reducer_create", build(list, options, chosen, group, &made));
    if (status == GW_OK && made)
        status = open_device(made, &group);
    if (status != GW_OK || !made) {
        gwi_release(group);
        gwi_release(made);
        return status;
    }
    made->group = group;
    list->reduced = made->count;
    for (int i = 0; i < made->count; i++)
        gwi_parameter_set_has_bucket(&list->items[i], made->entries[i].bucket);
    *reducer = made;
    return GW_OK;
}

gw_status gwi_reducer_check_indices(const gw_reducer *reducer, int32_t count,
                                    const int32_t *indices) {
    GWI_TRY(gwi_parameters_check_indices(reducer->list, count, indices));
    for (int32_t position = 0; position < count; position++)
        if (gwi_index_at(indices, position) >= reducer->count)
            return GWI_FAIL(
                GW_ERROR_STATE,
                "parameter \"%s\" was added after the reducer was made: make a new reducer",
                reducer->list->items[gwi_index_at(indices, position)].name);
    return GW_OK;
}

gw_status gwi_reducer_require_bucket(const gw_reducer *reducer, int32_t index) {
    const gwi_parameter *parameter = &reducer->list->items[index];
    if (parameter->has_bucket)
        return GW_OK;
    return GWI_FAIL(GW_ERROR_ARGUMENT, "parameter \"%s\" is %s", parameter->name,
                    parameter->local
                        ? "each rank's own: give its gradient to gw_parameters_set_gradients()"
                        : "not among those that the reducer was made for");
}

gw_status gwi_reducer_buffer(gw_reducer *reducer, int32_t index, gw_tensor **buffer) {
    GWI_TRY(gwi_reducer_check_indices(reducer, 1, &index));
    GWI_TRY(gwi_reducer_require_bucket(reducer, index));
    if (reducer->entries[index].bucket->layout != GW_DENSE)
        return GWI_FAIL(GW_ERROR_ARGUMENT,
                        "parameter \"%s\" takes sparse gradients, which have no buffer",
                        reducer->list->items[index].name);
    *buffer = gwi_retain(reducer->entries[index].buffer);
    return GW_OK;
}
