#include "core/checkpoint/checkpoint.h"

#include "core/checkpoint/safetensors.h"
#include "core/optimizer/slices.h"

#include <stdio.h>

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
    json_decref(checkpoint->keys);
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
    made->keys = json_object();
    made->set_values = json_object();
    made->loaded_values = json_object();
    if (!made->keys || !made->set_values || !made->loaded_values) {
        gwi_release(made);
        return gwi_json_made(NULL);
    }
    *checkpoint = made;
    return GW_OK;
}

static gw_status require_new(const json_t *keys, const char *key) {
    if (strcmp(key, GWI_SAFETENSORS_METADATA) == 0)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "safetensors reserves the key \"%s\"", key);
    return json_object_get(keys, key)
               ? GWI_FAIL(GW_ERROR_ARGUMENT, "the checkpoint already has a key \"%.200s\"", key)
               : GW_OK;
}

static gw_status add_array(gwi_arrays *arrays, const char *prefix, const char *name,
                           const char *state, gwi_array array) {
    gwi_key key;
    snprintf(key.text, sizeof key.text, "%s%s%s%s", prefix, name, *state ? ":" : "", state);
    GWI_TRY(gwi_json_require_utf8(name, "the name of a parameter"));
    GWI_TRY(require_new(arrays->by_key, key.text));
    GWI_TRY(gwi_block_grow(&arrays->memory, arrays->count + 1, sizeof array,
                           arrays->count * sizeof array, "a checkpoint's tensors"));
    arrays->items = arrays->memory.data;
    GWI_TRY(gwi_json_put(arrays->by_key, key.text, json_integer((json_int_t)arrays->count)));
    array.key = json_object_iter_key(json_object_iter_at(arrays->by_key, key.text));
    arrays->items[arrays->count++] = array;
    return GW_OK;
}

static gwi_range all_of(const gw_tensor *tensor) {
    gwi_range range = {.whole = {.dtype = tensor->dtype,
                                 .dimensions = tensor->dimensions,
                                 .read_only = tensor->read_only,
                                 .elements = tensor->elements},
                       .end = tensor->elements};
    memcpy(range.whole.shape, tensor->shape, sizeof tensor->shape);
    for (int i = 0; i < tensor->dimensions; i++)
        range.whole.strides[i] = tensor->shape[i] > 1 ? tensor->strides[i] : 1;
    return range;
}

static gw_status list_tensor(gwi_arrays *arrays, const char *key, const gw_tensor *tensor) {
    if (tensor->layout != GW_DENSE || !gwi_tensor_is_compact(tensor))
        return GWI_FAIL(GW_ERROR_UNSUPPORTED,
                        "tensor \"%.200s\" is %s, but must be dense, with no gaps or overlaps", key,
                        gwi_tensor_text(tensor).data);
    return add_array(arrays, key, "", "",
                     (gwi_array){.range = all_of(tensor),
                                 .data = tensor->data,
                                 .device = tensor->device,
                                 .may_differ = true});
}

static gwi_array weights_of(const gwi_parameter *parameter) {
    return (gwi_array){.range = all_of(parameter->tensor),
                       .data = parameter->weights,
                       .device = parameter->tensor->device,
                       .tied = parameter->holders != NULL};
}

static gw_status list_weights(gwi_arrays *arrays, const char *prefix, const gw_parameters *list) {
    for (int i = 0; i < list->count; i++)
        GWI_TRY(add_array(arrays, prefix, list->items[i].name, "", weights_of(&list->items[i])));
    return GW_OK;
}

static gwi_array state_of(const gwi_parameter *parameter, const gwi_state_slice *slice) {
    gwi_array array = weights_of(parameter);
    if (slice->per_row)
        array.range.whole = (gw_tensor){.dimensions = 1,
                                        .shape = {(int64_t)slice->length},
                                        .strides = {1},
                                        .elements = slice->length};
    array.range.whole.dtype = slice->dtype;
    array.range.begin = slice->begin;
    array.range.end = slice->end;
    array.data = slice->data;
    array.device = slice->device;
    return array;
}

