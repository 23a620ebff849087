#include "core/checkpoint/commit.h"

#include "core/checkpoint/manifest.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

/* A file of another save. */
typedef struct {
    gwi_file_id id;
    bool ended;     /* its draft is gone */
    bool cancelled; /* by this save, so it never committed */
} leftover;

static int by_save(const void *left, const void *right) {
    const uint64_t a = ((const leftover *)left)->id.save, b = ((const leftover *)right)->id.save;
    return (a > b) - (a < b);
}

static gw_status note_leftover(void *memory, gwi_file_id id) {
    return gwi_buffer_add(memory, &(leftover){.id = id}, sizeof(leftover));
}

/* Fills `found` with leftovers, each save's together. */
static gw_status list(const gwi_folder *folder, gwi_buffer *found) {
    GWI_TRY(gwi_folder_each(folder, note_leftover, found));
    if (found->size)
        qsort(found->data, found->size / sizeof(leftover), sizeof(leftover), by_save);
    return GW_OK;
}

static bool remove_file(const gwi_folder *folder, gwi_file_id id) {
    return unlinkat(folder->descriptor, gwi_file_name_of(id).text, 0) == 0;
}

/* Finds which saves have ended, after cancelling them all if `cancel` is set. */
static void find_ended(const gwi_folder *folder, const gwi_buffer *found, bool cancel) {
    GWI_EACH_ITEM (found, leftover, file) {
        if ((char *)file != found->data && file[-1].id.save == file->id.save) {
            *file = (leftover){file->id, file[-1].ended, file[-1].cancelled};
            continue;
        }
        const gwi_file_id draft = {file->id.save, GWI_DRAFT};
        const bool missing = gwi_file_is_missing(folder, draft);
        file->cancelled = cancel && !missing && remove_file(folder, draft);
        file->ended = missing || file->cancelled || gwi_file_is_missing(folder, draft);
    }
}

