/* Ascending row indices. On the wire they are a list, or a bitmap of their range if smaller. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Both sides know this, and so agree on the form. */
typedef struct {
    size_t count;
    int64_t low, high; /* every index is in [low, high) */
} gwi_index_set;

/* A multiple of 8, and never more than the list. */
size_t gwi_indices_bytes(gwi_index_set set);

void gwi_indices_encode(gwi_index_set set, const int64_t *indices, uint64_t *wire);
void gwi_indices_decode(gwi_index_set set, const uint64_t *wire, int64_t *indices);

/* How many of the ascending `indices` are less than `index`. */
size_t gwi_indices_below(const int64_t *indices, size_t count, int64_t index);
