/* Runs every check, then prints the kernels that this CPU gets and a digest of all results. */
#include "kernels/kernels.h"
#include "tests/kernels/checks.h"

#include <inttypes.h>
#include <stdio.h>

int main(void) {
    const gwi_kernels *kernels;
    if (gwi_kernels_select(&kernels) != GW_OK)
        return 1;
    check_reduce();
    check_sum_on();
    check_sum_rows();
    check_bags();
    check_sum_squares();
    check_update();
    check_packed();
    printf("%s %016" PRIx64 "\n", kernels->name, check_conversions());
    return 0;
}
