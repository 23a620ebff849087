/* Rank 0 reads the manifest for all, so they open the same one even while another job saves. */
#include "core/checkpoint/reader.h"

#include "core/checkpoint/background.h"
#include "core/checkpoint/convert.h"
#include "core/checkpoint/manifest.h"
#include "core/checkpoint/plain.h"
#include "core/checkpoint/transfer.h"

#include <stdio.h>

static void destroy(gwi_object *object) {
    gw_checkpoint_reader *self = (gw_checkpoint_reader *)object;
    gwi_data_files_close(self);
    gwi_folder_close(&self->folder);
    gwi_dict_free(&self->catalog);
    gwi_buffer_free(&self->tensor_rows);
    gwi_buffer_free(&self->value_rows);
    gwi_buffer_free(&self->plain_names);
    gwi_buffer_free(&self->path);
    free(self);
}

const gwi_kind gwi_reader_kind = {"checkpoint reader", destroy};

static bool same_checksum(gwi_checksum a, gwi_checksum b) {
    return memcmp(a.digits, b.digits, GWI_CHECKSUM_DIGITS) == 0;
}

static gw_status refuse_other(const gwi_identity *own, int rank, const gwi_identity *first) {
    return GWI_FAIL(GW_ERROR_MISMATCH,
                    "all ranks must load one checkpoint, but rank %d's folder %s does not hold the "
                    "one in rank 0's %s",
                    rank, own->path, first->path);
}

/* What rank 0 found. */
typedef struct {
    gwi_identity identity;
    gwi_long_name source;
    int version;
    size_t file_count;
} finding;

typedef struct {
    gw_group *group;
    const char *path;
    gwi_long_name named; /* the plain file or index that `path` ends in, if any */
    double *deadline;
    gw_checkpoint_reader *reader;
    gwi_manifest manifest; /* on rank 0 */
    gwi_buffer shared;     /* rank 0's list of files, the names of plain ones, and its finding */
    finding first;
} opening;

static gw_status share(opening *self, const gwi_buffer *files, gwi_bytes names, finding found) {
    found.file_count = files->size / sizeof(gwi_file_info);
    memcpy(found.identity.path, self->reader->identity.path, sizeof found.identity.path);
    self->shared.size = 0;
    gwi_buffer_add(&self->shared, files->data, files->size);
    gwi_buffer_add(&self->shared, names.data, names.size);
    return gwi_buffer_add(&self->shared, &found, sizeof found);
}

static gw_status open_manifest(opening *self) {
    gwi_manifest *manifest = &self->manifest;
    gwi_manifest_close(manifest);
    GWI_TRY(gwi_manifest_open(&self->reader->folder, manifest));
    return share(self, &manifest->files, (gwi_bytes){0},
                 (finding){.identity.checksum = manifest->checksum,
                           .source = {GWI_MANIFEST_NAME},
                           .version = manifest->version});
}

/* Their headers are both the list of files and the catalog. */
static gw_status open_plain(opening *self, const gwi_long_name *source) {
    gw_checkpoint_reader *reader = self->reader;
    GWI_SCOPED(gwi_plain_free)
    gwi_plain plain = {.folder = &reader->folder, .catalog = &reader->catalog};
    GWI_TRY(gwi_plain_read(&plain, source->text, self->named.text[0]));
    return share(self, &plain.files, gwi_buffer_bytes(&plain.names),
                 (finding){.identity.checksum = gwi_checksum_of(plain.files.data, plain.files.size),
                           .source = *source});
}

static gw_status open_source(opening *self) {
    gw_checkpoint_reader *reader = self->reader;
    if (!reader)
        return GW_ERROR_MEMORY;
    gwi_data_files_close(reader);
    gwi_folder_close(&reader->folder);
    gwi_dict_free(&reader->catalog);
    snprintf(reader->identity.path, sizeof reader->identity.path, "%s", self->path);
    GWI_TRY(gwi_plain_split_path(self->path, &reader->path, &self->named));
    GWI_TRY(gwi_folder_open(reader->path.data, &reader->folder));
    if (self->group->rank != 0)
        return GW_OK;
    if (*self->deadline == 0)
        *self->deadline = gwi_now() + self->group->context->timeout;
    else if (gwi_now() > *self->deadline)
        return GWI_FAIL(GW_ERROR_TIMEOUT,
                        "for %g s, saves replaced the checkpoint in %.400s faster than it opened",
                        self->group->context->timeout, self->path);
    gwi_long_name source = self->named;
    if (!source.text[0])
        GWI_TRY(gwi_plain_find(&reader->folder, &source));
    return source.text[0] ? open_plain(self, &source) : open_manifest(self);
}

