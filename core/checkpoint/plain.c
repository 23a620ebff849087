/* Finding the plain files that a path stands for. */
#include "core/checkpoint/plain.h"

#include <errno.h>
#include <fnmatch.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

static bool is_file(const char *name) {
    return fnmatch("*" GWI_PLAIN_SUFFIX, name, 0) == 0;
}

static bool is_index(const char *name) {
    return fnmatch("*" GWI_PLAIN_SUFFIX GWI_INDEX_SUFFIX, name, 0) == 0;
}

static bool is_absent(const gwi_folder *folder, const char *name) {
    return faccessat(folder->descriptor, name, F_OK, 0) != 0 && errno == ENOENT;
}

gw_status gwi_plain_split_path(const char *path, gwi_buffer *folder, gwi_long_name *name) {
    const char *slash = strrchr(path, '/'), *last = slash ? slash + 1 : path;
    struct stat info;
    *name = (gwi_long_name){""};
    folder->size = 0;
    if (!(is_file(last) || is_index(last)) || strlen(last) >= sizeof name->text ||
        (stat(path, &info) == 0 && S_ISDIR(info.st_mode)))
        return gwi_buffer_add(folder, path, strlen(path) + 1);
    gwi_copy(name->text, last, strlen(last));
    gwi_buffer_add(folder, slash ? path : ".", slash && slash > path ? (size_t)(slash - path) : 1);
    return gwi_buffer_add(folder, "", 1);
}

typedef struct {
    gwi_long_name names[2];
    size_t count;
} candidates;

typedef struct {
    candidates indices, files;
    bool was_saved_to;
} listing;

static gw_status note_name(void *user, const char *name) {
    listing *self = user;
    self->was_saved_to |= gwi_file_id_of(name, &(gwi_file_id){0});
    candidates *kind = is_index(name) ? &self->indices : is_file(name) ? &self->files : NULL;
    if (kind && name[0] != '.' && kind->count < 2)
        snprintf(kind->names[kind->count++].text, sizeof(gwi_long_name), "%s", name);
    return GW_OK;
}

static gw_status refuse_both(const gwi_folder *folder, const char *one, const char *other) {
    return GWI_FAIL(GW_ERROR_ARGUMENT,
                    "%.400s has both %s and %s: name the file or the index to open", folder->path,
                    one, other);
}

gw_status gwi_plain_find(const gwi_folder *folder, gwi_long_name *name) {
    listing found = {0};
    *name = (gwi_long_name){""};
    if (!is_absent(folder, GWI_MANIFEST_NAME))
        return GW_OK;
    GWI_TRY(gwi_folder_list(folder, note_name, &found));
    if (found.was_saved_to)
        return GW_OK;
    const candidates *best = found.indices.count ? &found.indices : &found.files;
    const char *first = best->names[0].text;
    if (fnmatch("*-[0-9]*-of-[0-9]*" GWI_PLAIN_SUFFIX, first, 0) == 0 &&
        !strstr(first, "-of-00001."))
        return GWI_FAIL(GW_ERROR_CORRUPT,
                        GWI_PATH " is one of several files, but their index is missing",
                        folder->path, first);
    if (best->count > 1)
        return refuse_both(folder, first, best->names[1].text);
    *name = best->names[0];
    return GW_OK;
}

/* The kinds of row in what an index says. */
enum { FILE_ROW, KEY_ROW /* the uint32_t number of its file */ };

typedef struct {
    gwi_dict rows;
    uint32_t file_count;
} weight_map;

static void free_map(weight_map *map) {
    gwi_dict_free(&map->rows);
}

