#include "core/checkpoint/series.h"

#include "core/checkpoint/background.h"
#include "core/checkpoint/manifest.h"
#include "core/collective/agree.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define PREFIX "step-"

typedef struct {
    char text[PATH_MAX + 32]; /* so one that is cut off is refused as too long */
} step_path;

static step_path path_of(const char *parent, int64_t number) {
    step_path path;
    (void)snprintf(path.text, sizeof path.text, "%.*s/" PREFIX "%" PRId64, PATH_MAX, parent,
                   number);
    return path;
}

/* A name is ours only if writing its number back gives the very same name. */
static gw_status note_number(void *numbers, const char *name) {
    const int64_t number =
        strncmp(name, PREFIX, strlen(PREFIX)) != 0 ? -1 : strtoll(name + strlen(PREFIX), NULL, 10);
    return number < 0 || strcmp(path_of("", number).text + 1, name) != 0
               ? GW_OK
               : gwi_buffer_add(numbers, &number, sizeof number);
}

static int highest_first(const void *left, const void *right) {
    const int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;
    return (a < b) - (a > b);
}

static gw_status list_numbers(const char *parent, gwi_buffer *numbers) {
    GWI_SCOPED(gwi_folder_close) gwi_folder folder = {0};
    GWI_TRY(gwi_folder_open(parent, &folder));
    GWI_TRY(gwi_folder_list(&folder, note_number, numbers));
    if (numbers->size)
        qsort(numbers->data, numbers->size / sizeof(int64_t), sizeof(int64_t), highest_first);
    return GW_OK;
}

typedef enum {
    UNFINISHED, /* it has no manifest: its save never committed */
    INCOMPLETE, /* a data file is missing or has another size, as after a copy that was cut off */
    WHOLE
} condition;

/* Fails if that cannot be told, as of a manifest that is damaged or of a newer format. */
static gw_status inspect(const char *path, condition *found) {
    *found = UNFINISHED;
    struct stat info;
    if (stat(path, &info) == 0 ? !S_ISDIR(info.st_mode) : errno == ENOENT)
        return GW_OK;
    GWI_SCOPED(gwi_folder_close) gwi_folder folder = {0};
    GWI_TRY(gwi_folder_open(path, &folder));
    if (fstatat(folder.descriptor, GWI_MANIFEST_NAME, &info, 0) != 0 && errno == ENOENT)
        return GW_OK;
    GWI_SCOPED(gwi_manifest_close) gwi_manifest manifest = {0};
    GWI_TRY(gwi_manifest_open(&folder, &manifest));
    *found = WHOLE;
    GWI_EACH_ITEM (&manifest.files, gwi_file_info, file) {
        const bool exists = fstatat(folder.descriptor, file->name.text, &info, 0) == 0;
        if (!exists && errno != ENOENT)
            return GWI_FAIL_ERRNO("cannot look at " GWI_PATH, path, file->name.text);
        if (!exists || (uint64_t)info.st_size != file->bytes)
            *found = INCOMPLETE;
    }
    return GW_OK;
}

/* Passing over what cannot be read would resume from an older one, or from nothing, in silence. */
static gw_status find_latest(const char *parent, int64_t *latest) {
    if (access(parent, F_OK) != 0 && errno == ENOENT)
        return GW_OK;
    GWI_SCOPED(gwi_buffer_free) gwi_buffer numbers = {0};
    GWI_TRY(list_numbers(parent, &numbers));
    int64_t damaged = -1;
    GWI_EACH_ITEM (&numbers, int64_t, number) {
        const step_path path = path_of(parent, *number);
        condition found;
        GWI_TRY(inspect(path.text, &found));
        *latest = found == WHOLE ? *number : -1;
        if (found == WHOLE)
            return GW_OK;
        if (found == INCOMPLETE) {
            (void)fprintf(stderr, "gradwire: passing over %.400s, which lacks some of its data\n",
                          path.text);
            damaged = *number;
        }
    }
    return damaged < 0
               ? GW_OK
               : GWI_FAIL(GW_ERROR_CORRUPT, "no checkpoint in %.400s has all of its data", parent);
}

