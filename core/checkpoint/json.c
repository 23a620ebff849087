#include "core/checkpoint/json.h"

#include <inttypes.h>

static gw_status out_of_memory(void) {
    return GWI_FAIL(GW_ERROR_MEMORY, "out of memory for the description of a checkpoint");
}

/* `error` started as zeros: Jansson leaves it unset after most failed allocations. */
static bool lacked_memory(const json_error_t *error) {
    const enum json_error_code code = json_error_code(error);
    return code == json_error_out_of_memory || code == json_error_unknown;
}

gw_status gwi_json_made(const json_t *value) {
    return value ? GW_OK : out_of_memory();
}

gw_status gwi_json_put(json_t *object, const char *key, json_t *value) {
    return json_object_set_new_nocheck(object, key, value) == 0 ? GW_OK : out_of_memory();
}

gw_status gwi_json_require_utf8(const char *text, const char *what) {
    json_error_t error = {0};
    json_auto_t *string = json_pack_ex(&error, 0, "s", text);
    if (string)
        return GW_OK;
    return lacked_memory(&error) ? out_of_memory()
                                 : GWI_FAIL(GW_ERROR_ARGUMENT, "%s is not valid UTF-8", what);
}

static int append(const char *data, size_t bytes, void *text) {
    return gwi_buffer_add(text, data, bytes) == GW_OK ? 0 : -1;
}

void gwi_json_write(gwi_buffer *text, json_t *value) {
    const size_t flags = JSON_COMPACT | JSON_ENCODE_ANY | JSON_REAL_PRECISION(17);
    if (text->status == GW_OK && (!value || json_dump_callback(value, append, text, flags) != 0))
        text->status = out_of_memory();
    json_decref(value);
}

void gwi_json_write_comma(gwi_buffer *text) {
    if (text->size && !strchr("[{", text->data[text->size - 1]))
        gwi_buffer_text(text, ",");
}

void gwi_json_write_key(gwi_buffer *text, const char *key) {
    gwi_json_write_comma(text);
    gwi_json_write(text, json_string_nocheck(key));
    gwi_buffer_text(text, ":");
}

void gwi_json_write_numbers(gwi_buffer *text, int count, const int64_t *numbers) {
    gwi_buffer_text(text, "[");
    for (int i = 0; i < count; i++)
        gwi_buffer_print(text, "%s%" PRId64, i ? "," : "", numbers[i]);
    gwi_buffer_text(text, "]");
}

gw_status gwi_json_check_size(const gwi_buffer *text, const char *what) {
    GWI_TRY(text->status);
    return text->size <= GWI_JSON_MOST_BYTES
               ? GW_OK
               : GWI_FAIL(GW_ERROR_UNSUPPORTED,
                          "%s would have %zu bytes or more, and the limit is %d", what, text->size,
                          GWI_JSON_MOST_BYTES);
}

typedef struct {
    size_t bytes, depth, items;
} value_size;

/*
 * Measures the value that `text` starts with, which ends at a delimiter outside it. Jansson cannot
 * skip a value without building it, nor limit the depth and the items of what it builds.
 */
static value_size measure(gwi_bytes text) {
    value_size found = {0};
    size_t depth = 0;
    for (bool quoted = false; found.bytes < text.size; found.bytes++) {
        const char c = text.data[found.bytes];
        if (c == '"') {
            quoted = !quoted;
        } else if (quoted) {
            found.bytes += c == '\\' && found.bytes + 1 < text.size;
        } else if (c == '[' || c == '{') {
            depth++;
            found.depth = GWI_MAX(found.depth, depth);
            found.items++;
        } else if (c == ']' || c == '}' || c == ',' || c == ':') {
            if (depth == 0)
                break;
            depth -= c == ']' || c == '}';
            found.items += c == ',';
        }
    }
    return found;
}

static bool is_space(char c) {
    return c == ' ' || c == '\n' || c == '\r' || c == '\t';
}

static gwi_bytes trim(gwi_bytes text) {
    for (; text.size && is_space(*text.data); text.size--)
        text.data++;
    while (text.size && is_space(text.data[text.size - 1]))
        text.size--;
    return text;
}

/* Takes a value and then `delimiter` from the start of `text`. The last value has no comma. */
static gw_status take(gwi_bytes *text, char delimiter, gwi_bytes *value) {
    const value_size found = measure(*text);
    if (found.depth >= GWI_JSON_MOST_DEPTH)
        return GWI_FAIL(GW_ERROR_CORRUPT, "it is nested more than %d deep", GWI_JSON_MOST_DEPTH);
    *value = trim((gwi_bytes){text->data, found.bytes});
    const bool last = found.bytes == text->size;
    if (!value->size || (last ? delimiter != ',' : text->data[found.bytes] != delimiter) ||
        found.bytes + 1 == text->size)
        return GWI_FAIL(GW_ERROR_CORRUPT, "it is damaged: a value or a '%c' is missing", delimiter);
    text->data += found.bytes + !last;
    text->size -= found.bytes + !last;
    return GW_OK;
}

