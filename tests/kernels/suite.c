/* A check that fails prints its trial and exits, which Check reports. */
#include "tests/support/suite.h"
#include "tests/kernels/checks.h"

TEST(reduce_matches_scalar_and_the_reference) {
    check_reduce();
}

TEST(sum_rows_matches_scalar_and_the_reference) {
    check_sum_rows();
}

TEST(sum_squares_matches_scalar_and_the_reference) {
    check_sum_squares();
}

TEST(update_matches_scalar_and_the_reference) {
    check_update();
}

TEST(every_16_bit_pattern_converts) {
    check_conversions();
}
