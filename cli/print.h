/* Prints text that came from a user or a file, for a terminal or as JSON. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdio.h>

/* Escapes control characters, and cuts the text after `most` bytes. */
void print_text(FILE *stream, const char *text, size_t most);

/* Text that is not UTF-8, as a path may be, gets '?' for each byte outside ASCII. */
json_t *text_as_json(const char *text);

/* Takes over `value`, which is null if memory ran out. Returns whether it was printed. */
bool print_json(json_t *value);

/* The exit status of a command that has printed its result. Reports what was not written. */
int finish_printing(bool is_whole);

/* A member of an object. Null or 0 if it is missing or of another type. */
static inline const char *text_at(const json_t *object, const char *key) {
    return json_string_value(json_object_get(object, key));
}

static inline double real_at(const json_t *object, const char *key) {
    return json_number_value(json_object_get(object, key));
}
