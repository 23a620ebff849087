/* The manifest, which says what a checkpoint holds and where. Nothing read from one is trusted. */
#pragma once

#include "core/checkpoint/catalog.h"
#include "core/checkpoint/safetensors.h"

#define GWI_FORMAT_NAME "gradwire checkpoint"
enum { GWI_FORMAT_VERSION = 2 };

/* A manifest starts with this and the checksum of all that follows, which also identifies it. */
#define GWI_MANIFEST_OPENING "{\"checksum\":\""
enum {
    GWI_MANIFEST_CHECKSUM_AT = sizeof GWI_MANIFEST_OPENING - 1,
    GWI_MANIFEST_BODY_AT = GWI_MANIFEST_CHECKSUM_AT + GWI_CHECKSUM_DIGITS
};

static inline gwi_checksum gwi_manifest_checksum(const gwi_buffer *text) {
    return gwi_checksum_of(text->data + GWI_MANIFEST_BODY_AT, text->size - GWI_MANIFEST_BODY_AT);
}

/* The text for a finished plan. `files` has an entry for each rank, of 0 bytes if it has none. */
gw_status gwi_manifest_write(const gwi_dict *plan, const gwi_file_info *files, int ranks,
                             gwi_buffer *text);

enum {
    GWI_FILES_SECTION,
    GWI_SHARDS_SECTION,
    GWI_TENSORS_SECTION,
    GWI_OPTIMIZERS_SECTION,
    GWI_VALUES_SECTION,
    GWI_SECTION_COUNT
};

/* Small enough to add a few without overflow. */
#define GWI_LARGEST_SIZE (INT64_MAX / 4)

/* One that is being read. Start from zeros, and close it even on failure. */
typedef struct {
    const char *path; /* of its folder */
    gwi_buffer text;
    gwi_checksum checksum;
    int version;
    gwi_bytes sections[GWI_SECTION_COUNT];
    gwi_buffer files; /* gwi_file_info */
} gwi_manifest;

/* Reads a folder's manifest, and goes as far as its list of files. */
gw_status gwi_manifest_open(const gwi_folder *folder, gwi_manifest *manifest);
/* Reads the rest, and checks all that can be checked without the data files. */
gw_status gwi_manifest_read(const gwi_manifest *manifest, gwi_dict *catalog);
/* Turns a failure to read it into GW_ERROR_CORRUPT, with its path. */
gw_status gwi_manifest_blame(const gwi_manifest *manifest, gw_status status);
void gwi_manifest_close(gwi_manifest *manifest);

/* The checksum that the folder's manifest starts with now, or an empty one. Keeps the message. */
gwi_checksum gwi_manifest_peek(const gwi_folder *folder);
