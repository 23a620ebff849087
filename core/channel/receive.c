/*
 * A receive reads the manifest, lays all tensors out in one recycled buffer, and fills them. With a
 * partition, the ranks of that then swap their slices. Tensors from a device get a buffer there.
 */
#include "core/base/hash.h"
#include "core/channel/header.h"
#include "core/channel/transfer.h"
#include "core/collective/collective.h"
#include "core/device/module.h"

typedef struct {
    gwi_transfer transfer;
    gw_message *message;
    const gw_message *forward;
    gwi_packer packer;
    const gwi_device *device; /* null if none was known at the call */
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
    gw_tensor *tensor;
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
    const gw_status status = gwi_message_add(message, tensor, record.flags);
    gwi_release(tensor);
    return status;
}

static gw_status check_partition(const gw_channel *channel, const gwi_message_header *manifest) {
    const int part = (int)manifest->prefix.part, parts = (int)manifest->prefix.parts;
    if (!manifest->partitioned || (part == channel->part && parts == channel->parts))
        return GW_OK;
    return GWI_FAIL(GW_ERROR_MISMATCH,
                    "the ends' partitions differ: rank %d sends slice %d of %d, but rank %d takes "
                    "slice %d of %d",
                    channel->pair->members[channel->peer].job_rank, part, parts,
                    channel->pair->context->link.rank, channel->part, channel->parts);
}

