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
        return defer(payload, payload->group, gwi_payload_task_copy, NULL, 0);
    return defer(payload, payload->group, gwi_payload_task_exchange, "a message's GPU tensors",
                 payload->bytes);
}

gw_status gwi_payload_gather(gwi_device_payload *payload, gw_group *gather_group) {
    return defer(payload, gather_group, gwi_payload_task_gather, "gathering slices on a GPU", 0);
}
