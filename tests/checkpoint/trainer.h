/* A small model in training, whose results are the same on any number of ranks, sharded or not. */
#pragma once

#include "tests/support/tensors.h"

enum { TABLE, KERNEL, BIAS, TRAINED };

typedef struct {
    gw_rule rule;
    gw_dtype dtype;
    bool shard, channels_last, scaled;
    const char *prefix; /* null for none */
} test_recipe;

typedef struct {
    test_recipe recipe;
    int rank;
    void *kernel_memory;
    gw_tensor *weights[TRAINED], *seen; /* `seen` counts the steps, and is no parameter */
    gw_parameters *parameters;
    gw_reducer *reducer;
    gw_optimizer *optimizer;
    gw_checkpoint *checkpoint; /* of all the above, over the same group */
} test_trainer;

test_trainer trainer_create(gw_group *group, test_recipe recipe);
void trainer_free(test_trainer *trainer);
void trainer_add_to(const test_trainer *trainer, gw_checkpoint *checkpoint);

/* Takes steps, with the gradients and the schedule that follow from `seen`. */
void trainer_run(test_trainer *trainer, int steps);
/* Of every bit that this rank holds. */
uint64_t trainer_digest(const test_trainer *trainer);
