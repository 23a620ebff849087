/* A save: begin, plan, describe, write, commit. Ranks agree after each, so all fail alike. */
#include "core/checkpoint/commit.h"
#include "core/checkpoint/manifest.h"
#include "core/checkpoint/plan.h"
#include "core/checkpoint/transfer.h"

#include <stdio.h>

#define NAME "checkpoint_save"

typedef struct {
    const gw_checkpoint *checkpoint;
    gw_group *group;
    const char *path;
    gwi_folder folder;
    gwi_contents contents;
    gwi_dict plan, received;
    gwi_data_plan data;

    /* Rank 0 only. */
    gwi_draft draft;
    gwi_buffer files, manifest;
} saving;

/* What rank 0 says once it has made its draft. */
typedef struct {
    uint64_t save;
    char path[400];
} announcement;

/* Seeing the draft shows that a rank is in rank 0's folder, by whatever path it came. */
static gw_status join(saving *self, const announcement *first) {
    const int rank = self->group->rank;
    self->data.info.name = gwi_file_name_of((gwi_file_id){first->save, rank});
    if (rank == 0)
        return GW_OK;
    /* NFS remembers for a while that a name was missing, but not for one who tries to make it. */
    GWI_TRY(gwi_folder_make(self->path, &self->folder));
    if (gwi_file_is_missing(&self->folder, (gwi_file_id){first->save, GWI_DRAFT}))
        return GWI_FAIL(GW_ERROR_MISMATCH,
                        "its folder %.400s is not rank 0's %s: all ranks must save to one folder",
                        self->path, first->path);
    return GW_OK;
}

/*
 * The draft is made before any slow work, so that a job that is stopped in mid-save can be
 * cancelled. A barrier comes first, so that a rank that has lost the others cancels nobody.
 */
static gw_status begin(saving *self) {
    gw_group *group = self->group;
    GWI_TRY(gwi_group_agree(group, NAME, GW_OK));
    gw_status status = group->rank ? GW_OK : gwi_folder_make(self->path, &self->folder);
    if (status == GW_OK && group->rank == 0)
        status = gwi_draft_begin(&self->folder, group->size, &self->draft);
    GWI_TRY(gwi_group_agree(group, NAME, status));
    announcement first = {.save = self->draft.save};
    snprintf(first.path, sizeof first.path, "%s", self->path);
    const void *all;
    GWI_TRY(gwi_group_gather(group, NAME, &first, sizeof first, &all));
    first = *(const announcement *)all;
    return gwi_group_agree(group, NAME, join(self, &first));
}

static gw_status merge_received(saving *self) {
    if (!self->received.rows.size)
        return GW_OK;
    GWI_TRY(gwi_dict_index(&self->received));
    return gwi_save_plan_merge(&self->plan, &self->received, self->group->size);
}

/* Leaves every rank with the rows of the finished plan. */
static gw_status plan(saving *self) {
    const gw_checkpoint *checkpoint = self->checkpoint;
    gw_group *group = self->group;
    gw_status status =
        gwi_contents_list(checkpoint->sources, checkpoint->source_count, &self->contents);
    if (status == GW_OK)
        status = gwi_save_plan_make_local(checkpoint, &self->contents, &self->plan);
    for (int distance = 1; distance < group->size; distance *= 2) {
        GWI_TRY(gwi_transfer_to_parent(group, NAME, status, distance,
                                       gwi_buffer_bytes(&self->plan.rows), &self->received.rows));
        status = merge_received(self);
        gwi_dict_free(&self->received);
    }
    if (group->rank != 0)
        gwi_dict_free(&self->plan);
    else if (status == GW_OK)
        status = gwi_save_plan_finish(&self->plan);
    return gwi_transfer_from_root(group, NAME, status, &self->plan.rows);
}

static gw_status describe_file(saving *self) {
    if (self->group->rank != 0)
        GWI_TRY(gwi_dict_index(&self->plan));
    GWI_TRY(gwi_save_plan_share_of(&self->plan, &self->contents, self->group->rank,
                                   &self->data.numbers));
    return self->data.numbers.size ? gwi_safetensors_plan(&self->contents, &self->data) : GW_OK;
}

/* Makes every header and the manifest, so that no limit is hit after data has been written. */
static gw_status describe(saving *self) {
    gw_group *group = self->group;
    GWI_TRY(gwi_group_agree(group, NAME, describe_file(self)));
    const void *files;
    GWI_TRY(gwi_group_gather(group, NAME, &self->data.info, sizeof self->data.info, &files));
    gw_status status = GW_OK;
    if (group->rank == 0)
        status = gwi_buffer_add(&self->files, files, (size_t)group->size * sizeof(gwi_file_info));
    if (group->rank == 0 && status == GW_OK)
        status = gwi_manifest_write(&self->plan, files, group->size, &self->manifest);
    gwi_dict_free(&self->plan);
    return gwi_group_agree(group, NAME, status == GW_OK ? gwi_draft_check(&self->draft) : status);
}

static gw_status write_files(saving *self) {
    GWI_TRY(begin(self));
    GWI_TRY(plan(self));
    GWI_TRY(describe(self));
    const gw_status status =
        self->data.info.bytes ? gwi_safetensors_write(&self->folder, &self->contents, &self->data)
                              : GW_OK;
    return gwi_group_agree(self->group, NAME, status);
}

static gw_status commit(saving *self) {
    GWI_EACH_ITEM (&self->files, gwi_file_info, info) {
        gwi_file file = {0};
        if (info->bytes)
            GWI_TRY(gwi_file_open(&self->folder, info->name.text, GW_ERROR_SYSTEM, &file));
        gwi_file_close(&file);
    }
    return gwi_draft_commit(&self->draft, &self->manifest);
}

static gw_status save(saving *self) {
    gwi_error written;
    gwi_error_save(&written, write_files(self));
    gw_status status = written.status == GW_OK && self->group->rank == 0 ? commit(self) : GW_OK;
    if (gwi_draft_check(&self->draft) != GW_OK)
        status = GW_ERROR_STATE;
    /* Before any rank returns, since it may go straight on to look at the folder. */
    gwi_draft_end(&self->draft);
    gwi_folder_close(&self->folder);
    GWI_TRY(gwi_group_agree(self->group, NAME, status));
    return written.status == GW_OK ? GW_OK : gwi_error_raise(&written);
}

gw_status gwi_checkpoint_save(gw_checkpoint *checkpoint, const char *path) {
    saving self = {.checkpoint = checkpoint, .group = checkpoint->group, .path = path};
    const gw_status status = save(&self);
    gwi_contents_free(&self.contents);
    gwi_dict_free(&self.plan);
    gwi_dict_free(&self.received);
    gwi_buffer_free(&self.data.numbers);
    gwi_buffer_free(&self.data.header);
    gwi_buffer_free(&self.files);
    gwi_buffer_free(&self.manifest);
    return status;
}
