#include "tests/checkpoint/trainer.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { HEIGHT = 67, WIDTH = 5, TOUCHED = 9, OVERFLOWING_STEP = 1 };
/* Enough for a sharded optimizer to cut the kernel among three ranks, in mid-filter. */
enum { FILTERS = 86, KERNEL_ELEMENTS = FILTERS * 30 };

static const char *const NAMES[] = {"table", "kernel", "bias"};
static const int64_t KERNEL_SHAPE[] = {FILTERS, 3, 2, 5}, CHANNELS_LAST[] = {30, 1, 15, 3};

/* Fills a tensor with numbers that every type holds exactly, by their row-major position. */
static void fill(gw_tensor *tensor, int64_t seed) {
    const gw_tensor_info info = tensor_info(tensor);
    for (int64_t i = 0; i < info.elements; i++) {
        int64_t place = 0, rest = i;
        for (int axis = info.dimensions - 1; axis >= 0; rest /= info.shape[axis--])
            place += rest % info.shape[axis] * info.strides[axis];
        element_set(info.dtype, info.data, place, ((double)((i * 7 + seed * 13) % 61) - 30.5) / 16);
    }
}

static gw_tensor *kernel_in(const test_recipe *recipe, void *memory) {
    gw_tensor *tensor;
    OK(gw_tensor_wrap(memory, recipe->dtype, 4, KERNEL_SHAPE,
                      recipe->channels_last ? CHANNELS_LAST : NULL, NULL, &tensor));
    return tensor;
}

static void add_group(test_trainer *trainer, gw_rule kind, int count, const int32_t *indices) {
    gw_rule_options rule;
    OK(gw_rule_options_init(&rule, sizeof rule, kind));
    rule.learning_rate = 0.1;
    rule.momentum = kind == GW_SGD ? 0.9 : 0;
    rule.dampening = kind == GW_SGD ? 0.1 : 0;
    rule.amsgrad = kind == GW_ADAM;
    rule.learning_rate_decay = kind == GW_ADAGRAD ? 0.3 : 0;
    OK(gw_optimizer_add_group(trainer->optimizer, &rule, count, indices, NULL));
}

static void add_optimizer(test_trainer *trainer) {
    const test_recipe *recipe = &trainer->recipe;
    gw_optimizer_options options;
    OK(gw_optimizer_options_init(&options, sizeof options));
    options.shard = recipe->shard;
    if (recipe->scaled) {
        options.dynamic_loss_scale = 1;
        options.loss_scale = 10.0 / 3;
        options.growth_interval = 3;
    }
    OK(gw_optimizer_create(trainer->parameters, &options, &trainer->optimizer));
    add_group(trainer, recipe->rule, 1, (int32_t[]){TABLE});
    add_group(trainer, recipe->rule == GW_ROWWISE_ADAGRAD ? GW_ADAMW : recipe->rule, 2,
              (int32_t[]){KERNEL, BIAS});
}

void trainer_add_to(const test_trainer *trainer, gw_checkpoint *checkpoint) {
    const char *prefix = trainer->recipe.prefix ? trainer->recipe.prefix : "";
    char key[64];
    snprintf(key, sizeof key, "%sseen", prefix);
    OK(gw_checkpoint_add_parameters(checkpoint, prefix, trainer->parameters));
    OK(gw_checkpoint_add_optimizer(checkpoint, prefix, trainer->optimizer));
    OK(gw_checkpoint_add_tensor(checkpoint, key, trainer->seen));
}

test_trainer trainer_create(gw_group *group, test_recipe recipe) {
    test_trainer trainer = {.recipe = recipe, .kernel_memory = test_allocate(KERNEL_ELEMENTS, 8)};
    OK(gw_group_rank(group, &trainer.rank));
    trainer.weights[TABLE] = tensor_zeros(recipe.dtype, INTS(HEIGHT, WIDTH));
    trainer.weights[KERNEL] = kernel_in(&recipe, trainer.kernel_memory);
    trainer.weights[BIAS] = tensor_zeros(recipe.dtype, INTS(10));
    trainer.seen = tensor_zeros(GW_INT64, NONE);
    OK(gw_parameters_create(group, &trainer.parameters));
    for (int i = 0; i < TRAINED; i++) {
        fill(trainer.weights[i], i);
        OK(gw_parameters_add(trainer.parameters, NAMES[i], trainer.weights[i],
                             i == TABLE ? GW_SPARSE : GW_DENSE, NULL));
    }
    OK(gw_parameters_commit(trainer.parameters));
    gw_reducer_options options;
    OK(gw_reducer_options_init(&options, sizeof options));
    options.divisor = GW_DIVIDE_BY_ONE;
    OK(gw_reducer_create(trainer.parameters, &options, &trainer.reducer));
    add_optimizer(&trainer);
    OK(gw_checkpoint_create(group, &trainer.checkpoint));
    trainer_add_to(&trainer, trainer.checkpoint);
    return trainer;
}

