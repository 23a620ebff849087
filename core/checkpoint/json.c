#include "core/checkpoint/json.h"

#include <errno.h>

static gw_status out_of_memory(void) {
    return GWI_FAIL(GW_ERROR_MEMORY, "out of memory for the description of a checkpoint");
}

gw_status gwi_bytes_allocate(size_t size, gwi_bytes *bytes) {
    char *data = gwi_allocate(size + 1, 1, "a checkpoint");
    if (!data)
        return GW_ERROR_MEMORY;
    *bytes = (gwi_bytes){data, size};
    return GW_OK;
}

gw_status gwi_json_made(const json_t *value) {
    return value ? GW_OK : out_of_memory();
}

gw_status gwi_json_put(json_t *object, const char *key, json_t *value) {
    return json_object_set_new_nocheck(object, key, value) == 0 ? GW_OK : out_of_memory();
}

gw_status gwi_json_append(json_t *array, json_t *value) {
    return json_array_append_new(array, value) == 0 ? GW_OK : out_of_memory();
}

json_t *gwi_json_numbers(int count, const int64_t *numbers) {
    json_t *array = json_array();
    for (int i = 0; i < count; i++)
        if (json_array_append_new(array, json_integer(numbers[i])) != 0) {
            json_decref(array);
            return NULL;
        }
    return array;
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

gw_status gwi_json_dump(const json_t *value, const char *what, gwi_bytes *text) {
    const size_t flags = JSON_COMPACT | JSON_REAL_PRECISION(17);
    const size_t size = json_dumpb(value, NULL, 0, flags);
    if (size > GWI_JSON_MOST_BYTES)
        return GWI_FAIL(GW_ERROR_UNSUPPORTED, "%s would have %zu bytes, and the limit is %d", what,
                        size, GWI_JSON_MOST_BYTES);
    gwi_bytes made;
    GWI_TRY(size ? gwi_bytes_allocate(size, &made) : out_of_memory());
    if (json_dumpb(value, made.data, size, flags) != size) {
        free(made.data);
        return out_of_memory();
    }
    *text = made;
    return GW_OK;
}

/* Jansson recurses 2048 levels deep, which a small stack cannot afford. */
static bool is_too_deep(gwi_bytes text) {
    int depth = 0;
    bool quoted = false;
    for (size_t i = 0; i < text.size && depth >= 0 && depth <= GWI_JSON_MOST_DEPTH; i++) {
        const char c = text.data[i];
        if (c == '"')
            quoted = !quoted;
        else if (quoted)
            i += c == '\\';
        else
            depth += (c == '[' || c == '{') - (c == ']' || c == '}');
    }
    return depth > GWI_JSON_MOST_DEPTH;
}

gw_status gwi_json_parse(gwi_bytes text, const char *what, json_t **value) {
    if (is_too_deep(text))
        return GWI_FAIL(GW_ERROR_CORRUPT, "%s is nested more than %d deep", what,
                        GWI_JSON_MOST_DEPTH);
    json_error_t error;
    errno = 0;
    json_t *parsed = json_loadb(text.data, text.size, JSON_REJECT_DUPLICATES, &error);
    /* Jansson reports most failed allocations as bad syntax, or not at all. */
    if (!parsed && (errno == ENOMEM || !error.text[0]))
        return out_of_memory();
    if (!parsed)
        return GWI_FAIL(GW_ERROR_CORRUPT, "%s is damaged at byte %d: %s", what, error.position,
                        error.text);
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