/* Their names say nothing, so each rank compares what it finds with what rank 0 did. */
static gw_status check_plain_files(const opening *self) {
    const gw_checkpoint_reader *reader = self->reader;
    const int rank = self->group->rank;
    const gw_status status = gwi_data_files_check(reader);
    return status == GW_ERROR_CORRUPT && rank
               ? refuse_other(&reader->identity, rank, &self->first.identity)
               : status;
}

/*
 * The files' names are unique to their save, so a rank that finds them has the right folder. If it
 * does not, and the manifest is still the same, they are really lost: a read will say so.
 */
static gw_status hold_files(opening *self) {
    gw_checkpoint_reader *reader = self->reader;
    finding *first = &self->first;
    const size_t bytes = self->shared.size - sizeof *first;
    memcpy(first, self->shared.data + bytes, sizeof *first);
    reader->identity.checksum = first->identity.checksum;
    reader->source = first->source;
    reader->version = first->version;
    if (self->named.text[0] && strcmp(self->named.text, first->source.text) != 0)
        return refuse_other(&reader->identity, self->group->rank, &first->identity);
    const size_t names_at = first->file_count * sizeof(gwi_file_info);
    reader->plain_names.size = 0;
    if (!reader->version)
        GWI_TRY(
            gwi_buffer_add(&reader->plain_names, self->shared.data + names_at, bytes - names_at));
    bool found;
    GWI_TRY(gwi_data_files_open(reader, (const gwi_file_info *)self->shared.data, first->file_count,
                                &found));
    if (!reader->version)
        return check_plain_files(self);
    return found || same_checksum(gwi_manifest_peek(&reader->folder), first->identity.checksum)
               ? GW_OK
               : refuse_other(&reader->identity, self->group->rank, &first->identity);
}

/* A rank that sees another checkpoint is in another folder, unless rank 0's has changed too. */
static gw_status open_files(opening *self) {
    for (;;) {
        const gwi_checksum before = self->first.identity.checksum;
        GWI_TRY(gwi_transfer_from_root(self->group, GWI_LOAD, open_source(self), &self->shared));
        const gw_status status = gwi_group_agree(self->group, GWI_LOAD, hold_files(self));
        if (status != GW_ERROR_MISMATCH || same_checksum(before, self->first.identity.checksum))
            return status;
    }
}

static gw_status list_rows(const gwi_dict *catalog, uint32_t kind, gwi_buffer *numbers,
                           int32_t *count) {
    GWI_EACH_ROW (catalog, kind, row) {
        GWI_TRY(gwi_buffer_add(numbers, &row->number, sizeof row->number));
        ++*count;
    }
    return GW_OK;
}

static gw_status index_catalog(gw_checkpoint_reader *reader, int rank) {
    gwi_dict *catalog = &reader->catalog;
    if (rank != 0)
        GWI_TRY(gwi_dict_index(catalog));
    GWI_TRY(list_rows(catalog, GWI_TENSOR_ROW, &reader->tensor_rows, &reader->tensor_count));
    return list_rows(catalog, GWI_VALUE_ROW, &reader->value_rows, &reader->value_count);
}

static gw_status open_reader(opening *self) {
    gw_group *group = self->group;
    GWI_TRY(gwi_background_agree(group, GWI_LOAD));
    GWI_TRY(open_files(self));
    gwi_dict *catalog = &self->reader->catalog;
    const gw_status status =
        group->rank || !self->reader->version ? GW_OK : gwi_manifest_read(&self->manifest, catalog);
    GWI_TRY(gwi_transfer_from_root(group, GWI_LOAD, status, &catalog->rows));
    return gwi_group_agree(group, GWI_LOAD, index_catalog(self->reader, group->rank));
}

gw_status gwi_reader_create(gw_group *group, const char *path, double *deadline,
                            gw_checkpoint_reader **reader) {
    opening self = {.group = group, .path = path, .deadline = deadline};
    self.reader = gwi_object_create(&gwi_reader_kind, sizeof *self.reader);
    const gw_status status = open_reader(&self);
    gwi_manifest_close(&self.manifest);
    gwi_buffer_free(&self.shared);
    return GWI_KEEP_IF_OK(status, self.reader, reader);
}

