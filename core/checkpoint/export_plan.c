#include "core/checkpoint/export_plan.h"

#define DIGITS "0123456789"

/* What follows `word` and a number at the start of `text`, or null. */
static const char *after_numbered(const char *text, const char *word) {
    const size_t length = strlen(word);
    const size_t digits = strncmp(text, word, length) == 0 ? strspn(text + length, DIGITS) : 0;
    return digits ? text + length + digits : NULL;
}

/* The PyTorch wrapper's own entries: torch.values, .state, .groups and .rankN, under any prefix. */
static bool is_ours(const char *key) {
    const char *dot = strrchr(key, '.');
    if (!dot || dot - key < 5 || strncmp(dot - 5, "torch", 5) != 0 ||
        (dot - key > 5 && dot[-6] != '.'))
        return false;
    const char *rest = after_numbered(dot + 1, "rank");
    return rest ? !*rest : gwi_list_has("values,state,groups", dot + 1);
}

/* `keys` has, for each row of the catalog, the first key of a weight with that row's bytes. */
static void choose_keys(const gwi_dict *catalog, const char **keys) {
    GWI_EACH_ROW (catalog, GWI_TENSOR_ROW, row) {
        const gwi_catalog_entry *entry = gwi_row_entry(row);
        const char **key = &keys[entry->storing == GWI_AS_ALIAS ? entry->row : row->number];
        if (!*key && !entry->is_state && !is_ours(gwi_row_key(row)))
            *key = gwi_row_key(row);
    }
}

static gw_status list_tensors(const gwi_dict *catalog, gw_dtype floats, gwi_export_plan *plan) {
    GWI_SCOPED_FREE const char **keys = gwi_allocate(catalog->count, sizeof *keys, "an export");
    if (!keys)
        return GW_ERROR_MEMORY;
    choose_keys(catalog, keys);
    GWI_SCOPED(gwi_piece_walk_end) gwi_piece_walk walk = {.catalog = catalog};
    while (gwi_piece_walk_next(&walk)) {
        const gwi_catalog_entry *entry = gwi_row_entry(walk.tensor);
        const gw_dtype dtype = floats && gwi_dtype_is_float(entry->dtype) ? floats : entry->dtype;
        const gwi_exported item = {.key = keys[walk.tensor->number],
                                   .tensor = walk.tensor,
                                   .dtype = dtype,
                                   .bytes = gwi_entry_range(entry).end * gwi_dtype_size(dtype),
                                   .first_piece = plan->pieces.size / sizeof(gwi_file_piece),
                                   .piece_count = walk.pieces.size / sizeof(gwi_file_piece)};
        if (!item.key)
            continue;
        if (strcmp(item.key, GWI_SAFETENSORS_METADATA) == 0)
            return GWI_FAIL(GW_ERROR_CORRUPT, "a tensor has the reserved key \"%s\"", item.key);
        GWI_TRY(gwi_buffer_add(&plan->pieces, walk.pieces.data, walk.pieces.size));
        GWI_TRY(gwi_buffer_add(&plan->tensors, &item, sizeof item));
    }
    return walk.status;
}

/* A key without its "stages.N.", or null if it has none. */
static const char *within_stage(const char *key) {
    const char *rest = after_numbered(key, "stages.");
    return rest && *rest == '.' && strcmp(rest + 1, GWI_SAFETENSORS_METADATA) != 0 ? rest + 1
                                                                                   : NULL;
}

/*
 * All keys lose it or none, since a model may have a module "stages" of its own. A stage that is a
 * Sequential may count from 0, so its numbers need not be those in the whole model.
 */
static gw_status drop_stages(gwi_export_plan *plan) {
    GWI_SCOPED(gwi_dict_free) gwi_dict seen = {0};
    GWI_EACH_ITEM (&plan->tensors, gwi_exported, item) {
        const char *key = within_stage(item->key);
        if (!key || after_numbered(key, "") || gwi_dict_find(&seen, 0, key))
            return GW_OK;
        GWI_TRY(gwi_dict_add(&seen, 0, key, NULL, 0));
    }
    GWI_EACH_ITEM (&plan->tensors, gwi_exported, item)
        item->key = within_stage(item->key);
    return GW_OK;
}

/* A file may have no gaps, so that is what keeps every tensor aligned. */
static int wide_types_first(const void *left, const void *right) {
    const gwi_exported *a = left, *b = right;
    if (gwi_dtype_size(a->dtype) != gwi_dtype_size(b->dtype))
        return gwi_dtype_size(a->dtype) > gwi_dtype_size(b->dtype) ? -1 : 1;
    return (a->tensor->number > b->tensor->number) - (a->tensor->number < b->tensor->number);
}

/* A tensor that is over the limit has a file to itself. */
static gw_status assign_files(gwi_export_plan *plan, size_t limit) {
    size_t filled = 0;
    plan->file_count = 1;
    GWI_EACH_ITEM (&plan->tensors, gwi_exported, item) {
        if (filled && item->bytes && filled + item->bytes > limit) {
            plan->file_count++;
            filled = 0;
        }
        item->file = plan->file_count - 1;
        filled += item->bytes;
        plan->bytes += item->bytes;
    }
    return plan->file_count <= GW_MAX_RANKS
               ? GW_OK
               : GWI_FAIL(GW_ERROR_ARGUMENT, "files of %zu bytes would be %u, and the limit is %d",
                          limit, plan->file_count, GW_MAX_RANKS);
}

gw_status gwi_export_plan_make(const gw_checkpoint_reader *reader, const gw_export_options *options,
                               gwi_export_plan *plan) {
    const gwi_dict *catalog = &reader->catalog;
    GWI_TRY(gwi_reader_refuse_foreign(reader, gwi_dict_next(catalog, GWI_FOREIGN_ROW, 0)));
    GWI_TRY(list_tensors(catalog, (gw_dtype)options->dtype, plan));
    if (!plan->tensors.size)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "%s has no weights to export", reader->identity.path);
    if (reader->version)
        GWI_TRY(drop_stages(plan));
    qsort(plan->tensors.data, plan->tensors.size / sizeof(gwi_exported), sizeof(gwi_exported),
          wide_types_first);
    return assign_files(plan, (size_t)options->max_file_bytes);
}

void gwi_export_plan_free(gwi_export_plan *plan) {
    gwi_buffer_free(&plan->tensors);
    gwi_buffer_free(&plan->pieces);
}
