/* Training whose every weight is known after any number of steps, and whose steps may fail. */
#pragma once

#include "tests/support/tensors.h"

enum { DESCENT_PARAMETERS = 3 };

typedef struct {
    int32_t rank, ranks;
    gw_tensor *weights[DESCENT_PARAMETERS], *gradients[DESCENT_PARAMETERS];
    gw_tensor *totals; /* int64: the steps, and the sum of rank + 1 over all ranks and steps */
    gw_parameters *parameters;
    gw_reducer *reducer;
    gw_optimizer *optimizer;
    gw_checkpoint *checkpoint;
} test_descent;

/* A sparse table and two layers of `length`, in a bucket each. Collective. */
test_descent descent_create(gw_context *context, gw_group *group, int64_t length, bool shard);
void descent_free(test_descent *descent);

gw_status descent_step(test_descent *descent);
int64_t descent_steps(const test_descent *descent);
void descent_check(const test_descent *descent);
