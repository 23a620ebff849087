/* When a step on a GPU runs, and what the host waits for. */
#include "tests/gpu/step/learner.h"

#include <stdatomic.h>
#include <unistd.h>

static atomic_bool gate_open;

static void await_gate(void *unused) {
    (void)unused;
    while (!gate_open)
        usleep(100);
}

static gw_optimizer_options scaling_options(void) {
    gw_optimizer_options options = optimizer_defaults();
    options.dynamic_loss_scale = 1;
    options.loss_scale = 1024;
    options.growth_interval = 3;
    options.max_gradient_norm = 0.01;
    return options;
}

static twins small_twins(gw_group *group, gw_optimizer_options options) {
    return twins_create(group, options, rule_of(GW_ADAMW, 0.1),
                        LAYERS({GW_FLOAT16, 7, 9}, {GW_FLOAT32, 50, 1}));
}

/* Steps whose gradients exist already, so that nothing but the steps can wait for the device. */
static void run_behind_gate(learner *twin, int steps) {
    gw_tensor *gradients[2][2];
    for (int spoiled = 0; spoiled < 2; spoiled++) {
        learner_feed(twin, plain_value, 5, spoiled ? 1 : -1);
        for (int i = 0; i < 2; i++)
            OK(gw_parameters_gradient(twin->list, i, &gradients[spoiled][i]));
    }
    gate_open = false;
    if (twin->on_gpu)
        EXPECT(gpu_controls()->enqueue(0, twin->stream, await_gate, NULL));
    for (int step = 0; step < steps; step++) {
        const gw_rule_options rule = rule_of(GW_ADAMW, 0.1 / (step + 1));
        gw_request *request;
        OK(gw_optimizer_set_rule(twin->optimizer, 0, &rule));
        OK(gw_parameters_set_gradients(twin->list, 2, NULL, gradients[step % 7 >= 5]));
        OK(gw_optimizer_step(twin->optimizer, twin->stream, &request));
        OK(gw_request_wait(request, 0));
        RELEASE(request);
    }
    gate_open = true;
    release_all(4, (void *const *)gradients);
}

RANK_TEST(dense_steps_skip_rescale_and_count_while_their_stream_stands_still, ALONE, .timeout = 5) {
    if (!gpu_is_simulated("stop a stream"))
        return;
    const twins both = small_twins(self->world, scaling_options());
    gw_tensor *scale;
    OK(gw_optimizer_loss_scale(both.gpu->optimizer, &scale));
    EXPECT_GPU_DENSE(scale, VALUES(1024));
    EACH_TWIN(both, twin)
    run_behind_gate(twin, 28);
    /* Every seven steps double the scale once, and halve it twice. */
    EXPECT_EQUAL(optimizer_report(both.gpu->optimizer).loss_scale, 64);
    EXPECT_GPU_DENSE(scale, VALUES(64));
    int64_t steps;
    OK(gw_optimizer_get_steps(both.gpu->optimizer, 0, &steps));
    EXPECT_EQUAL(steps, 20);
    RELEASE(scale);
    twins_finish(both);
}

RANK_TEST(a_long_run_never_waits_to_count_its_skips, ALONE, .timeout = 5) {
    if (!gpu_is_simulated("stop a stream"))
        return;
    gw_optimizer_options options = scaling_options();
    options.max_skips = 24;
    const twins both = small_twins(self->world, options);
    for (int round = 0; round < 8; round++)
        EACH_TWIN(both, twin) {
            run_behind_gate(twin, 7);
            if (twin->on_gpu)
                gpu_finish((gwi_stream){0, twin->stream});
        }
    twins_finish(both);
    gw_counters counters = {.size = sizeof counters};
    OK(gw_context_counters(self->context, &counters));
    EXPECT_EQUAL(counters.skipped_steps, 2 * 8 * 2);
}

RANK_TEST(too_many_skips_are_an_error_in_the_very_step_that_reaches_them, ALONE) {
    static const int limits[] = {1, 3, 20};
    for (int i = 0; i < COUNT(limits); i++) {
        gw_optimizer_options options = optimizer_defaults();
        options.max_skips = limits[i];
        const twins both = small_twins(self->world, options);
        for (uint64_t step = 0; step < 5; step++)
            twins_step(both, plain_value, step, -1);
        EACH_TWIN(both, twin) {
            learner_feed(twin, plain_value, 0, 1);
            for (int skips = 1; skips < limits[i]; skips++)
                OK(learner_step(twin));
            FAILS(learner_step(twin), GW_ERROR_DIVERGED, "\"layer 1\"", "not finite");
            FAILS(learner_step(twin), GW_ERROR_DIVERGED, "\"layer 1\"");
        }
        twins_step(both, plain_value, 9, -1);
        twins_finish(both);
    }
}

