/* A scratch folder that all ranks of a test share, and ways to look at and damage what is in it. */
#pragma once

#include "tests/support/suite.h"

#define MANIFEST "gradwire-manifest.json"

typedef struct {
    char text[512];
} test_path;

/* Both are for all ranks to call, or outside a job with null. */
test_path folder_create(test_rank *self);
void folder_remove(test_rank *self, const test_path *folder);

test_path path_in(const test_path *folder, const char *name);
/* How many names match a shell pattern. `first` may be null. */
int folder_find(const test_path *folder, const char *pattern, test_path *first);
/* The total size of those files. */
size_t folder_bytes(const test_path *folder, const char *pattern);

/* The contents, and a zero byte, for free(). */
char *file_read(const test_path *file, size_t *size);
void file_write(const test_path *file, const void *data, size_t size);

/* From now on, this process's standard error replaces the file's contents. */
void stderr_to(const test_path *file);

/* Gives a manifest's text the checksum that the manual describes. */
void manifest_seal(char *text, size_t size);
/* `text` with its first `old` replaced, and sealed, becomes the folder's manifest. */
void manifest_forge(const test_path *folder, const char *text, const char *old, const char *fresh);

/* The most memory that this process has had so far. */
size_t peak_bytes(void);

/* The group of the first `ranks` ranks, or null on the others. */
gw_group *first_ranks(test_rank *self, int ranks);
