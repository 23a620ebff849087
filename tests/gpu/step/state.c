/* Reading and changing an optimizer on a GPU between its steps, and steps that are refused. */
#include "tests/gpu/step/learner.h"

static void overwrite(gw_tensor *target, double value, gw_stream stream) {
    const gw_tensor_info info = tensor_info(target);
    gw_tensor *source = tensor_zeros(info.dtype, info.dimensions, info.shape);
    tensor_fill(source, value);
    OK(gw_tensor_copy(source, target, stream));
    RELEASE(source);
}

RANK_TEST(counts_scale_state_and_weights_can_be_set_between_steps, ALONE) {
    gw_optimizer_options options = optimizer_defaults();
    options.dynamic_loss_scale = 1;
    options.growth_interval = 5;
    const twins both = twins_create(self->world, options, rule_of(GW_ADAM, 0.001),
                                    LAYERS({GW_BFLOAT16, 33, 1}, {GW_FLOAT16, 4, 5}));
    twins_step(both, plain_value, 0, -1);
    EACH_TWIN(both, twin) {
        OK(gw_optimizer_set_steps(twin->optimizer, 1, INT64_C(1) << 40));
        OK(gw_optimizer_set_loss_scale(twin->optimizer, 8, 4, 0));
        gw_tensor *moment = optimizer_state(twin->optimizer, 0, "exp_avg"), *scale;
        overwrite(moment, 0.25, GW_STREAM_NONE);
        overwrite(twin->weights[0], 3, twin->stream);
        OK(gw_optimizer_loss_scale(twin->optimizer, &scale));
        EXPECT_GPU_DENSE(scale, VALUES(8));
        RELEASE(moment, scale);
    }
    twins_step(both, plain_value, 1, -1);
    EXPECT_EQUAL(optimizer_report(both.gpu->optimizer).loss_scale, 16);
    expect_same_step(both.gpu, both.host);
    EACH_TWIN(both, twin)
    overwrite(twin->weights[1], -2, twin->stream);
    gw_tensor *master = optimizer_state(both.gpu->optimizer, 1, "master");
    EXPECT_ON_GPU(expect_all, master, -2, 0);
    RELEASE(master);
    twins_finish(both);
}

/* With layers on the host too, the host decides some steps and the device the others. */
RANK_TEST(groups_come_later_and_gradients_come_and_go_on_both_sides, ALONE) {
    gw_optimizer_options options = optimizer_defaults();
    options.dynamic_loss_scale = 1;
    options.growth_interval = 2;
    options.max_gradient_norm = 2;
    const layer layers[] = {{GW_FLOAT32, 9, 5},
                            {GW_BFLOAT16, 20, 4, GW_SPARSE, .stays = true},
                            {GW_FLOAT16, 11, 3, GW_SPARSE},
                            {GW_FLOAT64, 6, 1, .stays = true}};
    const twins both = {learner_create(self->world, false, options, plain_value, 4, layers),
                        learner_create(self->world, true, options, plain_value, 4, layers)};
    for (uint64_t step = 0; step < 40; step++) {
        EACH_TWIN(both, twin) {
            const gw_rule_options rule = rule_of(step == 3 ? GW_LION : GW_ADAMW, 0.1);
            if (step == 1 || step == 3)
                OK(gw_optimizer_add_group(twin->optimizer, &rule, 2,
                                          (int32_t[]){(int32_t)step - 1, (int32_t)step}, NULL));
            learner_feed(twin, plain_value, step, (int)(mix(1, step) % 12));
            for (int i = 0; i < 4; i++)
                if (mix(2, step) >> i & 1)
                    learner_give(twin, i, NULL);
            OK(learner_step(twin));
        }
        expect_note("step %d", (int)step);
        if (step % 5 == 4)
            expect_same_step(both.gpu, both.host);
    }
    twins_finish(both);
}

