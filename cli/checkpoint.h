/* What the parts of gradwire checkpoint share. */
#pragma once

#include <gradwire.h>
#include <jansson.h>
#include <stdio.h>

/* "unknown" for one that a newer library has. */
const char *dtype_name(gw_dtype dtype);

/* Prints a checkpoint's text with control characters escaped, and cuts it after `most` bytes. */
void print_text(FILE *stream, const char *text, size_t most);
/* Such as "1.5 GB". */
void print_size(int64_t bytes);

/* What `gradwire checkpoint show --json` prints. It is null if memory ran out. */
gw_status describe_checkpoint(const gw_checkpoint_reader *reader, json_t **description);
void print_description(json_t *description);
