/*
 * A send packs its header and tensors straight into the lane's frames, as those come free.
 *
 * The sender may change a transient entry as soon as its call returns. Those are sent in place for
 * as long as the peer takes them faster than they could be copied, and only the rest is copied.
 */
#include "core/channel/transfer.h"

typedef struct {
    gwi_transfer transfer;
    gwi_packer packer;
    const gwi_device *device;
    gwi_event *ready; /* recorded in the caller's stream at the call */
} sending;

static gw_status step(gwi_transfer *transfer) {
    sending *self = (sending *)transfer;
    gwi_packer *packer = &self->packer;
    gwi_device_payload *payload = &transfer->direction->payload;
    const gw_channel *channel = transfer->channel;
    if (!transfer->begun) {
        /* A lane that has room would otherwise take messages for a peer that is gone. */
        GWI_TRY(gwi_member_check(channel->pair, channel->peer));
        packer->head_bytes =
            gwi_message_header_encode(packer->message, packer->part, packer->parts, packer->head);
        if (self->device)
            gwi_payload_attach(payload, packer, self->ready, &transfer->work.completion);
    }
    if (transfer->payload_pending && gwi_payload_fits_lane(payload))
        GWI_TRY(gwi_transfer_move_payload(transfer));
    if (!transfer->needed)
        GWI_TRY(gwi_transfer_push(transfer, channel->pair, channel->peer, packer));
    return gwi_transfer_move_payload(transfer);
}

static void end(gwi_work *work) {
    sending *self = (sending *)work;
    if (self->ready)
        self->device->ops->event_destroy(self->ready);
    self->ready = NULL;
}

static gw_status prepare_payload(sending *self, gw_stream stream) {
    gw_channel *channel = self->transfer.channel;
    const gw_message *message = self->packer.message;
    for (int i = 0; i < message->count; i++) {
        const gw_tensor *tensor = message->entries[i].tensor;
        if (!tensor || !tensor->device)
            continue;
        if (self->device && gwi_tensor_require_on(tensor, self->device, "the tensor") != GW_OK)
            return GWI_FAIL_ENTRY(GW_ERROR_ARGUMENT, i);
        self->device = tensor->device;
    }
    if (!self->device)
        return GW_OK;
    GWI_TRY(gwi_payload_open(&channel->sends.payload, channel->pair, !channel->peer, self->device));
    self->transfer.work.end = end;
    self->transfer.payload_pending = true;
    return gwi_device_mark(self->device, gwi_device_stream(self->device, stream), &self->ready);
}

/* The most that a channel keeps for later copies. */
enum { KEPT_BYTES = 32 << 20 };

/* Long enough for a receiver that is asleep to wake. */
static const double LONGEST_WAIT = 100e-6;
/* No wait outlasts a copy of all at the first rate. A receiver must keep up the second. */
static const double FAST_BYTES_PER_SECOND = 20e9, SLOW_BYTES_PER_SECOND = 2e9;

static size_t room_for(gwi_entry entry) {
    return entry.flags & GW_TRANSIENT ? gwi_round_up(gwi_tensor_bytes(entry.tensor), GWI_CACHE_LINE)
                                      : 0;
}

static gw_status take_room(gw_channel *channel, size_t bytes, gwi_storage **room) {
    GWI_SCOPED_LOCK(&channel->copies_lock);
    gwi_storage *taken;
    const gw_status status =
        gwi_buffer_pool_take(&channel->copies, bytes, "a copy of a message", &taken);
    *room = status == GW_OK ? gwi_retain(taken) : NULL;
    gwi_buffer_pool_trim(&channel->copies, KEPT_BYTES);
    return status;
}

/*
 * Replaces each transient entry of a send's own message by a view, which still points at the
 * caller's memory but holds room for a copy. `bytes` is their size in all.
 */
