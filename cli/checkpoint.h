/* What the parts of gradwire checkpoint share. */
#pragma once

#include "cli/print.h"

#include <gradwire.h>

/* "unknown" for one that a newer library has. */
const char *dtype_name(gw_dtype dtype);

/* Such as "1.5 GB". */
void print_size(int64_t bytes);

/* What `gradwire checkpoint show --json` prints. It is null if memory ran out. */
gw_status describe_checkpoint(const gw_checkpoint_reader *reader, json_t **description);
void print_description(json_t *description);
