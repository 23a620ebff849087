/* A rank's slices of many parameters, taken as one run of bytes, so that they travel in full
 * frames. */
#ifndef GWI_STREAM_H
#define GWI_STREAM_H

#include "core/wait.h"

typedef struct gwi_stream gwi_stream;

struct gwi_stream {
    /* Sets `data` and `bytes` to the next span, which may be empty, or returns false at the end. */
    bool (*next)(gwi_stream *stream);
    const void *source; /* this and the next three fields are for `next` */
    int rank;
    size_t item, position;
    char *data; /* what is left of the current span */
    size_t bytes;
    size_t left; /* of the whole stream */
};

gwi_stream gwi_stream_open(bool (*next)(gwi_stream *), const void *source, int rank);

/* The size of the stream's next frame, or 0 at its end. */
static inline size_t gwi_stream_frame(const gwi_stream *stream, const gw_group *group) {
    return GWI_MIN(stream->left, group->frame_bytes);
}

/* Passes 1 to `most` adjacent bytes, and returns how many. The stream must have some left. */
size_t gwi_stream_take(gwi_stream *stream, size_t most, char **data);

/* Each moves the stream's next frame, if it has one, inside a running collective. */
gw_status gwi_stream_send(gwi_stream *stream, gw_group *group, int to);
gw_status gwi_stream_receive(gwi_stream *stream, gw_group *group, int from);

#endif
