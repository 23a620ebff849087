#include "core/checkpoint/contents.h"

#include "core/checkpoint/convert.h"
#include "core/checkpoint/safetensors.h"

/* The payload of a row. It is a twentieth of the gwi_array that it stands for. */
typedef struct {
    uint32_t source;
    int32_t index, slice;
    bool summed;
    size_t checksums_at;
} listing;

static gw_status add(gwi_dict *keys, const char *prefix, const char *name, const char *state,
                     listing listed) {
    const gwi_key key = gwi_array_key(prefix, name, state);
    if (strcmp(key.text, GWI_SAFETENSORS_METADATA) == 0)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "safetensors reserves the key \"%.200s\"", key.text);
    if (gwi_dict_find(keys, 0, key.text))
        return GWI_FAIL(GW_ERROR_ARGUMENT, "the checkpoint already has a key \"%.200s\"", key.text);
    return gwi_dict_add(keys, 0, key.text, &listed, sizeof listed);
}

static gw_status list_tensor(const gwi_source *source, listing listed, gwi_dict *keys) {
    const gw_tensor *tensor = (const gw_tensor *)source->handle;
    if (tensor->layout != GW_DENSE || !gwi_tensor_is_compact(tensor))
        return GWI_FAIL(GW_ERROR_UNSUPPORTED,
                        "tensor \"%.200s\" is %s, but must be dense, with no gaps or overlaps",
                        source->prefix, gwi_tensor_text(tensor).data);
    return add(keys, source->prefix, "", "", listed);
}

/* Ranks may give a local parameter one name, though they hold no copies of it. */
static gwi_key saved_name(const gw_parameters *list, int32_t index) {
    const gwi_parameter *parameter = &list->items[index];
    return parameter->local ? gwi_key_format("%s@rank%d", parameter->name, list->group->rank)
                            : gwi_array_key("", parameter->name, "");
}

static gw_status list_weights(const gwi_source *source, listing listed, gwi_dict *keys) {
    const gw_parameters *list = (const gw_parameters *)source->handle;
    for (; listed.index < list->count; listed.index++) {
        const gwi_key name = saved_name(list, listed.index);
        GWI_TRY(gwi_json_require_utf8(name.text, "the name of a parameter"));
        GWI_TRY(add(keys, source->prefix, name.text, "", listed));
    }
    return GW_OK;
}

gwi_key gwi_source_member(const gwi_source *source, int32_t index) {
    const gw_optimizer *optimizer = gwi_source_optimizer(source);
    const bool member = gwi_optimizer_group_of(optimizer, index) >= 0;
    if (member && !source->names)
        return saved_name(optimizer->list, index);
    const char *name = json_string_value(json_array_get(source->names, (size_t)index));
    return gwi_array_key("", member && name ? name : "", "");
}

static gw_status list_state(const gwi_source *source, listing listed, gwi_dict *keys) {
    const gw_optimizer *optimizer = gwi_source_optimizer(source);
    const int name_count = (int)json_array_size(source->names);
    for (; listed.index < optimizer->list->committed; listed.index++) {
        if (source->names && listed.index >= name_count &&
            gwi_optimizer_group_of(optimizer, listed.index) >= 0)
            return GWI_FAIL(GW_ERROR_ARGUMENT,
                            "the optimizer's parameter \"%.200s\" is number %d of its list, but "
                            "names has %d entries",
                            optimizer->list->items[listed.index].name, listed.index, name_count);
        const gwi_key name = gwi_source_member(source, listed.index);
        if (!*name.text)
            continue;
        GWI_TRY(gwi_json_require_utf8(name.text, "the name of a parameter"));
        gwi_state_slice slices[GWI_MOST_SLICES];
        const int count = gwi_optimizer_slices(optimizer, listed.index, slices);
        for (listed.slice = 0; listed.slice < count; listed.slice++)
            GWI_TRY(add(keys, source->prefix, name.text, slices[listed.slice].name, listed));
    }
    return GW_OK;
}

gw_status gwi_source_list(const gwi_source *source, size_t number, gwi_dict *keys) {
    const listing first = {.source = (uint32_t)number};
    if (source->handle->kind == &gwi_tensor_kind)
        return list_tensor(source, first, keys);
    return gwi_source_optimizer(source) ? list_state(source, first, keys)
                                        : list_weights(source, first, keys);
}

gw_status gwi_contents_list(const gwi_source *sources, size_t count, gwi_contents *contents) {
    contents->sources = sources;
    for (size_t i = 0; i < count; i++)
        GWI_TRY(gwi_source_list(&sources[i], i, &contents->keys));
    return gwi_buffer_resize(&contents->block, GWI_SCRATCH_BYTES);
}

void gwi_contents_free(gwi_contents *contents) {
    gwi_dict_free(&contents->keys);
    gwi_buffer_free(&contents->block);
    gwi_buffer_free(&contents->checksums);
}

