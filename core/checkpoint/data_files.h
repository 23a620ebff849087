/* Reads arrays from a checkpoint's data files, one verified block at a time. */
#ifndef GWI_CHECKPOINT_DATA_FILES_H
#define GWI_CHECKPOINT_DATA_FILES_H

#include "core/checkpoint/catalog.h"
#include "core/checkpoint/safetensors.h"

/* Start from zeros, and close it even on failure. */
typedef struct {
    const gwi_folder *folder;
    struct gwi_data_file *items;
    size_t count;
} gwi_data_files;

/*
 * Opens as many of the files as the process has descriptors to spare for, since an open file
 * outlives its name. The rest are opened for each use. `found` says that one opened and none
 * failed.
 */
gw_status gwi_data_files_open(const gwi_folder *folder, const gwi_file_info *info, size_t count,
                              gwi_data_files *files, bool *found);
void gwi_data_files_close(gwi_data_files *files);

/* The stored pieces that one array needs. */
typedef struct {
    const gwi_dict *catalog;
    const gwi_catalog_entry *entry; /* no alias */
    const gwi_file_piece *pieces;
    size_t count;
} gwi_stored;

/* Verifies the blocks that the array needs, and if `apply` is set copies them into it. */
gw_status gwi_data_files_read(const gwi_data_files *files, const gwi_stored *stored,
                              const gwi_array *array, char *buffer, bool apply);

#endif
