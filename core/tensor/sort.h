/* Sorting words by some of their bits. Each function returns the array that holds the result. */
#pragma once

#include <stddef.h>
#include <stdint.h>

static inline int gwi_bit_length(uint64_t value) {
    return value ? 64 - __builtin_clzll(value) : 0;
}

/* A stable radix sort by the `bits` bits from bit `lowest` up, of fewer than 2^32 keys. */
uint64_t *gwi_sort_by_bits(uint64_t *keys, uint64_t *spare, size_t count, int lowest, int bits);

/* The same for keys whose lower bits ascend and whose higher are 0. One or two runs cost less. */
uint64_t *gwi_sort_keys(uint64_t *keys, uint64_t *spare, size_t count, int lowest, int bits);
