/* Reading the header of a plain file into a catalog. */
#include "core/checkpoint/plain.h"

#include <inttypes.h>

enum { SAMPLES = 16, SAMPLE_BYTES = 4096 };

typedef struct {
    gwi_dict *catalog;
    size_t file, data_bytes;
    gwi_buffer spans; /* the gwi_interval of each tensor's bytes */
} header_reader;

/* Each file of an index repeats its metadata, so the first has the say. */
static gw_status read_value(void *catalog, const char *key, gwi_bytes text) {
    return gwi_dict_find(catalog, GWI_VALUE_ROW, key) ? GW_OK
                                                      : gwi_catalog_add_value(catalog, key, text);
}

static gw_status read_span(header_reader *self, const json_t *fields, gwi_interval *span) {
    json_int_t begin, end;
    GWI_TRY(gwi_json_read(fields, "{s[II!]}", "data_offsets", &begin, &end));
    if (begin < 0 || end < begin)
        return GWI_FAIL(GW_ERROR_CORRUPT, "its offsets are impossible");
    if ((size_t)end > self->data_bytes)
        return GWI_FAIL(GW_ERROR_CORRUPT,
                        "the file is truncated: it has %zu bytes of data, not %lld",
                        self->data_bytes, (long long)end);
    *span = (gwi_interval){(size_t)begin, (size_t)end};
    return gwi_buffer_add(&self->spans, span, sizeof *span);
}

static gw_status add_tensor(const header_reader *self, const char *key, json_t *fields,
                            gwi_interval span) {
    gw_tensor whole;
    json_object_del(fields, "strides"); /* only a manifest gives that a meaning */
    GWI_TRY(gwi_safetensors_read_layout(fields, &whole));
    if (span.end - span.begin != gwi_tensor_bytes(&whole))
        return GWI_FAIL(GW_ERROR_CORRUPT, "it has %zu bytes, but its type and shape need %zu",
                        span.end - span.begin, gwi_tensor_bytes(&whole));
    const gwi_file_piece piece = {.end = whole.elements, .file = self->file, .offset = span.begin};
    GWI_TRY(gwi_dict_add(self->catalog, GWI_PIECES_ROW, key, &piece, sizeof piece));
    const gwi_catalog_entry entry = {.storing = GWI_IN_PIECES, .file = (int32_t)self->file};
    return gwi_catalog_add_tensor(self->catalog, key, &entry, &whole);
}

static gw_status read_tensor(void *user, const char *key, gwi_bytes text) {
    header_reader *self = user;
    if (strcmp(key, GWI_SAFETENSORS_METADATA) == 0)
        return text.size == 4 && memcmp(text.data, "null", 4) == 0
                   ? GW_OK
                   : gwi_json_each(text, "value", GW_MAX_NAME, read_value, self->catalog);
    if (gwi_dict_find(self->catalog, GWI_TENSOR_ROW, key) ||
        gwi_dict_find(self->catalog, GWI_FOREIGN_ROW, key))
        return GWI_FAIL(GW_ERROR_CORRUPT, "it is a duplicate");
    json_auto_t *fields = NULL;
    const char *dtype;
    gwi_interval span;
    GWI_TRY(gwi_json_parse(text, &fields));
    GWI_TRY(gwi_json_read(fields, "{ss}", "dtype", &dtype));
    GWI_TRY(read_span(self, fields, &span));
    return gwi_safetensors_dtype(dtype)
               ? add_tensor(self, key, fields, span)
               : gwi_dict_add(self->catalog, GWI_FOREIGN_ROW, key, dtype, strlen(dtype));
}

static int in_file_order(const void *left, const void *right) {
    const gwi_interval *a = left, *b = right;
    if (a->begin != b->begin)
        return a->begin < b->begin ? -1 : 1;
    return (a->end > b->end) - (a->end < b->end);
}

