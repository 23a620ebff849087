#include "core/channel/device_payload.h"

#include "core/base/hash.h"

gw_status gwi_payload_open(gwi_device_payload *payload, gw_group *pair, int sender,
                           const gwi_device *device) {
    if (payload->device && payload->device != device)
        return GWI_FAIL(GW_ERROR_ARGUMENT,
                        "this end has %s tensors on GPU %d, and needs another channel for GPU %d",
                        sender == pair->rank ? "sent" : "received", payload->device->index,
                        device->index);
    if (payload->group)
        return GW_OK;
    payload->device = device;
    payload->sends = sender == pair->rank;
    if (!payload->has_stream)
        GWI_TRY(device->ops->stream_create(device->index, &payload->stream));
    payload->has_stream = true;
    if (!payload->pinned)
        GWI_TRY(gwi_pinned_take(device, GWI_MOST_IN_LANE, "a channel", &payload->pinned));
    const int job_ranks[] = {pair->members[0].job_rank, pair->members[1].job_rank};
    GWI_TRY(gwi_group_open(pair->context, gwi_hash_number(pair->id, (uint64_t)sender), 2, job_ranks,
                           &payload->group));
    gwi_group_set_parent(payload->group, pair);
    return GW_OK;
}

void gwi_payload_close(gwi_device_payload *payload) {
    gwi_release(payload->group);
    if (!payload->stuck)
        gwi_pinned_give_back(payload->pinned);
    if (payload->has_stream)
        payload->device->ops->stream_destroy(payload->stream);
}

void gwi_payload_attach(gwi_device_payload *payload, gwi_packer *packer, gwi_event *ready) {
    const gw_message *message = payload->message = packer->message;
    payload->part = packer->part;
    payload->parts = packer->parts;
    payload->ready = ready;
    payload->bytes = 0;
    for (int number = 0; number < 2 * message->count; number++) {
        const gwi_message_span span =
            gwi_message_span_at(message, number, payload->part, payload->parts);
        payload->bytes += span.on_device ? gwi_round_up(span.bytes, GWI_CACHE_LINE) : 0;
    }
    packer->tail = payload->pinned->data;
    packer->tail_bytes = gwi_payload_fits_lane(payload) ? payload->bytes : 0;
}

bool gwi_payload_receiver_is_ready(const gwi_device_payload *payload) {
    gwi_lane *lane = payload->group->members[!payload->group->rank].lane;
    size_t bytes;
    return payload->task || lane->ops->peek(lane, &bytes);
}

/* ---- Deferred tasks. Each may block, and returns once the device is done --------------------- */

static gw_status drain(const gwi_device_payload *payload) {
    return gwi_device_drain(payload->device, payload->stream, gwi_group_deadline(payload->group));
}

static gw_status check_rows_of(const gwi_device_payload *payload, const gw_tensor *tensor) {
    GWI_SCOPED_FREE int64_t *indices =
        gwi_allocate(tensor->rows.count, sizeof *indices, "sparse indices");
    if (!indices)
        return GW_ERROR_MEMORY;
    const gw_tensor on_host = {.shape = {tensor->shape[0]}, .rows = {tensor->rows.count, indices}};
    GWI_TRY(gwi_device_download(payload->device, payload->stream, indices, tensor->rows.indices,
                                on_host.rows.count * sizeof *indices));
    if (gwi_tensor_require_rows_in_range(&on_host, "the tensor") != GW_OK)
        return payload->sends ? GW_ERROR_ARGUMENT : GW_ERROR_CORRUPT;
    return GW_OK;
}

static gw_status check_rows(const gwi_device_payload *payload) {
    for (int i = 0; i < payload->message->count; i++) {
        const gw_tensor *tensor = payload->message->entries[i].tensor;
        if (!tensor || !tensor->device || !tensor->rows.count)
            continue;
        GWI_TRY(drain(payload));
        const gw_status status = check_rows_of(payload, tensor);
        if (status != GW_OK)
            return GWI_FAIL_ENTRY(status, i);
    }
    return GW_OK;
}

static gw_status begin(const gwi_device_payload *payload) {
    if (!payload->sends)
        return GW_OK;
    GWI_TRY(payload->device->ops->wait(payload->stream, payload->ready));
    return check_rows(payload);
}

/* Where the spans go: to the next place in pinned memory, or if that is null to the other end. */
typedef struct {
    const gwi_device_payload *payload;
    gwi_stream stream;
    char *pinned;
} span_route;

static gw_status move_bytes(span_route *route, char *data, size_t bytes) {
    const gwi_device_payload *payload = route->payload;
    if (!route->pinned) {
        const int peer = !payload->group->rank;
        const gwi_operand span = gwi_operand_of(payload->group, data, bytes, 1);
        const gwi_op op = {.kind = GWI_SEND_RECEIVE,
                           .device = payload->device,
                           .operands = (gwi_operand[]){span, span},
                           .count = 2,
                           .to = payload->sends ? peer : -1,
                           .from = payload->sends ? -1 : peer};
        return gwi_op_run(payload->group, &op);
    }
    char *pinned = route->pinned;
    route->pinned += gwi_round_up(bytes, GWI_CACHE_LINE);
    return payload->device->ops->copy(route->stream, payload->sends ? pinned : data,
                                      payload->sends ? data : pinned, bytes);
}

