/* A send packs its manifest and tensors straight into the lane's frames, as those come free. */
#include "core/pipe/manifest.h"
#include "core/pipe/transfer.h"

typedef struct {
    gwi_transfer transfer;
    gwi_stream stream;
} sending;

static gw_status step(gwi_transfer *transfer) {
    gwi_stream *stream = &((sending *)transfer)->stream;
    const gw_channel *channel = transfer->channel;
    if (!transfer->begun) {
        /* A lane that has room would otherwise take messages for a peer that is gone. */
        GWI_TRY(gwi_member_check(channel->pair, channel->peer));
        stream->lead_bytes =
            gwi_manifest_encode(stream->message, stream->part, stream->parts, stream->lead);
    }
    return gwi_transfer_push(transfer, channel->pair, channel->peer, stream);
}

static gw_status check_entries(const gw_channel *channel, const gw_message *message) {
    for (int i = 0; i < message->count && !channel->partition; i++)
        if (message->entries[i].flags & GW_PARTITIONED)
            return GWI_FAIL(GW_ERROR_ARGUMENT, "entry %d is partitioned, but %s has no partition",
                            i, channel->label.data);
    return gwi_message_check_rows(message, GW_ERROR_ARGUMENT);
}

gw_status gwi_channel_send(gw_channel *channel, gw_message *message, gw_request **request) {
    GWI_TRY(gwi_group_status(channel->pair));
    GWI_TRY(check_entries(channel, message));
    gw_message *copy = NULL;
    if (request)
        GWI_TRY(gwi_message_copy(message, &copy));
    sending self = {gwi_transfer_make(channel, &channel->sends, step),
                    {.lead = channel->sends.manifest,
                     .message = copy ? copy : message,
                     .part = channel->part,
                     .parts = channel->parts}};
    const gw_status status = gwi_request_submit(&channel->sends.queue, &self.transfer.work,
                                                sizeof self, (gwi_held){{channel, copy}}, request);
    gwi_release(copy);
    return status;
}
