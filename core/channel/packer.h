/*
 * A message as a run of bytes, cut into frames wherever one is full: some leading bytes, then the
 * indices and values of each entry on the host in row-major order, then some trailing bytes. Each
 * piece is padded to a cache line.
 */
#ifndef GWI_CHANNEL_PACKER_H
#define GWI_CHANNEL_PACKER_H

#include "core/base/nontemporal.h"
#include "core/channel/message.h"

/* The bytes from `first` on of `data`, or of a strided tensor as if it were contiguous. */
typedef struct {
    char *data;
    const gw_tensor *strided;
    size_t first, bytes;
    bool on_device;
} gwi_message_span;

/* Piece 2i is the indices of entry i, and the next its values, or the slice `part` of them. */
gwi_message_span gwi_message_piece(const gw_message *message, int number, int part, int parts);

typedef struct {
    void *lead, *tail;
    size_t lead_bytes, tail_bytes;
    const gw_message *message; /* may be null until the lead has passed */
    int part, parts;           /* which slice of each partitioned entry it has */
    bool slices_only;          /* it leaves out the other entries */
    int piece;                 /* how far it has got */
    size_t offset;
    size_t passed; /* bytes in all */
} gwi_packer;

/* Both return how many of the frame's bytes they used. `bytes` is a multiple of a cache line. */
size_t gwi_packer_pack(gwi_packer *packer, gwi_frame_copier *copier, char *frame, size_t bytes);
/* The message's tensors must be contiguous. */
size_t gwi_packer_unpack(gwi_packer *packer, const char *frame, size_t bytes);

/* Copies what is still to pass of a dense host entry to its place in a row-major `copy`. */
void gwi_packer_copy_rest(const gwi_packer *packer, int entry, char *copy);

/* The lead and the tail are one piece each, and each entry is two. */
static inline bool gwi_packer_is_done(const gwi_packer *packer) {
    return packer->piece > (packer->message ? 2 * packer->message->count + 1 : 0);
}

#endif
