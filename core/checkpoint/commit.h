/*
 * Replacing a folder's checkpoint with no locks, since on a network file system a lock may not
 * reach other hosts, and a job that is stopped would keep it.
 *
 * A save begins by creating the draft of its manifest, and commits by renaming that. So a save
 * whose draft is gone has committed already or never will, and removing a draft cancels its save.
 * Each save cancels those that began before it. Data files are removed only once their draft is
 * gone and, after that, the manifest is known not to name them.
 */
#pragma once

#include "core/checkpoint/folder.h"

/* Rank 0's side of a save. Start from zeros, and end it even on failure. */
typedef struct {
    const gwi_folder *folder; /* null until the draft has been made */
    uint64_t save;
    int ranks;
    gwi_file_name name;
    gwi_file file;
    bool renamed; /* or may have been */
} gwi_draft;

/* Makes the draft, cancels earlier saves, and frees the space of those that did not commit. */
gw_status gwi_draft_begin(const gwi_folder *folder, int ranks, gwi_draft *draft);
/*
 * Makes `manifest` the folder's checkpoint, durably, and then removes the old one's files. If
 * `renamed` is set after a failure, the folder may hold either.
 */
gw_status gwi_draft_commit(gwi_draft *draft, const gwi_buffer *manifest);
/* GW_ERROR_STATE if another save has cancelled this one, which then explains any other failure. */
gw_status gwi_draft_check(const gwi_draft *draft);
/* Removes the draft and all ranks' data files, unless they may have been committed. */
void gwi_draft_end(gwi_draft *draft);
