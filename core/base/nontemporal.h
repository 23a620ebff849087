/* Copies with non-temporal stores, which go to memory and leave the cache as it is. */
#pragma once

#include <stdint.h>
#include <string.h>

#ifdef __SSE2__
#include <emmintrin.h>

static inline void gwi_store_nontemporal(char *target, const char *source) {
    _mm_stream_si128((__m128i *)target, _mm_loadu_si128((const __m128i *)source));
}
#endif

/* For a target that this core will not read soon. Plain memcpy() without SSE2. */
static inline void gwi_copy_nontemporal(char *target, const char *source, size_t bytes) {
    size_t at = 0;
#ifdef __SSE2__
    const size_t to_cache_line = -(uintptr_t)target % 64;
    at = to_cache_line < bytes ? to_cache_line : bytes;
    memcpy(target, source, at);
    const size_t first = at, step = sizeof(__m128i);
    at += (bytes - at) / step * step;
    /* 4K aliasing: a load stalls behind a recent store to the same offset in any page. */
    if (((uintptr_t)target - (uintptr_t)source) % 4096 < 512)
        for (size_t next = at; next > first; next -= step)
            gwi_store_nontemporal(target + next - step, source + next - step);
    else
        for (size_t next = first; next < at; next += step)
            gwi_store_nontemporal(target + next, source + next);
    _mm_sfence();
#endif
    memcpy(target + at, source + at, bytes - at);
}

/*
 * Fills frames that one other core reads next. If the two cores share a cache, ordinary stores are
 * fastest. If not, each line must first be taken back from the reader, and non-temporal stores take
 * half the time. Ranks move, and a virtual machine hides which cores share what, so a copier times
 * both ways now and then. Starts as zeros.
 */
typedef struct {
    unsigned copies;
    int score; /* non-temporal stores are used while it is positive */
} gwi_frame_copier;

/* Returns `bytes`. A later release store makes what it wrote visible. */
size_t gwi_copy_to_frame(gwi_frame_copier *copier, void *frame, const void *source, size_t bytes);
