/* Digests that ranks compare. */
#pragma once

#include <stddef.h>
#include <stdint.h>

uint64_t gwi_hash(uint64_t seed, const void *data, size_t bytes);

static inline uint64_t gwi_hash_number(uint64_t seed, uint64_t number) {
    return gwi_hash(seed, &number, sizeof number);
}
