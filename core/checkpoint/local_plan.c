/* A rank's local plan: what it holds, as it tells the others before a save. */
#include "core/base/hash.h"
#include "core/checkpoint/plan.h"
#include "core/checkpoint/record.h"

#include <inttypes.h>

enum { TIED_ACROSS_STAGES = 1 };

gwi_key gwi_shard_owner_key(uint64_t group, int rank) {
    return gwi_key_format("%" PRIx64 " %d", group, rank);
}

/* The tensors' rows come first in a local plan, so they are numbered as in the contents. */
static gw_status add_tensor(gwi_contents *contents, uint32_t number, int rank, gwi_dict *plan) {
    const gwi_origin origin = gwi_contents_origin(contents, number);
    const gwi_array array = gwi_contents_array(contents, number);
    gwi_range stored = gwi_array_stored(&array);
    gwi_catalog_entry entry = {.file = rank, .may_differ = !origin.parameter};
    if (origin.parameter && origin.parameter->holders)
        entry.tie = TIED_ACROSS_STAGES;
    GWI_TRY(gwi_state_is_initial(contents, number, &entry.initial));
    /* Every rank sums all that it holds, so that copies that differ cannot pass for one. */
    gwi_bytes checksums = {0};
    if (!entry.initial)
        GWI_TRY(gwi_contents_checksums(contents, number, &checksums));
    entry.digest = gwi_hash(stored.begin, checksums.data, checksums.size);
    if (!gwi_range_is_whole(&stored)) {
        const gwi_shard_spec shards = origin.shards;
        entry.file = GWI_NO_FILE;
        if (shards.elements > shards.granule) {
            entry.storing = GWI_IN_SLICES;
            entry.ranks = shards.ranks;
            entry.first = shards.first;
            entry.granule = shards.granule;
            entry.interleaved = stored.interleaved_over;
        } else { /* another rank has all of it */
            stored = gwi_range_row_major(&stored);
        }
    }
    return gwi_catalog_add_tensor(plan, array.key, &entry, &stored.whole);
}

static gw_status add_slice(const gwi_contents *contents, uint32_t number, gwi_dict *plan) {
    const gwi_row *row = gwi_dict_row(plan, number);
    const gwi_catalog_entry *entry = gwi_row_entry(row);
    const gwi_origin origin = gwi_contents_origin(contents, number);
    if (entry->storing != GWI_IN_SLICES)
        return GW_OK;
    const gw_group *owners = origin.owners;
    const gwi_slices slice = {owners->id, entry->digest,
                              gwi_length(gwi_shard_of(&origin.shards, owners->rank))};
    const gwi_key key = gwi_key_format("%" PRIx64 " %s", slice.group, gwi_row_key(row)),
                  place = gwi_shard_owner_key(owners->id, owners->rank);
    if (!gwi_dict_find(plan, GWI_SHARD_OWNER_ROW, place.text))
        GWI_TRY(gwi_dict_add(plan, GWI_SHARD_OWNER_ROW, place.text, NULL, 0));
    return slice.elements ? gwi_dict_add(plan, GWI_SLICES_ROW, key.text, &slice, sizeof slice)
                          : GW_OK;
}

/* Gives the arrays over one piece of memory the same tie, which is named after the first. */
static gw_status tie_shared_memory(const gwi_contents *contents, const gwi_dict *plan) {
    GWI_SCOPED(gwi_buffer_free) gwi_buffer spans = {0};
    GWI_TRY(gwi_contents_spans(contents, &spans));
    const gwi_span *first = NULL;
    GWI_EACH_ITEM (&spans, gwi_span, span) {
        if (!first || span->device != first->device || span->begin != first->begin) {
            first = span;
            continue;
        }
        const gwi_row *row = gwi_dict_row(plan, first->number);
        gwi_catalog_entry *entry = gwi_row_entry(row);
        if (!entry->tie)
            entry->tie = gwi_hash(0, gwi_row_key(row), row->key_bytes);
        gwi_row_entry(gwi_dict_row(plan, span->number))->tie = entry->tie;
    }
    return GW_OK;
}

static gw_status add_values(json_t *values, uint32_t kind, gwi_dict *plan) {
    const char *key;
    json_t *value;
    json_object_foreach(values, key, value) {
        GWI_TRY(gwi_dict_add(plan, kind, key, json_string_value(value), json_string_length(value)));
    }
    return GW_OK;
}

gw_status gwi_save_plan_make_local(const gw_checkpoint *checkpoint, gwi_contents *contents,
                                   gwi_dict *plan) {
    const int rank = checkpoint->group->rank;
    for (uint32_t number = 0; number < contents->keys.count; number++)
        GWI_TRY(add_tensor(contents, number, rank, plan));
    for (uint32_t number = 0; number < contents->keys.count; number++)
        GWI_TRY(add_slice(contents, number, plan));
    GWI_TRY(tie_shared_memory(contents, plan));
    for (size_t i = 0; i < checkpoint->source_count; i++)
        if (gwi_source_optimizer(&checkpoint->sources[i]))
            GWI_TRY(gwi_record_make(&checkpoint->sources[i], plan));
    GWI_TRY(add_values(checkpoint->set_values, GWI_VALUE_ROW, plan));
    GWI_TRY(add_values(checkpoint->loaded_values, GWI_LOADED_VALUE_ROW, plan));
    for (uint32_t number = 0; number < plan->count; number++)
        gwi_dict_row(plan, number)->holder = rank;
    return GW_OK;
}
