/* A send packs its header and tensors straight into the lane's frames, as those come free. */
#include "core/channel/transfer.h"
#include "core/channel/transient.h"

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
            gwi_payload_attach(payload, packer, self->ready);
    }
    if (transfer->payload_pending && gwi_payload_fits_lane(payload))
        GWI_TRY(gwi_transfer_move_payload(transfer));
    if (!transfer->needed)
        GWI_TRY(gwi_transfer_push(transfer, channel->pair, channel->peer, packer));
    if (transfer->needed || !transfer->payload_pending)
        return GW_OK;
    /*
     * A large payload moves in a collective, whose deadline runs from its start. A send's runs only
     * while a caller waits, so the collective starts once the receiver has started its own.
     */
    if (gwi_payload_receiver_is_ready(payload))
        return gwi_transfer_move_payload(transfer);
    gwi_transfer_await(transfer, channel->pair, channel->peer, "receive");
    return gwi_member_check(channel->pair, channel->peer);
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
    gw_message *copy = NULL;
    if (request)
        GWI_TRY(gwi_message_copy(message, &copy));
    sending self = {.transfer = gwi_transfer_make(channel, &channel->sends, step),
                    .packer = {.head = channel->sends.header,
                               .message = copy ? copy : message,
                               .part = channel->part,
                               .parts = channel->parts}};
    size_t transient_bytes = 0;
    gw_status status = copy ? gwi_transient_prepare(channel, copy, &transient_bytes) : GW_OK;
    if (status == GW_OK)
        status = prepare_payload(&self, stream);
    if (status == GW_OK)
        status = gwi_request_submit(&channel->sends.queue, &self.transfer.work, sizeof self,
                                    (gwi_held){{channel, copy}}, request);
    if (status == GW_OK && transient_bytes) {
        sending *started = (sending *)gwi_request_work(*request);
        gwi_transient_detach(&channel->sends.queue, &started->transfer.work, &started->packer,
                             transient_bytes);
    }
    if (status != GW_OK)
        end(&self.transfer.work);
    gwi_release(copy);
    return status;
}