RANK_TEST(a_step_follows_its_stream_and_the_step_before_in_another, ALONE) {
    const twins both = small_twins(self->world, scaling_options());
    const gwi_stream first = gpu_stream(0), second = gpu_stream(0);
    gw_tensor *late = learner_gradient(both.host, 1, plain_value, 77), *target;
    EACH_TWIN(both, twin)
    learner_feed(twin, plain_value, 0, 1);
    OK(gw_parameters_set_gradients(both.host->list, 1, (int32_t[]){1}, &late));
    OK(gw_parameters_gradient(both.gpu->list, 1, &target));
    gpu_write_late(first, target, late);
    RELEASE(late, target);
    for (int step = 0; step < 2; step++) {
        OK(learner_step(both.host));
        OK(gw_optimizer_step(both.gpu->optimizer, (step ? second : first).handle, NULL));
    }
    /* The gradients are freed while the steps may still be waiting. */
    for (int i = 0; i < 2; i++)
        learner_give(both.gpu, i, NULL);
    EXPECT(!optimizer_report(both.gpu->optimizer).skipped);
    twins_finish(both);
}

RANK_TEST(a_step_that_did_not_wait_for_the_one_before_would_overtake_it, ALONE) {
    if (!gpu_is_simulated("drop a wait"))
        return;
    const twins both = small_twins(self->world, scaling_options());
    const gwi_stream second = gpu_stream(0);
    twins_step(both, plain_value, 0, -1);
    expect_same_step(both.gpu, both.host);
    EXPECT(gpu_controls()->enqueue(0, both.gpu->stream, await_gate, NULL));
    OK(learner_step(both.gpu));
    gpu_controls()->drop_wait(1);
    OK(gw_optimizer_step(both.gpu->optimizer, second.handle, NULL));
    int64_t steps;
    OK(gw_optimizer_get_steps(both.gpu->optimizer, 0, &steps));
    EXPECT_EQUAL(steps, 2);
    gate_open = true;
    gpu_finish((gwi_stream){0, both.gpu->stream});
    learner_free(both.host);
    learner_free(both.gpu);
}

RANK_TEST(a_step_without_a_stream_has_ended_when_it_returns, ALONE) {
    const twins both = small_twins(self->world, optimizer_defaults());
    both.gpu->stream = GW_STREAM_NONE;
    EACH_TWIN(both, twin)
    learner_feed(twin, plain_value, 0, -1);
    gpu_delay((gwi_stream){0, 0}, 0.05);
    EACH_TWIN(both, twin)
    OK(learner_step(twin));
    gw_tensor *weights = host_copy_of(both.gpu->weights[1]);
    EXPECT_BITS(GW_FLOAT32, tensor_data(weights), tensor_data(both.host->weights[1]), 50);
    RELEASE(weights);
    twins_finish(both);
}

RANK_TEST(all_may_be_released_while_steps_are_under_way, ALONE) {
    gw_optimizer_options options = scaling_options();
    options.max_skips = 8;
    gw_tensor *warm_up = gpu_take(tensor_zeros(GW_FLOAT32, INTS(1)), 0);
    RELEASE(warm_up);
    const int64_t bytes = gpu_controls() ? gpu_controls()->counts().bytes : 0;
    const twins both = small_twins(self->world, options);
    const gwi_stream stream = {0, both.gpu->stream};
    gw_tensor *weights = both.gpu->weights[1];
    OK(gw_retain(weights));
    EACH_TWIN(both, twin) {
        learner_feed(twin, plain_value, 0, -1);
        gpu_delay(stream, 0.02);
        for (int step = 0; step < 3; step++)
            OK(learner_step(twin));
    }
    learner_free(both.gpu);
    gpu_finish(stream);
    gw_tensor *fetched = host_copy_of(weights);
    EXPECT_BITS(GW_FLOAT32, tensor_data(fetched), tensor_data(both.host->weights[1]), 50);
    RELEASE(weights, fetched);
    learner_free(both.host);
    EXPECT(!gpu_controls() || gpu_controls()->counts().bytes == bytes);
}

RANK_TEST(a_report_gives_up_on_a_stream_that_never_moves, ALONE, .timeout = 0.2) {
    if (!gpu_is_simulated("stop a stream"))
        return;
    const twins both = small_twins(self->world, scaling_options());
    EACH_TWIN(both, twin)
    learner_feed(twin, plain_value, 0, -1);
    EXPECT(gpu_controls()->enqueue(0, both.gpu->stream, await_gate, NULL));
    EACH_TWIN(both, twin)
    OK(learner_step(twin));
    gw_step_report report = {.size = sizeof report};
    FAILS(gw_optimizer_report(both.gpu->optimizer, &report), GW_ERROR_TIMEOUT, "GPU 0");
    gate_open = true;
    gpu_finish((gwi_stream){0, both.gpu->stream});
    twins_finish(both);
}
