/* What offloading takes of a device, and what happens when that is refused. */
#include "tests/offload/support.h"

#include <stdio.h>

static test_device_counts counts(void) {
    return gpu_controls()->counts();
}

/* The gradient lies in its bucket, and so counts once. */
static void step_in_place(test_model *model, gw_optimizer *optimizer) {
    OK(model_submit(model, 0, NULL));
    OK(model_finish(model));
    OK(optimizer_step(optimizer));
}

/* The most that is held beside weights and gradients. */
static int64_t extra_bytes(test_rank *self, int64_t length) {
    const int64_t before = counts().bytes;
    gpu_controls()->reset_peak();
    test_model model = {.count = 1};
    OK(gw_tensor_create_on(GW_DEVICE_CUDA, 0, GW_DENSE, GW_FLOAT64, 1, &length, model.weights));
    OK(gw_parameters_create(self->world, &model.parameters));
    OK(gw_parameters_add(model.parameters, "a", model.weights[0], GW_DENSE, NULL));
    OK(gw_parameters_commit(model.parameters));
    model_add_reducer(&model, 1);
    gw_rule_options rule = rule_of(GW_SGD, 1);
    rule.momentum = 0.5;
    gw_optimizer *optimizer = optimizer_of(&model, offloaded_options(), rule, 1, NULL);
    step_in_place(&model, optimizer);
    RELEASE(optimizer);
    model_free(&model);
    return counts().peak_bytes - before - 2 * length * (int64_t)sizeof(double);
}

RANK_TEST(memory_beside_weights_and_gradients_is_fixed, .ranks = {1}, .shm_only = true) {
    if (!gpu_is_simulated("count its memory"))
        return;
    const int64_t smaller = extra_bytes(self, 8 << 20), larger = extra_bytes(self, 12 << 20);
    EXPECT_EQUAL(larger, smaller);
    EXPECT(larger <= (24 << 20) + (16 << 10));
    EXPECT(extra_bytes(self, 1000) <= 400 << 10);
}

enum { LENGTH = 200000, BYTES = 2 * LENGTH };

RANK_TEST(a_steady_step_allocates_nothing_and_moves_only_weights, .ranks = {1}, .shm_only = true) {
    if (!gpu_is_simulated("count calls"))
        return;
    test_model model =
        gpu_model(self->world, 1, PARAMETERS({"a", GW_BFLOAT16, GW_DENSE, LENGTH, 0}));
    model_add_reducer(&model, 1);
    gw_optimizer *optimizer =
        optimizer_of(&model, offloaded_options(), rule_of(GW_ADAM, 1), 1, NULL);
    step_in_place(&model, optimizer);
    const test_device_counts start = counts();
    OK(model_submit(&model, 0, NULL));
    OK(model_finish(&model));
    const test_device_counts reduced = counts();
    OK(optimizer_step(optimizer));
    EXPECT_EQUAL(counts().allocations, start.allocations);
    EXPECT_NEAR((double)(reduced.copied_bytes - start.copied_bytes), BYTES, 1024);
    EXPECT_NEAR((double)(counts().copied_bytes - reduced.copied_bytes), 2 * BYTES, 4096);

    RELEASE(optimizer);
    const int64_t pinned = counts().pinned_bytes;
    OK(model_finish(&model));
    EXPECT(counts().pinned_bytes <= pinned - BYTES);
    model_free(&model);
}

/* Tries again after a refusal, which must have changed nothing. */
#define PERSIST(call)                                                                              \
    do {                                                                                           \
        const gw_status first_try = (call);                                                        \
        refused |= first_try == GW_ERROR_MEMORY;                                                   \
        OK(first_try == GW_ERROR_MEMORY ? (call) : first_try);                                     \
    } while (0)

static bool train_despite_refusal(test_rank *self, int64_t nth) {
    test_model model = gpu_model(self->world, 1, PARAMETERS({"a", GW_FLOAT16, GW_DENSE, 5000, 0}));
    gw_tensor *gradient = gpu_constant(GW_FLOAT16, 5000, 0, 1);
    const gw_optimizer_options options = offloaded_options();
    const gw_rule_options rule = rule_of(GW_SGD, 0.25);
    gw_optimizer *optimizer;
    bool refused = false;
    gpu_controls()->fail_allocation(nth);
    PERSIST(gw_reducer_create(model.parameters, NULL, &model.reducer));
    PERSIST(gw_optimizer_create(model.parameters, &options, &optimizer));
    PERSIST(gw_optimizer_add_group(optimizer, &rule, 1, NULL, NULL));
    PERSIST(model_accumulate(&model, 0, gradient));
    PERSIST(model_submit(&model, 0, gradient));
    PERSIST(model_finish(&model));
    PERSIST(optimizer_step(optimizer));
    gpu_controls()->fail_allocation(0);
    EXPECT_GPU_ALL(model.weights[0], 0.5, 0);
    RELEASE(optimizer, gradient);
    model_free(&model);
    return refused;
}

RANK_TEST(a_refused_allocation_loses_and_leaks_nothing, .ranks = {1}, .shm_only = true) {
    if (!gpu_is_simulated("refuse an allocation"))
        return;
    EXPECT(!train_despite_refusal(self, 0));
    const test_device_counts before = counts();
    int64_t nth = 1;
    for (; train_despite_refusal(self, nth); nth++)
        expect_note("after allocation %lld", (long long)nth);
    EXPECT(nth > 5);
    const test_device_counts after = counts();
    EXPECT_EQUAL(after.bytes, before.bytes);
    EXPECT_EQUAL(after.pinned_bytes, before.pinned_bytes);
    EXPECT_EQUAL(after.streams, before.streams);
    EXPECT_EQUAL(after.events, before.events);
}

RANK_TEST(a_stream_that_stands_still_ends_the_step_at_the_deadline, .ranks = {1}, .shm_only = true,
          .timeout = 0.5) {
    if (!gpu_is_simulated("hold a stream still"))
        return;
    test_model model = gpu_model(self->world, 1, PARAMETERS({"a", GW_FLOAT32, GW_DENSE, 9, 0}));
    gw_optimizer *optimizer =
        optimizer_of(&model, offloaded_options(), rule_of(GW_SGD, 1), 1, NULL);
    gw_tensor *gradient = gpu_constant(GW_FLOAT32, 9, 0, 1);
    OK(gw_parameters_set_gradients(model.parameters, 1, NULL, &gradient));
    test_gate gate;
    gate_close(&gate, gpu_stream(0), JOB_SECONDS);
    FAILS(gw_optimizer_step(optimizer, gate.stream.handle, NULL), GW_ERROR_TIMEOUT, "GPU 0");
    gate_open(&gate);
    FAILS(optimizer_step(optimizer), GW_ERROR_TIMEOUT, "GPU 0");
    RELEASE(optimizer, gradient);
    model_free(&model);
}
