/* Digests that ranks compare. */
#ifndef GWI_BASE_HASH_H
#define GWI_BASE_HASH_H

#include <stddef.h>
#include <stdint.h>

uint64_t gwi_hash(uint64_t seed, const void *data, size_t bytes);

static inline uint64_t gwi_hash_number(uint64_t seed, uint64_t number) {
    return gwi_hash(seed, &number, sizeof number);
}

#endif