/* The format has each byte belong to one tensor. */
static gw_status check_spans(header_reader *self) {
    gwi_buffer *spans = &self->spans;
    GWI_TRY(gwi_buffer_add(spans, &(gwi_interval){self->data_bytes, self->data_bytes},
                           sizeof(gwi_interval)));
    qsort(spans->data, spans->size / sizeof(gwi_interval), sizeof(gwi_interval), in_file_order);
    size_t end = 0;
    GWI_EACH_ITEM (spans, gwi_interval, span) {
        if (span->begin < end)
            return GWI_FAIL(GW_ERROR_CORRUPT, "two tensors overlap at byte %zu of its data",
                            span->begin);
        if (span->begin > end)
            return GWI_FAIL(GW_ERROR_CORRUPT, "bytes %zu to %zu of its data belong to no tensor",
                            end, span->begin);
        end = span->end;
    }
    return GW_OK;
}

static gw_status read_entries(header_reader self, const gwi_buffer *header) {
    const gwi_bytes text = {header->data + sizeof(uint64_t), header->size - sizeof(uint64_t)};
    gw_status status = gwi_json_each(text, "tensor", sizeof(gwi_key) - 1, read_tensor, &self);
    if (status == GW_OK)
        status = check_spans(&self);
    gwi_buffer_free(&self.spans);
    return status;
}

static gw_status read_header_size(const gwi_file *file, size_t *header_bytes) {
    uint64_t size;
    GWI_TRY(gwi_file_read(file, 0, &size, sizeof size));
    if (size > GWI_JSON_MOST_BYTES)
        return GWI_FAIL(GW_ERROR_CORRUPT,
                        GWI_PATH " is no safetensors file: its header would have %" PRIu64
                                 " bytes, and the limit is %d",
                        GWI_PATH_OF(file), size, GWI_JSON_MOST_BYTES);
    *header_bytes = sizeof size + size;
    return *header_bytes <= file->bytes
               ? GW_OK
               : GWI_FAIL(GW_ERROR_CORRUPT, GWI_PATH " is truncated in its header",
                          GWI_PATH_OF(file));
}

/* Leaves the header in `text`. */
static gw_status read_and_sample(const gwi_file *file, size_t header_bytes, gwi_buffer *text,
                                 gwi_checksum *checksum) {
    const size_t data_bytes = file->bytes - header_bytes, step = data_bytes / SAMPLES,
                 sample = GWI_MIN(data_bytes - (SAMPLES - 1) * step, SAMPLE_BYTES);
    GWI_TRY(gwi_buffer_resize(text, header_bytes + SAMPLES * sample));
    GWI_TRY(gwi_file_read(file, 0, text->data, header_bytes));
    for (size_t i = 0; i < SAMPLES; i++)
        GWI_TRY(gwi_file_read(file, header_bytes + i * step, text->data + header_bytes + i * sample,
                              sample));
    *checksum = gwi_checksum_of(text->data, text->size);
    text->size = header_bytes;
    return GW_OK;
}

gw_status gwi_plain_fingerprint(const gwi_file *file, size_t header_bytes, gwi_checksum *checksum) {
    GWI_SCOPED(gwi_buffer_free) gwi_buffer text = {0};
    return read_and_sample(file, header_bytes, &text, checksum);
}

gw_status gwi_plain_add_file(gwi_plain *plain, const char *name, gw_status if_missing) {
    GWI_SCOPED(gwi_file_close) gwi_file file = {0};
    GWI_SCOPED(gwi_buffer_free) gwi_buffer header = {0};
    gwi_file_info info;
    memset(&info, 0, sizeof info); /* with its padding, since it gets a checksum */
    size_t header_bytes;
    GWI_TRY(gwi_file_open(plain->folder, name, if_missing, &file));
    GWI_TRY(read_header_size(&file, &header_bytes));
    GWI_TRY(read_and_sample(&file, header_bytes, &header, &info.header_checksum));
    const header_reader reader = {.catalog = plain->catalog,
                                  .file = plain->files.size / sizeof info,
                                  .data_bytes = file.bytes - header_bytes};
    GWI_TRY(gwi_json_blame(plain->folder->path, name, read_entries(reader, &header)));
    info.bytes = file.bytes;
    info.header_bytes = header_bytes;
    gwi_long_name kept = {""};
    gwi_copy(kept.text, name, strlen(name));
    GWI_TRY(gwi_buffer_add(&plain->names, &kept, sizeof kept));
    return gwi_buffer_add(&plain->files, &info, sizeof info);
}
