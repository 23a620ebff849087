#include "core/checkpoint/buffer.h"

#include <stdarg.h>
#include <stdio.h>

enum { LEAST_BYTES = 256 };

void *gwi_buffer_extend(gwi_buffer *buffer, size_t bytes) {
    if (buffer->status == GW_OK)
        buffer->status = gwi_block_grow(&buffer->memory, GWI_MAX(buffer->size + bytes, LEAST_BYTES),
                                        1, buffer->size, "a checkpoint");
    if (buffer->status != GW_OK)
        return NULL;
    buffer->data = buffer->memory.data;
    buffer->size += bytes;
    return buffer->data + buffer->size - bytes;
}

gw_status gwi_buffer_add(gwi_buffer *buffer, const void *data, size_t bytes) {
    void *end = gwi_buffer_extend(buffer, bytes);
    if (end)
        gwi_copy(end, data, bytes);
    return buffer->status;
}

gw_status gwi_buffer_text(gwi_buffer *buffer, const char *text) {
    return gwi_buffer_add(buffer, text, strlen(text));
}

gw_status gwi_buffer_print(gwi_buffer *buffer, const char *format, ...) {
    char text[200];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    return gwi_buffer_text(buffer, text);
}

gw_status gwi_buffer_resize(gwi_buffer *buffer, size_t bytes) {
    buffer->size = 0;
    buffer->status = GW_OK;
    return gwi_buffer_extend(buffer, bytes) ? GW_OK : GW_ERROR_MEMORY;
}

void gwi_buffer_free(gwi_buffer *buffer) {
    gwi_block_free(&buffer->memory);
    *buffer = (gwi_buffer){0};
}