gwi_json_cursor gwi_json_iterate(gwi_bytes text, char opener) {
    gwi_json_cursor cursor = {.keyed = opener == '{'};
    text = trim(text);
    if (text.size >= 2 && *text.data == opener &&
        text.data[text.size - 1] == (cursor.keyed ? '}' : ']'))
        cursor.rest = trim((gwi_bytes){text.data + 1, text.size - 2});
    else
        cursor.status = GWI_FAIL(GW_ERROR_CORRUPT, "it is damaged: an %s is missing",
                                 cursor.keyed ? "object" : "array");
    return cursor;
}

bool gwi_json_next(gwi_json_cursor *cursor) {
    if (!cursor->rest.size)
        return false;
    if (cursor->keyed)
        cursor->status = take(&cursor->rest, ':', &cursor->key);
    if (cursor->status == GW_OK)
        cursor->status = take(&cursor->rest, ',', &cursor->value);
    return cursor->status == GW_OK;
}

static bool is_quoted(gwi_bytes key, const char *name) {
    return key.size == strlen(name) + 2 && *key.data == '"' && key.data[key.size - 1] == '"' &&
           memcmp(key.data + 1, name, key.size - 2) == 0;
}

gw_status gwi_json_split(gwi_bytes text, const char *const *names, gwi_bytes *fields,
                         gwi_buffer *rest) {
    for (int i = 0; names[i]; i++)
        fields[i] = (gwi_bytes){0};
    rest->size = 0;
    GWI_TRY(gwi_buffer_text(rest, "{"));
    gwi_json_cursor at = gwi_json_iterate(text, '{');
    while (gwi_json_next(&at)) {
        int i = 0;
        while (names[i] && !is_quoted(at.key, names[i]))
            i++;
        if (names[i] && fields[i].size)
            return GWI_FAIL(GW_ERROR_CORRUPT, "it has a duplicate \"%s\"", names[i]);
        if (names[i]) {
            fields[i] = at.value;
            continue;
        }
        gwi_json_write_comma(rest);
        gwi_buffer_add(rest, at.key.data, at.key.size);
        gwi_buffer_text(rest, ":");
        GWI_TRY(gwi_buffer_add(rest, at.value.data, at.value.size));
    }
    GWI_TRY(at.status);
    return gwi_buffer_text(rest, "}");
}

gw_status gwi_json_parse(gwi_bytes text, json_t **value) {
    const size_t items = measure(text).items;
    if (items > GWI_JSON_MOST_ITEMS)
        return GWI_FAIL(GW_ERROR_CORRUPT, "an entry has %zu items, and the limit is %d", items,
                        GWI_JSON_MOST_ITEMS);
    json_error_t error = {0};
    *value = json_loadb(text.data, text.size, JSON_DECODE_ANY | JSON_REJECT_DUPLICATES, &error);
    if (*value)
        return GW_OK;
    return lacked_memory(&error) ? out_of_memory()
                                 : GWI_FAIL(GW_ERROR_CORRUPT, "it is damaged: %s", error.text);
}

gw_status gwi_json_read(const json_t *value, const char *format, ...) {
    json_error_t error = {0};
    va_list targets;
    va_start(targets, format);
    const int failed = json_vunpack_ex((json_t *)value, &error, 0, format, targets);
    va_end(targets);
    if (!failed)
        return GW_OK;
    return lacked_memory(&error) ? out_of_memory() : GWI_FAIL(GW_ERROR_CORRUPT, "%s", error.text);
}

gw_status gwi_json_each(gwi_bytes text, const char *noun, size_t longest_key,
                        gw_status (*read)(void *user, const char *key, gwi_bytes text),
                        void *user) {
    gwi_json_cursor entry = gwi_json_iterate(text, '{');
    while (gwi_json_next(&entry)) {
        json_auto_t *string = NULL;
        GWI_TRY(gwi_json_parse(entry.key, &string));
        const char *key = json_is_string(string) ? json_string_value(string) : "";
        const gw_status status =
            json_is_string(string) && strlen(key) <= longest_key
                ? read(user, key, entry.value)
                : GWI_FAIL(GW_ERROR_CORRUPT, "its key is not text of up to %zu bytes", longest_key);
        if (status != GW_OK)
            return GWI_FAIL(status, "%s \"%.200s\": %s", noun, key, gwi_error_message());
    }
    return entry.status;
}

gw_status gwi_json_load(const gwi_folder *folder, const char *name, gwi_buffer *text) {
    GWI_SCOPED(gwi_file_close) gwi_file file = {0};
    GWI_TRY(gwi_file_open(folder, name, GW_ERROR_SYSTEM, &file));
    if (file.bytes > GWI_JSON_MOST_BYTES)
        return GWI_FAIL(GW_ERROR_CORRUPT, GWI_PATH " has %zu bytes, and the limit is %d",
                        GWI_PATH_OF(&file), file.bytes, GWI_JSON_MOST_BYTES);
    GWI_TRY(gwi_buffer_resize(text, file.bytes));
    return gwi_file_read(&file, 0, text->data, text->size);
}

gw_status gwi_json_blame(const char *path, const char *name, gw_status status) {
    if (status == GW_OK)
        return GW_OK;
    return GWI_FAIL(status == GW_ERROR_MEMORY ? status : GW_ERROR_CORRUPT, GWI_PATH ": %s", path,
                    name, gwi_error_message());
}