static gw_status move_strided(span_route *route, gwi_message_span span) {
    const gwi_device_ops *ops = route->payload->device->ops;
    const gw_tensor *tensor = span.strided;
    void *copy;
    GWI_TRY(
        ops->allocate(route->stream, gwi_tensor_bytes(tensor), "a strided tensor's copy", &copy));
    const gwi_gather_job job = {gwi_dtype_size(tensor->dtype),
                                tensor->dimensions,
                                tensor->shape,
                                tensor->strides,
                                tensor->data,
                                copy};
    gw_status status = ops->gather(route->stream, &job);
    if (status == GW_OK)
        status = move_bytes(route, (char *)copy + span.first, span.bytes);
    ops->free(route->stream, copy);
    return status;
}

static gw_status move_spans(span_route *route) {
    const gwi_device_payload *payload = route->payload;
    for (int number = 0; number < 2 * payload->message->count; number++) {
        const gwi_message_span span =
            gwi_message_span_at(payload->message, number, payload->part, payload->parts);
        if (span.on_device && span.bytes)
            GWI_TRY(span.strided ? move_strided(route, span)
                                 : move_bytes(route, span.data + span.first, span.bytes));
    }
    return GW_OK;
}

static gw_status task_copy(gwi_device_payload *payload) {
    GWI_TRY(begin(payload));
    GWI_TRY(move_spans(&(span_route){payload, payload->stream, payload->pinned->data}));
    GWI_TRY(drain(payload));
    return payload->sends ? GW_OK : check_rows(payload);
}

/* The payload's stream holds the wait for the sender's stream, or the receiver's allocation. */
static gw_status begin_ops(const gwi_device_payload *payload, gwi_stream *stream) {
    GWI_TRY(gwi_ops_begin(payload->work.group, payload->device, NULL, stream));
    return gwi_device_order(payload->device, payload->stream, *stream);
}

static gw_status task_exchange(gwi_device_payload *payload) {
    span_route route = {.payload = payload};
    GWI_TRY(begin(payload));
    GWI_TRY(begin_ops(payload, &route.stream));
    GWI_TRY(gwi_ops_end(payload->group, payload->device, move_spans(&route)));
    return payload->sends ? GW_OK : check_rows(payload);
}

static gw_status gather_slices(const gwi_device_payload *payload) {
    const gw_message *message = payload->message;
    gw_group *group = payload->work.group;
    for (int i = 0; i < message->count; i++) {
        const gw_tensor *tensor = message->entries[i].tensor;
        if (!(message->entries[i].flags & GW_PARTITIONED) || !tensor->device)
            continue;
        /* All slices but the last ones are as long as the first. */
        gwi_operand slices = gwi_operand_of(group, tensor->data, gwi_tensor_bytes(tensor), 1);
        slices.shards.granule =
            GWI_MAX(gwi_message_span_at(message, 2 * i + 1, 0, payload->parts).bytes, 1);
        GWI_TRY(gwi_op_run(group, &(gwi_op){.kind = GWI_ALL_GATHER,
                                            .device = payload->device,
                                            .operands = &slices,
                                            .count = 1}));
    }
    return GW_OK;
}

static gw_status task_gather(gwi_device_payload *payload) {
    GWI_TRY(begin_ops(payload, &(gwi_stream){0}));
    return gwi_ops_end(payload->work.group, payload->device, gather_slices(payload));
}

/* ---- Running them ---------------------------------------------------------------------------- */

static gw_status run_collective(gwi_collective *collective) {
    gwi_device_payload *payload = (gwi_device_payload *)collective;
    gw_status status = payload->task(payload);
    if (status == GW_OK)
        return GW_OK;
    /* The peer hears at once, but the caller gets its memory back only when the GPU is done. */
    status = gwi_group_fail(collective->group, status);
    const gwi_deadline deadline = gwi_within(collective->group->context->timeout);
    payload->stuck =
        gwi_device_drain(payload->device, payload->stream, deadline) == GW_ERROR_TIMEOUT;
    return status;
}

static gw_status run_alone(gwi_work *work) {
    return run_collective((gwi_collective *)work);
}

bool gwi_payload_is_in_use(gwi_device_payload *payload) {
    gwi_collective *work = &payload->work;
    if (payload->task && gwi_queue_wait(&work->group->queue, &work->work, 0) != GW_PENDING)
        payload->task = NULL;
    return payload->task != NULL;
}

/* With a `name` the task is a collective of `group`; without, it only runs on its thread. */
static gw_status defer(gwi_device_payload *payload, gw_group *group, gwi_deferred_task task,
                       const char *name, size_t bytes) {
    static const gwi_phases phases = {NULL, NULL, run_collective};
    if (!payload->task) {
        GWI_TRY(gwi_queue_prepare(&group->queue));
        gwi_collective_init(&payload->work, group, &phases, name ? name : "", GW_UINT8, bytes);
        if (!name)
            payload->work.work = (gwi_work){.run = run_alone};
        payload->task = task;
        gwi_queue_start(&group->queue, &payload->work.work);
    }
    if (gwi_payload_is_in_use(payload))
        return group->failed ? gwi_group_status(group) : GW_PENDING;
    return payload->work.work.failed ? gwi_group_status(group) : GW_OK;
}

gw_status gwi_payload_move(gwi_device_payload *payload) {
    if (gwi_payload_fits_lane(payload))
        return defer(payload, payload->group, task_copy, NULL, 0);
    return defer(payload, payload->group, task_exchange, "a message's GPU tensors", payload->bytes);
}

gw_status gwi_payload_gather(gwi_device_payload *payload, gw_group *gather_group) {
    return defer(payload, gather_group, task_gather, "gathering slices on a GPU", 0);
}
