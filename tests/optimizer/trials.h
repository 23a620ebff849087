/*
 * Seeded training runs that cross every option. Each is run in several ways: all must follow a
 * model in double precision, element by element, and they must give the same bits.
 */
#pragma once

#include "tests/optimizer/formulas.h"
#include "tests/optimizer/trainer.h"

/* So many trials in a row take every rule, type and layout. */
enum { TENSORS = 3, STEPS = 4, MOST_ROWS = 6, ROUND_OF_TRIALS = 56 };

typedef struct {
    uint64_t seed;
    int ranks, passes;
    parameter_plan plans[TENSORS];
    gw_rule_options rules[TENSORS];
    gw_optimizer_options options;
    gw_reducer_options reducer;
    bool shared[TENSORS];
    int spoiled_step; /* in which the last rank has an infinity in the first tensor */
} trial;

trial draw_trial(int number, int ranks);

/* One way to run a trial. */
typedef struct {
    bool shard, offload;
    gw_stream stream;
    bool placed[TENSORS]; /* which tensors, and their gradients, are not on the host */
    gw_tensor *(*place)(gw_tensor *tensor, int card); /* moves one, and releases the host's */
    gw_tensor *(*fetch)(gw_tensor *tensor);           /* copies one back */
    int card;
} variant;

/* Stands for two arguments. An unsharded run on the host is always added. */
#define VARIANTS(...) COUNT(((variant[]){__VA_ARGS__})), ((const variant[]){__VA_ARGS__})
void run_trial(test_rank *self, const trial *t, int count, const variant *variants);

/* ---- Shared by the model and the runs ---- */

/* One rank's gradient of one tensor in one pass. Its values add up exactly in any type. */
typedef struct {
    uint64_t seed;
    bool given, spoiled;
    int64_t rows, indices[MOST_ROWS];
} share;

share draw_share(const trial *t, int step, int tensor, int rank, int pass);
double share_value(const share *s, int64_t i, double loss_scale);
double first_weight(const trial *t, int64_t i);
double rounded(gw_dtype dtype, double value);

static inline int64_t elements_of(const parameter_plan *plan) {
    return plan->height * plan->width;
}

typedef struct {
    model_element *elements[TENSORS];
    int steps[TENSORS], since_growth;
    double loss_scale, norm;
} prediction;

void predict_step(const trial *t, int step, prediction *p);
