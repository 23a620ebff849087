#include "core/checkpoint/folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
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

gw_status gwi_folder_make(const char *path, gwi_folder *folder) {
    const bool made = mkdir(path, 0777) == 0;
    if (!made && errno != EEXIST)
        return GWI_FAIL_ERRNO("cannot make the folder %.400s", path);
    GWI_TRY(gwi_folder_open(path, folder));
    folder->made = made;
    return made ? sync_parent(folder) : GW_OK;
}

gw_status gwi_folder_make_all(const char *path) {
    GWI_SCOPED(gwi_buffer_free) gwi_buffer start = {0};
    GWI_TRY(gwi_buffer_add(&start, path, strlen(path) + 1));
    for (size_t end = 1; end < start.size; end++) {
        if (path[end] && path[end] != '/')
            continue;
        start.data[end] = '\0';
        gwi_folder folder = {0};
        const gw_status status =
            access(start.data, F_OK) == 0 ? GW_OK : gwi_folder_make(start.data, &folder);
        folder.made = false; /* so that it stays */
        gwi_folder_close(&folder);
        GWI_TRY(status);
        start.data[end] = path[end];
    }
    return GW_OK;
}

gw_status gwi_folder_sync(const gwi_folder *folder) {
    return sync_folder(folder->descriptor, folder->path);
}

void gwi_folder_close(gwi_folder *folder) {
    if (!folder->path)
        return;
    close(folder->descriptor);
    if (folder->made)
        (void)rmdir(folder->path);
    *folder = (gwi_folder){0};
}

gwi_file_name gwi_file_name_of(gwi_file_id id) {
    gwi_file_name name = {0};
    if (id.rank == GWI_DRAFT)
        snprintf(name.text, sizeof name.text, "gradwire-%016" PRIx64 ".draft", id.save);
    else
        snprintf(name.text, sizeof name.text, "gradwire-%016" PRIx64 "-%04u.safetensors", id.save,
                 (unsigned)id.rank % GW_MAX_RANKS);
    return name;
}

/* A name is ours only if writing its numbers back gives the very same name. */
bool gwi_file_id_of(const char *name, gwi_file_id *id) {
    unsigned rank = 0;
    /* NOLINTNEXTLINE(cert-err34-c): a number that overflows gives another name. */
    const int numbers = sscanf(name, "gradwire-%16" SCNx64 "-%4u", &id->save, &rank);
    id->rank = numbers == 2 ? (int32_t)(rank % GW_MAX_RANKS) : GWI_DRAFT;
    return numbers >= 1 && strcmp(name, gwi_file_name_of(*id).text) == 0;
}

gw_status gwi_folder_list(const gwi_folder *folder,
                          gw_status (*visit)(void *user, const char *name), void *user) {
    const int descriptor = openat(folder->descriptor, ".", AS_FOLDER);
    DIR *listing = descriptor < 0 ? NULL : fdopendir(descriptor);
    if (!listing) {
        const gw_status status = GWI_FAIL_ERRNO("cannot list the folder %.400s", folder->path);
        if (descriptor >= 0)
            close(descriptor);
        return status;
    }
    gw_status status = GW_OK;
    for (bool has_more = true; status == GW_OK && has_more;) {
        errno = 0;
        const struct dirent *entry = readdir(listing);
        has_more = entry != NULL;
        status = entry   ? visit(user, entry->d_name)
                 : errno ? GWI_FAIL_ERRNO("cannot list the folder %.400s", folder->path)
                         : GW_OK;
    }
    closedir(listing);
    return status;
}

typedef struct {
    gw_status (*visit)(void *user, gwi_file_id id);
    void *user;
} visitor;

static gw_status visit_if_ours(void *user, const char *name) {
    const visitor *self = user;
    gwi_file_id id;
    return gwi_file_id_of(name, &id) ? self->visit(self->user, id) : GW_OK;
}

gw_status gwi_folder_each(const gwi_folder *folder, gw_status (*visit)(void *user, gwi_file_id id),
                          void *user) {
    return gwi_folder_list(folder, visit_if_ours, &(visitor){visit, user});
}

bool gwi_file_is_missing(const gwi_folder *folder, gwi_file_id id) {
    struct stat info;
    const gwi_file_name name = gwi_file_name_of(id);
    return fstatat(folder->descriptor, name.text, &info, AT_SYMLINK_NOFOLLOW) != 0 &&
           errno == ENOENT;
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
    file->folder = NULL;
    return status;
}

gw_status gwi_file_open(const gwi_folder *folder, const char *name, gw_status if_missing,
                        gwi_file *file) {
    /* Without O_NONBLOCK, a pipe of this name would wait for a writer for ever. */
    const int descriptor = openat(folder->descriptor, name, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (descriptor < 0 && errno == ENOENT)
        return GWI_FAIL(if_missing, GWI_PATH " is missing", folder->path, name);
    struct stat info;
    gw_status status = GW_OK;
    if (descriptor < 0 || fstat(descriptor, &info) != 0)
        status = GWI_FAIL_ERRNO("cannot open " GWI_PATH, folder->path, name);
    else if (!S_ISREG(info.st_mode))
        status = GWI_FAIL(GW_ERROR_CORRUPT, GWI_PATH " is not a regular file", folder->path, name);
    else
        *file = (gwi_file){folder, name, descriptor, (size_t)info.st_size};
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
