/* A saved checkpoint that is open: its catalog, and its data files. */
#ifndef GWI_CHECKPOINT_READER_H
#define GWI_CHECKPOINT_READER_H

#include "core/checkpoint/data_files.h"

/* What a load's collectives are called. */
#define GWI_LOAD "checkpoint_load"

extern const gwi_kind gwi_reader_kind;

/* Tells one checkpoint from another, and says where a rank found it. */
typedef struct {
    gwi_checksum checksum; /* of the manifest */
    char path[400];
} gwi_identity;

struct gw_checkpoint_reader {
    gwi_object object;
    gwi_buffer path;
    gwi_folder folder;
    gwi_identity identity;
    gwi_dict catalog;
    int32_t tensor_count;
    gwi_buffer tensor_rows; /* the uint32_t number of each */
    gwi_data_files files;
};

/* Starts again if a save replaces the checkpoint meanwhile. The first try sets `deadline`. */
gw_status gwi_reader_create(gw_group *group, const char *path, double *deadline,
                            gw_checkpoint_reader **reader);
gw_saved_tensor gwi_reader_describe(const gw_checkpoint_reader *reader, int32_t index);
const char *gwi_reader_get_value(const gw_checkpoint_reader *reader, const char *key);

/* Whether its folder holds another checkpoint by now. */
bool gwi_reader_is_replaced(const gw_checkpoint_reader *reader);
/* Fails unless all ranks have the same checkpoint open. Collective. */
gw_status gwi_reader_compare(const gw_checkpoint_reader *reader, gw_group *group);

#endif