gw_status gwi_series_find_latest(gw_group *group, const char *parent, int64_t *number) {
    static const char name[] = "checkpoint_find_latest";
    int64_t latest = -1;
    GWI_TRY(gwi_background_agree(group, name));
    GWI_TRY(gwi_group_agree(group, name, group->rank ? GW_OK : find_latest(parent, &latest)));
    const void *all;
    GWI_TRY(gwi_group_gather(group, name, &latest, sizeof latest, &all));
    *number = *(const int64_t *)all;
    return GW_OK;
}

typedef struct {
    gwi_folder folder;
    bool had_any;
} removal;

static gw_status remove_file(void *user, gwi_file_id id) {
    removal *self = user;
    self->had_any |= unlinkat(self->folder.descriptor, gwi_file_name_of(id).text, 0) == 0;
    return GW_OK;
}

/* The manifest goes first, so that what a kill leaves is no checkpoint. */
static void remove_checkpoint(const char *path) {
    removal self = {0};
    if (gwi_folder_open(path, &self.folder) != GW_OK)
        return;
    self.had_any = unlinkat(self.folder.descriptor, GWI_MANIFEST_NAME, 0) == 0;
    if (self.had_any ? gwi_folder_sync(&self.folder) == GW_OK : errno == ENOENT)
        (void)gwi_folder_each(&self.folder, remove_file, &self);
    gwi_folder_close(&self.folder);
    if (self.had_any)
        (void)rmdir(path); /* unless others have put files there */
}

/* A link is the user's, and no copy to fall back on. The newest may have been saved through one. */
static bool is_another_folder(const char *path, const struct stat *newest) {
    struct stat info;
    return lstat(path, &info) == 0 && S_ISDIR(info.st_mode) &&
           (info.st_dev != newest->st_dev || info.st_ino != newest->st_ino);
}

void gwi_series_prune(const char *path, gwi_retention retention) {
    step_path parent;
    (void)snprintf(parent.text, sizeof parent.text, "%.*s", (int)(strrchr(path, '/') - path), path);
    GWI_SCOPED(gwi_buffer_free) gwi_buffer numbers = {0};
    struct stat newest;
    if (stat(path, &newest) != 0 || list_numbers(parent.text, &numbers) != GW_OK)
        return;
    int kept = 1;
    GWI_EACH_ITEM (&numbers, int64_t, number) {
        const step_path older = path_of(parent.text, *number);
        condition found;
        if (*number >= retention.number || !is_another_folder(older.text, &newest) ||
            inspect(older.text, &found) != GW_OK)
            continue;
        if (found == UNFINISHED || kept >= retention.keep)
            remove_checkpoint(older.text);
        kept += found == WHOLE;
    }
}

static gw_status prepare(const gw_group *group, const char *parent, gwi_retention retention) {
    if (retention.number < 0 || retention.keep < 0)
        return GWI_FAIL(GW_ERROR_ARGUMENT,
                        "number is %" PRId64 " and keep is %d, but neither may be negative",
                        retention.number, retention.keep);
    if (!*parent)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "parent is empty, but must name a folder");
    return group->rank ? GW_OK : gwi_folder_make_all(parent);
}

gw_status gwi_series_save(gw_checkpoint *checkpoint, const char *parent, gwi_retention retention,
                          gw_request **request) {
    static const char name[] = "checkpoint_save_numbered";
    gw_group *group = checkpoint->group;
    const gwi_text number = gwi_text_of("%" PRId64, retention.number);
    GWI_TRY(gwi_group_compare(group, name, "the number of a checkpoint", &number));
    GWI_TRY(gwi_group_agree(group, name, prepare(group, parent, retention)));
    return gwi_checkpoint_save(checkpoint, path_of(parent, retention.number).text, retention,
                               request);
}
