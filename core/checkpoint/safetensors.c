#include "core/checkpoint/safetensors.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "safetensors files are little-endian");

static const char *const dtype_names[] = {
    [GW_FLOAT64] = "F64", [GW_FLOAT32] = "F32", [GW_FLOAT16] = "F16", [GW_BFLOAT16] = "BF16",
    [GW_INT8] = "I8",     [GW_INT16] = "I16",   [GW_INT32] = "I32",   [GW_INT64] = "I64",
    [GW_UINT8] = "U8",    [GW_UINT16] = "U16",  [GW_UINT32] = "U32",  [GW_UINT64] = "U64",
    [GW_BOOL] = "BOOL",
};

const char *gwi_safetensors_dtype_name(gw_dtype dtype) {
    return dtype_names[dtype];
}

gw_dtype gwi_safetensors_dtype(const char *name) {
    for (gw_dtype dtype = GW_FLOAT64; gwi_dtype_is_valid(dtype); dtype++)
        if (strcmp(name, dtype_names[dtype]) == 0)
            return dtype;
    return 0;
}

static const gwi_array *listed(const gwi_arrays *arrays, const json_t *keys, size_t index) {
    return gwi_arrays_find(arrays, json_string_value(json_array_get(keys, index)));
}

static gw_status describe_arrays(const gwi_arrays *arrays, const json_t *keys, json_t *header) {
    json_int_t offset = 0;
    for (size_t i = 0; i < json_array_size(keys); i++) {
        const gwi_array *array = listed(arrays, keys, i);
        const gwi_range *range = &array->range;
        const gwi_key name = gwi_array_stored_name(array);
        if (json_object_get(header, name.text))
            return GWI_FAIL(GW_ERROR_ARGUMENT, "the key \"%.200s\" is also the name of a slice",
                            name.text);
        const int64_t length = (int64_t)(range->end - range->begin);
        json_t *shape = gwi_range_is_whole(range)
                            ? gwi_json_numbers(range->whole.dimensions, range->whole.shape)
                            : gwi_json_numbers(1, &length);
        const json_int_t end = offset + (json_int_t)gwi_range_bytes(range);
        GWI_TRY(gwi_json_put(header, name.text,
                             json_pack("{ss so s[II]}", "dtype", dtype_names[range->whole.dtype],
                                       "shape", shape, "data_offsets", offset, end)));
        offset = end;
    }
    return GW_OK;
}

/* Spaces pad the header, so that the data is aligned for those who map the file. */
static gw_status frame(gwi_bytes text, gwi_bytes *header) {
    const uint64_t size = gwi_round_up(text.size, sizeof size);
    GWI_TRY(gwi_bytes_allocate(sizeof size + size, header));
    memset(header->data, ' ', header->size);
    memcpy(header->data, &size, sizeof size);
    gwi_copy(header->data + sizeof size, text.data, text.size);
    return GW_OK;
}

static gw_status make_header(const gwi_arrays *arrays, const json_t *keys, gwi_bytes *header) {
    json_t *object = json_object();
    gwi_bytes text = {0};
    gw_status status = describe_arrays(arrays, keys, object);
    if (status == GW_OK)
        status = gwi_json_dump(object, "a safetensors header", &text);
    if (status == GW_OK)
        status = frame(text, header);
    free(text.data);
    json_decref(object);
    return status;
}

static gw_status write_contents(gwi_file *file, gwi_bytes header, const gwi_arrays *arrays,
                                const json_t *keys, char *buffer) {
    GWI_TRY(gwi_file_write(file, header.data, header.size));
    for (size_t i = 0; i < json_array_size(keys); i++) {
        const gwi_array *array = listed(arrays, keys, i);
        const gwi_range stored = gwi_array_stored(array);
        for (size_t index = 0; index < gwi_range_blocks(&stored); index++) {
            const gwi_range block = gwi_range_block(&stored, index);
            const char *bytes;
            GWI_TRY(gwi_array_gather(array, &block, buffer, &bytes));
            GWI_TRY(gwi_file_write(file, bytes, gwi_range_bytes(&block)));
        }
    }
    return GW_OK;
}

gw_status gwi_safetensors_write(const gwi_folder *folder, const char *name,
                                const gwi_arrays *arrays, const json_t *keys, char *buffer,
                                gwi_file_facts *facts) {
    gwi_bytes header;
    gwi_file file;
    GWI_TRY(make_header(arrays, keys, &header));
    gw_status status = gwi_file_create(folder, name, &file);
    if (status == GW_OK)
        status = gwi_file_finish(&file, write_contents(&file, header, arrays, keys, buffer));
    if (status == GW_OK) {
        facts->bytes = file.bytes;
        facts->header_bytes = header.size;
        facts->header_checksum = gwi_checksum_of(header.data, header.size);
    }
    free(header.data);
    return status;
}
