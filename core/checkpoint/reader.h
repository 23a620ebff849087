/* Reads arrays from a checkpoint's data files, one verified block at a time. */
#ifndef GWI_CHECKPOINT_READER_H
#define GWI_CHECKPOINT_READER_H

#include "core/checkpoint/manifest.h"

typedef struct gwi_data_file gwi_data_file;

/* Start from zeros, and close it even on failure. */
typedef struct {
    const gwi_folder *folder;
    const gwi_manifest *manifest;
    gwi_data_file *files;
    size_t open_files;
    gwi_bytes buffer;
} gwi_reader;

/* An array of the manifest that matches a live one. */
typedef struct {
    gw_tensor whole;
    json_t *pieces;
} gwi_match;

gw_status gwi_reader_open(const gwi_folder *folder, const gwi_manifest *manifest,
                          gwi_reader *reader);
void gwi_reader_close(gwi_reader *reader);

/* Finds the array's key, with its type and shape. */
gw_status gwi_reader_match(const gwi_reader *reader, const gwi_array *array, gwi_match *match);
/* Verifies the blocks that the array needs, and if `apply` is set copies them into it. */
gw_status gwi_reader_read(gwi_reader *reader, const gwi_array *array, const gwi_match *match,
                          bool apply);

#endif
