#include "core/checkpoint/folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

enum { AS_FOLDER = O_RDONLY | O_DIRECTORY | O_CLOEXEC };

gw_status gwi_folder_open(const char *path, gwi_folder *folder) {
    const int descriptor = open(path, AS_FOLDER);
    if (descriptor < 0)
        return GWI_FAIL_ERRNO("cannot open the folder %.400s", path);
    *folder = (gwi_folder){.path = path, .descriptor = descriptor};
    return GW_OK;
}

/* Some file systems have no way to sync a folder, and say EINVAL. */
static gw_status sync_folder(int descriptor, const char *path) {
    return fsync(descriptor) == 0 || errno == EINVAL
               ? GW_OK
               : GWI_FAIL_ERRNO("cannot sync the folder %.400s", path);
}

/* A new folder outlives a power cut only once its parent is synced. */
static gw_status sync_parent(const gwi_folder *folder) {
    const int parent = openat(folder->descriptor, "..", AS_FOLDER);
    if (parent < 0)
        return GWI_FAIL_ERRNO("cannot open the parent of %.400s", folder->path);
    const gw_status status = sync_folder(parent, folder->path);
    close(parent);
    return status;
}

gw_status gwi_folder_claim(const char *path, gwi_folder *folder) {
    const bool made = mkdir(path, 0777) == 0;
    if (!made && errno != EEXIST)
        return GWI_FAIL_ERRNO("cannot make the folder %.400s", path);
    GWI_TRY(gwi_folder_open(path, folder));
    /* A file system that has no locks can still hold a checkpoint. */
    folder->locked = flock(folder->descriptor, LOCK_EX | LOCK_NB) == 0;
    if (!folder->locked && errno == EWOULDBLOCK)
        return GWI_FAIL(GW_ERROR_STATE, "another save to %.400s is under way", path);
    return made ? sync_parent(folder) : GW_OK;
}

void gwi_folder_close(gwi_folder *folder) {
    /* Closing would not unlock it while a forked child has the descriptor. */
    if (folder->locked)
        (void)flock(folder->descriptor, LOCK_UN);
    if (folder->path)
        close(folder->descriptor);
    *folder = (gwi_folder){0};
}

gw_status gwi_save_id_create(uint64_t *save) {
    ssize_t got;
    do
        got = getrandom(save, sizeof *save, 0);
    while (got < 0 && errno == EINTR);
    return got == sizeof *save ? GW_OK : GWI_FAIL_ERRNO("cannot name a checkpoint's files");
}

gwi_file_name gwi_data_file_name(uint64_t save, int rank) {
    gwi_file_name name;
    snprintf(name.text, sizeof name.text, "gradwire-%016" PRIx64 "-%04u.safetensors", save,
             (unsigned)rank % GW_MAX_RANKS);
    return name;
}

static gwi_file_name draft_name(uint64_t save) {
    gwi_file_name name;
    snprintf(name.text, sizeof name.text, "gradwire-%016" PRIx64 ".draft", save);
    return name;
}

typedef enum { FOREIGN, DATA, DRAFT } file_kind;

/* A name is ours only if writing its numbers back gives the very same name. */
static file_kind classify(const char *name, uint64_t *save) {
    static const char start[] = "gradwire-";
    if (strncmp(name, start, sizeof start - 1) != 0)
        return FOREIGN;
    char *rest;
    *save = strtoull(name + sizeof start - 1, &rest, 16);
    if (*rest != '-')
        return strcmp(name, draft_name(*save).text) == 0 ? DRAFT : FOREIGN;
    const int rank = (int)(strtoul(rest + 1, NULL, 10) % GW_MAX_RANKS);
    return strcmp(name, gwi_data_file_name(*save, rank).text) == 0 ? DATA : FOREIGN;
}

bool gwi_is_data_file_name(const char *name) {
    uint64_t save;
    return classify(name, &save) == DATA;
}

