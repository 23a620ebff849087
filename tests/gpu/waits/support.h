/* Ranks with a card each, which reach each other through NCCL. */
#pragma once

#include "tests/gpu/transport/ways.h"
#include "tests/offload/support.h"

/* False if the test has to be skipped, as it is on a real GPU. */
bool double_open(test_rank *self, test_way *way);

/* A float32 vector on the way's card. */
gw_tensor *way_constant(const test_way *way, int64_t length, double value);
/* Committed zeros on the way's card, and a reducer. Odd ones lie on the host if `is_mixed`. */
test_model way_model(const test_way *way, const gw_reducer_options *options, bool is_mixed,
                     int count, const int64_t *lengths);
/* Ends a window without waiting for the device. */
void finish_in_stream(const test_way *way, test_model *model);

/* How many this process has started so far. */
int threads_started(void);
