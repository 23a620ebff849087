/* Writing a safetensors file: the size of a JSON header, the header, then the tensors' bytes. */
#ifndef GWI_CHECKPOINT_SAFETENSORS_H
#define GWI_CHECKPOINT_SAFETENSORS_H

#include "core/checkpoint/checkpoint.h"
#include "core/checkpoint/folder.h"

/* The one name in a header that is not a tensor's. */
#define GWI_SAFETENSORS_METADATA "__metadata__"

/* What a manifest records of a file. The header includes the 8 bytes that give its size. */
typedef struct {
    uint64_t bytes, header_bytes;
    gwi_checksum header_checksum;
} gwi_file_facts;

/* Such as "BF16". */
const char *gwi_safetensors_dtype_name(gw_dtype dtype);
/* 0 if there is none of that name. */
gw_dtype gwi_safetensors_dtype(const char *name);

/* Writes and syncs the arrays that `keys` lists, in that order. `buffer` holds one block. */
gw_status gwi_safetensors_write(const gwi_folder *folder, const char *name,
                                const gwi_arrays *arrays, const json_t *keys, char *buffer,
                                gwi_file_facts *facts);

#endif
