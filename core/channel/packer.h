/*
 * Packs a message into a lane's frames, and unpacks it, a frame at a time. The wire holds a
 * sequence of spans, each padded to a cache line: a head (the message's header), the indices and
 * values of each host entry in row-major order, and a tail (a small device payload).
 */
#pragma once

#include "core/base/nontemporal.h"
#include "core/channel/message.h"

/* The bytes from `first` on of `data`, or of a strided tensor as if it were contiguous. */
typedef struct {
    char *data;
    const gw_tensor *strided;
    size_t first, bytes;
    bool on_device;
} gwi_message_span;

/* Span 2i is the indices of entry i, and the next its values, or the slice `part` of them. */
gwi_message_span gwi_message_span_at(const gw_message *message, int number, int part, int parts);

typedef struct {
    void *head, *tail;
    size_t head_bytes, tail_bytes;
    const gw_message *message; /* may be null until the head has passed */
    int part, parts;           /* which slice of each partitioned entry it has */
    bool slices_only;          /* it leaves out the other entries */
    int span; /* its position: the span, counting the head, and the bytes into it */
    size_t offset;
    size_t passed; /* bytes in all */
} gwi_packer;

/* Both return how many of the frame's bytes they used. `bytes` is a multiple of a cache line. */
size_t gwi_packer_pack(gwi_packer *packer, gwi_frame_copier *copier, char *frame, size_t bytes);
/* The message's tensors must be contiguous. */
size_t gwi_packer_unpack(gwi_packer *packer, const char *frame, size_t bytes);

/* Copies what is still to pass of a dense host entry to its place in a row-major `copy`. */
void gwi_packer_copy_rest(const gwi_packer *packer, int entry, char *copy);

/* The head and the tail are one span each, and each entry is two. */
static inline bool gwi_packer_is_done(const gwi_packer *packer) {
    return packer->span > (packer->message ? 2 * packer->message->count + 1 : 0);
}
