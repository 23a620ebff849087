/* Rank 0 reads the manifest for all, so they open the same one even while another job saves. */
#include "core/checkpoint/reader.h"

#include "core/checkpoint/background.h"
#include "core/checkpoint/manifest.h"
#include "core/checkpoint/transfer.h"

#include <stdio.h>

static void destroy(gwi_object *object) {
    gw_checkpoint_reader *self = (gw_checkpoint_reader *)object;
    gwi_data_files_close(self);
    gwi_folder_close(&self->folder);
    gwi_dict_free(&self->catalog);
    gwi_buffer_free(&self->tensor_rows);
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

typedef struct {
    gw_group *group;
    const char *path;
    double *deadline;
    gw_checkpoint_reader *reader;
    gwi_manifest manifest; /* on rank 0 */
    gwi_buffer shared;     /* rank 0's list of files, then its identity */
    gwi_identity first;
} opening;

static gw_status open_manifest(opening *self) {
    gw_checkpoint_reader *reader = self->reader;
    if (!reader)
        return GW_ERROR_MEMORY;
    gwi_data_files_close(reader);
    gwi_folder_close(&reader->folder);
    if (!reader->path.size)
        GWI_TRY(gwi_buffer_add(&reader->path, self->path, strlen(self->path) + 1));
    snprintf(reader->identity.path, sizeof reader->identity.path, "%s", self->path);
    GWI_TRY(gwi_folder_open(reader->path.data, &reader->folder));
    if (self->group->rank != 0)
        return GW_OK;
    if (*self->deadline == 0)
        *self->deadline = gwi_now() + self->group->context->timeout;
    else if (gwi_now() > *self->deadline)
        return GWI_FAIL(GW_ERROR_TIMEOUT,
                        "for %g s, saves replaced the checkpoint in %.400s faster than it opened",
                        self->group->context->timeout, self->path);
    gwi_manifest_close(&self->manifest);
    GWI_TRY(gwi_manifest_open(&reader->folder, &self->manifest));
    reader->identity.checksum = self->manifest.checksum;
    self->shared.size = 0;
    gwi_buffer_add(&self->shared, self->manifest.files.data, self->manifest.files.size);
    return gwi_buffer_add(&self->shared, &reader->identity, sizeof reader->identity);
}

/*
 * The files' names are unique to their save, so a rank that finds them has the right folder. If it
 * does not, and the manifest is still the same, they are really lost: a read will say so.
 */
static gw_status hold_files(opening *self) {
    gw_checkpoint_reader *reader = self->reader;
    const size_t bytes = self->shared.size - sizeof self->first;
    memcpy(&self->first, self->shared.data + bytes, sizeof self->first);
    reader->identity.checksum = self->first.checksum;
    bool found;
    GWI_TRY(gwi_data_files_open(reader, (const gwi_file_info *)self->shared.data,
                                bytes / sizeof(gwi_file_info), &found));
    return found || same_checksum(gwi_manifest_peek(&reader->folder), self->first.checksum)
               ? GW_OK
               : refuse_other(&reader->identity, self->group->rank, &self->first);
}

/* A rank that sees another checkpoint is in another folder, unless rank 0's has changed too. */
static gw_status open_files(opening *self) {
    for (;;) {
        const gwi_checksum before = self->first.checksum;
        GWI_TRY(gwi_transfer_from_root(self->group, GWI_LOAD, open_manifest(self), &self->shared));
        const gw_status status = gwi_group_agree(self->group, GWI_LOAD, hold_files(self));
        if (status != GW_ERROR_MISMATCH || same_checksum(before, self->first.checksum))
            return status;
    }
}

static gw_status index_catalog(gw_checkpoint_reader *reader, int rank) {
    if (rank != 0)
        GWI_TRY(gwi_dict_index(&reader->catalog));
    GWI_EACH_ROW (&reader->catalog, GWI_TENSOR_ROW, row) {
        GWI_TRY(gwi_buffer_add(&reader->tensor_rows, &row->number, sizeof row->number));
        reader->tensor_count++;
    }
    return GW_OK;
}

static gw_status open_reader(opening *self) {
    gw_group *group = self->group;
    GWI_TRY(gwi_group_agree(group, GWI_LOAD, gwi_background_settle(group->context)));
    GWI_TRY(open_files(self));
    gwi_dict *catalog = &self->reader->catalog;
    const gw_status status = group->rank ? GW_OK : gwi_manifest_read(&self->manifest, catalog);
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

bool gwi_reader_is_replaced(const gw_checkpoint_reader *reader) {
    const gwi_checksum now = gwi_manifest_peek(&reader->folder);
    return now.digits[0] && !same_checksum(now, reader->identity.checksum);
}

gw_status gwi_reader_compare(const gw_checkpoint_reader *reader, gw_group *group) {
    const void *gathered;
    GWI_TRY(
        gwi_group_gather(group, GWI_LOAD, &reader->identity, sizeof reader->identity, &gathered));
    const gwi_identity *all = gathered;
    const int rank = GWI_FIRST_TO_DIFFER(group, all, checksum);
    return rank ? refuse_other(&all[rank], rank, all) : GW_OK;
}
