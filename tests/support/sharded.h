/* A fully sharded model, wherever it lies, and the weights that one process would have. */
#pragma once

#include "tests/support/tensors.h"

enum { SHARDED_UNITS = 5, SHARDED_TENSORS = 2 * SHARDED_UNITS };

/* Unit u is "layer u", with tensors 2u and 2u + 1. All values are small whole numbers. */
typedef struct {
    gw_group *group;
    int rank, ranks;
    gw_sharding_options options;
    gw_stream stream;
    gw_sharding *sharding;
    gw_parameters *list;
    gw_accumulator *accumulator;
    gw_optimizer *optimizer; /* SGD with a rate of 1 */
    /* Element i of a tensor is its entry here times a pattern of i. */
    double weights[SHARDED_TENSORS], gradients[SHARDED_TENSORS];
} sharded_model;

gw_sharding_options sharding_defaults(void);
sharded_model sharded_create(gw_group *group, gw_sharding_options options, bool offloads_state,
                             gw_stream stream);
void sharded_free(sharded_model *self);

/* A tensor like number `index`, where the model computes, that is `value` times the pattern. */
gw_tensor *sharded_values(const sharded_model *self, int index, double value);
/* Gathers a unit, compares all of it, and drops it. */
void sharded_expect_unit(sharded_model *self, int unit);
/* Makes `root` write `value` times the pattern to a tensor, and the others something else. */
void sharded_write(sharded_model *self, int32_t index, int root, double value);
/* Checks the norm too. */
void sharded_step(sharded_model *self);
/* Seeded windows of passes, in which each rank has gradients of its own choice. */
void sharded_train(sharded_model *self, uint64_t seed, int windows);
