/* What the parts of gradwire trace share. */
#pragma once

#include "cli/print.h"

/* Ends the command if `pointer` is null. Jansson's allocations go through it too. */
void *require_memory(void *pointer);

/* Takes one event. Returns null, or what is wrong with it, such as "has no name". */
typedef const char *event_fn(void *user, const json_t *event);
/* Holds one event in memory at a time. Returns false after reporting a mistake. */
bool read_trace(const char *path, event_fn *take, void *user);

/* Adds a summary of each process in the file to `ranks`. Returns false after reporting a mistake.
 */
bool summarize_file(const char *path, json_t *ranks);
/* What `gradwire trace --json` prints. */
json_t *summarize_job(json_t *ranks);

void print_summary(const json_t *job);
