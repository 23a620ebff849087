/* A check that fails prints its trial and exits, which Check reports. */
#include "tests/support/suite.h"
#include "tests/kernels/checks.h"

TEST(reduce_matches_scalar_and_the_reference) {
    check_reduce();
}

TEST(a_sum_in_parts_has_the_bits_of_the_whole) {
    check_sum_on();
}

TEST(sum_rows_matches_scalar_and_the_reference) {
    check_sum_rows();
}

TEST(bags_match_scalar_and_the_reference) {
    check_bags();
}

TEST(sum_squares_matches_scalar_and_the_reference) {
    check_sum_squares();
}

TEST(update_matches_scalar_and_the_reference) {
    check_update();
}

TEST(packed_state_matches_scalar) {
    check_packed();
}

TEST(every_16_bit_pattern_converts) {
    check_conversions();
}
