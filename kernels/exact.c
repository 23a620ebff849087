#include "kernels/exact.h"

#include <math.h>

void gwi_exact_merge(gwi_exact_sum *sum, const gwi_exact_sum *terms) {
    for (int i = 0; i < GWI_EXACT_DIGITS; i++)
        if (terms->digits[i])
            __atomic_fetch_add(&sum->digits[i], terms->digits[i], __ATOMIC_RELAXED);
    if (terms->non_finite)
        __atomic_fetch_add(&sum->non_finite, terms->non_finite, __ATOMIC_RELAXED);
}

double gwi_exact_root(const gwi_exact_sum *sum) {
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
