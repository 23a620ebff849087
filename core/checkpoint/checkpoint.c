#include "core/checkpoint/checkpoint.h"

static void destroy(gwi_object *object) {
    gw_checkpoint *checkpoint = (gw_checkpoint *)object;
    for (size_t i = 0; i < checkpoint->source_count; i++) {
        free(checkpoint->sources[i].prefix);
        json_decref(checkpoint->sources[i].names);
        gwi_release(checkpoint->sources[i].handle);
    }
    gwi_block_free(&checkpoint->source_memory);
    gwi_dict_free(&checkpoint->keys);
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
    return GWI_KEEP_IF_OK(gwi_json_made(made->set_values ? made->loaded_values : NULL), made,
                          checkpoint);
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

static gw_status add_source(gw_checkpoint *checkpoint, const char *prefix, gwi_source source) {
    GWI_TRY(source.handle->kind == &gwi_tensor_kind ? check_name(prefix, "a key", 1)
                                                    : check_name(prefix, "a prefix", 0));
    if (gwi_source_optimizer(&source))
        GWI_TRY(require_only_optimizer(checkpoint, prefix));
    GWI_TRY(gwi_block_grow(&checkpoint->source_memory, checkpoint->source_count + 1, sizeof source,
                           checkpoint->source_count * sizeof source, "a checkpoint"));
    checkpoint->sources = checkpoint->source_memory.data;
    source.prefix = gwi_allocate(strlen(prefix) + 1, 1, "a checkpoint");
    if (!source.prefix)
        return GW_ERROR_MEMORY;
    gwi_copy(source.prefix, prefix, strlen(prefix));
    const uint32_t keys = checkpoint->keys.count;
    const gw_status status = gwi_source_list(&source, 0, &checkpoint->keys);
    if (status != GW_OK) {
        gwi_dict_truncate(&checkpoint->keys, keys);
        free(source.prefix);
        return status;
    }
    gwi_retain(source.handle);
    json_incref(source.names);
    checkpoint->sources[checkpoint->source_count++] = source;
    return GW_OK;
}

gw_status gwi_checkpoint_add(gw_checkpoint *checkpoint, const char *prefix, void *handle) {
    return add_source(checkpoint, prefix, (gwi_source){.handle = handle});
}

gw_status gwi_checkpoint_add_named(gw_checkpoint *checkpoint, const char *prefix,
                                   gw_optimizer *optimizer, int32_t count,
                                   const char *const *names) {
    if (count > optimizer->list->count)
        return GWI_FAIL(GW_ERROR_ARGUMENT,
                        "count is %d, but the optimizer's list has %d parameters", count,
                        optimizer->list->count);
    json_auto_t *copies = json_array(), *seen = json_object();
    GWI_TRY(gwi_json_made(seen ? copies : NULL));
    for (int32_t i = 0; i < count; i++) {
        if (names[i]) {
            GWI_TRY(check_name(names[i], "an entry of names", 1));
            if (json_object_get(seen, names[i]))
                return GWI_FAIL(GW_ERROR_ARGUMENT, "names has \"%.200s\" twice", names[i]);
            GWI_TRY(gwi_json_put(seen, names[i], json_null()));
        }
        if (json_array_append_new(copies, json_string_nocheck(names[i] ? names[i] : "")) != 0)
            return gwi_json_made(NULL);
    }
    return add_source(checkpoint, prefix,
                      (gwi_source){.handle = &optimizer->object, .names = copies});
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
