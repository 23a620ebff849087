/*
 * The header that describes a message on the wire: a prefix, then a record and a shape for each
 * entry, in the host's byte order. Reading one allocates nothing and trusts nothing.
 */
#pragma once

#include "core/channel/message.h"

enum { GWI_MESSAGE_MAGIC = 0x674d7367, GWI_MESSAGE_VERSION = 1 };

typedef struct {
    uint32_t magic, version;
    uint32_t bytes; /* of the whole header */
    uint32_t entries;
    uint32_t part, parts; /* the sender's rank in its partition, and that group's size or 1 */
} gwi_message_header_prefix;

/* Among a record's flags. */
enum { GWI_ON_DEVICE = 0x80 };

/* All zeros for "none". */
typedef struct {
    uint8_t dtype, layout, flags, dimensions;
    uint32_t rows; /* of a sparse tensor */
} gwi_message_header_record;

enum {
    GWI_LONGEST_RECORD = sizeof(gwi_message_header_record) + GW_MAX_DIMENSIONS * sizeof(int64_t),
    GWI_LONGEST_MESSAGE_HEADER =
        sizeof(gwi_message_header_prefix) + (size_t)GW_MAX_MESSAGE_ENTRIES * GWI_LONGEST_RECORD
};

typedef struct {
    gwi_message_header_record record; /* with the entry's own flags only */
    int64_t shape[GW_MAX_DIMENSIONS];
    size_t index_bytes, value_bytes;
    size_t on_device; /* 0 or 1; wide, so that there is no padding to hash */
} gwi_message_header_entry;

/* What is left of a header's entries. */
typedef struct {
    const char *next, *end;
} gwi_message_header_reader;

typedef struct {
    gwi_message_header_prefix prefix;
    gwi_message_header_reader entries;
    /* For all indices and values, each rounded up to a cache line: on the host, and on a device. */
    size_t storage_bytes[2];
    bool partitioned, on_device; /* some entry is */
} gwi_message_header;

/* Writes at most GWI_LONGEST_MESSAGE_HEADER bytes, and returns how many. */
size_t gwi_message_header_encode(const gw_message *message, int part, int parts, char *out);

/* Checks the prefix with which `data` starts. */
gw_status gwi_message_header_read_prefix(const void *data, size_t bytes,
                                         gwi_message_header_prefix *prefix);
/* Checks a whole header, and that its tensors hold at most `limit` bytes, itself an int64. */
gw_status gwi_message_header_decode(const void *data, size_t bytes, size_t limit,
                                    gwi_message_header *header);
/* Checks the next entry, and moves past it. */
gw_status gwi_message_header_read_entry(gwi_message_header_reader *reader,
                                        gwi_message_header_entry *entry);