gw_status gwi_file_create(const gwi_folder *folder, const char *name, gwi_file *file) {
    const int descriptor =
        openat(folder->descriptor, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (descriptor < 0)
        return GWI_FAIL_ERRNO("cannot create " GWI_PATH, folder->path, name);
    *file = (gwi_file){folder, name, descriptor, 0};
    return GW_OK;
}

gw_status gwi_file_write(gwi_file *file, const void *data, size_t bytes) {
    for (size_t done = 0; done < bytes;) {
        const ssize_t written = write(file->descriptor, (const char *)data + done, bytes - done);
        if (written == 0)
            errno = ENOSPC;
        if (written <= 0 && errno != EINTR)
            return GWI_FAIL_ERRNO("cannot write " GWI_PATH, GWI_PATH_OF(file));
        done += (size_t)GWI_MAX(written, 0);
    }
    file->bytes += bytes;
    return GW_OK;
}

gw_status gwi_file_finish(gwi_file *file, gw_status status) {
    if (status == GW_OK && fsync(file->descriptor) != 0)
        status = GWI_FAIL_ERRNO("cannot sync " GWI_PATH, GWI_PATH_OF(file));
    if (close(file->descriptor) != 0 && status == GW_OK)
        status = GWI_FAIL_ERRNO("cannot close " GWI_PATH, GWI_PATH_OF(file));
    if (status != GW_OK)
        (void)unlinkat(file->folder->descriptor, file->name, 0);
    file->folder = NULL;
    return status;
}

gw_status gwi_file_open(const gwi_folder *folder, const char *name, gw_status if_missing,
                        gwi_file *file) {
    /* Without O_NONBLOCK, a pipe of this name would wait for a writer for ever. */
    const int descriptor = openat(folder->descriptor, name, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (descriptor < 0 && errno == ENOENT)
        return GWI_FAIL(if_missing, GWI_PATH " is missing", folder->path, name);
    struct stat facts;
    gw_status status = GW_OK;
    if (descriptor < 0 || fstat(descriptor, &facts) != 0)
        status = GWI_FAIL_ERRNO("cannot open " GWI_PATH, folder->path, name);
    else if (!S_ISREG(facts.st_mode))
        status = GWI_FAIL(GW_ERROR_CORRUPT, GWI_PATH " is not a regular file", folder->path, name);
    else
        *file = (gwi_file){folder, name, descriptor, (size_t)facts.st_size};
    if (status != GW_OK && descriptor >= 0)
        close(descriptor);
    return status;
}

gw_status gwi_file_read(const gwi_file *file, size_t offset, void *data, size_t bytes) {
    for (size_t done = 0; done < bytes;) {
        const ssize_t got =
            pread(file->descriptor, (char *)data + done, bytes - done, (off_t)(offset + done));
        if (got == 0)
            return GWI_FAIL(GW_ERROR_CORRUPT, GWI_PATH " is truncated", GWI_PATH_OF(file));
        if (got < 0 && errno != EINTR)
            return GWI_FAIL_ERRNO("cannot read " GWI_PATH, GWI_PATH_OF(file));
        done += (size_t)GWI_MAX(got, 0);
    }
    return GW_OK;
}

void gwi_file_close(gwi_file *file) {
    if (file->folder)
        close(file->descriptor);
    file->folder = NULL;
}

/* Removes our files of this save, or else of all others. The next save retries what is left. */
static void sweep(const gwi_folder *folder, uint64_t save, bool of_this_save) {
    const int descriptor = openat(folder->descriptor, ".", AS_FOLDER);
    if (descriptor < 0)
        return;
    DIR *listing = fdopendir(descriptor);
    if (!listing) {
        close(descriptor);
        return;
    }
    for (const struct dirent *entry; (entry = readdir(listing));) {
        uint64_t owner;
        if (classify(entry->d_name, &owner) != FOREIGN && (owner == save) == of_this_save)
            (void)unlinkat(folder->descriptor, entry->d_name, 0);
    }
    closedir(listing);
}

gw_status gwi_folder_commit(const gwi_folder *folder, uint64_t save, gwi_bytes manifest,
                            bool *replaced) {
    const gwi_file_name draft = draft_name(save);
    const int here = folder->descriptor;
    gwi_file file;
    GWI_TRY(gwi_file_create(folder, draft.text, &file));
    GWI_TRY(gwi_file_finish(&file, gwi_file_write(&file, manifest.data, manifest.size)));
    /* The names of the data files must reach the disk before a manifest that lists them. */
    GWI_TRY(sync_folder(here, folder->path));
    if (renameat(here, draft.text, here, GWI_MANIFEST_NAME) != 0) {
        const gw_status status =
            GWI_FAIL_ERRNO("cannot replace " GWI_PATH, folder->path, GWI_MANIFEST_NAME);
        /* Over NFS a rename can happen and still report failure. */
        *replaced = unlinkat(here, draft.text, 0) != 0;
        return status;
    }
    *replaced = true;
    GWI_TRY(sync_folder(here, folder->path));
    sweep(folder, save, false);
    return GW_OK;
}

void gwi_folder_abandon(const gwi_folder *folder, uint64_t save) {
    sweep(folder, save, true);
}
