/* Safetensors files that no save wrote: one, or several with an index. Nothing in them is trusted.
 */
#pragma once

#include "core/checkpoint/catalog.h"
#include "core/checkpoint/safetensors.h"

#define GWI_PLAIN_SUFFIX ".safetensors"
#define GWI_INDEX_SUFFIX ".index.json" /* after that one */

/* Gives the path of the folder, and the name of the file or index that `path` ends in, or "". */
gw_status gwi_plain_split_path(const char *path, gwi_buffer *folder, gwi_long_name *name);
/* The one index, or else the one file, of a folder in which no save has left anything; or "". */
gw_status gwi_plain_find(const gwi_folder *folder, gwi_long_name *name);

/* Set the first two, start the rest from zeros, and free it even on failure. */
typedef struct {
    const gwi_folder *folder;
    gwi_dict *catalog;
    gwi_buffer files; /* gwi_file_info, with no name, and a fingerprint for its checksum */
    gwi_buffer names; /* gwi_long_name */
} gwi_plain;

/* Reads the headers of a file or an index's files. `is_named` by the caller, or else it was found.
 */
gw_status gwi_plain_read(gwi_plain *plain, const char *name, bool is_named);
/* Adds one file, and its tensors and values. */
gw_status gwi_plain_add_file(gwi_plain *plain, const char *name, gw_status if_missing);
void gwi_plain_free(gwi_plain *plain);

/* A checksum of the header and of samples of the data, since models of one shape share a header. */
gw_status gwi_plain_fingerprint(const gwi_file *file, size_t header_bytes, gwi_checksum *checksum);
