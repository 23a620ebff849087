/* The files of a checkpoint's folder: their names, and reading and writing them. */
#pragma once

#include "core/checkpoint/buffer.h"

#include <limits.h>

#define GWI_MANIFEST_NAME "gradwire-manifest.json"

typedef struct {
    const char *path; /* the caller's; null unless it is open */
    int descriptor;
    bool made; /* by gwi_folder_make() */
} gwi_folder;

typedef struct {
    char text[48];
} gwi_file_name;

/* Of a file that no save wrote. */
typedef struct {
    char text[NAME_MAX + 1];
} gwi_long_name;

typedef struct {
    const gwi_folder *folder; /* null unless it is open */
    const char *name;
    int descriptor;
    size_t bytes; /* its size when opened, or what has been written */
} gwi_file;

/* The two arguments for GWI_PATH in a message. */
#define GWI_PATH          "%.400s/%s"
#define GWI_PATH_OF(file) (file)->folder->path, (file)->name

gw_status gwi_folder_open(const char *path, gwi_folder *folder);
/* Also makes it if it is missing. Close it even on failure. */
gw_status gwi_folder_make(const char *path, gwi_folder *folder);
/* Makes the folder and its parents, as far as they are missing. */
gw_status gwi_folder_make_all(const char *path);
gw_status gwi_folder_sync(const gwi_folder *folder);
/* Also removes a folder that was made, if it is empty. */
void gwi_folder_close(gwi_folder *folder);

/* Every save names its files after a random number of its own. */
typedef struct {
    uint64_t save;
    int32_t rank; /* that wrote this data file, or GWI_DRAFT for the draft of the manifest */
} gwi_file_id;

enum { GWI_DRAFT = -1 };

gwi_file_name gwi_file_name_of(gwi_file_id id);
/* Whether gwi_file_name_of() can give `name`, which then cannot lead out of a folder. */
bool gwi_file_id_of(const char *name, gwi_file_id *id);
/* Visits each name in the folder. */
gw_status gwi_folder_list(const gwi_folder *folder,
                          gw_status (*visit)(void *user, const char *name), void *user);
/* Only those of the files that a save wrote. */
gw_status gwi_folder_each(const gwi_folder *folder, gw_status (*visit)(void *user, gwi_file_id id),
                          void *user);
/* False also if that cannot be told. */
bool gwi_file_is_missing(const gwi_folder *folder, gwi_file_id id);

/* Creates a file that did not exist. gwi_file_finish() must follow. */
gw_status gwi_file_create(const gwi_folder *folder, const char *name, gwi_file *file);
gw_status gwi_file_write(gwi_file *file, const void *data, size_t bytes);
/* Closes the file, after syncing it unless `status` is a failure. */
gw_status gwi_file_finish(gwi_file *file, gw_status status);

/* Opens a regular file. `if_missing` is the status for one that does not exist. */
gw_status gwi_file_open(const gwi_folder *folder, const char *name, gw_status if_missing,
                        gwi_file *file);
gw_status gwi_file_read(const gwi_file *file, size_t offset, void *data, size_t bytes);
void gwi_file_close(gwi_file *file);
