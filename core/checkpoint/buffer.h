/* Runs of bytes, and a buffer that grows as they are appended. */
#pragma once

#include "core/base/memory.h"

#include <stdbool.h>

/* Bytes that something else owns. */
typedef struct {
    const char *data;
    size_t size;
} gwi_bytes;

/*
 * Start from zeros. Once an append has failed, `status` says so and later ones do nothing, so a
 * series of them needs one check, at its end.
 */
typedef struct {
    char *data; /* aligned for any type; moves as the buffer grows */
    size_t size;
    gw_status status;
    gwi_block memory;
} gwi_buffer;

/* Appends `bytes` for the caller to fill, and returns them, or null. */
void *gwi_buffer_extend(gwi_buffer *buffer, size_t bytes);
/* These return the buffer's status. */
gw_status gwi_buffer_add(gwi_buffer *buffer, const void *data, size_t bytes);
gw_status gwi_buffer_text(gwi_buffer *buffer, const char *text);
/* For under 200 bytes. */
__attribute__((format(printf, 2, 3))) gw_status gwi_buffer_print(gwi_buffer *buffer,
                                                                 const char *format, ...);
/* Contents are lost. */
gw_status gwi_buffer_resize(gwi_buffer *buffer, size_t bytes);
/* Leaves it empty, to be used again. */
void gwi_buffer_free(gwi_buffer *buffer);

/* Steps `item` through a buffer that holds an array of `type`. The body must not append to it. */
#define GWI_EACH_ITEM(buffer, type, item)                                                          \
    for (__typeof__(type) *(item) = (void *)(buffer)->data;                                        \
         (uintptr_t)(item) - (uintptr_t)(buffer)->data < (buffer)->size; (item)++)

static inline gwi_bytes gwi_buffer_bytes(const gwi_buffer *buffer) {
    return (gwi_bytes){buffer->data, buffer->size};
}
