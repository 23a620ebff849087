#include "cli/print.h"

#include <stdlib.h>
#include <string.h>

void print_text(FILE *stream, const char *text, size_t most) {
    const unsigned char *bytes = (const unsigned char *)text;
    size_t at = 0;
    for (; bytes[at] && (at < most || (bytes[at] & 0xc0) == 0x80); at++) {
        if (bytes[at] < ' ' || bytes[at] == 0x7f)
            fprintf(stream, "\\x%02x", bytes[at]);
        else if (bytes[at] == 0xc2 && (bytes[at + 1] & 0xe0) == 0x80) /* U+0080 to U+009F */
            fprintf(stream, "\\u%04x", bytes[++at]);
        else
            fputc(bytes[at], stream);
    }
    if (bytes[at])
        fprintf(stream, "... (%zu bytes)", strlen(text));
}

json_t *text_as_json(const char *text) {
    json_t *made = json_string(text);
    char *ascii = made ? NULL : strdup(text);
    if (!ascii)
        return made;
    for (char *at = ascii; *at; at++)
        if (*at & 0x80)
            *at = '?';
    made = json_string(ascii);
    free(ascii);
    return made;
}

bool print_json(json_t *value) {
    const size_t style = JSON_INDENT(1) | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(12);
    const bool printed = value && json_dumpf(value, stdout, style) == 0;
    json_decref(value);
    return printed && puts("") >= 0;
}

int finish_printing(bool is_whole) {
    if (is_whole && fflush(stdout) == 0 && !ferror(stdout))
        return 0;
    perror("gradwire: cannot print the result");
    return 1;
}
