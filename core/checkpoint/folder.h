/* The files of a checkpoint's folder: their names, reading and writing them, and the commit. */
#ifndef GWI_CHECKPOINT_FOLDER_H
#define GWI_CHECKPOINT_FOLDER_H

#include "core/checkpoint/json.h"

#define GWI_MANIFEST_NAME "gradwire-manifest.json"

typedef struct {
    const char *path; /* the caller's; null unless it is open */
    int descriptor;
    bool locked;
} gwi_folder;

typedef struct {
    char text[48];
} gwi_file_name;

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
/* Makes the folder if it is missing, and keeps other saves out until it is closed. */
gw_status gwi_folder_claim(const char *path, gwi_folder *folder);
void gwi_folder_close(gwi_folder *folder);

/* Every save names its files after a random number of its own. */
gw_status gwi_save_id_create(uint64_t *save);
gwi_file_name gwi_data_file_name(uint64_t save, int rank);
/* Whether gwi_data_file_name() can give `name`, which then cannot lead out of a folder. */
bool gwi_is_data_file_name(const char *name);

/* Creates a file that did not exist. gwi_file_finish() must follow. */
gw_status gwi_file_create(const gwi_folder *folder, const char *name, gwi_file *file);
gw_status gwi_file_write(gwi_file *file, const void *data, size_t bytes);
/* Syncs and closes the file, or removes it if that or `status` is a failure. */
gw_status gwi_file_finish(gwi_file *file, gw_status status);

/* Opens a regular file. `if_missing` is the status for one that does not exist. */
gw_status gwi_file_open(const gwi_folder *folder, const char *name, gw_status if_missing,
                        gwi_file *file);
gw_status gwi_file_read(const gwi_file *file, size_t offset, void *data, size_t bytes);
void gwi_file_close(gwi_file *file);

/*
 * Makes `manifest` the folder's checkpoint, durably, and then removes the files of other saves.
 * `replaced` is set once the old manifest may be gone, which can precede a failure.
 */
gw_status gwi_folder_commit(const gwi_folder *folder, uint64_t save, gwi_bytes manifest,
                            bool *replaced);
/* Removes the files of a save that was not committed. */
void gwi_folder_abandon(const gwi_folder *folder, uint64_t save);

#endif
