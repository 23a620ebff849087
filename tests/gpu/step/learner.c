#include "tests/gpu/step/learner.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

double plain_value(uint64_t seed, int64_t index) {
    return (double)(mix(seed, (uint64_t)index) >> 11) * 0x1p-51 - 2;
}

double seed_value(uint64_t seed, int64_t index) {
    (void)index;
    return (double)seed;
}

static bool is_on_gpu(const learner *self, int index) {
    return self->on_gpu && !self->layers[index].stays;
}

static void release_tensor(void *tensor) {
    (void)gw_release(tensor);
}

/* Gives the view, and in `guarded` all the memory, which the view keeps alive. */
static gw_tensor *make_dense(const learner *self, int index, value_source values, uint64_t seed,
                             gw_tensor **guarded) {
    const layer *plan = &self->layers[index];
    const int64_t elements = plan->height * plan->width, start = 8 + plan->shift;
    const int64_t strides[] = {plan->transposed ? 1 : plan->width,
                               plan->transposed ? plan->height : 1};
    gw_tensor *memory = tensor_zeros(plan->dtype, INTS(start + elements + 8)), *view;
    void *data = tensor_data(memory);
    for (int64_t i = 0; i < start + 8; i++)
        element_set(plan->dtype, data, i < start ? i : i + elements, GUARD);
    for (int64_t i = 0; i < elements; i++)
        element_set(plan->dtype, data,
                    start + i / plan->width * strides[0] + i % plan->width * strides[1],
                    values(seed, i));
    if (is_on_gpu(self, index))
        memory = gpu_take(memory, 0);
    const gw_wrap_options options = {.size = sizeof options,
                                     .device = tensor_info(memory).device,
                                     .deleter = release_tensor,
                                     .deleter_user = memory};
    OK(gw_tensor_wrap((char *)tensor_data(memory) + (size_t)start * dtype_bytes(plan->dtype),
                      plan->dtype, INTS(plan->height, plan->width), strides, &options, &view));
    *guarded = memory;
    return view;
}

learner *learner_create(gw_group *group, bool on_gpu, gw_optimizer_options options,
                        value_source values, int count, const layer *layers) {
    EXPECT(count <= MOST_LAYERS);
    learner *self = test_allocate(1, sizeof *self);
    *self = (learner){
        .on_gpu = on_gpu, .stream = on_gpu ? gpu_stream(0).handle : GW_STREAM_NONE, .count = count};
    OK(gw_parameters_create(group, &self->list));
    for (int i = 0; i < count; i++) {
        char name[32];
        snprintf(name, sizeof name, "layer %d", i);
        self->layers[i] = layers[i];
        self->weights[i] = make_dense(self, i, values, 1 + (uint64_t)i, &self->guarded[i]);
        OK(gw_parameters_add(self->list, name, self->weights[i], layers[i].layout, NULL));
    }
    OK(gw_parameters_commit(self->list));
    OK(gw_optimizer_create(self->list, &options, &self->optimizer));
    return self;
}

learner *learner_follow(learner *self, gw_rule_options rule) {
    OK(gw_optimizer_add_group(self->optimizer, &rule, self->count, NULL, NULL));
    return self;
}

void learner_free(learner *self) {
    release_all(self->count, (void *const *)self->weights);
    RELEASE(self->optimizer, self->list);
    free(self);
}

gw_tensor *learner_gradient(const learner *self, int index, value_source values, uint64_t seed) {
    const layer *plan = &self->layers[index];
    if (plan->layout == GW_DENSE)
        return make_dense(self, index, values, seed, &(gw_tensor *){NULL});
    const int rows = (int)plan->height / 2 + 2, count = rows * (int)plan->width;
    int64_t *indices = test_allocate(rows, sizeof *indices);
    double *numbers = test_allocate(count, sizeof *numbers);
    for (int i = 0; i < rows; i++)
        indices[i] = (int64_t)(mix(seed, (uint64_t)(i % (rows - 1))) % (uint64_t)plan->height);
    for (int i = 0; i < count; i++)
        numbers[i] = values(seed, i);
    gw_tensor *sparse = sparse_of(plan->dtype, plan->height, rows, indices, count, numbers);
    free(indices);
    free(numbers);
    return is_on_gpu(self, index) ? gpu_take(sparse, 0) : sparse;
}