static gw_status prepare_transient(gw_channel *channel, gw_message *message, size_t *bytes) {
    *bytes = 0;
    for (int i = 0; i < message->count; i++)
        if (__builtin_add_overflow(*bytes, room_for(message->entries[i]), bytes) ||
            *bytes > SIZE_MAX / 2)
            return GWI_FAIL(GW_ERROR_MEMORY, "the transient entries are too large to copy");
    if (!*bytes)
        return GW_OK;
    GWI_SCOPED_RELEASE gwi_storage *room = NULL;
    GWI_TRY(take_room(channel, *bytes, &room));
    for (gwi_entry *entry = message->entries; entry < message->entries + message->count; entry++) {
        if (!room_for(*entry))
            continue;
        gw_tensor *given = entry->tensor;
        GWI_TRY(gwi_tensor_view_like(given, given->dtype, given->data, room, &entry->tensor));
        gwi_release(given);
    }
    return GW_OK;
}

static void copy_rest(const gwi_packer *packer) {
    size_t used = 0;
    for (int i = 0; i < packer->message->count; i++) {
        const gwi_entry entry = packer->message->entries[i];
        if (!room_for(entry))
            continue;
        gw_tensor *view = entry.tensor;
        char *copy = view->storage->data + used;
        gwi_packer_copy_rest(packer, i, copy);
        view->data = copy;
        for (int64_t stride = 1, at = view->dimensions; at-- > 0; stride *= view->shape[at])
            view->strides[at] = stride;
        used += room_for(entry);
    }
}

/* Returns once a send that has started no longer needs the caller's memory. */
static void detach_transient(sending *self, size_t bytes) {
    gwi_queue *queue = &self->transfer.direction->queue;
    gwi_work *work = &self->transfer.work;
    const gwi_packer *packer = &self->packer;
    const double wait = GWI_MIN(LONGEST_WAIT, (double)bytes / FAST_BYTES_PER_SECOND);
    for (size_t passed = 0; gwi_queue_hold(queue, work);) {
        const bool keeps_up = (double)(packer->passed - passed) > wait * SLOW_BYTES_PER_SECOND;
        passed = packer->passed;
        if (!keeps_up)
            copy_rest(packer);
        gwi_queue_let_go(queue);
        if (!keeps_up || gwi_queue_wait(queue, work, wait) != GW_PENDING)
            return;
    }
}

static gw_status check_entries(const gw_channel *channel, const gw_message *message) {
    for (int i = 0; i < message->count && !channel->partition; i++)
        if (message->entries[i].flags & GW_PARTITIONED)
            return GWI_FAIL(GW_ERROR_ARGUMENT, "entry %d is partitioned, but %s has no partition",
                            i, channel->label.data);
    return gwi_message_check_rows(message, GW_ERROR_ARGUMENT);
}

gw_status gwi_channel_send(gw_channel *channel, gw_message *message, gw_stream stream,
                           gw_request **request) {
    GWI_TRY(gwi_group_status(channel->pair));
    GWI_TRY(check_entries(channel, message));
    GWI_SCOPED_RELEASE gw_message *copy = NULL;
    if (request)
        GWI_TRY(gwi_message_copy(message, &copy));
    sending self = {.transfer = gwi_transfer_make(channel, &channel->sends, step),
                    .packer = {.head = channel->sends.header,
                               .message = copy ? copy : message,
                               .part = channel->part,
                               .parts = channel->parts}};
    size_t transient_bytes = 0;
    if (copy)
        GWI_TRY(prepare_transient(channel, copy, &transient_bytes));
    gw_status status = prepare_payload(&self, stream);
    if (status == GW_OK)
        status = gwi_request_submit(&channel->sends.queue, &self.transfer.work, sizeof self,
                                    (gwi_held){{channel, copy}}, request);
    if (status == GW_OK && transient_bytes)
        detach_transient((sending *)gwi_request_work(*request), transient_bytes);
    if (status == GW_OK && request && self.device)
        gwi_rendezvous_linger(&channel->sends);
    if (status != GW_OK)
        end(&self.transfer.work);
    return status;
}
