/* Jansson, with this library's statuses and limits. */
#ifndef GWI_CHECKPOINT_JSON_H
#define GWI_CHECKPOINT_JSON_H

#include "core/base/memory.h"

#include <jansson.h>
#include <stdbool.h>

/* The first is also the largest header that the safetensors package reads. */
enum { GWI_JSON_MOST_BYTES = 100000000, GWI_JSON_MOST_DEPTH = 16 };

/* Bytes for free(). */
typedef struct {
    char *data;
    size_t size;
} gwi_bytes;

gw_status gwi_bytes_allocate(size_t size, gwi_bytes *bytes);

/* Fails if a constructor of Jansson's gave null. */
gw_status gwi_json_made(const json_t *value);
/* Both take over `value`, even on failure. It may be a constructor's null. */
gw_status gwi_json_put(json_t *object, const char *key, json_t *value);
gw_status gwi_json_append(json_t *array, json_t *value);

/* An array, or null if memory ran out. */
json_t *gwi_json_numbers(int count, const int64_t *numbers);

/* `what` names the text in messages. */
gw_status gwi_json_require_utf8(const char *text, const char *what);
gw_status gwi_json_dump(const json_t *value, const char *what, gwi_bytes *text);
gw_status gwi_json_parse(gwi_bytes text, const char *what, json_t **value);

/* json_unpack(). Fails with GW_ERROR_CORRUPT and a message for the caller to put in context. */
gw_status gwi_json_read(const json_t *value, const char *format, ...);

#endif