void learner_give(learner *self, int32_t index, gw_tensor *gradient) {
    OK(gw_parameters_set_gradients(self->list, 1, &index, &gradient));
    RELEASE(gradient);
}

static double spoiled_value(uint64_t seed, int64_t index) {
    return index == 2 ? INFINITY : plain_value(seed, index);
}

void learner_feed(learner *self, value_source values, uint64_t seed, int spoiled) {
    for (int i = 0; i < self->count; i++)
        learner_give(self, i,
                     learner_gradient(self, i, i == spoiled ? spoiled_value : values,
                                      values == seed_value ? seed : mix(seed, (uint64_t)i)));
}

gw_status learner_step(learner *self) {
    return gw_optimizer_step(self->optimizer, self->stream, NULL);
}

static void expect_same_tensor(const char *name, int index, gw_tensor *got, gw_tensor *wanted) {
    gw_tensor *mine = host_copy_of(got), *theirs = host_copy_of(wanted);
    const gw_tensor_info info = tensor_info(theirs);
    char text[64];
    snprintf(text, sizeof text, "%s of layer %d", name, index);
    EXPECT_EQUAL(tensor_info(mine).elements, info.elements);
    expect_bits(text, info.dtype, tensor_data(mine), info.data, info.elements);
    RELEASE(mine, theirs);
}

static void expect_same_layer(learner *got, learner *wanted, int index) {
    static const char *const names[] = {"master",         "exp_avg",         "exp_avg_sq",
                                        "max_exp_avg_sq", "momentum_buffer", "sum"};
    expect_same_tensor("the weights", index, got->guarded[index], wanted->guarded[index]);
    int64_t steps, wanted_steps;
    if (gw_optimizer_get_steps(wanted->optimizer, index, &wanted_steps) != GW_OK)
        return;
    OK(gw_optimizer_get_steps(got->optimizer, index, &steps));
    EXPECT_EQUAL(steps, wanted_steps);
    for (int i = 0; i < COUNT(names); i++) {
        gw_tensor *theirs;
        if (gw_optimizer_state(wanted->optimizer, index, names[i], &theirs) != GW_OK)
            continue;
        gw_tensor *mine = optimizer_state(got->optimizer, index, names[i]);
        EXPECT_EQUAL(tensor_info(mine).device, tensor_info(got->weights[index]).device);
        expect_same_tensor(names[i], index, mine, theirs);
        RELEASE(mine, theirs);
    }
}

void expect_same_state(learner *got, learner *wanted) {
    const gw_step_report mine = optimizer_report(got->optimizer),
                         theirs = optimizer_report(wanted->optimizer);
    EXPECT_EQUAL(mine.loss_scale, theirs.loss_scale);
    EXPECT_EQUAL(mine.steps_since_growth, theirs.steps_since_growth);
    EXPECT_EQUAL(mine.skips_in_a_row, theirs.skips_in_a_row);
    for (int i = 0; i < wanted->count; i++)
        expect_same_layer(got, wanted, i);
}

void expect_same_step(learner *got, learner *wanted) {
    const gw_step_report mine = optimizer_report(got->optimizer),
                         theirs = optimizer_report(wanted->optimizer);
    EXPECT_EQUAL(mine.skipped, theirs.skipped);
    EXPECT_EQUAL(mine.non_finite, theirs.non_finite);
    EXPECT_BITS(GW_FLOAT64, &mine.gradient_norm, &theirs.gradient_norm, 1);
    expect_same_state(got, wanted);
}

twins twins_create(gw_group *group, gw_optimizer_options options, gw_rule_options rule, int count,
                   const layer *layers) {
    return (twins){
        learner_follow(learner_create(group, false, options, plain_value, count, layers), rule),
        learner_follow(learner_create(group, true, options, plain_value, count, layers), rule)};
}

void twins_step(twins both, value_source values, uint64_t seed, int spoiled) {
    learner_feed(both.host, values, seed, spoiled);
    learner_feed(both.gpu, values, seed, spoiled);
    OK(learner_step(both.host));
    OK(learner_step(both.gpu));
}

void twins_finish(twins both) {
    expect_same_step(both.gpu, both.host);
    learner_free(both.host);
    learner_free(both.gpu);
}
