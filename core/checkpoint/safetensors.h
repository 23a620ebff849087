/* Writing a safetensors file: the size of a JSON header, the header, then the tensors' bytes. */
#pragma once

#include "core/checkpoint/contents.h"
#include "core/checkpoint/folder.h"
#include "core/checkpoint/json.h"
#include "core/checkpoint/meter.h"

/* The one name in a header that is not a tensor's. */
#define GWI_SAFETENSORS_METADATA "__metadata__"

/* Transformers refuses a file whose metadata names no format. */
#define GWI_FORMAT_FIELD "\"format\":\"pt\""

/* A header starts with the checksums of its file's blocks, so a load need not parse it. */
#define GWI_HEADER_OPENING "{\"" GWI_SAFETENSORS_METADATA "\":{\"checksums\":\""
enum { GWI_CHECKSUMS_AT = sizeof(uint64_t) + sizeof GWI_HEADER_OPENING - 1 };

/* What a manifest records of a file. The header includes the 8 bytes that give its size. */
typedef struct {
    gwi_file_name name;
    uint64_t bytes, header_bytes;
    gwi_checksum header_checksum;
} gwi_file_info;

/* Appends `"key":{"dtype":"BF16","shape":[2,3]`, as a header and a manifest both have it. */
void gwi_safetensors_open_entry(gwi_buffer *text, const char *key, gw_dtype dtype, int dimensions,
                                const int64_t *shape);
/* 0 if there is none of that name. */
gw_dtype gwi_safetensors_dtype(const char *name);
/* Reads such an entry, with any strides. */
gw_status gwi_safetensors_read_layout(const json_t *fields, gw_tensor *whole);

/* A header is opened with the text of its metadata, given its entries, and closed. */
gw_status gwi_safetensors_open_header(gwi_buffer *header, const char *opening);
gw_status gwi_safetensors_close_entry(gwi_buffer *header, size_t offset, size_t bytes);
gw_status gwi_safetensors_close_header(gwi_buffer *header);

/* The arrays of one file. Start from zeros. */
typedef struct {
    gwi_buffer numbers; /* uint32_t, in the contents */
    gwi_buffer header;
    gwi_buffer block_sizes; /* uint32_t, in a copy of the data */
    gwi_file_info info;
} gwi_data_plan;

/* Makes the header, and all info but the name. */
gw_status gwi_safetensors_plan(gwi_contents *contents, gwi_data_plan *plan);
/* Writes and syncs the file. */
gw_status gwi_safetensors_write(const gwi_folder *folder, const gwi_contents *contents,
                                const gwi_data_plan *plan, gwi_meter *meter);
/* The same in two steps, of which the second needs no contents. `copy` gets all but the header. */
gw_status gwi_safetensors_copy(const gwi_contents *contents, gwi_data_plan *plan, char *copy);
gw_status gwi_safetensors_write_copy(const gwi_folder *folder, const gwi_data_plan *plan,
                                     const char *copy);