gw_checkpoint_reader_info gwi_reader_info(const gw_checkpoint_reader *reader) {
    return (gw_checkpoint_reader_info){.version = reader->version,
                                       .files = (int64_t)reader->file_count,
                                       .bytes = (int64_t)gwi_data_files_bytes(reader),
                                       .values = reader->value_count};
}

gw_saved_tensor gwi_reader_describe(const gw_checkpoint_reader *reader, int32_t index) {
    const gwi_row *row =
        gwi_dict_row(&reader->catalog, ((const uint32_t *)reader->tensor_rows.data)[index]);
    const gwi_catalog_entry *entry = gwi_row_entry(row);
    return (gw_saved_tensor){.key = gwi_row_key(row),
                             .dtype = entry->dtype,
                             .dimensions = entry->dimensions,
                             .shape = entry->shape,
                             .is_state = entry->is_state};
}

const char *gwi_reader_get_value(const gw_checkpoint_reader *reader, const char *key) {
    const gwi_row *row = gwi_dict_find(&reader->catalog, GWI_VALUE_ROW, key);
    return row ? row->payload : NULL;
}

gw_status gwi_reader_value_key(const gw_checkpoint_reader *reader, int32_t index,
                               const char **key) {
    if (index < 0 || index >= reader->value_count)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "index is %d, but the checkpoint has %d values", index,
                        reader->value_count);
    const uint32_t number = ((const uint32_t *)reader->value_rows.data)[index];
    *key = gwi_row_key(gwi_dict_row(&reader->catalog, number));
    return GW_OK;
}

static gw_status verify(const gw_checkpoint_reader *reader) {
    GWI_TRY(gwi_data_files_check(reader));
    GWI_SCOPED(gwi_block_free) gwi_block scratch = {0};
    GWI_TRY(gwi_block_allocate(&scratch, GWI_SCRATCH_BYTES, "verifying a checkpoint"));
    gwi_meter meter =
        gwi_meter_start("verifying", reader->identity.path, gwi_data_files_bytes(reader));
    GWI_SCOPED(gwi_piece_walk_end) gwi_piece_walk walk = {.catalog = &reader->catalog};
    while (gwi_piece_walk_next(&walk)) {
        const gwi_stored stored = {reader, gwi_row_entry(walk.tensor),
                                   (const gwi_file_piece *)walk.pieces.data,
                                   walk.pieces.size / sizeof(gwi_file_piece), &meter};
        const gwi_array all = {.key = gwi_row_key(walk.tensor),
                               .range = gwi_entry_range(stored.entry)};
        GWI_TRY(gwi_stored_read(&stored, &all, scratch.data, false));
    }
    GWI_TRY(walk.status);
    gwi_meter_add(&meter, meter.total - meter.done); /* the headers */
    return GW_OK;
}

gw_status gwi_reader_verify(gw_checkpoint_reader *reader) {
    return gwi_reader_excuse(reader, verify(reader));
}

gw_status gwi_reader_refuse_foreign(const gw_checkpoint_reader *reader, const gwi_row *row) {
    return row ? GWI_FAIL(GW_ERROR_UNSUPPORTED,
                          GWI_PATH " has tensor \"%.200s\" as %.40s, a type that Gradwire lacks",
                          reader->folder.path, reader->source.text, gwi_row_key(row), row->payload)
               : GW_OK;
}

/* A file is not damaged if a later save removed it: one that was not held, or held over NFS. */
gw_status gwi_reader_excuse(const gw_checkpoint_reader *reader, gw_status status) {
    if (!reader->version || (status != GW_ERROR_CORRUPT && status != GW_ERROR_SYSTEM))
        return status;
    const gwi_checksum now = gwi_manifest_peek(&reader->folder);
    return now.digits[0] && !same_checksum(now, reader->identity.checksum)
               ? GWI_FAIL(GW_ERROR_STATE, "a save replaced the checkpoint, so open it again: %s",
                          gwi_error_message())
               : status;
}

gw_status gwi_reader_compare(const gw_checkpoint_reader *reader, gw_group *group) {
    const void *gathered;
    GWI_TRY(
        gwi_group_gather(group, GWI_LOAD, &reader->identity, sizeof reader->identity, &gathered));
    const gwi_identity *all = gathered;
    const int rank = GWI_FIRST_TO_DIFFER(group, all, checksum);
    return rank ? refuse_other(&all[rank], rank, all) : GW_OK;
}
