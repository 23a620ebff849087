#include "core/base/arena.h"

enum { ALIGNMENT = 16 };

void *gwi_arena_take(gwi_arena *arena, size_t count, size_t size, const char *purpose) {
    if (!arena->block.bytes && !arena->extras &&
        gwi_block_reserve(&arena->block, arena->most, 1, purpose) != GW_OK)
        return NULL;
    const size_t bytes = count * size, start = arena->used;
    arena->used += gwi_round_up(bytes + 1, ALIGNMENT);
    arena->most = GWI_MAX(arena->most, arena->used);
    if (arena->used <= arena->block.bytes)
        return (char *)arena->block.data + start;
    void **extra = (void **)gwi_allocate(1, ALIGNMENT + bytes, purpose);
    if (!extra)
        return NULL;
    *extra = arena->extras;
    arena->extras = (void *)extra;
    return (char *)extra + ALIGNMENT;
}

void *gwi_arena_zeros(gwi_arena *arena, size_t count, size_t size, const char *purpose) {
    void *memory = gwi_arena_take(arena, count, size, purpose);
    return memory ? memset(memory, 0, count * size) : NULL;
}

/* `most` fades, so that one huge use does not keep its memory for good. */
void gwi_arena_reset(gwi_arena *arena) {
    if (arena->extras || arena->most < arena->block.bytes / 4)
        gwi_block_free(&arena->block);
    else
        arena->most -= arena->most / 32;
    for (void *next; arena->extras; arena->extras = next) {
        next = *(void **)arena->extras;
        free(arena->extras);
    }
    arena->used = 0;
}

void gwi_arena_free(gwi_arena *arena) {
    gwi_arena_reset(arena);
    gwi_block_free(&arena->block);
    arena->most = 0;
}
