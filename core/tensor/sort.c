#include "core/tensor/sort.h"

#include "core/base/memory.h"

#include <stdbool.h>
#include <string.h>

enum { WIDEST_DIGIT = 11 };

uint64_t *gwi_sort_by_bits(uint64_t *keys, uint64_t *spare, size_t count, int lowest, int bits) {
    /* A digit has no more values than there are keys, so that short lists stay cheap. */
    const int widest = GWI_MIN(WIDEST_DIGIT, GWI_MAX(4, gwi_bit_length(count)));
    for (int passes = (bits + widest - 1) / widest; passes; passes--) {
        const int digit_bits = (bits + passes - 1) / passes;
        const uint64_t mask = (1U << digit_bits) - 1;
        uint32_t next[1 << WIDEST_DIGIT];
        memset(next, 0, (mask + 1) * sizeof *next);
        for (size_t i = 0; i < count; i++) {
            next[keys[i] >> lowest & mask]++;
            /* In order it comes into the cache far faster than by the scattered stores below. */
            __builtin_prefetch(spare + i, 1);
        }
        for (uint32_t digit = 0, position = 0; digit <= mask; digit++) {
            const uint32_t size = next[digit];
            next[digit] = position;
            position += size;
        }
        for (size_t i = 0; i < count; i++)
            spare[next[keys[i] >> lowest & mask]++] = keys[i];
        uint64_t *sorted = spare;
        spare = keys;
        keys = sorted;
        lowest += digit_bits;
        bits -= digit_bits;
    }
    return keys;
}

static size_t run_end(const uint64_t *keys, size_t start, size_t count) {
    size_t end = GWI_MIN(start + 1, count);
    while (end < count && keys[end - 1] < keys[end])
        end++;
    return end;
}

static void merge_runs(const uint64_t *keys, uint64_t *merged, size_t middle, size_t count) {
    size_t left = 0, right = middle, out = 0;
    while (left < middle && right < count) {
        const bool take_right = keys[right] < keys[left];
        merged[out++] = GWI_MIN(keys[right], keys[left]);
        right += take_right;
        left += !take_right;
    }
    gwi_copy(merged + out, keys + (left < middle ? left : right), (count - out) * sizeof *keys);
}

uint64_t *gwi_sort_keys(uint64_t *keys, uint64_t *spare, size_t count, int lowest, int bits) {
    const size_t middle = run_end(keys, 0, count);
    if (middle == count)
        return keys;
    if (run_end(keys, middle, count) < count)
        return gwi_sort_by_bits(keys, spare, count, lowest, bits);
    merge_runs(keys, spare, middle, count);
    return spare;
}
