/*
 * A load reads the files twice: to verify them, and once all ranks have, to apply them. That needs
 * no second copy of the state, and the second pass allocates only to convert state on a device.
 */
#include "core/checkpoint/checkpoint.h"
#include "core/checkpoint/matches.h"
#include "core/collective/agree.h"
#include "core/collective/tensors.h"

typedef struct {
    gw_checkpoint *checkpoint;
    const gw_checkpoint_reader *reader;
    gwi_record *records; /* one for each source */
    gw_tensor *claimed;  /* a byte for each row of the catalog: whether an optimizer took it */
    gwi_contents contents;
    gwi_matches matches;
    json_t *values;
} loading;

/* How far a load got, which is the same on all ranks. */
typedef struct {
    bool replaced; /* a save removed a file before it was read */
    bool changed;  /* some state may have been written */
} progress;

static gw_status blame_optimizer(const loading *self, const char *prefix, gw_status status) {
    return GWI_FAIL(status, GWI_PATH ": optimizer \"%.200s\": %s", self->reader->folder.path,
                    GWI_MANIFEST_NAME, prefix, gwi_error_message());
}

static gw_status read_records(loading *self) {
    const gw_checkpoint *checkpoint = self->checkpoint;
    const gwi_dict *catalog = &self->reader->catalog;
    self->records = gwi_allocate(checkpoint->source_count, sizeof *self->records, "a checkpoint");
    if (!self->records)
        return GW_ERROR_MEMORY;
    GWI_TRY(
        gwi_tensor_create(NULL, GW_DENSE, GW_UINT8, 1, &(int64_t){catalog->count}, &self->claimed));
    for (size_t i = 0; i < checkpoint->source_count; i++) {
        const gwi_source *source = &checkpoint->sources[i];
        if (!gwi_source_optimizer(source))
            continue;
        const gw_status status =
            gwi_record_read(source, catalog, (uint8_t *)self->claimed->data, &self->records[i]);
        if (status != GW_OK)
            return blame_optimizer(self, source->prefix, status);
    }
    return GW_OK;
}

/* All that needs no data file, so that a mismatch is refused at once. */
static gw_status match(loading *self) {
    const gw_checkpoint *checkpoint = self->checkpoint;
    for (size_t i = 0; i < checkpoint->source_count; i++)
        if (checkpoint->sources[i].handle->kind == &gwi_parameters_kind)
            GWI_TRY(gwi_parameters_settle((gw_parameters *)checkpoint->sources[i].handle,
                                          GW_STREAM_NONE));
    GWI_TRY(read_records(self));
    GWI_TRY(gwi_contents_list(checkpoint->sources, checkpoint->source_count, &self->contents));
    GWI_TRY(gwi_matches_find(self->reader, &self->contents, self->records, &self->matches));
    GWI_TRY(gwi_json_made(self->values = json_object()));
    GWI_EACH_ROW (&self->reader->catalog, GWI_VALUE_ROW, row) {
        GWI_TRY(gwi_json_put(self->values, gwi_row_key(row),
                             json_stringn_nocheck(row->payload, row->bytes)));
    }
    return GW_OK;
}

/* An optimizer's ranks may each have members of their own, but together they must have all. */
static gw_status require_all_members(const loading *self) {
    const gwi_dict *catalog = &self->reader->catalog;
    if (!gwi_dict_next(catalog, GWI_MEMBER_ROW, 0))
        return GW_OK;
    GWI_TRY(gwi_all_reduce(self->checkpoint->group, self->claimed, GW_MAX, GW_STREAM_NONE, NULL));
    const char *claimed = self->claimed->data, *name;
    GWI_EACH_ROW (catalog, GWI_MEMBER_ROW, member) {
        if (claimed[member->number])
            continue;
        const gwi_row *optimizer = gwi_member_optimizer(catalog, member, &name);
        if (claimed[optimizer->number])
            return blame_optimizer(
                self, gwi_row_key(optimizer),
                GWI_FAIL(GW_ERROR_MISMATCH,
                         "it was saved with parameter \"%.200s\", which no rank has", name));
    }
    return GW_OK;
}

