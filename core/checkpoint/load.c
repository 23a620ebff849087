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
    gwi_arrays arrays;
    gwi_match *matches;  /* one for each array */
    gwi_record *records; /* one for each source */
    gwi_reader *reader;
} loading;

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
            gwi_record_read(source, self->reader->manifest.optimizers, &self->records[i]);
        if (status != GW_OK)
            return GWI_FAIL(status, GWI_PATH ": optimizer \"%.200s\": %s",
                            self->reader->folder.path, GWI_MANIFEST_NAME, source->prefix,
                            gwi_error_message());
    }
    return GW_OK;
}

/* All that needs no data file, so that a mismatch is refused at once. */
static gw_status match(loading *self) {
    const gw_checkpoint *checkpoint = self->checkpoint;
    GWI_TRY(read_records(self));
    GWI_TRY(gwi_arrays_list(checkpoint->sources, checkpoint->source_count, &self->arrays));
    self->matches = gwi_allocate(self->arrays.count, sizeof *self->matches, "a checkpoint");
    if (!self->matches)
        return GW_ERROR_MEMORY;
    for (size_t i = 0; i < self->arrays.count; i++)
        GWI_TRY(gwi_reader_match(self->reader, &self->arrays.items[i], &self->matches[i]));
    return GW_OK;
}

static gw_status read_arrays(loading *self, bool apply) {
    for (size_t i = 0; i < self->arrays.count; i++)
        GWI_TRY(gwi_reader_read(self->reader, &self->arrays.items[i], &self->matches[i], apply));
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
    take_values(checkpoint, self->reader->manifest.values);
    return GW_OK;
}

static gw_status load(loading *self) {
    gw_group *group = self->checkpoint->group;
    GWI_TRY(gwi_group_agree(group, NAME, match(self)));
    GWI_TRY(gwi_group_agree(group, NAME, read_arrays(self, false)));
    return gwi_group_agree(group, NAME, apply(self));
}

gw_status gwi_checkpoint_read(gw_checkpoint *checkpoint, gw_checkpoint_reader *reader) {
    loading self = {.checkpoint = checkpoint, .reader = reader};
    const gw_status status = load(&self);
    for (size_t i = 0; self.records && i < checkpoint->source_count; i++)
        gwi_record_free(&self.records[i]);
    free(self.records);
    free(self.matches);
    gwi_arrays_free(&self.arrays);
    return status;
}

gw_status gwi_checkpoint_load(gw_checkpoint *checkpoint, const char *path) {
    gwi_reader *reader;
    GWI_TRY(gwi_reader_create(checkpoint->group, path, &reader));
    const gw_status status = gwi_checkpoint_read(checkpoint, reader);
    gwi_release(reader);
    return status;
}
