#include "core/checkpoint/manifest.h"

#define FORMAT "gradwire checkpoint"

/* A manifest starts with this and the checksum of all that follows the checksum. */
static const char OPENING[] = "{\"checksum\":\"";
enum { CHECKSUM_AT = sizeof OPENING - 1, SEALED_AT = CHECKSUM_AT + GWI_CHECKSUM_DIGITS };

/* Small enough to add a few without overflow. */
static const json_int_t LARGEST_SIZE = INT64_MAX / 4;

static gw_status find_sections(gwi_manifest *manifest) {
    GWI_TRY(gwi_json_read(manifest->root, "{so so so so}", "files", &manifest->files, "tensors",
                          &manifest->tensors, "optimizers", &manifest->optimizers, "values",
                          &manifest->values));
    if (json_is_array(manifest->files) && json_is_object(manifest->tensors) &&
        json_is_object(manifest->optimizers) && json_is_object(manifest->values))
        return GW_OK;
    return GWI_FAIL(GW_ERROR_CORRUPT, "a section has the wrong type");
}

gw_status gwi_manifest_create(gwi_manifest *manifest) {
    manifest->root =
        json_pack("{ss ss si s[] s{} s{} s{}}", "checksum", "0000000000000000", "format", FORMAT,
                  "version", GWI_FORMAT_VERSION, "files", "tensors", "optimizers", "values");
    GWI_TRY(gwi_json_made(manifest->root));
    return find_sections(manifest);
}

static gwi_checksum checksum_of_text(gwi_bytes text) {
    return gwi_checksum_of(text.data + SEALED_AT, text.size - SEALED_AT);
}

gw_status gwi_manifest_seal(const gwi_manifest *manifest, gwi_bytes *text) {
    GWI_TRY(gwi_json_dump(manifest->root, "the manifest", text));
    memcpy(text->data + CHECKSUM_AT, checksum_of_text(*text).digits, GWI_CHECKSUM_DIGITS);
    return GW_OK;
}

static bool is_sealed(gwi_bytes text) {
    return text.size > SEALED_AT && memcmp(text.data, OPENING, CHECKSUM_AT) == 0 &&
           memcmp(text.data + CHECKSUM_AT, checksum_of_text(text).digits, GWI_CHECKSUM_DIGITS) == 0;
}

json_t *gwi_manifest_describe_file(const char *name, const gwi_file_facts *facts) {
    return json_pack("{ss sI sI ss}", "name", name, "bytes", (json_int_t)facts->bytes,
                     "header_bytes", (json_int_t)facts->header_bytes, "header_checksum",
                     facts->header_checksum.digits);
}

