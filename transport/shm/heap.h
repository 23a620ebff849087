/*
 * Each rank has one heap: a sparse memfd that the other ranks of its host hold too. A memfd has no
 * name for other users to open, vanishes with its last holder, and is not limited by /dev/shm.
 * An offset and a size name a region, so no descriptor has to be passed after start-up.
 *
 * Freed pages go back to the system through a hole in the file. gVisor refuses to punch holes, so
 * freed offsets are used again too.
 */
#pragma once

#include "core/base/error.h"
#include "core/base/eventcount.h"
#include "core/base/memory.h"
#include "transport/peer_state.h"
#include "transport/shm/ranges.h"

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>

/* A mapped range of a heap. */
typedef struct {
    char *data;
    uint64_t offset;
    size_t bytes;
    gwi_heap_range *range; /* for the owner */
} gwi_region;

enum { GWI_DIRECTORY_ENTRIES = 65536 };

typedef struct {
    _Atomic uint64_t key, offset;
} gwi_directory_entry;

/* The start of a heap: what its owner shows the other ranks of its host. */
/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): each part has its own cache lines. */
typedef struct {
    gwi_eventcount eventcount; /* every wait of the owner's sleeps on it */
    _Alignas(2 * GWI_CACHE_LINE) gwi_last_operation_cell last_operation;
    /* Of its shared tensors, so that the ranks of one cgroup can keep to its limit together. */
    _Alignas(2 * GWI_CACHE_LINE) _Atomic uint64_t shared_bytes;
    _Atomic uint64_t cgroup;
    _Alignas(2 * GWI_CACHE_LINE) _Atomic uint32_t used; /* of the directory's entries */
    gwi_directory_entry entries[GWI_DIRECTORY_ENTRIES];
} gwi_shm_header;

typedef struct {
    int descriptor;
    gwi_region header; /* unmapped unless this heap is open */
    bool in_this_process;
    _Atomic uint64_t undiscarded_end; /* free pages past this offset are zeros */

    pthread_mutex_t lock; /* the owner's, for the directory and all below */
    uint64_t end;         /* the file's size */
    gwi_ranges ranges;
    gwi_heap_range *first;
    STAILQ_HEAD(, gwi_deferred_free) deferred;
} gwi_heap;

/* The system's page size, in which heaps are mapped and freed. */
size_t gwi_page_bytes(void);

gw_status gwi_heap_create(gwi_heap *heap);
/* Opens another rank's heap. Takes the descriptor, also on failure. */
gw_status gwi_heap_attach(gwi_heap *heap, int descriptor, bool in_this_process);
void gwi_heap_close(gwi_heap *heap);

static inline gwi_shm_header *gwi_heap_header(const gwi_heap *heap) {
    return (gwi_shm_header *)heap->header.data;
}

bool gwi_heap_owner_is_gone(const gwi_heap *heap);

/* For the owner. Regions start as zeros. */
gw_status gwi_heap_allocate(gwi_heap *heap, size_t bytes, const char *purpose, gwi_region *region);
/* The same in two steps, for an owner that zeroes each part as it comes into use. */
gw_status gwi_heap_reserve(gwi_heap *heap, size_t bytes, const char *purpose, gwi_region *region);
void gwi_heap_zero(const gwi_heap *heap, char *data, uint64_t offset, size_t bytes);

/* For a region that nobody will write to any more. */
void gwi_heap_free(gwi_heap *heap, gwi_region *region);
/* For one that `writer` may write to for as long as its directory has `key`. */
void gwi_heap_free_after(gwi_heap *heap, gwi_region *region, const gwi_heap *writer, uint64_t key);
/* For one that may be written to at any time: its offsets are never used again. */
void gwi_heap_retire(gwi_heap *heap, gwi_region *region);
/* Gives the whole pages among these bytes back to the system. Any rank may. */
void gwi_heap_discard(gwi_heap *heap, uint64_t offset, uint64_t bytes);

/* For the others. */
gw_status gwi_heap_map(const gwi_heap *heap, uint64_t offset, size_t bytes, gwi_region *region);
void gwi_region_unmap(gwi_region *region);

/* The directory lets others find a region by a key that both sides can compute. */
gw_status gwi_heap_publish(gwi_heap *heap, uint64_t key, uint64_t offset);
void gwi_heap_withdraw(gwi_heap *heap, uint64_t key);
/* The offset under `key`, or 0. */
uint64_t gwi_heap_find(const gwi_heap *heap, uint64_t key);