const char *gwi_source_member(const gwi_source *source, int32_t index) {
    const gw_optimizer *optimizer = gwi_source_optimizer(source);
    if (gwi_optimizer_group_of(optimizer, index) < 0)
        return NULL;
    if (!source->names)
        return optimizer->list->items[index].name;
    return index < source->name_count ? source->names[index] : NULL;
}

static gw_status list_state(gwi_arrays *arrays, const gwi_source *source) {
    const gw_optimizer *optimizer = gwi_source_optimizer(source);
    for (int index = 0; index < optimizer->list->committed; index++) {
        const gwi_parameter *parameter = &optimizer->list->items[index];
        if (source->names && index >= source->name_count &&
            gwi_optimizer_group_of(optimizer, index) >= 0)
            return GWI_FAIL(GW_ERROR_ARGUMENT,
                            "the optimizer's parameter \"%.200s\" is number %d of its list, but "
                            "`names` has %d entries",
                            parameter->name, index, source->name_count);
        gwi_state_slice slices[GWI_MOST_SLICES];
        const char *name = gwi_source_member(source, index);
        const int count = name ? gwi_optimizer_slices(optimizer, index, slices) : 0;
        for (int i = 0; i < count; i++)
            GWI_TRY(add_array(arrays, source->prefix, name, slices[i].name,
                              state_of(parameter, &slices[i])));
    }
    return GW_OK;
}

gw_status gwi_arrays_list(const gwi_source *sources, size_t count, gwi_arrays *arrays) {
    GWI_TRY(gwi_json_made(arrays->by_key = json_object()));
    for (size_t i = 0; i < count; i++) {
        const char *prefix = sources[i].prefix;
        const void *handle = sources[i].handle;
        if (sources[i].handle->kind == &gwi_tensor_kind)
            GWI_TRY(list_tensor(arrays, prefix, handle));
        else if (sources[i].handle->kind == &gwi_parameters_kind)
            GWI_TRY(list_weights(arrays, prefix, handle));
        else
            GWI_TRY(list_state(arrays, &sources[i]));
    }
    return GW_OK;
}

const gwi_array *gwi_arrays_find(const gwi_arrays *arrays, const char *key) {
    return &arrays->items[json_integer_value(json_object_get(arrays->by_key, key))];
}

void gwi_arrays_free(gwi_arrays *arrays) {
    gwi_block_free(&arrays->memory);
    json_decref(arrays->by_key);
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

/* Takes all of a source's keys, or none. */
static gw_status take_keys(gw_checkpoint *checkpoint, const gwi_source *source,
                           gwi_arrays *arrays) {
    GWI_TRY(gwi_arrays_list(source, 1, arrays));
    for (size_t i = 0; i < arrays->count; i++)
        GWI_TRY(require_new(checkpoint->keys, arrays->items[i].key));
    if (json_object_update(checkpoint->keys, arrays->by_key) == 0)
        return GW_OK;
    for (size_t i = 0; i < arrays->count; i++)
        json_object_del(checkpoint->keys, arrays->items[i].key);
    return gwi_json_made(NULL);
}

static gw_status copy_text(const char *text, char **copy) {
    gwi_bytes made;
    GWI_TRY(gwi_bytes_allocate(strlen(text), &made));
    *copy = memcpy(made.data, text, made.size);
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
    gwi_arrays arrays = {0};
    const gw_status status = take_keys(checkpoint, source, &arrays);
    gwi_arrays_free(&arrays);
    GWI_TRY(status);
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
                            json_t *seen) {
    GWI_TRY(gwi_json_made(seen));
    source->names = gwi_allocate((size_t)count, sizeof *source->names, "a checkpoint");
    if (!source->names)
        return GW_ERROR_MEMORY;
    source->name_count = count;
    for (int32_t i = 0; i < count; i++) {
        if (!names[i])
            continue;
        GWI_TRY(check_name(names[i], "an entry of names", 1));
        if (json_object_get(seen, names[i]))
            return GWI_FAIL(GW_ERROR_ARGUMENT, "names has \"%.200s\" twice", names[i]);
        GWI_TRY(gwi_json_put(seen, names[i], json_null()));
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
    json_t *seen = json_object();
    gw_status status = copy_names(&source, count, names, seen);
    json_decref(seen);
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
