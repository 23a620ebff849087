#include "core/checkpoint/safetensors.h"

#include "core/base/nontemporal.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "safetensors files are little-endian");

static const char *const dtype_names[] = {
    [GW_FLOAT64] = "F64", [GW_FLOAT32] = "F32", [GW_FLOAT16] = "F16", [GW_BFLOAT16] = "BF16",
    [GW_INT8] = "I8",     [GW_INT16] = "I16",   [GW_INT32] = "I32",   [GW_INT64] = "I64",
    [GW_UINT8] = "U8",    [GW_UINT16] = "U16",  [GW_UINT32] = "U32",  [GW_UINT64] = "U64",
    [GW_BOOL] = "BOOL",
};

void gwi_safetensors_open_entry(gwi_buffer *text, const char *key, gw_dtype dtype, int dimensions,
                                const int64_t *shape) {
    gwi_json_write_key(text, key);
    gwi_buffer_print(text, "{\"dtype\":\"%s\",\"shape\":", dtype_names[dtype]);
    gwi_json_write_numbers(text, dimensions, shape);
}

gw_dtype gwi_safetensors_dtype(const char *name) {
    for (gw_dtype dtype = GW_FLOAT64; gwi_dtype_is_valid(dtype); dtype++)
        if (strcmp(name, dtype_names[dtype]) == 0)
            return dtype;
    return 0;
}

static bool read_numbers(const json_t *array, size_t count, int64_t *numbers) {
    if (!json_is_array(array) || json_array_size(array) != count || count > GW_MAX_DIMENSIONS)
        return false;
    for (size_t i = 0; i < count; i++) {
        if (!json_is_integer(json_array_get(array, i)))
            return false;
        numbers[i] = json_integer_value(json_array_get(array, i));
    }
    return true;
}

gw_status gwi_safetensors_read_layout(const json_t *fields, gw_tensor *whole) {
    const json_t *shape = json_object_get(fields, "shape"),
                 *strides = json_object_get(fields, "strides");
    const char *dtype;
    GWI_TRY(gwi_json_read(json_object_get(fields, "dtype"), "s", &dtype));
    const size_t dimensions = json_array_size(shape);
    int64_t extents[GW_MAX_DIMENSIONS], steps[GW_MAX_DIMENSIONS];
    if (!read_numbers(shape, dimensions, extents) ||
        (strides && !read_numbers(strides, dimensions, steps)))
        return GWI_FAIL(GW_ERROR_CORRUPT, "its shape and strides are not up to %d integers each",
                        GW_MAX_DIMENSIONS);
    if (!gwi_safetensors_dtype(dtype))
        return GWI_FAIL(GW_ERROR_CORRUPT, "its type \"%.40s\" is unknown", dtype);
    GWI_SCOPED_RELEASE gw_tensor *made = NULL;
    GWI_TRY(gwi_tensor_create_bare(gwi_safetensors_dtype(dtype), GW_DENSE, (int)dimensions, extents,
                                   strides ? steps : NULL, &made));
    *whole = *made;
    return gwi_tensor_is_compact(whole)
               ? GW_OK
               : GWI_FAIL(GW_ERROR_CORRUPT, "its strides leave gaps or overlap");
}

gw_status gwi_safetensors_open_header(gwi_buffer *header, const char *opening) {
    gwi_buffer_add(header, &(uint64_t){0}, sizeof(uint64_t));
    return gwi_buffer_text(header, opening);
}

gw_status gwi_safetensors_close_entry(gwi_buffer *header, size_t offset, size_t bytes) {
    gwi_buffer_print(header, ",\"data_offsets\":[%zu,%zu]}", offset, offset + bytes);
    return gwi_json_check_size(header, "a safetensors header");
}

gw_status gwi_safetensors_close_header(gwi_buffer *header) {
    uint64_t size;
    gwi_buffer_text(header, "}");
    /* Spaces pad the header, so that the data is aligned for those who map the file. */
    gwi_buffer_add(header, "       ", gwi_round_up(header->size, sizeof size) - header->size);
    GWI_TRY(gwi_json_check_size(header, "a safetensors header"));
    size = header->size - sizeof size;
    memcpy(header->data, &size, sizeof size);
    return GW_OK;
}

static gw_status describe(const gwi_contents *contents, const gwi_array *array, size_t offset,
                          gwi_buffer *header) {
    const gwi_range *range = &array->range;
    const bool whole = gwi_range_is_whole(range);
    const gwi_key name = whole ? gwi_array_key("", array->key, "")
                               : gwi_key_format("%s[%s%zu:%zu]", array->key,
                                                range->interleaved_over ? "interleaved " : "",
                                                range->begin, range->end);
    if (!whole && gwi_dict_find(&contents->keys, 0, name.text))
        return GWI_FAIL(GW_ERROR_ARGUMENT, "the key \"%.200s\" is also the name of a slice",
                        name.text);
    const int64_t length = (int64_t)(range->end - range->begin);
    gwi_safetensors_open_entry(header, name.text, range->whole.dtype,
                               whole ? range->whole.dimensions : 1,
                               whole ? range->whole.shape : &length);
    return gwi_safetensors_close_entry(header, offset, gwi_range_bytes(range));
}

