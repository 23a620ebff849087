/* The sizes that depend on the processor's caches. No result depends on them. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef struct {
    size_t share_bytes;    /* of all levels, that one core can count on */
    size_t prefetch_bytes; /* how far ahead of a loop each of its arrays is fetched */
} gwi_cache_sizes;

/* Usual values until gwi_caches_detect() has run, and where the system does not say. */
extern gwi_cache_sizes gwi_caches;

void gwi_caches_detect(void);
/* What a folder such as /sys/devices/system/cpu/cpu0/cache says. */
gwi_cache_sizes gwi_caches_read(const char *folder);

/* Whether an array has left the cache by the time a pass, which uses others too, reaches its end.
 */
static inline bool gwi_overfills_cache(size_t bytes) {
    return bytes >= gwi_caches.share_bytes / 2;
}
