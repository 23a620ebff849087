#include "core/checkpoint/json.h"

#include <errno.h>
#include <inttypes.h>

static gw_status out_of_memory(void) {
    return GWI_FAIL(GW_ERROR_MEMORY, "out of memory for the description of a checkpoint");
}

gw_status gwi_json_made(const json_t *value) {
    return value ? GW_OK : out_of_memory();
}

gw_status gwi_json_put(json_t *object, const char *key, json_t *value) {
    return json_object_set_new_nocheck(object, key, value) == 0 ? GW_OK : out_of_memory();
}

gw_status gwi_json_require_utf8(const char *text, const char *what) {
    json_error_t error;
    json_t *string = json_pack_ex(&error, 0, "s", text);
    if (!string)
        return error.text[0] && json_error_code(&error) == json_error_invalid_utf8
                   ? GWI_FAIL(GW_ERROR_ARGUMENT, "%s is not valid UTF-8", what)
                   : out_of_memory();
    json_decref(string);
    return GW_OK;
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
} extent;

/* Measures the value that `text` starts with, which ends at a delimiter outside it. */
static extent measure(gwi_bytes text) {
    extent found = {0};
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

/* Jansson recurses 2048 levels deep, which a small stack cannot afford. */
static gw_status check_depth(size_t depth) {
    return depth <= GWI_JSON_MOST_DEPTH
               ? GW_OK
               : GWI_FAIL(GW_ERROR_CORRUPT, "it is nested more than %d deep", GWI_JSON_MOST_DEPTH);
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
    const extent found = measure(*text);
    GWI_TRY(check_depth(found.depth + 1));
    *value = trim((gwi_bytes){text->data, found.bytes});
    const bool last = found.bytes == text->size;
    if (!value->size || (last ? delimiter != ',' : text->data[found.bytes] != delimiter) ||
        found.bytes + 1 == text->size)
        return GWI_FAIL(GW_ERROR_CORRUPT, "it is damaged: a value or a '%c' is missing", delimiter);
    text->data += found.bytes + !last;
    text->size -= found.bytes + !last;
    return GW_OK;
}

gw_status gwi_json_each(gwi_bytes text, char opener, gwi_json_visitor visit, void *user) {
    const bool keyed = opener == '{';
    text = trim(text);
    if (text.size < 2 || *text.data != opener || text.data[text.size - 1] != (keyed ? '}' : ']'))
        return GWI_FAIL(GW_ERROR_CORRUPT, "it is damaged: an %s is missing",
                        keyed ? "object" : "array");
    for (text = trim((gwi_bytes){text.data + 1, text.size - 2}); text.size;) {
        gwi_bytes key = {0}, value;
        if (keyed)
            GWI_TRY(take(&text, ':', &key));
        GWI_TRY(take(&text, ',', &value));
        GWI_TRY(visit(user, key, value));
    }
    return GW_OK;
}

typedef struct {
    const char *const *names;
    gwi_bytes *fields;
    gwi_buffer *rest;
} splitting;

static bool is_quoted(gwi_bytes key, const char *name) {
    return key.size == strlen(name) + 2 && *key.data == '"' && key.data[key.size - 1] == '"' &&
           memcmp(key.data + 1, name, key.size - 2) == 0;
}

static gw_status sort_field(void *user, gwi_bytes key, gwi_bytes value) {
    const splitting *self = user;
    for (int i = 0; self->names[i]; i++) {
        if (!is_quoted(key, self->names[i]))
            continue;
        if (self->fields[i].size)
            return GWI_FAIL(GW_ERROR_CORRUPT, "it has a duplicate \"%s\"", self->names[i]);
        self->fields[i] = value;
        return GW_OK;
    }
    gwi_json_write_comma(self->rest);
    gwi_buffer_add(self->rest, key.data, key.size);
    gwi_buffer_text(self->rest, ":");
    return gwi_buffer_add(self->rest, value.data, value.size);
}

gw_status gwi_json_split(gwi_bytes text, const char *const *names, gwi_bytes *fields,
                         gwi_buffer *rest) {
    for (int i = 0; names[i]; i++)
        fields[i] = (gwi_bytes){0};
    rest->size = 0;
    GWI_TRY(gwi_buffer_text(rest, "{"));
    GWI_TRY(gwi_json_each(text, '{', sort_field, &(splitting){names, fields, rest}));
    return gwi_buffer_text(rest, "}");
}

gw_status gwi_json_parse(gwi_bytes text, json_t **value) {
    const extent found = measure(text);
    GWI_TRY(check_depth(found.depth));
    if (found.items > GWI_JSON_MOST_ITEMS)
        return GWI_FAIL(GW_ERROR_CORRUPT, "an entry has %zu items, and the limit is %d",
                        found.items, GWI_JSON_MOST_ITEMS);
    json_error_t error;
    errno = 0;
    json_t *parsed =
        json_loadb(text.data, text.size, JSON_DECODE_ANY | JSON_REJECT_DUPLICATES, &error);
    /* Jansson reports most failed allocations as bad syntax, or not at all. */
    if (!parsed && (errno == ENOMEM || !error.text[0]))
        return out_of_memory();
    if (!parsed)
        return GWI_FAIL(GW_ERROR_CORRUPT, "it is damaged: %s", error.text);
    *value = parsed;
    return GW_OK;
}

gw_status gwi_json_read(const json_t *value, const char *format, ...) {
    json_error_t error;
    va_list targets;
    va_start(targets, format);
    const int failed = json_vunpack_ex((json_t *)value, &error, 0, format, targets);
    va_end(targets);
    if (!failed)
        return GW_OK;
    return json_error_code(&error) == json_error_out_of_memory
               ? out_of_memory()
               : GWI_FAIL(GW_ERROR_CORRUPT, "%s", error.text);
}