static gw_status add_entries(receiving *self, gwi_message_header *manifest, buffer *buffers) {
    for (uint32_t i = 0; i < manifest->prefix.entries; i++) {
        gwi_message_header_entry entry;
        GWI_TRY(gwi_message_header_read_entry(&manifest->entries, &entry));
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

static gw_status allocate_on_device(receiving *self, size_t bytes, buffer *memory) {
    gw_channel *channel = self->transfer.channel;
    gwi_cargo *cargo = &channel->receives.cargo;
    if (!self->device)
        GWI_TRY(open_only_device(&self->device));
    GWI_TRY(gwi_cargo_open(cargo, channel->pair, channel->peer, self->device));
    self->transfer.has_cargo = true;
    memory->device = self->device;
    return gwi_device_storage(self->device, cargo->stream, GWI_MAX(bytes, 1), "a message",
                              &memory->storage);
}

static gw_status lay_out(receiving *self) {
    gw_channel *channel = self->transfer.channel;
    gwi_message_header manifest;
    GWI_TRY(gwi_message_header_decode(self->packer.lead, self->packer.lead_bytes,
                                      channel->max_message_bytes, &manifest));
    GWI_TRY(check_partition(channel, &manifest));
    buffer buffers[2] = {0};
    GWI_TRY(gwi_buffer_pool_take(&channel->buffers, manifest.storage_bytes[0], "a message",
                                 &buffers[0].storage));
    if (manifest.on_device)
        GWI_TRY(allocate_on_device(self, manifest.storage_bytes[1], &buffers[1]));
    const gw_status status = add_entries(self, &manifest, buffers);
    gwi_release(buffers[1].storage);
    GWI_TRY(status);
    self->packer.message = self->message;
    if (manifest.on_device)
        gwi_cargo_load(&channel->receives.cargo, &self->packer, NULL);
    return self->forward ? gwi_message_check_reply(self->forward, self->message, GW_ERROR_MISMATCH)
                         : GW_OK;
}

static gw_status read_message(gwi_transfer *transfer, int rank, const char *frame, size_t bytes,
                              size_t *used) {
    (void)rank;
    receiving *self = (receiving *)transfer;
    gwi_packer *packer = &self->packer;
    if (!packer->lead_bytes) {
        gwi_message_header_prefix prefix;
        GWI_TRY(gwi_message_header_read_prefix(frame, bytes, &prefix));
        packer->lead_bytes = prefix.bytes;
    }
    *used = gwi_packer_unpack(packer, frame, bytes);
    if (!packer->message && gwi_packer_is_done(packer)) {
        GWI_TRY(lay_out(self));
        *used += gwi_packer_unpack(packer, frame + *used, bytes - *used);
    }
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
    const gw_group *group = transfer->channel->gatherers;
    gwi_slice_swap *swap = &transfer->channel->swaps[rank];
    *used = gwi_packer_unpack(&swap->in, frame, bytes);
    if (swap->digest == self->digest)
        return GW_OK;
    return GWI_FAIL(
        GW_ERROR_MISMATCH,
        "ranks disagree on the partitioned entries: rank %d got %s, but rank %d got others",
        group->context->link.rank, partitioned_entries(self->message).data,
        group->members[rank].job_rank);
}

static void begin_gathering(receiving *self) {
    const gw_channel *channel = self->transfer.channel;
    for (int rank = 0; rank < channel->parts; rank++) {
        gwi_slice_swap *swap = &channel->swaps[rank];
        swap->in = swap->out = (gwi_packer){.lead = &self->digest,
                                            .lead_bytes = sizeof self->digest,
                                            .message = self->message,
                                            .part = channel->part,
                                            .parts = channel->parts,
                                            .slices_only = true};
        swap->in.lead = &swap->digest;
        swap->in.part = rank;
    }
    self->gathering = true;
}

/* Even with nothing partitioned, ranks swap digests: another may have got an entry that is. */
static gw_status gather(receiving *self) {
    const gw_channel *channel = self->transfer.channel;
    gw_group *group = channel->gatherers;
    if (!self->gathering)
        begin_gathering(self);
    GWI_EACH_PEER (group, rank) {
        gwi_slice_swap *swap = &channel->swaps[rank];
        GWI_TRY(gwi_transfer_push(&self->transfer, group, rank, &swap->out));
        GWI_TRY(gwi_transfer_pull(&self->transfer, group, rank, &swap->in, read_slices));
    }
    return GW_OK;
}

static gw_status step(gwi_transfer *transfer) {
    receiving *self = (receiving *)transfer;
    const gw_channel *channel = transfer->channel;
    GWI_TRY(gwi_transfer_pull(transfer, channel->pair, channel->peer, &self->packer, read_message));
    gwi_cargo *cargo = &transfer->direction->cargo;
    if (!transfer->needed && transfer->has_cargo && !transfer->cargo_moved)
        GWI_TRY(gwi_transfer_follow(transfer, gwi_cargo_move(cargo), &transfer->cargo_moved));
    if (!transfer->needed && channel->gatherers && !self->gathered) {
        GWI_TRY(gather(self));
        self->gathered = !transfer->needed;
    }
    bool done;
    if (self->gathered && self->has_device_slices)
        GWI_TRY(gwi_transfer_follow(transfer, gwi_cargo_gather(cargo, channel->gatherers), &done));
    return transfer->needed ? GW_OK : gwi_message_check_rows(self->message, GW_ERROR_CORRUPT);
}

/* Half a message must not be mistaken for a whole one. */
static void end(gwi_work *work) {
    gw_message *message = ((receiving *)work)->message;
    gwi_transfer_end((gwi_transfer *)work);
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
        GWI_TRY(gwi_device_open(-1, &device));
    gw_message *copy = NULL;
    if (forward)
        GWI_TRY(gwi_message_copy(forward, &copy));
    receiving self = {.transfer = gwi_transfer_make(channel, &channel->receives, step),
                      .message = message,
                      .forward = copy,
                      .device = device,
                      .packer = {.lead = channel->receives.manifest,
                                 .part = channel->part,
                                 .parts = channel->parts}};
    gwi_work *work = &self.transfer.work;
    work->end = end;
    gwi_queue *queue = &channel->receives.queue;
    const gwi_held held = {{channel, message, copy}};
    gw_status status =
        request ? gwi_request_create(queue, work, sizeof self, held, request) : GW_OK;
    if (status == GW_OK) {
        /* Now, so that the old entries' buffer, which is warm, can take the new ones. */
        gwi_message_clear(message);
        message->receiving = true;
        if (request)
            gwi_request_start(*request);
        else
            status = gwi_request_submit(queue, work, sizeof self, held, NULL);
    }
    gwi_release(copy);
    return status;
}
