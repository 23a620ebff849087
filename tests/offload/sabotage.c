/*
 * Shows that these tests can see a missing wait. Each scenario must be right on a sound device, and
 * wrong on one that drops waits or says that a copy has ended before it has.
 */
#include "tests/offload/support.h"

enum { LENGTH = 1 << 18, ATTEMPTS = 200 };

typedef void (*sabotage)(int64_t nth);

static void spoil(sabotage how) {
    if (how)
        how(-1);
}

/* Freeing pinned memory waits for every stream, so nothing that ran ahead is left running. */
static void mend(sabotage how) {
    void *pinned;
    if (how)
        how(0);
    OK(gpu_ops()->allocate_pinned(0, 1, "a test", &pinned));
    gpu_ops()->free_pinned(0, pinned);
}

/* A sound device opens the gate by waiting it out. A spoiled one finishes before it opens. */
static void write_behind_gate(test_gate *gate, sabotage how, gw_tensor *target, gw_tensor *source) {
    gate_close(gate, gpu_stream(0), how ? JOB_SECONDS : 0.03);
    gpu_queue_copy(gate->stream, target, source);
    spoil(how);
}

static bool a_bucket_waits_for_its_gradient(test_rank *self, sabotage how) {
    test_model model = gpu_model(self->world, 0, PARAMETERS({"a", GW_FLOAT32, GW_DENSE, 9, 0}));
    model_add_reducer(&model, 1);
    gw_tensor *late = gpu_constant(GW_FLOAT32, 9, 0, self->rank ? 6 : 2), *buffer;
    OK(gw_reducer_buffer(model.reducer, 0, &buffer));
    test_gate gate;
    write_behind_gate(&gate, how, buffer, late);
    OK(gw_reducer_submit(model.reducer, 1, NULL, NULL, gate.stream.handle));
    OK(gw_reducer_finish(model.reducer, gate.stream.handle, NULL));
    gate_open(&gate);
    mend(how);
    const bool right = gpu_holds_only(buffer, 4);
    RELEASE(late, buffer);
    model_free(&model);
    return right;
}

typedef struct {
    test_model model;
    gw_optimizer *optimizer;
    gw_tensor *gradient;
} descent;

/* Each step adds the gradient to the weights. The first, with zeros, makes all the buffers. */
static descent start_descent(test_rank *self) {
    descent d = {gpu_model(self->world, 0, PARAMETERS({"a", GW_FLOAT32, GW_DENSE, LENGTH, 0})),
                 NULL, gpu_constant(GW_FLOAT32, LENGTH, 0, 0)};
    gw_rule_options rule = rule_of(GW_SGD, 1);
    rule.maximize = 1;
    d.optimizer = optimizer_of(&d.model, offloaded_options(), rule, 1, NULL);
    OK(gw_parameters_set_gradients(d.model.parameters, 1, NULL, &d.gradient));
    OK(optimizer_step(d.optimizer));
    return d;
}

static bool end_descent(descent *d, double wanted) {
    const bool right = gpu_holds_only(d->model.weights[0], wanted);
    RELEASE(d->optimizer, d->gradient);
    model_free(&d->model);
    return right;
}

static bool a_step_waits_for_its_gradient(test_rank *self, sabotage how) {
    descent d = start_descent(self);
    gw_tensor *late = gpu_constant(GW_FLOAT32, LENGTH, 0, 3);
    test_gate gate;
    write_behind_gate(&gate, how, d.gradient, late);
    OK(gw_optimizer_step(d.optimizer, gate.stream.handle, NULL));
    gate_open(&gate);
    mend(how);
    RELEASE(late);
    return end_descent(&d, 3);
}

/* The caller's stream is idle here, so only the order between the stages' users can go wrong. */
static bool a_stage_is_used_by_one_at_a_time(test_rank *self, sabotage how) {
    descent d = start_descent(self);
    gpu_fill(d.gradient, 3);
    const gwi_stream stream = gpu_stream(0);
    spoil(how);
    OK(gw_optimizer_step(d.optimizer, stream.handle, NULL));
    mend(how);
    return end_descent(&d, 3);
}

RANK_TEST(a_bucket_that_does_not_wait_is_wrong, .ranks = {2}, .shm_only = true) {
    if (!gpu_is_simulated("drop a wait"))
        return;
    EXPECT(a_bucket_waits_for_its_gradient(self, NULL));
    EXPECT(!a_bucket_waits_for_its_gradient(self, gpu_controls()->drop_wait));
}

RANK_TEST(a_step_that_does_not_wait_is_wrong, .ranks = {1}, .shm_only = true) {
    if (!gpu_is_simulated("drop a wait"))
        return;
    EXPECT(a_step_waits_for_its_gradient(self, NULL));
    EXPECT(!a_step_waits_for_its_gradient(self, gpu_controls()->drop_wait));
}

/* Filled before it has been sent, or read before it has arrived. Either is a race, so it gets
 * tries. */
RANK_TEST(a_stage_that_is_reused_early_is_wrong, .ranks = {1}, .shm_only = true) {
    if (!gpu_is_simulated("drop a wait"))
        return;
    const sabotage ways[] = {gpu_controls()->drop_wait, gpu_controls()->report_early};
    for (int way = 0; way < COUNT(ways); way++) {
        EXPECT(a_stage_is_used_by_one_at_a_time(self, NULL));
        int attempt = 0;
        while (attempt < ATTEMPTS && a_stage_is_used_by_one_at_a_time(self, ways[way]))
            attempt++;
        EXPECT(attempt < ATTEMPTS);
    }
}
