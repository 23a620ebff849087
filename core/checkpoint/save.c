/* A save: offer, plan, write, commit. Ranks agree after each, so all return the same error. */
#include "core/checkpoint/plan.h"
#include "core/checkpoint/relay.h"

#define NAME "checkpoint_save"

typedef struct {
    gw_checkpoint *checkpoint;
    gw_group *group;
    const char *path;
    gwi_folder folder;
    gwi_arrays arrays;
    gwi_bytes buffer, offer, orders_text;
    json_t *orders;
    uint64_t id;

    /* Rank 0 only. */
    gwi_plan plan;
    gwi_bytes manifest_text;
    bool replaced;
} saving;

static gw_status prepare(saving *self) {
    const gw_checkpoint *checkpoint = self->checkpoint;
    GWI_TRY(gwi_arrays_list(checkpoint->sources, checkpoint->source_count, &self->arrays));
    GWI_TRY(gwi_bytes_allocate(GWI_BLOCK_BYTES, &self->buffer));
    GWI_TRY(gwi_offer_make(checkpoint, &self->arrays, self->buffer.data, &self->offer));
    return self->group->rank == 0 ? gwi_plan_start(&self->plan) : GW_OK;
}

static gw_status make_orders(saving *self) {
    GWI_TRY(gwi_save_id_create(&self->id));
    GWI_TRY(
        gwi_json_made(self->orders = json_pack("{sI s[]}", "id", (json_int_t)self->id, "keys")));
    GWI_TRY(gwi_plan_finish(&self->plan, self->group->size, json_object_get(self->orders, "keys")));
    GWI_TRY(gwi_json_dump(self->orders, "the plan of the save", &self->orders_text));
    return gwi_folder_claim(self->path, &self->folder);
}

static gw_status write_part(saving *self, gwi_file_facts *facts) {
    const int rank = self->group->rank;
    if (rank != 0) {
        GWI_TRY(gwi_json_parse(self->orders_text, "the plan of the save", &self->orders));
        GWI_TRY(gwi_folder_open(self->path, &self->folder));
        self->id = (uint64_t)json_integer_value(json_object_get(self->orders, "id"));
    }
    const json_t *keys = json_array_get(json_object_get(self->orders, "keys"), (size_t)rank);
    if (json_array_size(keys) == 0)
        return GW_OK;
    return gwi_safetensors_write(&self->folder, gwi_data_file_name(self->id, rank).text,
                                 &self->arrays, keys, self->buffer.data, facts);
}

/* Ranks that each wrote to a disk of their own must not commit a checkpoint that nobody can load.
 */
static gw_status list_file(saving *self, int rank, const gwi_file_facts *facts) {
    const gwi_file_name name = gwi_data_file_name(self->id, rank);
    gwi_file file;
    const gw_status status = gwi_file_open(&self->folder, name.text, GW_ERROR_MISMATCH, &file);
    if (status == GW_ERROR_MISMATCH)
        return GWI_FAIL(status, "%s, though rank %d wrote it: all ranks must save to one folder",
                        gwi_error_message(), rank);
    GWI_TRY(status);
    gwi_file_close(&file);
    return gwi_json_append(self->plan.manifest.files, gwi_manifest_describe_file(name.text, facts));
}

/* Only a manifest that a load accepts may replace the last one. */
static gw_status proofread(const saving *self) {
    gwi_manifest parsed;
    const gw_status status = gwi_manifest_parse(self->manifest_text, self->path, &parsed);
    if (status == GW_OK)
        json_decref(parsed.root);
    return status != GW_ERROR_CORRUPT
               ? status
               : GWI_FAIL(GW_ERROR_MISMATCH,
                          "the group must hold all slices of each optimizer, cut alike, for %s",
                          gwi_error_message());
}

static gw_status commit(saving *self, const gwi_file_facts *facts) {
    for (int rank = 0; rank < self->group->size; rank++)
        if (facts[rank].bytes)
            GWI_TRY(list_file(self, rank, &facts[rank]));
    GWI_TRY(gwi_manifest_seal(&self->plan.manifest, &self->manifest_text));
    GWI_TRY(proofread(self));
    return gwi_folder_commit(&self->folder, self->id, self->manifest_text, &self->replaced);
}

static gw_status write_parts(saving *self, const void **all_facts) {
    gwi_file_facts facts;
    memset(&facts, 0, sizeof facts);
    GWI_TRY(gwi_group_agree(self->group, NAME, write_part(self, &facts)));
    return gwi_group_gather(self->group, NAME, &facts, sizeof facts, all_facts);
}

static gw_status save(saving *self) {
    gw_group *group = self->group;
    const bool leads = group->rank == 0;
    const gw_status prepared = prepare(self);
    GWI_TRY(gwi_relay_collect(group, NAME, prepared, self->offer, gwi_plan_merge, &self->plan));
    GWI_TRY(gwi_relay_share(group, NAME, leads ? make_orders(self) : GW_OK, &self->orders_text));

    const void *facts;
    const gw_status written = write_parts(self, &facts);
    const gw_status status = leads && written == GW_OK ? commit(self, facts) : written;
    /* Only rank 0 can know that the new files are not in use. */
    if (leads && !self->replaced)
        gwi_folder_abandon(&self->folder, self->id);
    /* Before any rank returns, since it may go straight on to another save. */
    gwi_folder_close(&self->folder);
    if (written == GW_OK)
        return gwi_group_agree(group, NAME, status);

    gwi_error failure;
    gwi_error_save(&failure, written);
    (void)gwi_barrier(group, NULL);
    return gwi_error_raise(&failure);
}

gw_status gwi_checkpoint_save(gw_checkpoint *checkpoint, const char *path) {
    saving self = {.checkpoint = checkpoint, .group = checkpoint->group, .path = path};
    const gw_status status = save(&self);
    gwi_folder_close(&self.folder);
    gwi_arrays_free(&self.arrays);
    gwi_plan_free(&self.plan);
    json_decref(self.orders);
    free(self.buffer.data);
    free(self.offer.data);
    free(self.orders_text.data);
    free(self.manifest_text.data);
    return status;
}
