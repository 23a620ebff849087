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

void gwi_payload_attach(gwi_device_payload *payload, gwi_packer *packer, gwi_event *ready,
                        gwi_completion *completion) {
    const gw_message *message = payload->message = packer->message;
    payload->part = packer->part;
    payload->parts = packer->parts;
    payload->ready = ready;
    payload->completion = completion;
    payload->bytes = 0;
    for (int number = 0; number < 2 * message->count; number++) {
        const gwi_message_span span =
            gwi_message_span_at(message, number, payload->part, payload->parts);
        payload->bytes += span.on_device ? gwi_round_up(span.bytes, GWI_CACHE_LINE) : 0;
    }
    packer->tail = payload->pinned->data;
    packer->tail_bytes = gwi_payload_fits_lane(payload) ? payload->bytes : 0;
}

/* ---- Work on the device, which may block ---------------------------------------------------- */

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

gw_status gwi_payload_begin(const gwi_device_payload *payload) {
    if (!payload->sends)
        return GW_OK;
    GWI_TRY(payload->device->ops->wait(payload->stream, payload->ready));
    return check_rows(payload);
}

gw_status gwi_payload_end(const gwi_device_payload *payload) {
    return payload->sends ? GW_OK : check_rows(payload);
}

static gw_status visit_strided(const gwi_device_payload *payload, gwi_message_span span,
                               gwi_span_visitor visit, void *user) {
    const gwi_device_ops *ops = payload->device->ops;
    const gw_tensor *tensor = span.strided;
    void *copy;
    GWI_TRY(
        ops->allocate(payload->stream, gwi_tensor_bytes(tensor), "a strided tensor's copy", &copy));
    const gwi_gather_job job = {gwi_dtype_size(tensor->dtype),
                                tensor->dimensions,
                                tensor->shape,
                                tensor->strides,
                                tensor->data,
                                copy};
    const gw_status status = ops->gather(payload->stream, &job);
    if (status == GW_OK)
        return visit(user, (char *)copy + span.first, span.bytes, copy);
    ops->free(payload->stream, copy);
    return status;
}

gw_status gwi_payload_visit(const gwi_device_payload *payload, gwi_span_visitor visit, void *user) {
    for (int number = 0; number < 2 * payload->message->count; number++) {
        const gwi_message_span span =
            gwi_message_span_at(payload->message, number, payload->part, payload->parts);
        if (span.on_device && span.bytes)
            GWI_TRY(span.strided ? visit_strided(payload, span, visit, user)
                                 : visit(user, span.data + span.first, span.bytes, NULL));
    }
    return GW_OK;
}

/* ---- A small payload ------------------------------------------------------------------------- */

typedef struct {
    const gwi_device_payload *payload;
    char *next; /* in pinned memory */
} staging;

static gw_status stage_span(void *user, char *data, size_t bytes, void *copy) {
    staging *self = user;
    const gwi_device_payload *payload = self->payload;
    const gw_status status =
        payload->device->ops->copy(payload->stream, payload->sends ? self->next : data,
                                   payload->sends ? data : self->next, bytes);
    self->next += gwi_round_up(bytes, GWI_CACHE_LINE);
    payload->device->ops->free(payload->stream, copy);
    return status;
}

static gw_status stage_all(const gwi_device_payload *payload) {
    GWI_TRY(gwi_payload_begin(payload));
    GWI_TRY(gwi_payload_visit(payload, stage_span, &(staging){payload, payload->pinned->data}));
    GWI_TRY(drain(payload));
    return gwi_payload_end(payload);
}

static gw_status run_task(gwi_work *task) {
    gwi_device_payload *payload = (gwi_device_payload *)task;
    gw_status status = stage_all(payload);
    if (status == GW_OK)
        return GW_OK;
    /* The peer hears at once, but the caller gets its memory back only when the GPU is done. */
    status = gwi_group_fail(payload->group, status);
    const gwi_deadline deadline = gwi_within(payload->group->context->timeout);
    payload->stuck =
        gwi_device_drain(payload->device, payload->stream, deadline) == GW_ERROR_TIMEOUT;
    return status;
}

static bool task_is_running(gwi_device_payload *payload) {
    payload->has_task = payload->has_task &&
                        gwi_queue_wait(&payload->group->queue, &payload->task, 0) == GW_PENDING;
    return payload->has_task;
}

static gw_status defer(gwi_device_payload *payload) {
    gw_group *group = payload->group;
    if (!payload->has_task) {
        GWI_TRY(gwi_queue_prepare(&group->queue));
        payload->task = (gwi_work){.run = run_task};
        payload->has_task = true;
        gwi_queue_start(&group->queue, &payload->task);
    }
    if (task_is_running(payload))
        return group->failed ? gwi_group_status(group) : GW_PENDING;
    return payload->task.failed ? gwi_group_status(group) : GW_OK;
}

/* ---- What is left to a caller ---------------------------------------------------------------- */

static gw_status post(gwi_device_payload *payload, gwi_payload_stage stage) {
    if (payload->stage == GWI_LAUNCHED) {
        payload->is_matched = false;
        payload->stage = GWI_NOT_POSTED;
        return GW_OK;
    }
    if (payload->stage == GWI_NOT_POSTED) {
        payload->posted += stage == GWI_MOVE_POSTED;
        payload->polls = 0;
        payload->stage = stage;
    }
    return GW_PENDING;
}

/* The receiver has the sender's header, so it knows first that both have posted. */
static void announce(gwi_device_payload *payload) {
    gwi_lane *lane = payload->group->members[!payload->group->rank].lane;
    size_t bytes;
    for (; payload->announced < payload->posted; payload->announced++) {
        if (payload->sends ? !lane->ops->peek(lane, &bytes) : !lane->ops->reserve(lane))
            return;
        payload->sends ? lane->ops->consume(lane) : lane->ops->commit(lane, GWI_CACHE_LINE);
    }
    payload->is_matched = true;
}

gw_status gwi_payload_move(gwi_device_payload *payload) {
    if (gwi_payload_fits_lane(payload))
        return defer(payload);
    const gw_status status = post(payload, GWI_MOVE_POSTED);
    if (status == GW_PENDING)
        announce(payload);
    return status;
}

gw_status gwi_payload_gather(gwi_device_payload *payload) {
    return post(payload, GWI_GATHER_POSTED);
}

bool gwi_payload_is_in_use(gwi_device_payload *payload) {
    gwi_payload_stage stage = payload->stage;
    return task_is_running(payload) || stage == GWI_TAKEN ||
           !atomic_compare_exchange_strong(&payload->stage, &stage, GWI_NOT_POSTED);
}
