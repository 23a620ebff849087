#include "core/base/hash.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

uint64_t gwi_hash(uint64_t seed, const void *data, size_t bytes) {
    return XXH64(data ? data : "", bytes, seed);
}
