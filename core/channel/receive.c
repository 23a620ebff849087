/*
 * A receive reads the header, lays all host tensors out in one buffer from the pool and all GPU
 * tensors in another, and fills them. If the channel has a partition, its ranks then exchange their
 * slices.
 *
 * A small message is usually like the last. So a receive that has to wait lays one out meanwhile,
 * and keeps that if the same header comes.
 */
#include "core/base/hash.h"
#include "core/channel/transfer.h"
#include "core/collective/op.h"
#include "core/device/module.h"

enum { LARGEST_EXPECTED = 64 << 10 }; /* bytes of a message that is laid out early */

typedef struct {
    gwi_transfer transfer;
    gw_message *message;
    const gw_message *forward;
    gwi_packer packer;
    const gwi_device *device; /* null if none was known at the call */
    bool is_laid_out; /* by the header that the channel has, which may be the last message's */
    bool gathering, gathered, has_device_slices;
    uint64_t digest; /* of the partitioned entries */
} receiving;

typedef struct {
    const gwi_device *device;
    gwi_storage *storage;
    size_t used;
} buffer;

static gw_status add_entry(gw_message *message, const gwi_message_header_entry *entry,
                           buffer *memory) {
    const gwi_message_header_record record = entry->record;
    if (!record.dtype)
        return gwi_message_add(message, NULL, 0);
    GWI_SCOPED_RELEASE gw_tensor *tensor = NULL;
    GWI_TRY(gwi_tensor_create_bare(record.dtype, record.layout, record.dimensions, entry->shape,
                                   NULL, &tensor));
    gwi_storage *storage = memory->storage;
    char *indices = storage->data + memory->used,
         *values = indices + gwi_round_up(entry->index_bytes, GWI_CACHE_LINE);
    tensor->device = memory->device;
    if (record.layout == GW_SPARSE) {
        gwi_tensor_assign_rows(tensor, (gwi_rows){record.rows, (int64_t *)indices, values}, storage,
                               storage);
    } else {
        tensor->data = values;
        tensor->storage = gwi_retain(storage);
    }
    memory->used =
        (size_t)(values - storage->data) + gwi_round_up(entry->value_bytes, GWI_CACHE_LINE);
    return gwi_message_add(message, tensor, record.flags);
}

static gw_status check_partition(const gw_channel *channel, const gwi_message_header *header) {
    const int part = (int)header->prefix.part, parts = (int)header->prefix.parts;
    if (!header->partitioned || (part == channel->part && parts == channel->parts))
        return GW_OK;
    return GWI_FAIL(GW_ERROR_MISMATCH,
                    "the ends' partitions differ: rank %d sends slice %d of %d, but rank %d takes "
                    "slice %d of %d",
                    channel->pair->members[channel->peer].job_rank, part, parts,
                    channel->pair->context->link.rank, channel->part, channel->parts);
}

static gw_status add_entries(receiving *self, gwi_message_header *header, buffer *buffers) {
    for (uint32_t i = 0; i < header->prefix.entries; i++) {
        gwi_message_header_entry entry;
        GWI_TRY(gwi_message_header_read_entry(&header->entries, &entry));
        GWI_TRY(add_entry(self->message, &entry, &buffers[entry.on_device]));
        if (entry.record.flags & GW_PARTITIONED) {
            self->digest = gwi_hash(gwi_hash_number(self->digest, i), &entry, sizeof entry);
            self->has_device_slices |= entry.on_device != 0;
        }
    }
    return GW_OK;
}

/* This may be a thread of the library's, whose current GPU says nothing about the caller's. */
static gw_status open_only_device(const gwi_device **device) {
    gwi_device_module module;
    GWI_TRY(gwi_device_module_open(&module));
    if (module.devices == 1)
        return gwi_device_open(0, device);
    return GWI_FAIL(GW_ERROR_ARGUMENT,
                    "tensors from a GPU have arrived, but the receiver has used none of its %d "
                    "GPUs yet: set the channel's device_index",
                    module.devices);
}