/* A single copy of weights is filled by the first of its ranks. */
static gw_status read_array(const loading *self, const gwi_stored *stored, const gwi_array *array,
                            bool apply) {
    gw_context *context = self->checkpoint->group->context;
    const size_t bytes = gwi_range_bytes(&array->range);
    const gwi_sharded_weights *sharded =
        apply && !array->device ? gwi_sharded_weights_find(context, array->data, bytes) : NULL;
    const bool fills = !sharded || sharded->copy.owner == context->link.rank;
    if (fills)
        GWI_TRY(gwi_stored_read(stored, array, self->contents.block.data, apply));
    return sharded ? gwi_sharded_weights_flush(sharded, array->data, bytes, fills) : GW_OK;
}

static bool is_in_other_encoding(gwi_origin origin) {
    return origin.optimizer && origin.optimizer->trained[origin.index].other_encoding.data;
}

static gw_status read_arrays(const loading *self, bool apply) {
    size_t total = 0;
    for (uint32_t number = 0; !self->checkpoint->group->rank && number < self->contents.keys.count;
         number++) {
        const gwi_array array = gwi_contents_array(&self->contents, number);
        total += gwi_matches_get(&self->matches, number).entry ? gwi_range_bytes(&array.range) : 0;
    }
    gwi_meter meter =
        gwi_meter_start(apply ? "loading" : "checking", self->reader->folder.path, total);
    for (uint32_t number = 0; number < self->contents.keys.count; number++) {
        if (apply && is_in_other_encoding(gwi_contents_origin(&self->contents, number)))
            continue;
        gwi_stored stored = gwi_matches_get(&self->matches, number);
        stored.meter = &meter;
        const gwi_array array = gwi_contents_array(&self->contents, number);
        GWI_TRY(read_array(self, &stored, &array, apply));
    }
    gwi_meter_add(&meter, total); /* new rows, and what other ranks fill, are not read */
    return GW_OK;
}

/* One parameter at a time, so that only its state is held twice. Masters need the new weights. */
static gw_status convert_state(const loading *self) {
    for (uint32_t number = 0, count; number < self->contents.keys.count; number += count) {
        const gwi_origin origin = gwi_contents_origin(&self->contents, number);
        count = 1;
        if (!is_in_other_encoding(origin))
            continue;
        gwi_state_slice slices[GWI_MOST_SLICES];
        count = (uint32_t)gwi_optimizer_slices(origin.optimizer, origin.index, slices);
        for (uint32_t each = number; each < number + count; each++) {
            const gwi_stored stored = gwi_matches_get(&self->matches, each);
            const gwi_array array = gwi_contents_array(&self->contents, each);
            GWI_TRY(read_array(self, &stored, &array, true));
        }
        GWI_TRY(gwi_other_encoding_adopt(origin.optimizer, origin.index));
    }
    return GW_OK;
}

/* A rank that stayed out would be reading weights as they change, or keep its old shard. */
static gw_status require_all_owners(const loading *self) {
    const int ranks = self->checkpoint->group->size;
    for (uint32_t number = 0; number < self->contents.keys.count; number++) {
        const gwi_parameter *parameter = gwi_contents_origin(&self->contents, number).parameter;
        if (parameter && parameter->sharding && parameter->sharding->group->size > ranks)
            return GWI_FAIL(GW_ERROR_ARGUMENT,
                            "parameter \"%.200s\" is sharded over %d ranks, but only %d load it",
                            parameter->name, parameter->sharding->group->size, ranks);
    }
    return GW_OK;
}

static gw_status verify(const loading *self) {
    GWI_TRY(require_all_owners(self));
    GWI_TRY(read_arrays(self, false));
    return gwi_matches_check_overlaps(&self->matches);
}

