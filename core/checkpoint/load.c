/*
 * A load reads the files twice: to verify them, and once all ranks have, to apply them. That needs
 * no second copy of the state, and the second pass allocates nothing.
 */
#include "core/checkpoint/reader.h"
#include "core/checkpoint/record.h"
#include "core/checkpoint/relay.h"

#define NAME "checkpoint_load"

typedef struct {
    gw_checkpoint *checkpoint;
    gwi_folder folder;
    gwi_bytes text;
    gwi_manifest manifest;
    gwi_arrays arrays;
    gwi_match *matches;  /* one for each array */
    gwi_record *records; /* one for each source */
    gwi_reader reader;
} loading;

/* Rank 0 reads it for all, so that they load the same one even while another job saves. */
static gw_status read_manifest(loading *self) {
    gwi_file file;
    GWI_TRY(gwi_file_open(&self->folder, GWI_MANIFEST_NAME, GW_ERROR_SYSTEM, &file));
    gw_status status =
        file.bytes > GWI_JSON_MOST_BYTES
            ? GWI_FAIL(GW_ERROR_CORRUPT, GWI_PATH " has %zu bytes, and the limit is %d",
                       GWI_PATH_OF(&file), file.bytes, GWI_JSON_MOST_BYTES)
            : gwi_bytes_allocate(file.bytes, &self->text);
    if (status == GW_OK)
        status = gwi_file_read(&file, 0, self->text.data, self->text.size);
    gwi_file_close(&file);
    return status;
}

static gw_status read_records(loading *self) {
    const gw_checkpoint *checkpoint = self->checkpoint;
    self->records = gwi_allocate(checkpoint->source_count, sizeof *self->records, "a checkpoint");
    if (!self->records)
        return GW_ERROR_MEMORY;
    for (size_t i = 0; i < checkpoint->source_count; i++) {
        const gwi_source *source = &checkpoint->sources[i];
        if (!gwi_source_optimizer(source))
            continue;
        const gw_status status =
            gwi_record_read(source, self->manifest.optimizers, &self->records[i]);
        if (status != GW_OK)
            return GWI_FAIL(status, GWI_PATH ": optimizer \"%.200s\": %s", self->folder.path,
                            GWI_MANIFEST_NAME, source->prefix, gwi_error_message());
    }
    return GW_OK;
}

/* All that needs no data file, so that a mismatch is refused at once. */
static gw_status match(loading *self) {
    const gw_checkpoint *checkpoint = self->checkpoint;
    GWI_TRY(gwi_manifest_parse(self->text, self->folder.path, &self->manifest));
    GWI_TRY(read_records(self));
    GWI_TRY(gwi_arrays_list(checkpoint->sources, checkpoint->source_count, &self->arrays));
    GWI_TRY(gwi_reader_open(&self->folder, &self->manifest, &self->reader));
    self->matches = gwi_allocate(self->arrays.count, sizeof *self->matches, "a checkpoint");
    if (!self->matches)
        return GW_ERROR_MEMORY;
    for (size_t i = 0; i < self->arrays.count; i++)
        GWI_TRY(gwi_reader_match(&self->reader, &self->arrays.items[i], &self->matches[i]));
    return GW_OK;
}

static gw_status read_arrays(loading *self, bool apply) {
    for (size_t i = 0; i < self->arrays.count; i++)
        GWI_TRY(gwi_reader_read(&self->reader, &self->arrays.items[i], &self->matches[i], apply));
    return GW_OK;
}

static void take_values(gw_checkpoint *checkpoint, json_t *values) {
    for (void *at = json_object_iter(values); at; at = json_object_iter_next(values, at))
        json_object_del(checkpoint->set_values, json_object_iter_key(at));
    json_decref(checkpoint->loaded_values);
    checkpoint->loaded_values = json_incref(values);
}

static gw_status apply(loading *self) {
    gw_checkpoint *checkpoint = self->checkpoint;
    gw_status status = read_arrays(self, true);
    for (size_t i = 0; i < checkpoint->source_count && status == GW_OK; i++)
        if (gwi_source_optimizer(&checkpoint->sources[i]))
            status = gwi_record_apply(&self->records[i], &checkpoint->sources[i]);
    if (status != GW_OK)
        return GWI_FAIL(status, "the state is only partly loaded, as verified files failed: %s",
                        gwi_error_message());
    take_values(checkpoint, self->manifest.values);
    return GW_OK;
}

static gw_status load(loading *self, const char *path) {
    gw_group *group = self->checkpoint->group;
    gw_status status = gwi_folder_open(path, &self->folder);
    if (status == GW_OK && group->rank == 0)
        status = read_manifest(self);
    GWI_TRY(gwi_relay_share(group, NAME, status, &self->text));
    GWI_TRY(gwi_group_agree(group, NAME, match(self)));
    GWI_TRY(gwi_group_agree(group, NAME, read_arrays(self, false)));
    return gwi_group_agree(group, NAME, apply(self));
}

gw_status gwi_checkpoint_load(gw_checkpoint *checkpoint, const char *path) {
    loading self = {.checkpoint = checkpoint};
    const gw_status status = load(&self, path);
    gwi_reader_close(&self.reader);
    for (size_t i = 0; self.records && i < checkpoint->source_count; i++)
        gwi_record_free(&self.records[i]);
    free(self.records);
    free(self.matches);
    gwi_arrays_free(&self.arrays);
    json_decref(self.manifest.root);
    free(self.text.data);
    gwi_folder_close(&self.folder);
    return status;
}