gw_status gwi_safetensors_plan(gwi_contents *contents, gwi_data_plan *plan) {
    gwi_buffer *header = &plan->header;
    GWI_TRY(gwi_safetensors_open_header(header, GWI_HEADER_OPENING));
    GWI_EACH_ITEM (&plan->numbers, uint32_t, number) {
        gwi_bytes checksums;
        GWI_TRY(gwi_contents_checksums(contents, *number, &checksums));
        GWI_TRY(gwi_buffer_add(header, checksums.data, checksums.size));
    }
    gwi_buffer_text(header, "\"," GWI_FORMAT_FIELD "}");
    size_t offset = 0;
    GWI_EACH_ITEM (&plan->numbers, uint32_t, number) {
        const gwi_array array = gwi_contents_array(contents, *number);
        GWI_TRY(describe(contents, &array, offset, header));
        offset += gwi_range_bytes(&array.range);
    }
    GWI_TRY(gwi_safetensors_close_header(header));
    plan->info.header_bytes = header->size;
    plan->info.bytes = header->size + offset;
    plan->info.header_checksum = gwi_checksum_of(header->data, header->size);
    return GW_OK;
}

typedef struct {
    gwi_file file;
    char *buffer;    /* in which small arrays share a write */
    size_t capacity; /* a block, or all of the data */
    size_t pending;
    const char *checksum;  /* of the next block */
    gwi_buffer *unchecked; /* if set, blocks are checked later, and this gets their sizes */
    gwi_meter *meter;
} file_writer;

static gw_status flush(file_writer *self) {
    const size_t bytes = self->pending;
    self->pending = 0;
    gwi_meter_add(self->meter, bytes);
    return gwi_file_write(&self->file, self->buffer, bytes);
}

static bool is_next_block(file_writer *self, const char *copy, size_t bytes) {
    const char *expected = self->checksum;
    self->checksum += GWI_CHECKSUM_DIGITS;
    return memcmp(gwi_checksum_of(copy, bytes).digits, expected, GWI_CHECKSUM_DIGITS) == 0;
}

/* It is the copy that gets checked, so the file is sound even if the tensor changes. */
static gw_status take_block(file_writer *self, const gwi_array *array, const gwi_range *block) {
    const size_t bytes = gwi_range_bytes(block);
    if (self->pending + bytes > self->capacity)
        GWI_TRY(flush(self));
    char *copy = self->buffer + self->pending;
    const char *source;
    GWI_TRY(gwi_array_gather(array, block, copy, &source));
    self->pending += bytes;
    if (self->unchecked && source != copy && bytes >= GWI_PAGE)
        gwi_copy_nontemporal(copy, source, bytes);
    else
        gwi_copy(copy, source, bytes);
    if (self->unchecked)
        return gwi_buffer_add(self->unchecked, &(uint32_t){(uint32_t)bytes}, sizeof(uint32_t));
    if (!is_next_block(self, copy, bytes))
        return GWI_FAIL(GW_ERROR_STATE, "tensor \"%.200s\" changed while it was being saved",
                        array->key);
    return GW_OK;
}

static gw_status take_all(file_writer *self, const gwi_contents *contents,
                          const gwi_data_plan *plan) {
    self->checksum = plan->header.data + GWI_CHECKSUMS_AT;
    GWI_EACH_ITEM (&plan->numbers, uint32_t, number) {
        const gwi_array array = gwi_contents_array(contents, *number);
        const gwi_range stored = gwi_array_stored(&array);
        for (size_t index = 0; index < gwi_range_blocks(&stored); index++) {
            const gwi_range block = gwi_range_block(&stored, index);
            GWI_TRY(take_block(self, &array, &block));
        }
    }
    return GW_OK;
}

/* What is pending already, and then any `contents`. */
static gw_status write_file(file_writer *self, const gwi_folder *folder,
                            const gwi_contents *contents, const gwi_data_plan *plan) {
    GWI_TRY(gwi_file_create(folder, plan->info.name.text, &self->file));
    gw_status status = gwi_file_write(&self->file, plan->header.data, plan->header.size);
    if (status == GW_OK && contents)
        status = take_all(self, contents, plan);
    return gwi_file_finish(&self->file, status == GW_OK ? flush(self) : status);
}

gw_status gwi_safetensors_write(const gwi_folder *folder, const gwi_contents *contents,
                                const gwi_data_plan *plan, gwi_meter *meter) {
    file_writer self = {
        .buffer = contents->block.data, .capacity = GWI_BLOCK_BYTES, .meter = meter};
    return write_file(&self, folder, contents, plan);
}

gw_status gwi_safetensors_copy(const gwi_contents *contents, gwi_data_plan *plan, char *copy) {
    file_writer self = {.buffer = copy, .capacity = SIZE_MAX, .unchecked = &plan->block_sizes};
    return take_all(&self, contents, plan);
}

gw_status gwi_safetensors_write_copy(const gwi_folder *folder, const gwi_data_plan *plan,
                                     const char *copy) {
    file_writer self = {.buffer = (char *)copy, .checksum = plan->header.data + GWI_CHECKSUMS_AT};
    GWI_EACH_ITEM (&plan->block_sizes, uint32_t, bytes) {
        if (!is_next_block(&self, copy + self.pending, *bytes))
            return GWI_FAIL(GW_ERROR_STATE, "a tensor changed while it was being copied");
        self.pending += *bytes;
    }
    return write_file(&self, folder, NULL, plan);
}