static gw_status apply_optimizers(const loading *self) {
    const gw_checkpoint *checkpoint = self->checkpoint;
    for (size_t i = 0; i < checkpoint->source_count; i++)
        if (gwi_source_optimizer(&checkpoint->sources[i]))
            GWI_TRY(gwi_record_apply(&self->records[i], &checkpoint->sources[i]));
    for (uint32_t number = 0; number < self->contents.keys.count; number++) {
        const gwi_origin origin = gwi_contents_origin(&self->contents, number);
        if (origin.optimizer && !gwi_matches_fill(&self->matches, number))
            GWI_TRY(gwi_state_reset(&self->contents, number));
        if (origin.optimizer && gwi_matches_get(&self->matches, number).entry)
            origin.optimizer->trained[origin.index].touched = true;
    }
    return GW_OK;
}

static gw_status apply(const loading *self) {
    gw_checkpoint *checkpoint = self->checkpoint;
    GWI_TRY(apply_optimizers(self));
    GWI_TRY(read_arrays(self, true));
    json_t *values = self->values;
    for (void *at = json_object_iter(values); at; at = json_object_iter_next(values, at))
        json_object_del(checkpoint->set_values, json_object_iter_key(at));
    json_decref(checkpoint->loaded_values);
    checkpoint->loaded_values = json_incref(values);
    return GW_OK;
}

static gw_status agree_on_pass(const loading *self, gw_status status, progress *made) {
    gw_group *group = self->checkpoint->group;
    status = gwi_group_agree(group, GWI_LOAD, gwi_reader_excuse(self->reader, status));
    made->replaced = status == GW_ERROR_STATE;
    return status;
}

static gw_status load(loading *self, progress *made) {
    gw_group *group = self->checkpoint->group;
    GWI_TRY(gwi_reader_compare(self->reader, group));
    const gw_status matched = match(self);
    GWI_TRY(gwi_group_agree(group, GWI_LOAD, matched));
    GWI_TRY(matched); /* the ranks have failed already, but an analyser cannot know that */
    GWI_TRY(require_all_members(self));
    GWI_TRY(agree_on_pass(self, verify(self), made));
    made->changed = true;
    GWI_TRY(agree_on_pass(self, apply(self), made));
    return agree_on_pass(self, convert_state(self), made);
}

static gw_status read_once(gw_checkpoint *checkpoint, const gw_checkpoint_reader *reader,
                           progress *made) {
    loading self = {.checkpoint = checkpoint,
                    .reader = reader,
                    .matches.allows_new_rows = checkpoint->allows_new_rows};
    const gw_status status = load(&self, made);
    for (size_t i = 0; self.records && i < checkpoint->source_count; i++)
        gwi_record_free(&self.records[i], &checkpoint->sources[i]);
    free(self.records);
    gwi_release(self.claimed);
    gwi_matches_free(&self.matches);
    gwi_contents_free(&self.contents);
    json_decref(self.values);
    return status;
}

static gw_status admit_changes(gw_status status, progress made) {
    return status != GW_OK && made.changed
               ? GWI_FAIL(status, "the state may be only partly loaded: %s", gwi_error_message())
               : status;
}

gw_status gwi_checkpoint_read(gw_checkpoint *checkpoint, gw_checkpoint_reader *reader) {
    progress made = {0};
    const gw_status status = read_once(checkpoint, reader, &made);
    return admit_changes(status, made);
}

gw_status gwi_checkpoint_load(gw_checkpoint *checkpoint, const char *path) {
    double deadline = 0;
    progress made = {0};
    gw_status status;
    do {
        gw_checkpoint_reader *reader = NULL;
        made.replaced = false;
        status = gwi_reader_create(checkpoint->group, path, &deadline, &reader);
        if (status == GW_OK)
            status = read_once(checkpoint, reader, &made);
        gwi_release(reader);
    } while (made.replaced);
    return admit_changes(status, made);
}