static gw_status read_mapping(void *user, const char *key, gwi_bytes text) {
    weight_map *map = user;
    json_auto_t *string = NULL;
    const char *name;
    GWI_TRY(gwi_json_parse(text, &string));
    GWI_TRY(gwi_json_read(string, "s", &name));
    if (!is_file(name) || strchr(name, '/') || strlen(name) >= sizeof(gwi_long_name))
        return GWI_FAIL(GW_ERROR_CORRUPT,
                        "\"%.200s\" is not the name of a safetensors file in this folder", name);
    if (gwi_dict_find(&map->rows, KEY_ROW, key))
        return GWI_FAIL(GW_ERROR_CORRUPT, "it is a duplicate");
    const gwi_row *known = gwi_dict_find(&map->rows, FILE_ROW, name);
    const uint32_t file = known ? *(const uint32_t *)known->payload : map->file_count++;
    if (file == GW_MAX_RANKS)
        return GWI_FAIL(GW_ERROR_CORRUPT, "the index lists more than %d files", GW_MAX_RANKS);
    if (!known)
        GWI_TRY(gwi_dict_add(&map->rows, FILE_ROW, name, &file, sizeof file));
    return gwi_dict_add(&map->rows, KEY_ROW, key, &file, sizeof file);
}

static gw_status read_map(const gwi_buffer *text, weight_map *map) {
    GWI_SCOPED(gwi_buffer_free) gwi_buffer rest = {0};
    gwi_bytes entries;
    GWI_TRY(gwi_json_split(gwi_buffer_bytes(text), (const char *[]){"weight_map", NULL}, &entries,
                           &rest));
    if (entries.size)
        GWI_TRY(gwi_json_each(entries, "tensor", sizeof(gwi_key) - 1, read_mapping, map));
    return map->file_count
               ? GW_OK
               : GWI_FAIL(GW_ERROR_CORRUPT, "it has no \"weight_map\", or an empty one");
}

static gw_status check_map(const gwi_plain *plain, const weight_map *map) {
    GWI_EACH_ROW (&map->rows, KEY_ROW, row) {
        const char *key = gwi_row_key(row);
        const uint32_t file = *(const uint32_t *)row->payload;
        const gwi_row *found = gwi_dict_find(plain->catalog, GWI_TENSOR_ROW, key);
        if (found ? (uint32_t)gwi_row_entry(found)->file != file
                  : !gwi_dict_find(plain->catalog, GWI_FOREIGN_ROW, key))
            return GWI_FAIL(GW_ERROR_CORRUPT, "tensor \"%.200s\" is not in %s", key,
                            ((const gwi_long_name *)plain->names.data)[file].text);
    }
    return GW_OK;
}

/* One of the two is left from an older model, and Transformers would take the file. */
static gw_status refuse_unlisted_twin(const gwi_plain *plain, const char *index,
                                      const weight_map *map) {
    const gwi_key twin =
        gwi_key_format("%.*s", (int)(strlen(index) - strlen(GWI_INDEX_SUFFIX)), index);
    return gwi_dict_find(&map->rows, FILE_ROW, twin.text) || is_absent(plain->folder, twin.text)
               ? GW_OK
               : refuse_both(plain->folder, index, twin.text);
}

gw_status gwi_plain_read(gwi_plain *plain, const char *name, bool is_named) {
    if (!is_index(name))
        return gwi_plain_add_file(plain, name, GW_ERROR_SYSTEM);
    const char *path = plain->folder->path;
    GWI_SCOPED(gwi_buffer_free) gwi_buffer text = {0};
    GWI_SCOPED(free_map) weight_map map = {0};
    GWI_TRY(gwi_json_load(plain->folder, name, &text));
    GWI_TRY(gwi_json_blame(path, name, read_map(&text, &map)));
    if (!is_named)
        GWI_TRY(refuse_unlisted_twin(plain, name, &map));
    GWI_EACH_ROW (&map.rows, FILE_ROW, file)
        GWI_TRY(gwi_plain_add_file(plain, gwi_row_key(file), GW_ERROR_CORRUPT));
    return gwi_json_blame(path, name, check_map(plain, &map));
}

void gwi_plain_free(gwi_plain *plain) {
    gwi_buffer_free(&plain->files);
    gwi_buffer_free(&plain->names);
}