RANK_TEST(a_row_out_of_range_is_refused_and_changes_nothing, ALONE) {
    const twins both = twins_create(self->world, optimizer_defaults(), rule_of(GW_ADAMW, 0.1),
                                    LAYERS({GW_FLOAT16, 5, 1}, {GW_FLOAT32, 10, 1, GW_SPARSE}));
    twins_step(both, plain_value, 0, -1);
    learner_give(both.gpu, 1, gpu_take(sparse_of(GW_FLOAT32, 10, INTS(3, 10), VALUES(1, 1)), 0));
    FAILS(learner_step(both.gpu), GW_ERROR_ARGUMENT, "\"layer 1\"", "index 10", "10 rows");
    learner_give(both.gpu, 1, gpu_take(sparse_of(GW_FLOAT32, 10, INTS(-1), VALUES(1)), 0));
    FAILS(learner_step(both.gpu), GW_ERROR_ARGUMENT, "index -1");
    expect_same_step(both.gpu, both.host);
    /* A gradient with no rows still counts a step. */
    learner_give(both.host, 1, sparse_of(GW_FLOAT32, 10, NONE, NONE));
    learner_give(both.gpu, 1, gpu_take(sparse_of(GW_FLOAT32, 10, NONE, NONE), 0));
    EACH_TWIN(both, twin)
    OK(learner_step(twin));
    twins_finish(both);
}

/* Calls until no allocation is refused, and returns how many were. */
static int refuse_each_allocation(twins both, bool adding) {
    const gw_rule_options rule = rule_of(GW_ADAMW, 0.1);
    for (int nth = 1;; nth++) {
        gpu_controls()->fail_allocation(nth);
        const gw_status status =
            adding ? gw_optimizer_add_group(both.gpu->optimizer, &rule, 2, NULL, NULL)
                   : learner_step(both.gpu);
        gpu_controls()->fail_allocation(0);
        if (status == GW_OK)
            return nth - 1;
        RETURNS(status, GW_ERROR_MEMORY);
        expect_same_step(both.gpu, both.host);
    }
}

RANK_TEST(a_device_that_is_out_of_memory_loses_nothing, ALONE) {
    if (!gpu_is_simulated("refuse an allocation"))
        return;
    const layer layers[] = {{GW_FLOAT16, 5, 1}, {GW_FLOAT32, 10, 2, GW_SPARSE}};
    const gw_optimizer_options options = optimizer_defaults();
    const twins both = {learner_create(self->world, false, options, plain_value, 2, layers),
                        learner_create(self->world, true, options, plain_value, 2, layers)};
    EXPECT(refuse_each_allocation(both, true) > 0);
    learner_follow(both.host, rule_of(GW_ADAMW, 0.1));
    EACH_TWIN(both, twin)
    learner_feed(twin, plain_value, 0, -1);
    EXPECT(refuse_each_allocation(both, false) > 0);
    OK(learner_step(both.host));
    twins_finish(both);
}

RANK_TEST(a_device_that_has_failed_fails_the_step_and_the_report, ALONE) {
    if (!gpu_is_simulated("break down"))
        return;
    const twins both = twins_create(self->world, optimizer_defaults(), rule_of(GW_ADAMW, 0.1),
                                    LAYERS({GW_FLOAT16, 5, 1}));
    twins_step(both, plain_value, 0, -1);
    gpu_controls()->break_down();
    gw_step_report report = {.size = sizeof report};
    FAILS(learner_step(both.gpu), GW_ERROR_SYSTEM, "launch failure");
    FAILS(gw_optimizer_report(both.gpu->optimizer, &report), GW_ERROR_SYSTEM, "launch failure");
    learner_free(both.host);
    learner_free(both.gpu);
}

RANK_TEST(state_takes_twelve_bytes_a_parameter_with_masters, ALONE) {
    if (!gpu_is_simulated("count memory"))
        return;
    enum { ELEMENTS = 100000 };
    learner *gpu = learner_create(self->world, true, optimizer_defaults(), plain_value,
                                  LAYERS({GW_BFLOAT16, ELEMENTS, 1}));
    learner_feed(gpu, plain_value, 0, -1);
    const int64_t before = gpu_controls()->counts().bytes;
    OK(learner_step(learner_follow(gpu, rule_of(GW_ADAMW, 0.1))));
    EXPECT_NEAR((double)(gpu_controls()->counts().bytes - before) / ELEMENTS, 12.12, 0.12);
    learner_free(gpu);
}
