#include "core/tensor/indices.h"

#include "core/base/memory.h"

#include <stdbool.h>

static size_t bitmap_words(gwi_index_set set) {
    return gwi_divide_up((size_t)(set.high - set.low), 64);
}

static bool is_bitmap(gwi_index_set set) {
    return bitmap_words(set) < set.count;
}

size_t gwi_indices_bytes(gwi_index_set set) {
    return (is_bitmap(set) ? bitmap_words(set) : set.count) * sizeof(uint64_t);
}

void gwi_indices_encode(gwi_index_set set, const int64_t *indices, uint64_t *wire) {
    if (!is_bitmap(set)) {
        gwi_copy(wire, indices, gwi_indices_bytes(set));
        return;
    }
    memset(wire, 0, gwi_indices_bytes(set));
    for (size_t i = 0; i < set.count; i++) {
        const uint64_t bit = (uint64_t)(indices[i] - set.low);
        wire[bit / 64] |= (uint64_t)1 << bit % 64;
    }
}

void gwi_indices_decode(gwi_index_set set, const uint64_t *wire, int64_t *indices) {
    if (!is_bitmap(set)) {
        gwi_copy(indices, wire, gwi_indices_bytes(set));
        return;
    }
    size_t found = 0;
    for (size_t word = 0; word < bitmap_words(set); word++)
        for (uint64_t bits = wire[word]; bits && found < set.count; bits &= bits - 1)
            indices[found++] = set.low + (int64_t)(64 * word) + __builtin_ctzll(bits);
}

size_t gwi_indices_below(const int64_t *indices, size_t count, int64_t index) {
    size_t low = 0, high = count;
    while (low < high) {
        const size_t middle = low + (high - low) / 2;
        if (indices[middle] < index)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}
