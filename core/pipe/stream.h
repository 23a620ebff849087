/*
 * A message as a run of bytes, cut into frames wherever one is full: some leading bytes, then the
 * indices and values of each entry in row-major order. Each piece is padded to a cache line.
 */
#ifndef GWI_STREAM_H
#define GWI_STREAM_H

#include "core/pipe/message.h"

typedef struct {
    void *lead;
    size_t lead_bytes;
    const gw_message *message; /* may be null until the lead has passed */
    int part, parts;           /* which slice of each partitioned entry it has */
    bool slices_only;          /* it leaves out the other entries */
    int piece;                 /* how far it has got */
    size_t offset;
} gwi_stream;

/* Both return how many of the frame's bytes they used. `bytes` is a multiple of a cache line. */
size_t gwi_stream_pack(gwi_stream *stream, char *frame, size_t bytes);
/* The message's tensors must be contiguous. */
size_t gwi_stream_unpack(gwi_stream *stream, const char *frame, size_t bytes);

/* The lead is one piece, and each entry is two. */
static inline bool gwi_stream_is_done(const gwi_stream *stream) {
    return stream->piece > (stream->message ? 2 * stream->message->count : 0);
}

#endif
