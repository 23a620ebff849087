/* A libFuzzer target: whatever the decoder accepts must be within its limits, and encode back. */
#include "core/channel/header.h"

#include <assert.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes);

/* Returns the bytes that the entry's tensor holds. */
static size_t add_entry(gw_message *message, gwi_message_header_reader *reader) {
    gwi_message_header_entry entry;
    gw_tensor *tensor = NULL;
    assert(gwi_message_header_read_entry(reader, &entry) == GW_OK);
    const gwi_message_header_record record = entry.record;
    if (record.dtype) {
        assert(gwi_tensor_create_bare(record.dtype, record.layout, record.dimensions, entry.shape,
                                      NULL, &tensor) == GW_OK);
        tensor->rows.count = record.rows;
        /* Encoding only asks whether there is one. */
        tensor->device = entry.on_device ? (const struct gwi_device *)message : NULL;
        const size_t elements = record.layout == GW_SPARSE
                                    ? record.rows * gwi_tensor_row_width(tensor)
                                    : tensor->elements;
        assert(entry.value_bytes == elements * gwi_dtype_size(record.dtype));
    }
    assert(gwi_message_add(message, tensor, record.flags) == GW_OK);
    gwi_release(tensor);
    return entry.index_bytes + entry.value_bytes;
}

static void try_decoding(const uint8_t *data, size_t bytes, size_t limit) {
    static char encoded[GWI_LONGEST_MESSAGE_HEADER];
    gwi_message_header header;
    if (gwi_message_header_decode(data, bytes, limit, &header) != GW_OK)
        return;
    gw_message *message = NULL;
    size_t total = 0;
    assert(gwi_message_create(&message) == GW_OK);
    for (uint32_t i = 0; i < header.prefix.entries; i++)
        assert(!__builtin_add_overflow(total, add_entry(message, &header.entries), &total));
    assert(total <= limit && total <= header.storage_bytes[0] + header.storage_bytes[1]);
    assert(gwi_message_header_encode(message, (int)header.prefix.part, (int)header.prefix.parts,
                                     encoded) == bytes);
    assert(memcmp(encoded, data, bytes) == 0);
    gwi_release(message);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes) {
    try_decoding(data, bytes, 1 << 20);
    if (bytes == 0)
        return 0;
    /* Again behind a sound prefix, which mutations would seldom keep. */
    const gwi_message_header_prefix prefix = {GWI_MESSAGE_MAGIC,
                                              GWI_MESSAGE_VERSION,
                                              (uint32_t)(sizeof prefix + bytes - 1),
                                              data[0],
                                              0,
                                              1};
    uint8_t *whole = malloc(prefix.bytes);
    assert(whole);
    memcpy(whole, &prefix, sizeof prefix);
    memcpy(whole + sizeof prefix, data + 1, bytes - 1);
    try_decoding(whole, prefix.bytes, INT64_MAX);
    free(whole);
    return 0;
}
