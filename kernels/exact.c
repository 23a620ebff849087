#include "kernels/exact.h"

void gwi_exact_merge(gwi_exact_sum *sum, const gwi_exact_sum *terms) {
    for (int i = 0; i < GWI_EXACT_DIGITS; i++)
        if (terms->digits[i])
            __atomic_fetch_add(&sum->digits[i], terms->digits[i], __ATOMIC_RELAXED);
    if (terms->non_finite)
        __atomic_fetch_add(&sum->non_finite, terms->non_finite, __ATOMIC_RELAXED);
}
