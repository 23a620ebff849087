/*
 * A save: begin, plan, describe, write, commit. Ranks agree after each, so all fail alike. In the
 * background, the last two work from a copy of the rank's file, on a group of their own.
 */
#include "core/checkpoint/background.h"
#include "core/checkpoint/commit.h"
#include "core/checkpoint/manifest.h"
#include "core/checkpoint/plan.h"
#include "core/checkpoint/series.h"
#include "core/checkpoint/transfer.h"
#include "core/membership/membership.h"

#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#define NAME "checkpoint_save"

typedef struct {
    const gw_checkpoint *checkpoint;
    gw_group *group; /* retained */
    gwi_retention retention;
    gwi_block staging;
    gwi_folder folder;
    gwi_contents contents;
    gwi_dict plan, received;
    gwi_data_plan data;

    /* Rank 0 only. */
    gwi_draft draft;
    gwi_buffer files, manifest;

    char path[];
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
 * cancelled. The ranks have just met, so one that has lost the others cancels nobody.
 */
static gw_status begin(saving *self) {
    gw_group *group = self->group;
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

static gw_status prepare(saving *self) {
    GWI_TRY(begin(self));
    GWI_TRY(plan(self));
    return describe(self);
}

static gw_status write_own_file(saving *self) {
    const gwi_file_info *info = &self->data.info;
    if (self->staging.data)
        return gwi_safetensors_write_copy(&self->folder, &self->data, self->staging.data);
    gwi_meter meter = gwi_meter_start("saving", self->path,
                                      self->group->rank ? 0 : info->bytes - info->header_bytes);
    return gwi_safetensors_write(&self->folder, &self->contents, &self->data, &meter);
}

static gw_status write_files(saving *self) {
    return gwi_group_agree(self->group, NAME, self->data.info.bytes ? write_own_file(self) : GW_OK);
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

/* `so_far` is the same on all ranks. */
static gw_status finish(saving *self, gw_status so_far) {
    gwi_error written;
    gwi_error_save(&written, so_far == GW_OK ? write_files(self) : so_far);
    const bool commits = written.status == GW_OK && self->group->rank == 0;
    gw_status status = commits ? commit(self) : GW_OK;
    if (gwi_draft_check(&self->draft) != GW_OK)
        status = GW_ERROR_STATE;
    /* Before any rank returns, since it may go straight on to look at the folder. */
    gwi_draft_end(&self->draft);
    gwi_folder_close(&self->folder);
    if (commits && status == GW_OK && self->retention.keep)
        gwi_series_prune(self->path, self->retention);
    GWI_TRY(gwi_group_agree(self->group, NAME, status));
    return written.status == GW_OK ? GW_OK : gwi_error_raise(&written);
}

/* The context keeps the staging area between saves, so that its pages are there already. */
static void swap_staging(saving *self) {
    gw_context *context = self->group->context;
    GWI_SCOPED_LOCK(&context->lock);
    const gwi_block kept = context->staging;
    context->staging = self->staging;
    self->staging = kept;
}

static gw_status end(saving *self, gw_status status) {
    if (self->staging.data)
        swap_staging(self);
    gwi_block_free(&self->staging);
    gwi_contents_free(&self->contents);
    gwi_dict_free(&self->plan);
    gwi_dict_free(&self->received);
    gwi_buffer_free(&self->data.numbers);
    gwi_buffer_free(&self->data.header);
    gwi_buffer_free(&self->data.block_sizes);
    gwi_buffer_free(&self->files);
    gwi_buffer_free(&self->manifest);
    gwi_release(self->group);
    free(self);
    return status;
}

static gw_status finish_in_background(void *user) {
    saving *self = user;
    const gw_status status = finish(self, GW_OK);
    return end(self, status == GW_OK ? GW_OK
                                     : GWI_FAIL(status, "the background save to %.400s failed: %s",
                                                self->path, gwi_error_message()));
}

static gw_status stage(saving *self, gwi_background **job, gw_request **request) {
    const size_t bytes = self->data.info.bytes - self->data.info.header_bytes + 1;
    swap_staging(self);
    if (self->staging.bytes < bytes) {
        gwi_block_free(&self->staging);
        /* Sizes vary a little between saves, and slack costs nothing until it is touched. */
        GWI_TRY(gwi_block_allocate(&self->staging, bytes + bytes / 16, "a background save"));
    }
    if (self->data.info.bytes)
        GWI_TRY(gwi_safetensors_copy(&self->contents, &self->data, self->staging.data));
    return gwi_background_create(self->group->context, job, request);
}

/* The new group has no parent, so that the save outlives a failure of the training. */
static gw_status hand_over(saving *self, gw_request **request) {
    gwi_background *job = NULL;
    gw_request *made = NULL;
    gw_group *own = NULL;
    gw_status status = gwi_group_agree(self->group, NAME, stage(self, &job, &made));
    if (status == GW_OK)
        status = gwi_group_split(self->group, 0, 0, &own);
    if (status == GW_OK) {
        gwi_release(self->group);
        self->group = own;
    }
    gwi_background_start(job, status == GW_OK ? finish_in_background : NULL, self);
    return GWI_KEEP_IF_OK(status, made, request);
}

/* A rank in the background would meet the others in the wrong group. */
static gw_status compare_ways(gw_group *group, gwi_retention retention, bool is_in_background) {
    const gwi_text way =
        gwi_text_of("one %s that keeps %d", is_in_background ? "in the background" : "that blocks",
                    retention.keep);
    return gwi_group_compare(group, NAME, "the kind of save", &way);
}

/* The caller may change its directory before the thread has done with the path. */
static gw_status create(const char *path, bool is_in_background, saving **self) {
    char base[PATH_MAX] = "";
    if (is_in_background && *path && *path != '/' && !getcwd(base, sizeof base))
        return GWI_FAIL_ERRNO("cannot tell where the folder %.400s is", path);
    const size_t bytes = strlen(base) + strlen(path) + 2;
    *self = gwi_allocate(1, sizeof **self + bytes, "a checkpoint");
    if (!*self)
        return GW_ERROR_MEMORY;
    snprintf((*self)->path, bytes, "%s%s%s", base, *base ? "/" : "", path);
    return GW_OK;
}

gw_status gwi_checkpoint_save(gw_checkpoint *checkpoint, const char *path, gwi_retention retention,
                              gw_request **request) {
    gw_group *group = checkpoint->group;
    GWI_TRY(compare_ways(group, retention, request));
    GWI_TRY(gwi_background_agree(group, NAME));
    saving *self = NULL;
    const gw_status ready = gwi_group_agree(group, NAME, create(path, request, &self));
    if (ready != GW_OK || !self) {
        free(self);
        return ready;
    }
    self->checkpoint = checkpoint;
    self->group = gwi_retain(group);
    self->retention = retention;
    gw_status status = prepare(self);
    if (status == GW_OK && request && (status = hand_over(self, request)) == GW_OK)
        return GW_OK;
    return end(self, finish(self, status));
}
