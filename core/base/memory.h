/* Allocation. Each failure sets a message that says what the memory was for. */
#pragma once

#include "core/base/error.h"

#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#define GWI_MIN(a, b) ((a) < (b) ? (a) : (b))
#define GWI_MAX(a, b) ((a) > (b) ? (a) : (b))

enum { GWI_CACHE_LINE = 64, GWI_PAGE = 4096, GWI_HUGE_PAGE = 2 << 20 };

static inline size_t gwi_divide_up(size_t value, size_t unit) {
    return (value + unit - 1) / unit;
}

static inline size_t gwi_round_up(size_t value, size_t unit) {
    return gwi_divide_up(value, unit) * unit;
}

/* memcpy() for memory that may be empty, and so null, or already in place. Returns `bytes`. */
static inline size_t gwi_copy(void *target, const void *source, size_t bytes) {
    if (bytes && target != source)
        memcpy(target, source, bytes);
    return bytes;
}

/* Zeroed memory for free(), or null: then return GW_ERROR_MEMORY. */
void *gwi_allocate(size_t count, size_t size, const char *purpose);

/* Calls `release` with a local variable's address when it goes out of scope, by any return. */
#define GWI_SCOPED(release) __attribute__((cleanup(release)))
/* The same for a pointer to memory from gwi_allocate(). */
#define GWI_SCOPED_FREE GWI_SCOPED(gwi_free_variable)

static inline void gwi_free_variable(void *address) {
    free(*(void **)address);
}

/* Zeroed memory aligned to a cache line; large blocks lie in huge pages, touched on first use. */
typedef struct {
    void *data;
    size_t bytes;
    void *base;
    size_t mapped; /* 0 if `base` came from malloc */
} gwi_block;

gw_status gwi_block_allocate(gwi_block *block, size_t bytes, const char *purpose);
void gwi_block_free(gwi_block *block);

/* Scratch: makes room for count * size bytes with slack. Contents are lost if it has to grow. */
gw_status gwi_block_reserve(gwi_block *block, size_t count, size_t size, const char *purpose);
/* The same, keeping the first `kept` bytes. */
gw_status gwi_block_grow(gwi_block *block, size_t count, size_t size, size_t kept,
                         const char *purpose);

/*
 * An offset under a page that differs from one call to the next. Arrays that lie an exact power
 * of two apart compete for cache sets and can run at under half speed.
 */
size_t gwi_stagger(void);
