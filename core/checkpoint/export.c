/* All files are written under other names, and then renamed, with the index last. */
#include "core/checkpoint/export.h"

#include "core/checkpoint/convert.h"
#include "core/checkpoint/export_plan.h"
#include "core/checkpoint/plain.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#define STEM    "model"
#define PARTIAL ".partial"

enum { WINDOW_BYTES = 32 << 20, WIDE_WINDOW_BYTES = 128 << 20 };

typedef struct {
    const gw_checkpoint_reader *reader;
    gwi_export_plan plan;
    gwi_folder folder;
    gwi_block scratch, window;
    gwi_buffer text;
    gwi_meter meter;
    uint32_t created, renamed; /* files so far, of which the index is the last */
} exporting;

static gwi_long_name name_of(const exporting *self, uint32_t file, const char *suffix) {
    const uint32_t count = self->plan.file_count;
    gwi_long_name name;
    if (count > 1 && file < count)
        snprintf(name.text, sizeof name.text, STEM "-%05u-of-%05u" GWI_PLAIN_SUFFIX "%s", file + 1,
                 count, suffix);
    else
        snprintf(name.text, sizeof name.text, STEM GWI_PLAIN_SUFFIX "%s%s",
                 file ? GWI_INDEX_SUFFIX : "", suffix);
    return name;
}

static gw_status refuse_if_exported(void *folder, const char *name) {
    static const char *const patterns[] = {
        STEM GWI_PLAIN_SUFFIX, STEM GWI_PLAIN_SUFFIX GWI_INDEX_SUFFIX,
        STEM "-[0-9]*-of-[0-9]*" GWI_PLAIN_SUFFIX, STEM "*" GWI_PLAIN_SUFFIX "*" PARTIAL};
    for (size_t i = 0; i < sizeof patterns / sizeof *patterns; i++)
        if (fnmatch(patterns[i], name, 0) == 0)
            return GWI_FAIL(GW_ERROR_ARGUMENT,
                            GWI_PATH
                            " exists already: remove the earlier export, or choose another folder",
                            ((const gwi_folder *)folder)->path, name);
    return GW_OK;
}

/*
 * A window takes a block or two from each owner of a table, and all blocks of a tensor whose first
 * dimension is not its outermost. Fewer windows then read less.
 */
static size_t window_bytes(const gwi_range *stored) {
    const gw_tensor *whole = &stored->whole;
    const bool is_spread =
        stored->interleaved_over > WINDOW_BYTES / GWI_BLOCK_BYTES / 2 ||
        (whole->dimensions && (size_t)whole->strides[0] != gwi_tensor_row_width(whole));
    return is_spread ? WIDE_WINDOW_BYTES : WINDOW_BYTES;
}

static gw_status write_tensor(exporting *self, const gwi_exported *item, gwi_file *file) {
    const gwi_stored stored = {self->reader, gwi_row_entry(item->tensor),
                               (const gwi_file_piece *)self->plan.pieces.data + item->first_piece,
                               item->piece_count, NULL};
    const gwi_range all = gwi_entry_range(stored.entry);
    const size_t bytes = GWI_MIN(window_bytes(&all), item->bytes);
    GWI_TRY(gwi_block_reserve(&self->window, bytes, 1, "an export"));
    gwi_array window = {gwi_row_key(item->tensor), gwi_range_row_major(&all), self->window.data,
                        NULL};
    gwi_range *range = &window.range;
    range->whole.dtype = item->dtype;
    range->interleaved_over = 0;
    for (; range->begin < all.end; range->begin = range->end) {
        range->end = GWI_MIN(all.end, range->begin + bytes / gwi_dtype_size(item->dtype));
        GWI_TRY(gwi_reader_excuse(self->reader,
                                  gwi_stored_read(&stored, &window, self->scratch.data, true)));
        GWI_TRY(gwi_file_write(file, window.data, gwi_range_bytes(range)));
        gwi_meter_add(&self->meter, gwi_range_bytes(range));
    }
    return GW_OK;
}

/* The next file: `text`, and then any tensors that it has. */
static gw_status write_file(exporting *self) {
    const uint32_t number = self->created;
    const gwi_long_name name = name_of(self, number, PARTIAL);
    gwi_file file;
    GWI_TRY(gwi_file_create(&self->folder, name.text, &file));
    self->created++;
    gw_status status = gwi_file_write(&file, self->text.data, self->text.size);
    GWI_EACH_ITEM (&self->plan.tensors, gwi_exported, item)
        if (status == GW_OK && item->file == number)
            status = write_tensor(self, item, &file);
    return gwi_file_finish(&file, status);
}

