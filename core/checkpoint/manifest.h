/* The manifest, which says what a checkpoint holds and where. Nothing read from one is trusted. */
#ifndef GWI_CHECKPOINT_MANIFEST_H
#define GWI_CHECKPOINT_MANIFEST_H

#include "core/checkpoint/safetensors.h"

enum { GWI_FORMAT_VERSION = 1 };

typedef struct {
    json_t *root; /* owns the rest */
    json_t *files, *tensors, *optimizers, *values;
} gwi_manifest;

/* A range of a tensor in a file. */
typedef struct {
    gwi_range range;
    size_t file, offset; /* the offset counts from the end of the header */
    const char *checksums;
} gwi_piece;

gw_status gwi_manifest_create(gwi_manifest *manifest);
/* The text of a manifest, with its own checksum. */
gw_status gwi_manifest_seal(const gwi_manifest *manifest, gwi_bytes *text);
/* Checks all that can be checked without the data files. `path` is the folder, for messages. */
gw_status gwi_manifest_parse(gwi_bytes text, const char *path, gwi_manifest *manifest);

/* Entries of `files`. */
json_t *gwi_manifest_describe_file(const char *name, const gwi_file_facts *facts);
gw_status gwi_manifest_file(const gwi_manifest *manifest, size_t index, const char **name,
                            gwi_file_facts *facts);

/* An entry of `tensors`: the type, shape and strides that its `pieces` are ranges of. */
gw_status gwi_manifest_tensor(const json_t *entry, gw_tensor *whole, json_t **pieces);
gw_status gwi_manifest_piece(const json_t *entry, const gw_tensor *whole, gwi_piece *piece);

#endif
