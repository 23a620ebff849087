/* The arithmetic that results are checked against. It shares no code with the library. */
#pragma once

#include "gradwire.h"

#include <stdbool.h>
#include <stddef.h>

size_t dtype_bytes(gw_dtype dtype);
bool dtype_is_float(gw_dtype dtype);

uint64_t element_bits(gw_dtype dtype, const void *array, int64_t index);
double element_get(gw_dtype dtype, const void *array, int64_t index);
/* Rounds to nearest, ties to even. */
void element_set(gw_dtype dtype, void *array, int64_t index, double value);

/* The sum of values[i] * scale in order: in double for float64, else in float. */
double reference_sum(gw_dtype dtype, const double *values, int count, double scale);

/* A well-mixed function of two numbers, so that any rank can work out any other's data. */
uint64_t mix(uint64_t seed, uint64_t value);
/* The next number below `limit` of the sequence that `state` seeds. */
int64_t random_below(uint64_t *state, int64_t limit);

/* Patterns repeat, so that megabytes are cheap. No frame's length is a multiple of this prime. */
enum { PATTERN_PERIOD = 1021 };
/* Fills `count` elements from the first period of them. */
void pattern_repeat(gw_dtype dtype, int64_t count, void *out);

/* Elements [first, first + count) of the endless array that `seed` and `rank` name. */
void pattern_fill(gw_dtype dtype, uint64_t seed, int rank, int64_t first, int64_t count, void *out);
/* The same elements of the reduction of those arrays over `ranks` ranks. */
void pattern_reduce(gw_dtype dtype, uint64_t seed, int ranks, gw_reduction reduction, int64_t first,
                    int64_t count, void *out);