void trainer_free(test_trainer *trainer) {
    RELEASE(trainer->checkpoint, trainer->optimizer, trainer->reducer, trainer->parameters,
            trainer->seen, trainer->weights[TABLE], trainer->weights[KERNEL],
            trainer->weights[BIAS]);
    free(trainer->kernel_memory);
}

/* Only rank 0 has gradients, so their sum is exact. The bias sits out every other step. */
static void take_step(test_trainer *trainer, int64_t step) {
    const gw_dtype dtype = trainer->recipe.dtype;
    double kernel_memory[KERNEL_ELEMENTS], values[TOUCHED * WIDTH];
    int64_t rows[TOUCHED];
    for (int i = 0; i < TOUCHED * WIDTH; i++) {
        rows[i / WIDTH] = (i / WIDTH * 8 + step % 2) % HEIGHT;
        values[i] = (double)((i + step) % 11) - 4.5;
    }
    if (trainer->recipe.scaled && step == OVERFLOWING_STEP)
        values[0] = INFINITY;
    gw_tensor *gradients[] = {sparse_of(dtype, HEIGHT, TOUCHED, rows, COUNT(values), values),
                              kernel_in(&trainer->recipe, kernel_memory),
                              tensor_zeros(dtype, INTS(10))};
    fill(gradients[KERNEL], step + 3);
    fill(gradients[BIAS], step + 4);
    if (trainer->rank == 0)
        OK(gw_reducer_submit(trainer->reducer, step % 2 ? 2 : 3, NULL, gradients, GW_STREAM_NONE));
    OK(gw_reducer_finish(trainer->reducer, GW_STREAM_NONE, NULL));
    OK(gw_optimizer_step(trainer->optimizer, GW_STREAM_NONE, NULL));
    release_all(TRAINED, (void *const *)gradients);
}

void trainer_run(test_trainer *trainer, int steps) {
    for (int64_t *seen = tensor_data(trainer->seen); steps--; ++*seen) {
        take_step(trainer, *seen);
        gw_rule_options rule = {.size = sizeof rule};
        OK(gw_optimizer_get_rule(trainer->optimizer, 1, &rule));
        rule.learning_rate /= 1.3;
        OK(gw_optimizer_set_rule(trainer->optimizer, 1, &rule));
    }
}

static void mix_bytes(uint64_t *digest, const void *data, size_t bytes) {
    for (size_t i = 0; i < bytes; i++)
        *digest = (*digest ^ ((const unsigned char *)data)[i]) * UINT64_C(1099511628211);
}

static void mix_tensor(uint64_t *digest, const gw_tensor *tensor) {
    const gw_tensor_info info = tensor_info(tensor);
    mix_bytes(digest, info.data, (size_t)info.elements * dtype_bytes(info.dtype));
}

static void mix_state(uint64_t *digest, gw_optimizer *optimizer, int index) {
    static const char *const states[] = {"master",         "exp_avg",         "exp_avg_sq",
                                         "max_exp_avg_sq", "momentum_buffer", "sum"};
    int found = 0;
    for (int i = 0; i < COUNT(states); i++) {
        gw_tensor *state;
        if (gw_optimizer_state(optimizer, index, states[i], &state) != GW_OK)
            continue;
        mix_tensor(digest, state);
        RELEASE(state);
        found++;
    }
    EXPECT(found > 0);
    int64_t steps;
    OK(gw_optimizer_get_steps(optimizer, index, &steps));
    mix_bytes(digest, &steps, sizeof steps);
}

uint64_t trainer_digest(const test_trainer *trainer) {
    uint64_t digest = 1;
    mix_tensor(&digest, trainer->seen);
    for (int i = 0; i < TRAINED; i++) {
        mix_tensor(&digest, trainer->weights[i]);
        mix_state(&digest, trainer->optimizer, i);
    }
    for (int group = 0; group < 2; group++) {
        gw_rule_options rule = {.size = sizeof rule};
        OK(gw_optimizer_get_rule(trainer->optimizer, group, &rule));
        mix_bytes(&digest, &rule, sizeof rule);
    }
    gw_step_report report = {.size = sizeof report};
    OK(gw_optimizer_report(trainer->optimizer, &report));
    mix_bytes(&digest, &report.loss_scale, sizeof report.loss_scale);
    mix_bytes(&digest, &report.steps_since_growth, sizeof report.steps_since_growth);
    mix_bytes(&digest, &report.skips_in_a_row, sizeof report.skips_in_a_row);
    return digest;
}
