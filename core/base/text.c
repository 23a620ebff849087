#include "core/base/text.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

__attribute__((format(printf, 2, 0))) static void append(gwi_text *text, const char *format,
                                                         va_list values) {
    const size_t used = strlen(text->data), room = sizeof text->data - used;
    if ((size_t)vsnprintf(text->data + used, room, format, values) >= room)
        memcpy(text->data + sizeof text->data - sizeof "...", "...", sizeof "...");
}

gwi_text gwi_text_of(const char *format, ...) {
    gwi_text text = {0};
    va_list values;
    va_start(values, format);
    append(&text, format, values);
    va_end(values);
    return text;
}

void gwi_text_add(gwi_text *text, const char *format, ...) {
    va_list values;
    va_start(values, format);
    append(text, format, values);
    va_end(values);
}

void gwi_text_list(gwi_text *text, const char *format, ...) {
    if (text->data[0])
        gwi_text_add(text, ", ");
    va_list values;
    va_start(values, format);
    append(text, format, values);
    va_end(values);
}

gwi_text gwi_text_numbers(int count, const int64_t *numbers) {
    gwi_text text = {"["};
    for (int i = 0; i < count; i++)
        gwi_text_add(&text, "%s%" PRId64, i ? ", " : "", numbers[i]);
    gwi_text_add(&text, "]");
    return text;
}

bool gwi_list_has(const char *list, const char *word) {
    for (;; list += strcspn(list, ",") + 1) {
        if (strcspn(list, ",") == strlen(word) && strncmp(list, word, strlen(word)) == 0)
            return true;
        if (!strchr(list, ','))
            return false;
    }
}

gw_status gwi_name_check(const char *name) {
    const size_t length = strnlen(name, GW_MAX_NAME + 1);
    if (length > 0 && length <= GW_MAX_NAME)
        return GW_OK;
    return GWI_FAIL(GW_ERROR_ARGUMENT, "a name must have 1 to %d bytes: \"%.60s\"", GW_MAX_NAME,
                    name);
}
