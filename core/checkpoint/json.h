/*
 * Jansson, with this library's statuses and limits. Its trees take up to 75 times the memory of
 * their text, so it sees a large document one entry at a time.
 */
#pragma once

#include "core/checkpoint/folder.h"

#include <jansson.h>

enum {
    GWI_JSON_MOST_BYTES = 100000000, /* also the largest header that safetensors reads */
    GWI_JSON_MOST_DEPTH = 16,    /* Jansson would recurse 2048 deep, too much for a small stack */
    GWI_JSON_MOST_ITEMS = 100000 /* in what is parsed at once */
};

/* Fails if a constructor of Jansson's gave null. */
gw_status gwi_json_made(const json_t *value);
/* Takes over `value`, even on failure. It may be a constructor's null. */
gw_status gwi_json_put(json_t *object, const char *key, json_t *value);
/* `what` names the text in the message. */
gw_status gwi_json_require_utf8(const char *text, const char *what);

/* ---- Writing. As with any append, a failure is left in the buffer. ---- */

/* Takes over `value`, which may be a constructor's null. */
void gwi_json_write(gwi_buffer *text, json_t *value);
/* A comma, unless an object or array has just been opened. */
void gwi_json_write_comma(gwi_buffer *text);
/* That comma, the key and a colon. */
void gwi_json_write_key(gwi_buffer *text, const char *key);
void gwi_json_write_numbers(gwi_buffer *text, int count, const int64_t *numbers);
/* The buffer's status, or a refusal if it has passed the limit. */
gw_status gwi_json_check_size(const gwi_buffer *text, const char *what);

/* ---- Reading. Each fails with GW_ERROR_CORRUPT and a message for the caller to place. ---- */

/* Steps through an object or an array without parsing its entries, and allocates nothing. */
typedef struct {
    gwi_bytes key, value; /* JSON texts of the current entry; an array has no keys */
    gw_status status;     /* to be checked once gwi_json_next() has returned false */
    gwi_bytes rest;
    bool keyed;
} gwi_json_cursor;

/* `opener` is '{' or '['. */
gwi_json_cursor gwi_json_iterate(gwi_bytes text, char opener);
bool gwi_json_next(gwi_json_cursor *cursor);
/*
 * Takes the fields that may be large out of an object. Each of `names`, which ends in null, gets
 * its text in `fields`, which is empty if it is absent. `rest` becomes an object of the others.
 */
gw_status gwi_json_split(gwi_bytes text, const char *const *names, gwi_bytes *fields,
                         gwi_buffer *rest);
/* For text that came from a cursor, which has checked its depth. */
gw_status gwi_json_parse(gwi_bytes text, json_t **value);
/* json_unpack(). */
gw_status gwi_json_read(const json_t *value, const char *format, ...);
/* Reads an object that has an entry for each tensor, value or other `noun`. */
gw_status gwi_json_each(gwi_bytes text, const char *noun, size_t longest_key,
                        gw_status (*read)(void *user, const char *key, gwi_bytes text), void *user);

/* ---- Files ---- */

/* The text of one that is within the limit. */
gw_status gwi_json_load(const gwi_folder *folder, const char *name, gwi_buffer *text);
/* Turns a failure to read its text into GW_ERROR_CORRUPT, with its folder's path and its name. */
gw_status gwi_json_blame(const char *path, const char *name, gw_status status);
