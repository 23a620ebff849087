/* Many short-lived arrays that are freed together. A steady use of it allocates nothing. */
#pragma once

#include "core/base/memory.h"

/* Starts as zeros. For one thread at a time. */
typedef struct {
    size_t used; /* setting it back to an earlier value gives back what was taken since */
    size_t most; /* that has been used of late */
    gwi_block block;
    void *extras; /* a list of what did not fit */
} gwi_arena;

/* Memory that is not zeroed, or null: then return GW_ERROR_MEMORY. */
void *gwi_arena_take(gwi_arena *arena, size_t count, size_t size, const char *purpose);
void *gwi_arena_zeros(gwi_arena *arena, size_t count, size_t size, const char *purpose);
/* Gives everything back. The next use gets one block that would have held it. */
void gwi_arena_reset(gwi_arena *arena);
void gwi_arena_free(gwi_arena *arena);
