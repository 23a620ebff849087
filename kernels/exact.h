/*
 * A sum of non-negative numbers in fixed point, wide enough that nothing is ever rounded. So it
 * has the same bits however its terms are shared among threads and ranks.
 */
#ifndef GWI_EXACT_H
#define GWI_EXACT_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

enum { GWI_EXACT_DIGITS = 144, GWI_EXACT_MOST_SHIFT = 1200 };

/* Starts as zeros. Digits are in base 2^32, with room for the carries of 2^32 terms. */
typedef struct {
    uint64_t digits[GWI_EXACT_DIGITS];
    uint64_t non_finite; /* how many terms were infinite or NaN */
} gwi_exact_sum;

/* Adds value * 2^shift. */
static inline void gwi_exact_add(gwi_exact_sum *sum, double value, int shift) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    const int exponent = (int)(bits >> 52 & 0x7ff);
    if (exponent == 0x7ff) {
        sum->non_finite++;
        return;
    }
    const uint64_t mantissa = (bits & ((UINT64_C(1) << 52) - 1)) | (uint64_t)(exponent > 0) << 52;
    const int place = (exponent ? exponent : 1) + shift + GWI_EXACT_MOST_SHIFT;
    const uint64_t upper = mantissa >> (32 - place % 32);
    uint64_t *digit = &sum->digits[place / 32];
    digit[0] += (uint32_t)(mantissa << place % 32);
    digit[1] += (uint32_t)upper;
    digit[2] += upper >> 32;
}

/* Several threads may add to one `sum` at once. */
void gwi_exact_merge(gwi_exact_sum *sum, const gwi_exact_sum *terms);

/* The square root, or infinity if any term was not finite. Rounds in the caller's mode. */
double gwi_exact_root(const gwi_exact_sum *sum);

#endif