static listing *listing_of(const gwi_contents *contents, uint32_t number) {
    return (listing *)gwi_dict_row(&contents->keys, number)->payload;
}

gwi_origin gwi_contents_origin(const gwi_contents *contents, uint32_t number) {
    const listing *listed = listing_of(contents, number);
    const gwi_source *source = &contents->sources[listed->source];
    gwi_origin origin = {.source = listed->source,
                         .optimizer = gwi_source_optimizer(source),
                         .index = listed->index};
    if (source->handle->kind == &gwi_parameters_kind)
        origin.parameter = &((const gw_parameters *)source->handle)->items[origin.index];
    if (origin.optimizer) {
        gwi_state_slice slices[GWI_MOST_SLICES];
        gwi_optimizer_slices(origin.optimizer, origin.index, slices);
        origin.slice = slices[listed->slice];
        origin.parameter = &origin.optimizer->list->items[origin.index];
        origin.owners = origin.optimizer->trained[origin.index].owners;
        origin.shards = origin.slice.shards;
    } else if (origin.parameter && origin.parameter->is_scattered) {
        origin.owners = origin.parameter->sharding->owners;
        origin.shards = origin.parameter->shards;
    }
    return origin;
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

gwi_array gwi_contents_array(const gwi_contents *contents, uint32_t number) {
    const gwi_origin origin = gwi_contents_origin(contents, number);
    const gw_tensor *tensor = origin.parameter
                                  ? origin.parameter->tensor
                                  : (const gw_tensor *)contents->sources[origin.source].handle;
    gwi_array array = {.key = gwi_row_key(gwi_dict_row(&contents->keys, number)),
                       .range = all_of(tensor),
                       .data = origin.parameter ? origin.parameter->weights : tensor->data,
                       .device = tensor->device};
    if (origin.owners) {
        const gwi_interval own = gwi_shard_of(&origin.shards, origin.owners->rank);
        array.range.begin = own.begin;
        array.range.end = own.end;
        const gwi_sharded_tensor *table = origin.parameter ? origin.parameter->table : NULL;
        if (table && table->order.stripes && origin.owners->size > 1)
            array.range.interleaved_over = origin.owners->size;
    }
    if (!origin.optimizer)
        return array;
    const gwi_state_slice *slice = &origin.slice;
    const int64_t length = (int64_t)slice->shards.elements,
                  width = (int64_t)GWI_MAX(slice->row_length, 1);
    if (slice->dimensions)
        array.range.whole = (gw_tensor){.dimensions = slice->dimensions,
                                        .shape = {length / width, width},
                                        .strides = {width, 1},
                                        .elements = slice->shards.elements};
    array.range.whole.dtype = slice->dtype;
    array.data = slice->data;
    array.device = slice->device;
    return array;
}

gw_status gwi_contents_checksums(gwi_contents *contents, uint32_t number, gwi_bytes *checksums) {
    listing *listed = listing_of(contents, number);
    const gwi_array array = gwi_contents_array(contents, number);
    const gwi_range stored = gwi_array_stored(&array);
    const size_t blocks = gwi_range_blocks(&stored);
    if (!listed->summed) {
        listed->checksums_at = contents->checksums.size;
        char *digits = gwi_buffer_extend(&contents->checksums, blocks * GWI_CHECKSUM_DIGITS);
        if (!digits)
            return GW_ERROR_MEMORY;
        for (size_t index = 0; index < blocks; index++, digits += GWI_CHECKSUM_DIGITS) {
            const gwi_range block = gwi_range_block(&stored, index);
            const char *bytes;
            GWI_TRY(gwi_array_gather(&array, &block, contents->block.data, &bytes));
            gwi_copy(digits, gwi_checksum_of(bytes, gwi_range_bytes(&block)).digits,
                     GWI_CHECKSUM_DIGITS);
        }
        listed->summed = true;
    }
    *checksums =
        (gwi_bytes){contents->checksums.data + listed->checksums_at, blocks * GWI_CHECKSUM_DIGITS};
    return GW_OK;
}

static int by_place(const void *left, const void *right) {
    const gwi_span *a = left, *b = right;
    if (a->device != b->device)
        return (uintptr_t)a->device < (uintptr_t)b->device ? -1 : 1;
    if (a->begin != b->begin)
        return a->begin < b->begin ? -1 : 1;
    return (a->number > b->number) - (a->number < b->number);
}

gw_status gwi_contents_spans(const gwi_contents *contents, gwi_buffer *spans) {
    for (uint32_t number = 0; number < contents->keys.count; number++) {
        const gwi_array array = gwi_contents_array(contents, number);
        const uintptr_t begin = (uintptr_t)array.data;
        const gwi_span span = {array.device, begin, begin + gwi_range_bytes(&array.range), number};
        if (span.begin < span.end)
            GWI_TRY(gwi_buffer_add(spans, &span, sizeof span));
    }
    if (spans->size)
        qsort(spans->data, spans->size / sizeof(gwi_span), sizeof(gwi_span), by_place);
    return GW_OK;
}
