/* Checks of every kernel table that this CPU can run. No Check, so that they cross-compile. */
#pragma once

#include <stdint.h>

/* Each exits with a message on failure, and returns a digest of all the results so far. */
uint64_t check_reduce(void);
uint64_t check_sum_on(void);
uint64_t check_sum_rows(void);
uint64_t check_bags(void);
uint64_t check_sum_squares(void);
uint64_t check_update(void);
uint64_t check_packed(void);
uint64_t check_conversions(void);
