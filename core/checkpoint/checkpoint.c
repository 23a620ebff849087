#include "core/checkpoint/checkpoint.h"

static void free_texts(gwi_source *source) {
    for (int32_t i = 0; i < source->name_count; i++)
        free(source->names[i]);
    free(source->names);
    free(source->prefix);
}

static void destroy(gwi_object *object) {
    gw_checkpoint *checkpoint = (gw_checkpoint *)object;
    for (size_t i = 0; i < checkpoint->source_count; i++) {
        free_texts(&checkpoint->sources[i]);
        gwi_release(checkpoint->sources[i].handle);
    }
    gwi_block_free(&checkpoint->source_memory);
    gwi_table_free(&checkpoint->keys);
    json_decref(checkpoint->set_values);
    json_decref(checkpoint->loaded_values);
    gwi_release(checkpoint->group);
    free(checkpoint);
}

const gwi_kind gwi_checkpoint_kind = {"checkpoint", destroy};

gw_status gwi_checkpoint_create(gw_group *group, gw_checkpoint **checkpoint) {
    gw_checkpoint *made = gwi_object_create(&gwi_checkpoint_kind, sizeof *made);
    if (!made)
        return GW_ERROR_MEMORY;
    made->group = gwi_retain(group);
    made->set_values = json_object();
    made->loaded_values = json_object();
    if (!made->set_values || !made->loaded_values) {
        gwi_release(made);
        return gwi_json_made(NULL);
    }
    *checkpoint = made;
    return GW_OK;
}

static gw_status check_name(const char *name, const char *what, size_t least) {
    const size_t length = strnlen(name, GW_MAX_NAME + 1);
    if (length < least || length > GW_MAX_NAME)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "%s must have %zu to %d bytes", what, least,
                        GW_MAX_NAME);
    return gwi_json_require_utf8(name, what);
}

static gw_status require_only_optimizer(const gw_checkpoint *checkpoint, const char *prefix) {
    for (size_t i = 0; i < checkpoint->source_count; i++)
        if (gwi_source_optimizer(&checkpoint->sources[i]) &&
            strcmp(checkpoint->sources[i].prefix, prefix) == 0)
            return GWI_FAIL(GW_ERROR_ARGUMENT,
                            "the checkpoint already has an optimizer with the prefix \"%.200s\"",
                            prefix);
    return GW_OK;
}

static gw_status copy_text(const char *text, char **copy) {
    const size_t bytes = strlen(text) + 1;
    *copy = gwi_allocate(bytes, 1, "a checkpoint");
    if (!*copy)
        return GW_ERROR_MEMORY;
    memcpy(*copy, text, bytes);
    return GW_OK;
}

static gw_status add_source(gw_checkpoint *checkpoint, const char *prefix, gwi_source *source) {
    GWI_TRY(source->handle->kind == &gwi_tensor_kind ? check_name(prefix, "a key", 1)
                                                     : check_name(prefix, "a prefix", 0));
    if (gwi_source_optimizer(source))
        GWI_TRY(require_only_optimizer(checkpoint, prefix));
    GWI_TRY(gwi_block_grow(&checkpoint->source_memory, checkpoint->source_count + 1, sizeof *source,
                           checkpoint->source_count * sizeof *source, "a checkpoint"));
    checkpoint->sources = checkpoint->source_memory.data;
    GWI_TRY(copy_text(prefix, &source->prefix));
    const uint32_t keys = checkpoint->keys.count;
    const gw_status status = gwi_source_list(source, 0, &checkpoint->keys);
    if (status != GW_OK) {
        gwi_table_truncate(&checkpoint->keys, keys);
        return status;
    }
    gwi_retain(source->handle);
    checkpoint->sources[checkpoint->source_count++] = *source;
    return GW_OK;
}

gw_status gwi_checkpoint_add(gw_checkpoint *checkpoint, const char *prefix, void *handle) {
    gwi_source source = {.handle = handle};
    const gw_status status = add_source(checkpoint, prefix, &source);
    if (status != GW_OK)
        free_texts(&source);
    return status;
}

static gw_status copy_names(gwi_source *source, int32_t count, const char *const *names,
                            gwi_table *seen) {
    source->names = gwi_allocate((size_t)count, sizeof *source->names, "a checkpoint");
    if (!source->names)
        return GW_ERROR_MEMORY;
    source->name_count = count;
    for (int32_t i = 0; i < count; i++) {
        if (!names[i])
            continue;
        GWI_TRY(check_name(names[i], "an entry of names", 1));
        if (gwi_table_find(seen, 0, names[i]))
            return GWI_FAIL(GW_ERROR_ARGUMENT, "names has \"%.200s\" twice", names[i]);
        GWI_TRY(gwi_table_add(seen, 0, names[i], NULL, 0));
        GWI_TRY(copy_text(names[i], &source->names[i]));
    }
    return GW_OK;
}

gw_status gwi_checkpoint_add_named(gw_checkpoint *checkpoint, const char *prefix,
                                   gw_optimizer *optimizer, int32_t count,
                                   const char *const *names) {
    if (count > optimizer->list->count)
        return GWI_FAIL(GW_ERROR_ARGUMENT,
                        "count is %d, but the optimizer's list has %d parameters", count,
                        optimizer->list->count);
    gwi_source source = {.handle = &optimizer->object};
    gwi_table seen = {0};
    gw_status status = copy_names(&source, count, names, &seen);
    gwi_table_free(&seen);
    if (status == GW_OK)
        status = add_source(checkpoint, prefix, &source);
    if (status != GW_OK)
        free_texts(&source);
    return status;
}

gw_status gwi_checkpoint_set_value(gw_checkpoint *checkpoint, const char *key, const char *value) {
    GWI_TRY(check_name(key, "a key", 1));
    GWI_TRY(gwi_json_require_utf8(value, "the value"));
    return gwi_json_put(checkpoint->set_values, key, json_string_nocheck(value));
}

const char *gwi_checkpoint_get_value(const gw_checkpoint *checkpoint, const char *key) {
    const json_t *value = json_object_get(checkpoint->set_values, key);
    return json_string_value(value ? value : json_object_get(checkpoint->loaded_values, key));
}