static gw_status make_header(exporting *self, uint32_t file) {
    gwi_buffer *header = &self->text;
    size_t offset = header->size = 0;
    GWI_TRY(gwi_safetensors_open_header(header, "{\"" GWI_SAFETENSORS_METADATA
                                                "\":{" GWI_FORMAT_FIELD "}"));
    GWI_EACH_ITEM (&self->plan.tensors, gwi_exported, item) {
        if (item->file != file)
            continue;
        const gwi_catalog_entry *entry = gwi_row_entry(item->tensor);
        gwi_safetensors_open_entry(header, item->key, item->dtype, entry->dimensions, entry->shape);
        GWI_TRY(gwi_safetensors_close_entry(header, offset, item->bytes));
        offset += item->bytes;
    }
    return gwi_safetensors_close_header(header);
}

static gw_status make_index(exporting *self) {
    gwi_buffer *text = &self->text;
    text->size = 0;
    gwi_buffer_print(text, "{\"metadata\":{\"total_size\":%zu},\"weight_map\":{", self->plan.bytes);
    GWI_EACH_ITEM (&self->plan.tensors, gwi_exported, item) {
        gwi_json_write_key(text, item->key);
        gwi_json_write(text, json_string_nocheck(name_of(self, item->file, "").text));
    }
    gwi_buffer_text(text, "}}\n");
    return gwi_json_check_size(text, "the index");
}

/* The folder is synced before the last too, so that no power cut leaves an index without its files.
 */
static gw_status rename_files(exporting *self) {
    const gwi_folder *folder = &self->folder;
    for (; self->renamed < self->created; self->renamed++) {
        const gwi_long_name from = name_of(self, self->renamed, PARTIAL),
                            to = name_of(self, self->renamed, "");
        if (self->renamed == self->plan.file_count)
            GWI_TRY(gwi_folder_sync(folder));
        if (renameat(folder->descriptor, from.text, folder->descriptor, to.text) != 0)
            return GWI_FAIL_ERRNO("cannot rename " GWI_PATH, folder->path, from.text);
    }
    return gwi_folder_sync(folder);
}

static void remove_files(exporting *self) {
    for (uint32_t file = self->created; file--;)
        (void)unlinkat(self->folder.descriptor,
                       name_of(self, file, file < self->renamed ? "" : PARTIAL).text, 0);
}

static gw_status check_options(const gw_export_options *options) {
    if (options->max_file_bytes < 1)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "max_file_bytes is %" PRId64 ", but must be positive",
                        options->max_file_bytes);
    const gw_dtype dtype = (gw_dtype)options->dtype;
    if (dtype != options->dtype || (dtype && !gwi_dtype_is_valid(dtype)))
        return GWI_FAIL(GW_ERROR_ARGUMENT, "dtype %" PRId64 " does not exist", options->dtype);
    return !dtype || gwi_dtype_is_float(dtype)
               ? GW_OK
               : GWI_FAIL(GW_ERROR_ARGUMENT, "dtype is %s, but must be a floating type",
                          gwi_dtype_name(dtype));
}

static gw_status export_to(exporting *self, const char *path, const gw_export_options *options) {
    GWI_TRY(check_options(options));
    GWI_TRY(gwi_export_plan_make(self->reader, options, &self->plan));
    GWI_TRY(gwi_block_allocate(&self->scratch, GWI_SCRATCH_BYTES, "an export"));
    GWI_TRY(gwi_folder_make(path, &self->folder));
    GWI_TRY(gwi_folder_list(&self->folder, refuse_if_exported, &self->folder));
    self->meter = gwi_meter_start("exporting to", path, self->plan.bytes);
    while (self->created < self->plan.file_count) {
        GWI_TRY(make_header(self, self->created));
        GWI_TRY(write_file(self));
    }
    if (self->plan.file_count > 1) {
        GWI_TRY(make_index(self));
        GWI_TRY(write_file(self));
    }
    return rename_files(self);
}

gw_status gwi_reader_export(gw_checkpoint_reader *reader, const char *path,
                            const gw_export_options *options) {
    exporting self = {.reader = reader};
    const gw_status status = export_to(&self, path, options);
    if (status != GW_OK)
        remove_files(&self);
    gwi_folder_close(&self.folder);
    gwi_export_plan_free(&self.plan);
    gwi_block_free(&self.scratch);
    gwi_block_free(&self.window);
    gwi_buffer_free(&self.text);
    return status;
}
