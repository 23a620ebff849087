/* Which tensors an export has, under which keys, and in which files. */
#pragma once

#include "core/checkpoint/reader.h"

typedef struct {
    const char *key;
    const gwi_row *tensor; /* no alias */
    gw_dtype dtype;        /* that it gets */
    uint32_t file;
    size_t bytes; /* in that type */
    size_t first_piece, piece_count;
} gwi_exported;

/* Start from zeros, and free it even on failure. */
typedef struct {
    gwi_buffer tensors; /* gwi_exported, in the order in which they are written */
    gwi_buffer pieces;  /* gwi_file_piece */
    uint32_t file_count;
    size_t bytes;
} gwi_export_plan;

gw_status gwi_export_plan_make(const gw_checkpoint_reader *reader, const gw_export_options *options,
                               gwi_export_plan *plan);
void gwi_export_plan_free(gwi_export_plan *plan);