gw_status gwi_manifest_file(const gwi_manifest *manifest, size_t index, const char **name,
                            gwi_file_facts *facts) {
    const json_t *entry = json_array_get(manifest->files, index);
    if (!entry)
        return GWI_FAIL(GW_ERROR_CORRUPT, "there is no file %zu", index);
    json_int_t bytes, header_bytes;
    const char *checksum;
    GWI_TRY(gwi_json_read(entry, "{ss sI sI ss}", "name", name, "bytes", &bytes, "header_bytes",
                          &header_bytes, "header_checksum", &checksum));
    if (!gwi_is_data_file_name(*name))
        return GWI_FAIL(GW_ERROR_CORRUPT, "\"%.200s\" is not the name of a data file", *name);
    if (header_bytes > GWI_JSON_MOST_BYTES + 8)
        return GWI_FAIL(GW_ERROR_CORRUPT, "the header of %s is over the limit of %d bytes", *name,
                        GWI_JSON_MOST_BYTES);
    if (header_bytes < 8 || bytes < header_bytes || bytes > LARGEST_SIZE ||
        strlen(checksum) != GWI_CHECKSUM_DIGITS)
        return GWI_FAIL(GW_ERROR_CORRUPT, "the sizes or the checksum of %s are impossible", *name);
    *facts = (gwi_file_facts){.bytes = (uint64_t)bytes, .header_bytes = (uint64_t)header_bytes};
    memcpy(facts->header_checksum.digits, checksum, sizeof facts->header_checksum.digits);
    return GW_OK;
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

gw_status gwi_manifest_tensor(const json_t *entry, gw_tensor *whole, json_t **pieces) {
    const char *dtype;
    json_t *shape, *strides = NULL;
    *pieces = NULL;
    GWI_TRY(gwi_json_read(entry, "{ss so s?o s?o}", "dtype", &dtype, "shape", &shape, "strides",
                          &strides, "pieces", pieces));
    const size_t dimensions = json_array_size(shape);
    int64_t extents[GW_MAX_DIMENSIONS], steps[GW_MAX_DIMENSIONS];
    if (!read_numbers(shape, dimensions, extents) ||
        (strides && !read_numbers(strides, dimensions, steps)))
        return GWI_FAIL(GW_ERROR_CORRUPT, "its shape and strides are not up to %d integers each",
                        GW_MAX_DIMENSIONS);
    if (!gwi_safetensors_dtype(dtype))
        return GWI_FAIL(GW_ERROR_CORRUPT, "its type \"%.40s\" is unknown", dtype);
    gw_tensor *made;
    const gw_status status =
        gwi_tensor_create_bare(gwi_safetensors_dtype(dtype), GW_DENSE, (int)dimensions, extents,
                               strides ? steps : NULL, &made);
    if (status != GW_OK)
        return status == GW_ERROR_MEMORY ? status : GW_ERROR_CORRUPT;
    *whole = *made;
    gwi_release(made);
    return gwi_tensor_is_compact(whole)
               ? GW_OK
               : GWI_FAIL(GW_ERROR_CORRUPT, "its strides leave gaps or overlap");
}

gw_status gwi_manifest_piece(const json_t *entry, const gw_tensor *whole, gwi_piece *piece) {
    json_int_t begin, end, file, offset;
    const char *checksums;
    size_t digits;
    GWI_TRY(gwi_json_read(entry, "{sI sI sI sI ss%}", "begin", &begin, "end", &end, "file", &file,
                          "offset", &offset, "checksums", &checksums, &digits));
    if (begin < 0 || end < begin || (size_t)end > whole->elements || file < 0 || offset < 0 ||
        offset > LARGEST_SIZE)
        return GWI_FAIL(GW_ERROR_CORRUPT, "a piece is out of range");
    *piece =
        (gwi_piece){{*whole, (size_t)begin, (size_t)end}, (size_t)file, (size_t)offset, checksums};
    return digits == gwi_range_blocks(&piece->range) * GWI_CHECKSUM_DIGITS
               ? GW_OK
               : GWI_FAIL(GW_ERROR_CORRUPT, "a piece lacks a checksum for each block");
}

static gw_status check_tensor(const gwi_manifest *manifest, const json_t *entry) {
    gw_tensor whole;
    json_t *pieces;
    GWI_TRY(gwi_manifest_tensor(entry, &whole, &pieces));
    size_t covered = 0;
    for (size_t i = 0; i < json_array_size(pieces); i++) {
        gwi_piece piece;
        const char *name;
        gwi_file_facts facts;
        GWI_TRY(gwi_manifest_piece(json_array_get(pieces, i), &whole, &piece));
        GWI_TRY(gwi_manifest_file(manifest, piece.file, &name, &facts));
        if (facts.header_bytes + piece.offset + gwi_range_bytes(&piece.range) > facts.bytes)
            return GWI_FAIL(GW_ERROR_CORRUPT, "a piece lies past the end of %s", name);
        if (piece.range.begin != covered)
            return GWI_FAIL(GW_ERROR_CORRUPT, "its pieces do not meet at element %zu", covered);
        covered = piece.range.end;
    }
    return covered == whole.elements
               ? GW_OK
               : GWI_FAIL(GW_ERROR_CORRUPT, "its pieces end at element %zu of %zu", covered,
                          whole.elements);
}

static gw_status check_contents(gwi_manifest *manifest) {
    GWI_TRY(find_sections(manifest));
    if (json_array_size(manifest->files) > GW_MAX_RANKS)
        return GWI_FAIL(GW_ERROR_CORRUPT, "it lists more than %d files", GW_MAX_RANKS);
    const char *key;
    json_t *entry;
    json_object_foreach(manifest->tensors, key, entry) {
        const gw_status status = check_tensor(manifest, entry);
        if (status != GW_OK)
            return GWI_FAIL(status, "tensor \"%.200s\": %s", key, gwi_error_message());
    }
    json_object_foreach(manifest->values, key, entry) {
        if (!json_is_string(entry))
            return GWI_FAIL(GW_ERROR_CORRUPT, "value \"%.200s\" is not text", key);
    }
    return GW_OK;
}

/* The version comes first, since a later one may seal itself in another way. */
static gw_status check(gwi_bytes text, gwi_manifest *manifest) {
    const char *format;
    json_int_t version;
    GWI_TRY(gwi_json_read(manifest->root, "{ss sI}", "format", &format, "version", &version));
    if (strcmp(format, FORMAT) != 0 || version < 1)
        return GWI_FAIL(GW_ERROR_CORRUPT, "it is not the manifest of a Gradwire checkpoint");
    if (version > GWI_FORMAT_VERSION)
        return GWI_FAIL(GW_ERROR_CORRUPT,
                        "its format is version %lld, which is newer than this Gradwire's, %d",
                        (long long)version, GWI_FORMAT_VERSION);
    if (!is_sealed(text))
        return GWI_FAIL(GW_ERROR_CORRUPT, "it was altered: its checksum does not match");
    return check_contents(manifest);
}

gw_status gwi_manifest_parse(gwi_bytes text, const char *path, gwi_manifest *manifest) {
    gwi_manifest parsed = {0};
    gw_status status = gwi_json_parse(text, "it", &parsed.root);
    if (status == GW_OK)
        status = check(text, &parsed);
    if (status != GW_OK) {
        json_decref(parsed.root);
        return GWI_FAIL(status, GWI_PATH ": %s", path, GWI_MANIFEST_NAME, gwi_error_message());
    }
    *manifest = parsed;
    return GW_OK;
}
