/* Reads arrays from a checkpoint's data files, one verified block at a time. */
#ifndef GWI_CHECKPOINT_READER_H
#define GWI_CHECKPOINT_READER_H

#include "core/checkpoint/manifest.h"

typedef struct gwi_data_file gwi_data_file;

extern const gwi_kind gwi_reader_kind;

typedef struct gw_checkpoint_reader {
    gwi_object object;
    gwi_bytes path;
    gwi_folder folder;
    gwi_manifest manifest;
    int32_t tensor_count;
    struct gwi_listed_tensor *tensors;
    gwi_data_file *files;
    size_t open_files;
    gwi_bytes buffer;
} gwi_reader;

/* An array of the manifest that matches a live one. */
typedef struct {
    gw_tensor whole;
    json_t *pieces;
} gwi_match;

gw_status gwi_reader_create(gw_group *group, const char *path, gwi_reader **reader);
gw_saved_tensor gwi_reader_describe(const gwi_reader *reader, int32_t index);
const char *gwi_reader_get_value(const gwi_reader *reader, const char *key);

/* Finds the array's key, with its type and shape. */
gw_status gwi_reader_match(const gwi_reader *reader, const gwi_array *array, gwi_match *match);
/* Verifies the blocks that the array needs, and if `apply` is set copies them into it. */
gw_status gwi_reader_read(gwi_reader *reader, const gwi_array *array, const gwi_match *match,
                          bool apply);

#endif
