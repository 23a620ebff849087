/* What one rank tells the others before a save. */
#include "core/base/hash.h"
#include "core/checkpoint/initial.h"
#include "core/checkpoint/plan.h"
#include "core/checkpoint/record.h"

#include <inttypes.h>
#include <stdio.h>

enum { TIED_ACROSS_STAGES = 1 };

gwi_key gwi_slices_key(uint64_t group, const char *key) {
    gwi_key made;
    snprintf(made.text, sizeof made.text, "%" PRIx64 " %s", group, key);
    return made;
}

gwi_key gwi_place_key(uint64_t group, int rank) {
    gwi_key made;
    snprintf(made.text, sizeof made.text, "%" PRIx64 " %d", group, rank);
    return made;
}

/*
 * How a state array is divided among the ranks of its optimizer, in its own elements. One that
 * this rank has whole is stored whole, whatever this says.
 */
static gwi_shard_spec cut_of(const gwi_origin *origin) {
    gwi_shard_spec shards = origin->optimizer->trained[origin->index].shards;
    if (origin->slice.per_row)
        shards = (gwi_shard_spec){origin->slice.length, 1, shards.ranks, shards.first};
    return shards;
}

/* The tensors' rows come first in an offer, so they are numbered as in the contents. */
static gw_status offer_tensor(gwi_contents *contents, uint32_t number, int rank, gwi_table *offer) {
    const gwi_origin origin = gwi_contents_origin(contents, number);
    const gwi_array array = gwi_contents_array(contents, number);
    gwi_range stored = gwi_array_stored(&array);
    gwi_entry entry = {.file = rank, .may_differ = !origin.parameter};
    if (origin.parameter && origin.parameter->holders)
        entry.tie = TIED_ACROSS_STAGES;
    GWI_TRY(gwi_state_is_initial(contents, number, &entry.initial));
    /* Every rank sums all that it holds, so that copies that differ cannot pass for one. */
    gwi_bytes checksums = {0};
    if (!entry.initial)
        GWI_TRY(gwi_contents_checksums(contents, number, &checksums));
    entry.digest = gwi_hash(stored.begin, checksums.data, checksums.size);
    if (origin.optimizer && !gwi_range_is_whole(&stored)) {
        const gwi_shard_spec shards = cut_of(&origin);
        entry.file = GWI_NO_FILE;
        if (shards.elements > shards.granule) {
            entry.storing = GWI_IN_SLICES;
            entry.ranks = shards.ranks;
            entry.first = shards.first;
            entry.granule = shards.granule;
        } else { /* another rank has all of it */
            stored = gwi_range_row_major(&stored);
        }
    }
    return gwi_catalog_add_tensor(offer, array.key, &entry, &stored.whole);
}

static gw_status offer_slice(const gwi_contents *contents, uint32_t number, gwi_table *offer) {
    const gwi_row *row = gwi_table_row(offer, number);
    const gwi_entry *entry = gwi_row_entry(row);
    const gwi_origin origin = gwi_contents_origin(contents, number);
    if (entry->storing != GWI_IN_SLICES || origin.slice.begin == origin.slice.end)
        return GW_OK;
    const gwi_slices slice = {origin.optimizer->list->group->id, entry->digest,
                              origin.slice.end - origin.slice.begin};
    return gwi_table_add(offer, GWI_SLICES_ROW, gwi_slices_key(slice.group, gwi_row_key(row)).text,
                         &slice, sizeof slice);
}

/* Gives the arrays over one piece of memory the same tie, which is named after the first. */
static void tie_shared_memory(const gwi_span *spans, size_t count, const gwi_table *offer) {
    for (size_t first = 0, i = 1; i < count; i++) {
        if (spans[i].device != spans[first].device || spans[i].begin != spans[first].begin) {
            first = i;
            continue;
        }
        const gwi_row *row = gwi_table_row(offer, spans[first].number);
        gwi_entry *entry = gwi_row_entry(row);
        if (!entry->tie)
            entry->tie = gwi_hash(0, gwi_row_key(row), row->key_bytes);
        gwi_row_entry(gwi_table_row(offer, spans[i].number))->tie = entry->tie;
    }
}

static gw_status offer_arrays(gwi_contents *contents, int rank, gwi_table *offer) {
    for (uint32_t number = 0; number < contents->keys.count; number++)
        GWI_TRY(offer_tensor(contents, number, rank, offer));
    for (uint32_t number = 0; number < contents->keys.count; number++)
        GWI_TRY(offer_slice(contents, number, offer));
    gwi_buffer spans = {0};
    const gw_status status = gwi_contents_spans(contents, &spans);
    if (status == GW_OK)
        tie_shared_memory((const gwi_span *)spans.data, spans.size / sizeof(gwi_span), offer);
    gwi_buffer_free(&spans);
    return status;
}

static gw_status offer_optimizer(const gwi_source *source, gwi_table *offer) {
    const gw_optimizer *optimizer = gwi_source_optimizer(source);
    const gwi_key key = gwi_place_key(optimizer->list->group->id, optimizer->list->group->rank);
    if (optimizer->sharded && !gwi_table_find(offer, GWI_PLACE_ROW, key.text))
        GWI_TRY(gwi_table_add(offer, GWI_PLACE_ROW, key.text, NULL, 0));
    return gwi_record_make(source, offer);
}

static gw_status offer_values(json_t *values, uint32_t kind, gwi_table *offer) {
    const char *key;
    json_t *value;
    json_object_foreach(values, key, value) {
        GWI_TRY(
            gwi_table_add(offer, kind, key, json_string_value(value), json_string_length(value)));
    }
    return GW_OK;
}

gw_status gwi_offer_make(const gw_checkpoint *checkpoint, gwi_contents *contents,
                         gwi_table *offer) {
    const int rank = checkpoint->group->rank;
    GWI_TRY(offer_arrays(contents, rank, offer));
    for (size_t i = 0; i < checkpoint->source_count; i++)
        if (gwi_source_optimizer(&checkpoint->sources[i]))
            GWI_TRY(offer_optimizer(&checkpoint->sources[i], offer));
    GWI_TRY(offer_values(checkpoint->set_values, GWI_VALUE_ROW, offer));
    GWI_TRY(offer_values(checkpoint->loaded_values, GWI_LOADED_VALUE_ROW, offer));
    for (uint32_t number = 0; number < offer->count; number++)
        gwi_table_row(offer, number)->holder = rank;
    return GW_OK;
}
