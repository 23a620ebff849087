/* A trace is one long array. Jansson parses its events one by one, and this steps between them. */
#include "cli/trace/trace.h"

#include <ctype.h>
#include <errno.h>
#include <stdarg.h>
#include <stdint.h>
#include <string.h>

__attribute__((format(printf, 2, 3))) static bool refuse(const char *path, const char *format,
                                                         ...) {
    char reason[2 * JSON_ERROR_TEXT_LENGTH];
    va_list values;
    va_start(values, format);
    vsnprintf(reason, sizeof reason, format, values);
    va_end(values);
    fputs("gradwire: ", stderr);
    print_text(stderr, path, SIZE_MAX);
    fputs(": ", stderr);
    print_text(stderr, reason, SIZE_MAX);
    fputs("\n", stderr);
    return false;
}

static int next_mark(FILE *file) {
    int mark;
    while (isspace(mark = getc(file))) {
    }
    return mark;
}

/* A failed read and an early end both look like bad syntax to the parser. */
static bool refuse_syntax(const char *path, FILE *file, size_t events, const char *reason) {
    if (ferror(file))
        return refuse(path, "%s", strerror(errno));
    if (feof(file))
        return refuse(path, "the trace is cut off after %zu whole events", events);
    return refuse(path, "the trace is damaged after %zu whole events: %s", events, reason);
}

static bool read_events(const char *path, FILE *file, event_fn *take, void *user) {
    int mark = next_mark(file);
    if (mark != '[')
        return refuse(path, "%s",
                      ferror(file)  ? strerror(errno)
                      : mark == EOF ? "the file is empty"
                                    : "this is no trace of Gradwire's, which starts with '['");
    size_t events = 0;
    if ((mark = next_mark(file)) != ']')
        ungetc(mark, file);
    while (mark != ']') {
        json_error_t error;
        json_t *event = json_loadf(file, JSON_DISABLE_EOF_CHECK, &error);
        if (!event)
            return refuse_syntax(path, file, events, error.text);
        const char *fault = take(user, event);
        json_decref(event);
        events++;
        if (fault)
            return refuse(path, "event %zu %s", events, fault);
        if ((mark = next_mark(file)) != ',' && mark != ']')
            return refuse_syntax(path, file, events, "',' or ']' expected");
    }
    if (next_mark(file) != EOF)
        return refuse_syntax(path, file, events, "more follows the closing ']'");
    return events > 0 || refuse(path, "the trace has no events");
}

bool read_trace(const char *path, event_fn *take, void *user) {
    FILE *file = fopen(path, "re");
    if (!file)
        return refuse(path, "%s", strerror(errno));
    const bool is_read = read_events(path, file, take, user);
    fclose(file);
    return is_read;
}
