/* Opening a manifest: its version, its checksum and its list of files. */
#include "core/checkpoint/manifest.h"

#include "core/checkpoint/json.h"

static const char *const SECTIONS[] = {"files", "shards", "tensors", "optimizers", "values", NULL};

gw_status gwi_manifest_blame(const gwi_manifest *manifest, gw_status status) {
    return gwi_json_blame(manifest->path, GWI_MANIFEST_NAME, status);
}

/* Finds the sections without parsing them, and reads the version. */
static gw_status outline(gwi_manifest *manifest, json_int_t *version) {
    GWI_SCOPED(gwi_buffer_free) gwi_buffer rest = {0};
    json_auto_t *fields = NULL;
    const char *format;
    GWI_TRY(gwi_json_split(gwi_buffer_bytes(&manifest->text), SECTIONS, manifest->sections, &rest));
    GWI_TRY(gwi_json_parse(gwi_buffer_bytes(&rest), &fields));
    GWI_TRY(gwi_json_read(fields, "{ss sI}", "format", &format, "version", version));
    return strcmp(format, GWI_FORMAT_NAME) == 0 && *version >= 1
               ? GW_OK
               : GWI_FAIL(GW_ERROR_CORRUPT, "it is not the manifest of a Gradwire checkpoint");
}

static bool is_intact(gwi_manifest *manifest) {
    const gwi_buffer *text = &manifest->text;
    if (text->size <= GWI_MANIFEST_BODY_AT ||
        memcmp(text->data, GWI_MANIFEST_OPENING, GWI_MANIFEST_CHECKSUM_AT) != 0)
        return false;
    manifest->checksum = gwi_manifest_checksum(text);
    return memcmp(text->data + GWI_MANIFEST_CHECKSUM_AT, manifest->checksum.digits,
                  GWI_CHECKSUM_DIGITS) == 0;
}

static gw_status read_file_entry(gwi_bytes text, gwi_buffer *files) {
    if (files->size == GW_MAX_RANKS * sizeof(gwi_file_info))
        return GWI_FAIL(GW_ERROR_CORRUPT, "it lists more than %d files", GW_MAX_RANKS);
    json_auto_t *entry = NULL;
    GWI_TRY(gwi_json_parse(text, &entry));
    json_int_t bytes, header_bytes;
    const char *name, *checksum;
    GWI_TRY(gwi_json_read(entry, "{ss sI sI ss}", "name", &name, "bytes", &bytes, "header_bytes",
                          &header_bytes, "header_checksum", &checksum));
    gwi_file_id id;
    if (!gwi_file_id_of(name, &id) || id.rank == GWI_DRAFT)
        return GWI_FAIL(GW_ERROR_CORRUPT, "\"%.200s\" is not the name of a data file", name);
    if (header_bytes > GWI_JSON_MOST_BYTES + 8)
        return GWI_FAIL(GW_ERROR_CORRUPT, "the header of %s is over the limit of %d bytes", name,
                        GWI_JSON_MOST_BYTES);
    if (header_bytes < 8 || bytes < header_bytes || bytes > GWI_LARGEST_SIZE ||
        strlen(checksum) != GWI_CHECKSUM_DIGITS)
        return GWI_FAIL(GW_ERROR_CORRUPT, "the sizes or the checksum of %s are impossible", name);
    gwi_file_info info = {gwi_file_name_of(id), (uint64_t)bytes, (uint64_t)header_bytes, {""}};
    memcpy(info.header_checksum.digits, checksum, sizeof info.header_checksum.digits);
    return gwi_buffer_add(files, &info, sizeof info);
}

/* The version comes first, since a later one may have another kind of checksum. */
static gw_status check_and_list_files(gwi_manifest *manifest) {
    json_int_t version = 0;
    const gw_status status = outline(manifest, &version);
    if (status == GW_OK && version > GWI_FORMAT_VERSION)
        return GWI_FAIL(GW_ERROR_CORRUPT,
                        "its format is version %lld, which is newer than this Gradwire's, %d",
                        (long long)version, GWI_FORMAT_VERSION);
    if (!is_intact(manifest))
        return GWI_FAIL(GW_ERROR_CORRUPT, "it was altered: its checksum does not match");
    GWI_TRY(status);
    manifest->version = (int)version;
    gwi_json_cursor file = gwi_json_iterate(manifest->sections[GWI_FILES_SECTION], '[');
    while (gwi_json_next(&file))
        GWI_TRY(read_file_entry(file.value, &manifest->files));
    return file.status;
}

gw_status gwi_manifest_open(const gwi_folder *folder, gwi_manifest *manifest) {
    manifest->path = folder->path;
    GWI_TRY(gwi_json_load(folder, GWI_MANIFEST_NAME, &manifest->text));
    return gwi_manifest_blame(manifest, check_and_list_files(manifest));
}

void gwi_manifest_close(gwi_manifest *manifest) {
    gwi_buffer_free(&manifest->text);
    gwi_buffer_free(&manifest->files);
}

gwi_checksum gwi_manifest_peek(const gwi_folder *folder) {
    gwi_error earlier;
    gwi_error_save(&earlier, GW_ERROR_SYSTEM);
    gwi_checksum checksum = {""};
    GWI_SCOPED(gwi_file_close) gwi_file file = {0};
    if (gwi_file_open(folder, GWI_MANIFEST_NAME, GW_ERROR_SYSTEM, &file) != GW_OK ||
        gwi_file_read(&file, GWI_MANIFEST_CHECKSUM_AT, checksum.digits, GWI_CHECKSUM_DIGITS) !=
            GW_OK)
        checksum = (gwi_checksum){""};
    (void)gwi_error_raise(&earlier);
    return checksum;
}
