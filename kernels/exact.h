/*
 * A sum of non-negative numbers in fixed point, wide enough that nothing is ever rounded. So it
 * has the same bits however its terms are shared among threads and ranks.
 */
#pragma once

#include "kernels/anywhere.h"

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

enum { GWI_EXACT_DIGITS = 144, GWI_EXACT_MOST_SHIFT = 1200 };

/* Starts as zeros. Digits are in base 2^32, with room for the carries of 2^32 terms. */
typedef struct {
    uint64_t digits[GWI_EXACT_DIGITS];
    uint64_t non_finite; /* how many terms were infinite or NaN */
} gwi_exact_sum;

/* What value * 2^shift adds to the digits from `first` on. That is -1 if it is not finite. */
typedef struct {
    int first;
    uint64_t digits[3];
} gwi_exact_term;

GWI_ANYWHERE gwi_exact_term gwi_exact_term_of(double value, int shift) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    const int exponent = (int)(bits >> 52 & 0x7ff);
    const uint64_t mantissa = (bits & ((UINT64_C(1) << 52) - 1)) | (uint64_t)(exponent > 0) << 52;
    const int place = (exponent ? exponent : 1) + shift + GWI_EXACT_MOST_SHIFT;
    const uint64_t upper = mantissa >> (32 - place % 32);
    const gwi_exact_term term = {
        exponent == 0x7ff ? -1 : place / 32,
        {(uint32_t)(mantissa << place % 32), (uint32_t)upper, upper >> 32}};
    return term;
}

/* Adds value * 2^shift. */
static inline void gwi_exact_add(gwi_exact_sum *sum, double value, int shift) {
    const gwi_exact_term term = gwi_exact_term_of(value, shift);
    if (term.first < 0) {
        sum->non_finite++;
        return;
    }
    for (int i = 0; i < 3; i++)
        sum->digits[term.first + i] += term.digits[i];
}

/* Several threads may add to one `sum` at once. */
void gwi_exact_merge(gwi_exact_sum *sum, const gwi_exact_sum *terms);

/* The square root, or infinity if any term was not finite. Rounds in the caller's mode. */
GWI_ANYWHERE double gwi_exact_root(const gwi_exact_sum *sum) {
    if (sum->non_finite)
        return INFINITY;
    uint32_t digits[GWI_EXACT_DIGITS];
    uint64_t carry = 0;
    int top = 2;
    for (int i = 0; i < GWI_EXACT_DIGITS; i++) {
        carry += sum->digits[i];
        digits[i] = (uint32_t)carry;
        carry >>= 32;
        if (digits[i] && i > top)
            top = i;
    }
    /* The lowest bit is worth 2^-(1075 + the most shift); doubling makes that exponent even. */
    const double leading = 2 * (digits[top] * 0x1p64 + digits[top - 1] * 0x1p32 + digits[top - 2]);
    return ldexp(sqrt(leading), (32 * (top - 2) - 1076 - GWI_EXACT_MOST_SHIFT) / 2);
}
