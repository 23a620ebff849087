/* A block of a checkpoint in another floating type. */
#pragma once

#include "core/checkpoint/array.h"

/* Scratch for a block: as it is stored, and then in a type up to four times as wide. */
enum { GWI_SCRATCH_BYTES = 5 * GWI_BLOCK_BYTES };

/*
 * `*bytes` starts such scratch, and holds `block`. Both become those of `dtype`. A finite value
 * that would become infinite is GW_ERROR_MISMATCH.
 */
gw_status gwi_block_convert(gwi_range *block, char **bytes, gw_dtype dtype);
