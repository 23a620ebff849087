#include "core/checkpoint/json.h"
#include "core/checkpoint/manifest.h"
#include "core/checkpoint/plan.h"

#include <inttypes.h>

typedef struct {
    const gwi_dict *plan;
    gwi_buffer *text;
    int32_t *file_of; /* each rank's index in "files" */
    /* By row: for shards their index, for an optimizer its first member, for a member the next. */
    uint32_t *links;
} manifest_writer;

static gw_status check_size(const manifest_writer *self) {
    return gwi_json_check_size(self->text, "the manifest");
}

static void write_files(const manifest_writer *self, const gwi_file_info *files, int ranks) {
    for (int rank = 0, count = 0; rank < ranks; rank++) {
        const gwi_file_info *file = &files[rank];
        self->file_of[rank] = file->bytes ? count++ : GWI_NO_FILE;
        if (!file->bytes)
            continue;
        gwi_json_write_comma(self->text);
        gwi_buffer_print(self->text,
                         "{\"name\":\"%s\",\"bytes\":%" PRIu64 ",\"header_bytes\":%" PRIu64
                         ",\"header_checksum\":\"%s\"}",
                         file->name.text, file->bytes, file->header_bytes,
                         file->header_checksum.digits);
    }
}

static void write_shards(const manifest_writer *self) {
    uint32_t count = 0;
    GWI_EACH_ROW (self->plan, GWI_SHARDS_ROW, row) {
        self->links[row->number] = count++;
        gwi_json_write_comma(self->text);
        gwi_buffer_text(self->text, "[");
        for (size_t i = 0; i < row->bytes / sizeof(int32_t); i++) {
            const int32_t writer = ((const int32_t *)row->payload)[i];
            gwi_buffer_print(self->text, "%s%d", i ? "," : "",
                             writer == GWI_NO_FILE ? writer : self->file_of[writer]);
        }
        gwi_buffer_text(self->text, "]");
    }
}

static gw_status write_tensor(const manifest_writer *self, const gwi_row *row) {
    const gwi_catalog_entry *entry = gwi_row_entry(row);
    gwi_buffer *text = self->text;
    gwi_safetensors_open_entry(text, gwi_row_key(row), entry->dtype, entry->dimensions,
                               entry->shape);
    if (entry->strided) {
        gwi_json_write_key(text, "strides");
        gwi_json_write_numbers(text, entry->dimensions, entry->shape + entry->dimensions);
    }
    if (entry->storing == GWI_IN_ONE_FILE) {
        gwi_buffer_print(text, ",\"file\":%d", self->file_of[entry->file]);
    } else if (entry->storing == GWI_IN_SLICES) {
        gwi_buffer_print(text, ",\"slices\":[%u,%d,%zu]", self->links[entry->row], entry->first,
                         entry->granule);
        gwi_buffer_text(text, entry->interleaved ? ",\"interleaved\":true" : "");
    } else {
        gwi_json_write_key(text, "same_as");
        gwi_json_write(text,
                       json_string_nocheck(gwi_row_key(gwi_dict_row(self->plan, entry->row))));
    }
    gwi_buffer_text(text, "}");
    return check_size(self);
}

/* A member's row comes after its optimizer's, so 0 can end the chain. */
static void link_members(const manifest_writer *self) {
    for (uint32_t number = self->plan->count; number-- > 0;) {
        const gwi_row *row = gwi_dict_row(self->plan, number);
        if (row->kind != GWI_MEMBER_ROW)
            continue;
        const char *name;
        uint32_t *first = &self->links[gwi_member_optimizer(self->plan, row, &name)->number];
        self->links[number] = *first;
        *first = number;
    }
}

static gw_status write_optimizers(const manifest_writer *self) {
    link_members(self);
    GWI_EACH_ROW (self->plan, GWI_OPTIMIZER_ROW, row) {
        gwi_json_write_key(self->text, gwi_row_key(row));
        gwi_buffer_add(self->text, row->payload, row->bytes - strlen("}"));
        gwi_buffer_text(self->text, ",\"parameters\":{");
        for (uint32_t next = self->links[row->number]; next; next = self->links[next]) {
            const gwi_row *member = gwi_dict_row(self->plan, next);
            const char *name;
            gwi_member_optimizer(self->plan, member, &name);
            gwi_json_write_key(self->text, name);
            gwi_buffer_add(self->text, member->payload, member->bytes);
        }
        gwi_buffer_text(self->text, "}}");
        GWI_TRY(check_size(self));
    }
    return GW_OK;
}

static gw_status write_values(const manifest_writer *self, uint32_t kind) {
    GWI_EACH_ROW (self->plan, kind, row) {
        if (kind != GWI_VALUE_ROW && gwi_dict_find(self->plan, GWI_VALUE_ROW, gwi_row_key(row)))
            continue;
        gwi_json_write_key(self->text, gwi_row_key(row));
        gwi_json_write(self->text, json_stringn_nocheck(row->payload, row->bytes));
        const gw_status status = check_size(self);
        if (status != GW_OK)
            return GWI_FAIL(status, "with value \"%.200s\", %s", gwi_row_key(row),
                            gwi_error_message());
    }
    return GW_OK;
}

gw_status gwi_manifest_write(const gwi_dict *plan, const gwi_file_info *files, int ranks,
                             gwi_buffer *text) {
    GWI_SCOPED_FREE int32_t *file_of = gwi_allocate((size_t)ranks, sizeof *file_of, "a manifest");
    GWI_SCOPED_FREE uint32_t *links = gwi_allocate(plan->count, sizeof *links, "a manifest");
    if (!file_of || !links)
        return GW_ERROR_MEMORY;
    const manifest_writer *self = &(manifest_writer){plan, text, file_of, links};
    gwi_buffer_print(text, "%s%0*d\",\"format\":\"%s\",\"version\":%d,\"files\":[",
                     GWI_MANIFEST_OPENING, GWI_CHECKSUM_DIGITS, 0, GWI_FORMAT_NAME,
                     GWI_FORMAT_VERSION);
    write_files(self, files, ranks);
    gwi_buffer_text(text, "],\"shards\":[");
    write_shards(self);
    gwi_buffer_text(text, "],\"tensors\":{");
    GWI_EACH_ROW (self->plan, GWI_TENSOR_ROW, row) {
        if (gwi_row_entry(row)->storing != GWI_NOT_STORED)
            GWI_TRY(write_tensor(self, row));
    }
    gwi_buffer_text(text, "},\"optimizers\":{");
    GWI_TRY(write_optimizers(self));
    gwi_buffer_text(text, "},\"values\":{");
    GWI_TRY(write_values(self, GWI_VALUE_ROW));
    GWI_TRY(write_values(self, GWI_LOADED_VALUE_ROW));
    gwi_buffer_text(text, "}}");
    GWI_TRY(check_size(self));
    gwi_copy(text->data + GWI_MANIFEST_CHECKSUM_AT, gwi_manifest_checksum(text).digits,
             GWI_CHECKSUM_DIGITS);
    return GW_OK;
}
