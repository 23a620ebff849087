#include "core/channel/header.h"

#include <inttypes.h>

size_t gwi_message_header_encode(const gw_message *message, int part, int parts, char *out) {
    size_t bytes = sizeof(gwi_message_header_prefix);
    for (int i = 0; i < message->count; i++) {
        const gw_tensor *tensor = message->entries[i].tensor;
        gwi_message_header_record record = {0};
        if (tensor)
            record = (gwi_message_header_record){
                (uint8_t)tensor->dtype, (uint8_t)tensor->layout,
                (uint8_t)((message->entries[i].flags & ~GW_TRANSIENT) |
                          (tensor->device ? GWI_ON_DEVICE : 0)),
                (uint8_t)tensor->dimensions, (uint32_t)tensor->rows.count};
        bytes += gwi_copy(out + bytes, &record, sizeof record);
        if (tensor)
            bytes += gwi_copy(out + bytes, tensor->shape, record.dimensions * sizeof(int64_t));
    }
    const gwi_message_header_prefix prefix = {GWI_MESSAGE_MAGIC, GWI_MESSAGE_VERSION,
                                              (uint32_t)bytes,   (uint32_t)message->count,
                                              (uint32_t)part,    (uint32_t)parts};
    memcpy(out, &prefix, sizeof prefix);
    return bytes;
}

#define DAMAGED(...) GWI_FAIL(GW_ERROR_CORRUPT, "a message's header is damaged: " __VA_ARGS__)

gw_status gwi_message_header_read_prefix(const void *data, size_t bytes,
                                         gwi_message_header_prefix *prefix) {
    gwi_message_header_prefix read;
    if (bytes < sizeof read)
        return DAMAGED("it has only %zu bytes", bytes);
    memcpy(&read, data, sizeof read);
    if (read.magic != GWI_MESSAGE_MAGIC)
        return DAMAGED("it starts with %08" PRIx32, read.magic);
    if (read.version != GWI_MESSAGE_VERSION)
        return GWI_FAIL(GW_ERROR_CORRUPT,
                        "a message has format %" PRIu32 ", but this Gradwire reads format %d",
                        read.version, GWI_MESSAGE_VERSION);
    if (read.entries > GW_MAX_MESSAGE_ENTRIES)
        return DAMAGED("it lists %" PRIu32 " entries, past the limit of %d", read.entries,
                       GW_MAX_MESSAGE_ENTRIES);
    if (read.bytes < sizeof read + read.entries * sizeof(gwi_message_header_record) ||
        read.bytes > sizeof read + (size_t)read.entries * GWI_LONGEST_RECORD)
        return DAMAGED("%" PRIu32 " entries cannot take %" PRIu32 " bytes", read.entries,
                       read.bytes);
    if (read.parts > GW_MAX_RANKS || read.part >= read.parts)
        return DAMAGED("there is no part %" PRIu32 " of %" PRIu32, read.part, read.parts);
    *prefix = read;
    return GW_OK;
}

static gw_status take(gwi_message_header_reader *reader, void *target, size_t bytes) {
    if (bytes > (size_t)(reader->end - reader->next))
        return GWI_FAIL(GW_ERROR_CORRUPT, "it is cut short");
    reader->next += gwi_copy(target, reader->next, bytes);
    return GW_OK;
}

static gw_status measure(gwi_message_header_entry *entry) {
    const gwi_message_header_record record = entry->record;
    int64_t stored[GW_MAX_DIMENSIONS];
    memcpy(stored, entry->shape, sizeof stored);
    GWI_TRY(gwi_geometry_check(record.dtype, record.dimensions, stored, NULL));
    if (record.layout == GW_SPARSE) {
        stored[0] = record.rows;
        GWI_TRY(gwi_geometry_check(record.dtype, record.dimensions, stored, NULL));
    }
    entry->index_bytes = record.rows * sizeof(int64_t);
    entry->value_bytes = gwi_dtype_size(record.dtype);
    for (int i = 0; i < record.dimensions; i++)
        entry->value_bytes *= (size_t)stored[i];
    return GW_OK;
}

static gw_status check_record(gwi_message_header_record record) {
    if (record.dtype && !gwi_dtype_is_valid(record.dtype))
        return GWI_FAIL(GW_ERROR_CORRUPT, "dtype %d does not exist", record.dtype);
    if (record.dimensions > (record.dtype ? GW_MAX_DIMENSIONS : 0))
        return GWI_FAIL(GW_ERROR_CORRUPT, "it cannot have %d dimensions", record.dimensions);
    if (record.layout != GW_DENSE && (record.layout != GW_SPARSE || !record.dimensions))
        return GWI_FAIL(GW_ERROR_CORRUPT, "it cannot have layout %d", record.layout);
    if (record.rows > (record.layout == GW_SPARSE ? INT32_MAX : 0))
        return GWI_FAIL(GW_ERROR_CORRUPT, "it cannot have %" PRIu32 " rows", record.rows);
    return gwi_entry_check_flags(record.flags, record.dtype, record.layout);
}

gw_status gwi_message_header_read_entry(gwi_message_header_reader *reader,
                                        gwi_message_header_entry *entry) {
    *entry = (gwi_message_header_entry){0};
    GWI_TRY(take(reader, &entry->record, sizeof entry->record));
    if (entry->record.dtype && entry->record.flags & GWI_ON_DEVICE) {
        entry->record.flags -= GWI_ON_DEVICE;
        entry->on_device = 1;
    }
    GWI_TRY(check_record(entry->record));
    GWI_TRY(take(reader, entry->shape, entry->record.dimensions * sizeof *entry->shape));
    return entry->record.dtype ? measure(entry) : GW_OK;
}

gw_status gwi_message_header_decode(const void *data, size_t bytes, size_t limit,
                                    gwi_message_header *header) {
    gwi_message_header read = {0};
    GWI_TRY(gwi_message_header_read_prefix(data, bytes, &read.prefix));
    if (bytes != read.prefix.bytes)
        return DAMAGED("it has %zu bytes, not %" PRIu32, bytes, read.prefix.bytes);
    read.entries = (gwi_message_header_reader){(const char *)data + sizeof read.prefix,
                                               (const char *)data + bytes};
    gwi_message_header_reader reader = read.entries;
    size_t total = 0;
    for (int i = 0; i < (int)read.prefix.entries; i++) {
        gwi_message_header_entry entry;
        if (gwi_message_header_read_entry(&reader, &entry) != GW_OK)
            return DAMAGED("entry %d: %s", i, gwi_error_message());
        /* No entry is large enough to take a total that is within the limit past 64 bits. */
        total += entry.index_bytes + entry.value_bytes;
        if (total > limit)
            return GWI_FAIL(GW_ERROR_MISMATCH,
                            "entry %d takes a message to %zu bytes, but the receiver's "
                            "max_message_bytes is %zu",
                            i, total, limit);
        read.storage_bytes[entry.on_device] += gwi_round_up(entry.index_bytes, GWI_CACHE_LINE) +
                                               gwi_round_up(entry.value_bytes, GWI_CACHE_LINE);
        read.on_device |= entry.on_device != 0;
        read.partitioned |= (entry.record.flags & GW_PARTITIONED) != 0;
    }
    if (reader.next != reader.end)
        return DAMAGED("%td bytes follow its last entry", reader.end - reader.next);
    *header = read;
    return GW_OK;
}
