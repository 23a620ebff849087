/*
 * Counts the library's allocations, and fails a chosen one. The program must link the library's
 * objects statically, with the linker's --wrap for calloc, free, mmap and munmap.
 */
#pragma once

#include <stdbool.h>

/* Starts watching. Allocation number `doomed` from now, counting from 0, fails; -1 for none. */
void allocations_watch(long doomed);
/* Whether that failure has happened. */
bool allocations_failed(void);
/* How many have been tried since the watch began. */
long allocations_made(void);
/* How many of all the watched allocations are not freed. */
long allocations_live(void);
