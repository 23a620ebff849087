/* A saved checkpoint that is open: its catalog, and its data files. */
#pragma once

#include "core/checkpoint/catalog.h"
#include "core/checkpoint/meter.h"
#include "core/checkpoint/safetensors.h"

/* What a load's collectives are called. */
#define GWI_LOAD "checkpoint_load"

extern const gwi_kind gwi_reader_kind;

/* Tells one checkpoint from another, and says where a rank found it. */
typedef struct {
    gwi_checksum checksum; /* of the manifest, or of the plain files' fingerprints */
    char path[400];
} gwi_identity;

struct gw_checkpoint_reader {
    gwi_object object;
    gwi_buffer path; /* of the folder */
    gwi_folder folder;
    gwi_long_name source;   /* the manifest, or a plain file or index */
    int version;            /* 0 for plain files */
    gwi_buffer plain_names; /* the gwi_long_name of each of those */
    gwi_identity identity;
    gwi_dict catalog;
    int32_t tensor_count, value_count;
    gwi_buffer tensor_rows, value_rows; /* the uint32_t number of each */
    struct gwi_data_file *files;
    size_t file_count;
};

/* Starts again if a save replaces the checkpoint meanwhile. The first try sets `deadline`. */
gw_status gwi_reader_create(gw_group *group, const char *path, double *deadline,
                            gw_checkpoint_reader **reader);
gw_checkpoint_reader_info gwi_reader_info(const gw_checkpoint_reader *reader);
gw_saved_tensor gwi_reader_describe(const gw_checkpoint_reader *reader, int32_t index);
const char *gwi_reader_get_value(const gw_checkpoint_reader *reader, const char *key);
gw_status gwi_reader_value_key(const gw_checkpoint_reader *reader, int32_t index, const char **key);
gw_status gwi_reader_verify(gw_checkpoint_reader *reader);

/* Fails unless `row`, a GWI_FOREIGN_ROW, is null. */
gw_status gwi_reader_refuse_foreign(const gw_checkpoint_reader *reader, const gwi_row *row);
/* Turns a failure to read into GW_ERROR_STATE if the folder holds another checkpoint by now. */
gw_status gwi_reader_excuse(const gw_checkpoint_reader *reader, gw_status status);
/* Fails unless all ranks have the same checkpoint open. Collective. */
gw_status gwi_reader_compare(const gw_checkpoint_reader *reader, gw_group *group);

/* ---- Its data files, which are read one verified block at a time ---- */

/*
 * Opens as many as the process has descriptors to spare for, since an open file outlives its name.
 * The rest are opened for each use. `found` says that one opened and none failed.
 */
gw_status gwi_data_files_open(gw_checkpoint_reader *reader, const gwi_file_info *info, size_t count,
                              bool *found);
void gwi_data_files_close(gw_checkpoint_reader *reader);
/* Checks the size and the header of each. */
gw_status gwi_data_files_check(const gw_checkpoint_reader *reader);
size_t gwi_data_files_bytes(const gw_checkpoint_reader *reader);

/* The stored pieces that one array needs. */
typedef struct {
    const gw_checkpoint_reader *reader;
    const gwi_catalog_entry *entry; /* no alias */
    const gwi_file_piece *pieces;
    size_t count;
    gwi_meter *meter; /* may be null */
} gwi_stored;

/*
 * Verifies the blocks that the array needs, and if `apply` is set copies them into it. It may have
 * another floating type, or more rows. `buffer` has GWI_SCRATCH_BYTES.
 */
gw_status gwi_stored_read(const gwi_stored *stored, const gwi_array *array, char *buffer,
                          bool apply);
