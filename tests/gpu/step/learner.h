/* A list and an optimizer with no reducer, wherever its tensors lie. A GPU's must equal the host's.
 */
#pragma once

#include "tests/gpu/gpu.h"
#include "tests/optimizer/trainer.h"

enum { MOST_LAYERS = 320, GUARD = 7 };

typedef struct {
    gw_dtype dtype;
    int64_t height, width;
    gw_layout layout;
    int shift;       /* its weights and dense gradients start so many elements past an alignment */
    bool transposed; /* stored by columns */
    bool stays;      /* on the host, even if the others do not */
} layer;

/* Stands for two arguments. Tables leave out the fields that are zero. */
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"
#define LAYERS(...) COUNT(((layer[]){__VA_ARGS__})), ((const layer[]){__VA_ARGS__})

typedef struct {
    bool on_gpu; /* card 0 */
    gw_stream stream;
    int count;
    layer layers[MOST_LAYERS];
    gw_tensor *weights[MOST_LAYERS];
    gw_tensor *guarded[MOST_LAYERS]; /* the weights, between elements of GUARD */
    gw_parameters *list;
    gw_optimizer *optimizer;
} learner;

/* Gives element `index`, in row-major order, of the tensor that `seed` names. */
typedef double (*value_source)(uint64_t seed, int64_t index);
/* From -2 to 2, with many digits. */
double plain_value(uint64_t seed, int64_t index);
/* The seed itself. */
double seed_value(uint64_t seed, int64_t index);

/* Layer i is "layer i", and its weights are values(1 + i). The optimizer has no group yet. */
learner *learner_create(gw_group *group, bool on_gpu, gw_optimizer_options options,
                        value_source values, int count, const layer *layers);
/* Puts all layers in one group, and returns `self`. */
learner *learner_follow(learner *self, gw_rule_options rule);
void learner_free(learner *self);

/* For the caller to release. A sparse one has repeated rows, which the seed chooses. */
gw_tensor *learner_gradient(const learner *self, int index, value_source values, uint64_t seed);
/* Sets a gradient, which may be null, and releases it. */
void learner_give(learner *self, int32_t index, gw_tensor *gradient);
/* Sets all gradients. That of layer `spoiled`, unless it is -1, has an infinity. */
void learner_feed(learner *self, value_source values, uint64_t seed, int spoiled);
gw_status learner_step(learner *self);

/* Every bit of weights, guards, state and step counts, and of the loss scale and its counters. */
void expect_same_state(learner *got, learner *wanted);
/* The same, and the report. */
void expect_same_step(learner *got, learner *wanted);

typedef struct {
    learner *host, *gpu;
} twins;

#define EACH_TWIN(both, twin)                                                                      \
    for (learner *twin = (both).host; twin; twin = twin == (both).host ? (both).gpu : NULL)

/* With plain weights, all in one group. */
twins twins_create(gw_group *group, gw_optimizer_options options, gw_rule_options rule, int count,
                   const layer *layers);
/* Feeds and steps both, and does not wait for the GPU. */
void twins_step(twins both, value_source values, uint64_t seed, int spoiled);
/* Compares and frees them. */
void twins_finish(twins both);

#define ALONE .ranks = {1}, .shm_only = true