/* A stopped writer has its file open, which would keep the space after the name has gone. */
static void empty_file(const gwi_folder *folder, gwi_file_id id) {
    const int descriptor = openat(folder->descriptor, gwi_file_name_of(id).text,
                                  O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (descriptor < 0)
        return;
    struct stat info;
    if (fstat(descriptor, &info) == 0 && info.st_nlink == 1)
        (void)!ftruncate(descriptor, 0);
    close(descriptor);
}

/* The next save retries what cannot be removed. */
static void remove_ended(const gwi_folder *folder, const gwi_buffer *found) {
    GWI_EACH_ITEM (found, leftover, file) {
        if (!file->ended || file->id.rank == GWI_DRAFT)
            continue;
        if (file->cancelled)
            empty_file(folder, file->id);
        (void)remove_file(folder, file->id);
    }
}

static bool names_save(const gwi_manifest *manifest, uint64_t save) {
    gwi_file_id id;
    GWI_EACH_ITEM (&manifest->files, gwi_file_info, file)
        if (gwi_file_id_of(file->name.text, &id) && id.save == save)
            return true;
    return false;
}

/* Removes the ended saves that are not the folder's checkpoint. */
static gw_status reclaim(const gwi_folder *folder, const gwi_buffer *found) {
    gwi_manifest manifest = {0};
    const gw_status status = found->size ? gwi_manifest_open(folder, &manifest) : GW_OK;
    bool any = false, spared = false;
    GWI_EACH_ITEM (found, leftover, file) {
        /* A manifest that cannot be read, or seems missing, may name any that committed. */
        if ((char *)file == found->data || file[-1].id.save != file->id.save)
            spared = status == GW_OK ? names_save(&manifest, file->id.save) : !file->cancelled;
        file->ended &= !spared;
        any |= file->ended;
    }
    gwi_manifest_close(&manifest);
    if (status == GW_ERROR_MEMORY)
        return status;
    /* Or a power cut could bring back a manifest that names them. */
    if (any && gwi_folder_sync(folder) == GW_OK)
        remove_ended(folder, found);
    return GW_OK;
}

static gw_status create(const gwi_folder *folder, gwi_draft *draft) {
    if (getentropy(&draft->save, sizeof draft->save) != 0)
        return GWI_FAIL_ERRNO("cannot name a checkpoint's files");
    draft->name = gwi_file_name_of((gwi_file_id){draft->save, GWI_DRAFT});
    GWI_TRY(gwi_file_create(folder, draft->name.text, &draft->file));
    draft->folder = folder;
    return GW_OK;
}

/* The mount of an object store may have no rename, which would show only after all the writing. */
static gw_status require_rename(gwi_draft *draft) {
    const gwi_folder *folder = draft->folder;
    const gwi_file_id renamed = {draft->save + 1, GWI_DRAFT};
    const gwi_file_name name = gwi_file_name_of(renamed);
    const int cause =
        renameat(folder->descriptor, draft->name.text, folder->descriptor, name.text) ? errno : 0;
    if (cause == ENOSYS || cause == EOPNOTSUPP || cause == EPERM || cause == EXDEV)
        return GWI_FAIL(GW_ERROR_UNSUPPORTED,
                        "the file system of %.400s cannot rename, which a save needs to commit: "
                        "save to another, and copy the folder",
                        folder->path);
    /* Any other failure will show again, and over NFS the rename may have happened. */
    if (!cause || !gwi_file_is_missing(folder, renamed)) {
        draft->save = renamed.save;
        draft->name = name;
    }
    return GW_OK;
}

/*
 * The listing comes before the draft, so that two saves cannot cancel each other, and a save that
 * was stopped cannot cancel one that began meanwhile.
 */
gw_status gwi_draft_begin(const gwi_folder *folder, int ranks, gwi_draft *draft) {
    draft->ranks = ranks;
    GWI_SCOPED(gwi_buffer_free) gwi_buffer found = {0};
    GWI_TRY(list(folder, &found));
    const gw_status created = create(folder, draft);
    find_ended(folder, &found, true);
    GWI_TRY(reclaim(folder, &found));
    if (created != GW_OK)
        GWI_TRY(create(folder, draft)); /* the disk may have room by now */
    return require_rename(draft);
}

static gw_status report_cancelled(const gwi_draft *draft) {
    return GWI_FAIL(GW_ERROR_STATE, "another save to %.400s began later, and cancelled this one",
                    draft->folder->path);
}

gw_status gwi_draft_check(const gwi_draft *draft) {
    const bool cancelled =
        draft->folder && !draft->renamed &&
        gwi_file_is_missing(draft->folder, (gwi_file_id){draft->save, GWI_DRAFT});
    return cancelled ? report_cancelled(draft) : GW_OK;
}

static gw_status rename_draft(gwi_draft *draft, const gwi_buffer *manifest) {
    const gwi_folder *folder = draft->folder;
    draft->renamed = true;
    if (renameat(folder->descriptor, draft->name.text, folder->descriptor, GWI_MANIFEST_NAME) == 0)
        return GW_OK;
    const bool gone = errno == ENOENT;
    const gw_status status =
        GWI_FAIL_ERRNO("cannot replace " GWI_PATH, folder->path, GWI_MANIFEST_NAME);
    /* Over NFS a rename can happen and still report failure. */
    if (memcmp(gwi_manifest_peek(folder).digits, manifest->data + GWI_MANIFEST_CHECKSUM_AT,
               GWI_CHECKSUM_DIGITS) == 0)
        return GW_OK;
    if (gone)
        return report_cancelled(draft);
    /* Removing the draft proves that it was not renamed. */
    if (remove_file(folder, (gwi_file_id){draft->save, GWI_DRAFT})) {
        draft->renamed = false;
        gwi_draft_end(draft);
    }
    return status;
}

gw_status gwi_draft_commit(gwi_draft *draft, const gwi_buffer *manifest) {
    GWI_SCOPED(gwi_buffer_free) gwi_buffer found = {0};
    const gwi_folder *folder = draft->folder;
    GWI_TRY(gwi_file_finish(&draft->file,
                            gwi_file_write(&draft->file, manifest->data, manifest->size)));
    /* The names of the data files must reach the disk before a manifest that lists them. */
    GWI_TRY(gwi_folder_sync(folder));
    /* What has ended before the rename cannot be the checkpoint after it. */
    GWI_TRY(list(folder, &found));
    find_ended(folder, &found, false);
    GWI_TRY(gwi_draft_check(draft));
    GWI_TRY(rename_draft(draft, manifest));
    GWI_TRY(gwi_folder_sync(folder));
    remove_ended(folder, &found);
    return GW_OK;
}

void gwi_draft_end(gwi_draft *draft) {
    gwi_file_close(&draft->file);
    for (int rank = GWI_DRAFT; draft->folder && !draft->renamed && rank < draft->ranks; rank++)
        (void)remove_file(draft->folder, (gwi_file_id){draft->save, rank});
    draft->folder = NULL;
}