static gw_status allocate_on_device(receiving *self, size_t bytes, gwi_storage **storage) {
    gw_channel *channel = self->transfer.channel;
    gwi_device_payload *payload = &channel->receives.payload;
    if (!self->device)
        GWI_TRY(open_only_device(&self->device));
    GWI_TRY(gwi_payload_open(payload, channel->pair, channel->peer, self->device));
    self->transfer.payload_pending = true;
    return gwi_device_storage(self->device, payload->stream, GWI_MAX(bytes, 1), "a message",
                              storage);
}

static gw_status lay_out(receiving *self, size_t header_bytes) {
    gw_channel *channel = self->transfer.channel;
    gwi_message_header header;
    GWI_TRY(gwi_message_header_decode(self->packer.head, header_bytes, channel->max_message_bytes,
                                      &header));
    GWI_TRY(check_partition(channel, &header));
    gwi_storage *on_host; /* the pool holds it */
    GWI_SCOPED_RELEASE gwi_storage *on_device = NULL;
    GWI_TRY(
        gwi_buffer_pool_take(&channel->buffers, header.storage_bytes[0], "a message", &on_host));
    if (header.on_device)
        GWI_TRY(allocate_on_device(self, header.storage_bytes[1], &on_device));
    buffer buffers[] = {{NULL, on_host, 0}, {self->device, on_device, 0}};
    GWI_TRY(add_entries(self, &header, buffers));
    self->is_laid_out = true;
    channel->expected_header_bytes =
        header.on_device || header.storage_bytes[0] > LARGEST_EXPECTED ? 0 : header.prefix.bytes;
    if (header.on_device) {
        self->packer.message = self->message;
        gwi_completion *completion = &self->transfer.work.completion;
        completion->memory = gwi_retain(on_device); /* the message may be cleared meanwhile */
        gwi_payload_attach(&channel->receives.payload, &self->packer, NULL, completion);
    }
    return GW_OK;
}

static gw_status read_prefix(receiving *self, const char *frame, size_t bytes) {
    gwi_packer *packer = &self->packer;
    const size_t expected = self->transfer.channel->expected_header_bytes;
    if (self->is_laid_out && expected <= bytes && memcmp(frame, packer->head, expected) == 0) {
        packer->head_bytes = expected;
        return GW_OK;
    }
    gwi_message_clear(self->message);
    self->is_laid_out = self->has_device_slices = false;
    self->digest = 0;
    gwi_message_header_prefix prefix;
    GWI_TRY(gwi_message_header_read_prefix(frame, bytes, &prefix));
    packer->head_bytes = prefix.bytes;
    return GW_OK;
}

static gw_status read_message(gwi_transfer *transfer, int rank, const char *frame, size_t bytes,
                              size_t *used) {
    (void)rank;
    receiving *self = (receiving *)transfer;
    gwi_packer *packer = &self->packer;
    if (!packer->head_bytes)
        GWI_TRY(read_prefix(self, frame, bytes));
    *used = gwi_packer_unpack(packer, frame, bytes);
    if (packer->message || !gwi_packer_is_done(packer))
        return GW_OK;
    if (!self->is_laid_out)
        GWI_TRY(lay_out(self, packer->head_bytes));
    if (self->forward)
        GWI_TRY(gwi_message_check_reply(self->forward, self->message, GW_ERROR_MISMATCH));
    packer->message = self->message;
    *used += gwi_packer_unpack(packer, frame + *used, bytes - *used);
    return GW_OK;
}

static gwi_text partitioned_entries(const gw_message *message) {
    gwi_text text = {0};
    for (int i = 0; i < message->count; i++)
        if (message->entries[i].flags & GW_PARTITIONED)
            gwi_text_list(&text, "entry %d, %s", i,
                          gwi_tensor_text(message->entries[i].tensor).data);
    return text.data[0] ? text : (gwi_text){"none"};
}

static gw_status read_slices(gwi_transfer *transfer, int rank, const char *frame, size_t bytes,
                             size_t *used) {
    const receiving *self = (receiving *)transfer;
    const gw_group *group = transfer->channel->gather_group;
    gwi_slice_exchange *exchange = &transfer->channel->exchanges[rank];
    *used = gwi_packer_unpack(&exchange->in, frame, bytes);
    if (exchange->digest == self->digest)
        return GW_OK;
    return GWI_FAIL(
        GW_ERROR_MISMATCH,
        "ranks disagree on the partitioned entries: rank %d got %s, but rank %d got others",
        group->context->link.rank, partitioned_entries(self->message).data,
        group->members[rank].job_rank);
}

