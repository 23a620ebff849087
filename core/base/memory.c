#include "core/base/memory.h"

#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>

static gw_status refuse_size(size_t count, size_t size, const char *purpose) {
    return GWI_FAIL(GW_ERROR_MEMORY, "out of memory: %.0f bytes for %s",
                    (double)count * (double)size, purpose);
}

void *gwi_allocate(size_t count, size_t size, const char *purpose) {
    size_t bytes;
    void *memory = NULL;
    if (!__builtin_mul_overflow(count, size, &bytes))
        memory = calloc(1, GWI_MAX(bytes, 1));
    if (!memory)
        (void)refuse_size(count, size, purpose);
    return memory;
}

size_t gwi_stagger(void) {
    static atomic_size_t turn;
    return atomic_fetch_add(&turn, 13) * GWI_CACHE_LINE % GWI_PAGE;
}

static char *align_up(char *address, size_t unit) {
    return address + (gwi_round_up((uintptr_t)address, unit) - (uintptr_t)address);
}

gw_status gwi_block_allocate(gwi_block *block, size_t bytes, const char *purpose) {
    if (bytes > SIZE_MAX / 2)
        return refuse_size(bytes, 1, purpose);
    if (bytes < GWI_HUGE_PAGE) {
        char *base = gwi_allocate(bytes + GWI_CACHE_LINE, 1, purpose);
        if (!base)
            return GW_ERROR_MEMORY;
        *block = (gwi_block){align_up(base, GWI_CACHE_LINE), bytes, base, 0};
        return GW_OK;
    }
    const size_t mapped = bytes + GWI_HUGE_PAGE + GWI_PAGE;
    char *base = mmap(NULL, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (base == MAP_FAILED)
        return refuse_size(bytes, 1, purpose);
    char *start = align_up(base, GWI_HUGE_PAGE);
    (void)madvise(start, bytes, MADV_HUGEPAGE);
    *block = (gwi_block){start + gwi_stagger(), bytes, base, mapped};
    return GW_OK;
}

void gwi_block_free(gwi_block *block) {
    if (block->mapped)
        munmap(block->base, block->mapped);
    else
        free(block->base);
    *block = (gwi_block){0};
}

gw_status gwi_block_grow(gwi_block *block, size_t count, size_t size, size_t kept,
                         const char *purpose) {
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > SIZE_MAX / 4)
        return refuse_size(count, size, purpose);
    if (block->data && bytes <= block->bytes)
        return GW_OK;
    gwi_block larger;
    GWI_TRY(gwi_block_allocate(&larger, bytes + bytes / 2, purpose));
    if (block->data)
        memcpy(larger.data, block->data, kept);
    gwi_block_free(block);
    *block = larger;
    return GW_OK;
}

gw_status gwi_block_reserve(gwi_block *block, size_t count, size_t size, const char *purpose) {
    return gwi_block_grow(block, count, size, 0, purpose);
}
