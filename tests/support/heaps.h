/* The heaps of shared memory that this process holds: one for each local rank of each context. */
#pragma once

#include <stdint.h>

enum { MOST_HEAPS = 64 };

typedef struct {
    int count;
    char paths[MOST_HEAPS][32];         /* in /proc/self/fd */
    int64_t total_bytes, largest_bytes; /* that they occupy */
} test_heaps;

test_heaps heaps_find(void);