static void begin_gathering(receiving *self) {
    gw_channel *channel = self->transfer.channel;
    for (int rank = 0; rank < channel->parts; rank++) {
        gwi_slice_exchange *exchange = &channel->exchanges[rank];
        exchange->in = exchange->out = (gwi_packer){.head = &self->digest,
                                                    .head_bytes = sizeof self->digest,
                                                    .message = self->message,
                                                    .part = channel->part,
                                                    .parts = channel->parts,
                                                    .slices_only = true};
        exchange->in.head = &exchange->digest;
        exchange->in.part = rank;
    }
    self->gathering = true;
}

/* Even with nothing partitioned, ranks exchange digests: another may have got an entry that is. */
static gw_status gather(receiving *self) {
    gw_channel *channel = self->transfer.channel;
    gw_group *group = channel->gather_group;
    if (!self->gathering)
        begin_gathering(self);
    GWI_EACH_PEER (group, rank) {
        gwi_slice_exchange *exchange = &channel->exchanges[rank];
        GWI_TRY(gwi_transfer_push(&self->transfer, group, rank, &exchange->out));
        GWI_TRY(gwi_transfer_pull(&self->transfer, group, rank, &exchange->in, read_slices));
    }
    return GW_OK;
}

static gw_status step(gwi_transfer *transfer) {
    receiving *self = (receiving *)transfer;
    const gw_channel *channel = transfer->channel;
    GWI_TRY(gwi_transfer_pull(transfer, channel->pair, channel->peer, &self->packer, read_message));
    if (!self->packer.head_bytes && !self->is_laid_out && channel->expected_header_bytes)
        GWI_TRY(lay_out(self, channel->expected_header_bytes));
    GWI_TRY(gwi_transfer_move_payload(transfer));
    if (!transfer->needed && channel->gather_group && !self->gathered) {
        GWI_TRY(gather(self));
        self->gathered = !transfer->needed;
    }
    if (self->gathered && self->has_device_slices)
        GWI_TRY(gwi_transfer_track(transfer, gwi_payload_gather(&transfer->direction->payload)));
    return transfer->needed ? GW_OK : gwi_message_check_rows(self->message, GW_ERROR_CORRUPT);
}

/* Half a message must not be mistaken for a whole one. */
static void end(gwi_work *work) {
    gw_message *message = ((receiving *)work)->message;
    if (work->failed)
        gwi_message_clear(message);
    message->receiving = false;
}

gw_status gwi_channel_receive(gw_channel *channel, gw_message *message, const gw_message *forward,
                              gw_request **request) {
    GWI_TRY(gwi_group_status(channel->pair));
    const gwi_device *device = channel->device;
    /* Asking would otherwise start CUDA in programs that have no use for it. */
    if (!device && gwi_device_module_is_loaded())
        GWI_TRY(gwi_device_current(&device));
    GWI_SCOPED_RELEASE gw_message *copy = NULL;
    if (forward)
        GWI_TRY(gwi_message_copy(forward, &copy));
    receiving self = {.transfer = gwi_transfer_make(channel, &channel->receives, step),
                      .message = message,
                      .forward = copy,
                      .device = device,
                      .packer = {.head = channel->receives.header,
                                 .part = channel->part,
                                 .parts = channel->parts}};
    gwi_work *work = &self.transfer.work;
    work->end = end;
    gwi_queue *queue = &channel->receives.queue;
    const gwi_held held = {{channel, message, copy}};
    if (request)
        GWI_TRY(gwi_request_create(queue, work, sizeof self, held, request));
    /* Now, so that the old entries' buffer, which is warm, can take the new ones. */
    gwi_message_clear(message);
    message->receiving = true;
    if (!request)
        return gwi_request_submit(queue, work, sizeof self, held, NULL);
    gwi_request_start(*request);
    return GW_OK;
}
