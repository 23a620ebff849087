/*
 * A cursor over scattered spans of memory, taken as one run of bytes: mostly one rank's shards of
 * many operands, which so travel in full frames.
 */
#pragma once

#include "core/collective/op.h"

typedef struct {
    char *data; /* what is left of the current span */
    size_t bytes;
    size_t left; /* of all spans */

    const gwi_op *op; /* null if there is just one span */
    int rank;
    const int *ranks; /* whose shards follow those of `rank`; if null, the next ranks' do */
    int skipped,
        producer;      /* a rank that is left out, and one whose shards must be produced; or -1 */
    bool is_own;       /* it takes an operand's `own` in place of its shard */
    size_t entered;    /* operands, the current one included */
    size_t taken;      /* bytes of that one */
    gwi_interval rows; /* its rows that are still to come */
} gwi_iovec;

gwi_iovec gwi_iovec_of_shards(const gwi_op *op, int rank);
/* Those of `count` ranks in turn, but for `skipped`. With null `ranks`, of the first so many. */
gwi_iovec gwi_iovec_of_ranks(const gwi_op *op, const int *ranks, int count, int skipped);

static inline gwi_iovec gwi_iovec_of(const void *data, size_t bytes) {
    return (gwi_iovec){.data = (char *)data, .bytes = bytes, .left = bytes};
}

/* Passes from 1 to `most` adjacent bytes, and returns how many. Some must be left. */
size_t gwi_iovec_take(gwi_iovec *iovec, size_t most, char **data);

void gwi_iovec_skip(gwi_iovec *iovec, size_t bytes);

/* Copy the next `bytes` into a frame, having had them produced, or out of one. */
void gwi_iovec_pack(gwi_iovec *iovec, gwi_frame_copier *copier, char *frame, size_t bytes);
void gwi_iovec_unpack(gwi_iovec *iovec, const char *frame, size_t bytes);
