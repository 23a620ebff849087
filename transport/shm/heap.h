/*
 * Each rank has one heap: a sparse memfd that the other ranks of its host hold too. A memfd has no
 * name for other users to open, vanishes with its last holder, and is not limited by /dev/shm.
 * Offsets are never reused, so an offset names a region for good and no descriptor has to be
 * passed after start-up.
 */
#ifndef GWI_HEAP_H
#define GWI_HEAP_H

#include "core/base/bell.h"
#include "core/base/error.h"
#include "transport/activity.h"

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>

/* A mapped range of a heap. */
typedef struct {
    char *data;
    uint64_t offset;
    size_t bytes;
} gwi_region;

typedef struct {
    int descriptor;
    gwi_region front; /* the bell, activity and directory; unmapped if this heap is not open */
    bool in_this_process;
    pthread_mutex_t lock; /* the owner's, for `end` and the directory */
    uint64_t end;
} gwi_heap;

gw_status gwi_heap_create(gwi_heap *heap);
/* Opens another rank's heap. Takes the descriptor, also on failure. */
gw_status gwi_heap_attach(gwi_heap *heap, int descriptor, bool in_this_process);
void gwi_heap_close(gwi_heap *heap);

/* Every wait of the heap's owner sleeps on this bell. */
gwi_bell *gwi_heap_bell(const gwi_heap *heap);
gwi_activity_cell *gwi_heap_activity(const gwi_heap *heap);
bool gwi_heap_owner_is_gone(const gwi_heap *heap);

/* For the owner. Regions start as zeros. */
gw_status gwi_heap_allocate(gwi_heap *heap, size_t bytes, const char *purpose, gwi_region *region);
void gwi_heap_free(gwi_heap *heap, gwi_region *region);

/* For the others. */
gw_status gwi_heap_map(const gwi_heap *heap, uint64_t offset, size_t bytes, gwi_region *region);
void gwi_region_unmap(gwi_region *region);

/* The directory lets others find a region by a key that both sides can compute. */
gw_status gwi_heap_publish(gwi_heap *heap, uint64_t key, uint64_t offset);
void gwi_heap_withdraw(gwi_heap *heap, uint64_t key);
/* The offset under `key`, or 0. */
uint64_t gwi_heap_find(const gwi_heap *heap, uint64_t key);

#endif
