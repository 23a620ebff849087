/* Ranks whose steps run on a GPU decide together. */
#include "tests/gpu/step/learner.h"

static twins clipping_twins(gw_group *replicas, gw_group *stages) {
    gw_optimizer_options options = optimizer_defaults();
    options.dynamic_loss_scale = 1;
    options.loss_scale = 2;
    options.max_gradient_norm = 1;
    options.stages = stages;
    return twins_create(replicas, options, rule_of(GW_ADAM, 0.1),
                        LAYERS({GW_FLOAT16, 7, 9}, {GW_FLOAT32, 12, 4, GW_SPARSE}));
}

RANK_TEST(one_ranks_overflow_skips_the_step_everywhere, .ranks = {2, 3}) {
    const twins both = clipping_twins(self->world, NULL);
    gw_tensor *scale, *before = host_copy_of(both.gpu->weights[0]);
    OK(gw_optimizer_loss_scale(both.gpu->optimizer, &scale));
    twins_step(both, plain_value, 0, self->rank == 0 ? 1 : -1);
    const gw_step_report report = optimizer_report(both.gpu->optimizer);
    EXPECT(report.skipped && report.non_finite == 1);
    EXPECT_GPU_DENSE(scale, VALUES(1));
    gw_tensor *after = host_copy_of(both.gpu->weights[0]);
    EXPECT_BITS(GW_FLOAT16, tensor_data(after), tensor_data(before), 63);
    RELEASE(scale, before, after);
    twins_step(both, plain_value, 1, -1);
    EXPECT(!optimizer_report(both.gpu->optimizer).skipped);
    twins_finish(both);
}

RANK_TEST(stages_share_one_norm_and_count_a_tied_weight_once, .ranks = {2, 4}, .shm_only = true) {
    gw_group *pipeline, *replicas;
    OK(gw_group_grid(self->world, 2, &pipeline, &replicas));
    const twins both = clipping_twins(replicas, pipeline);
    const uint64_t stage = (uint64_t)self->rank % 2;
    EACH_TWIN(both, twin) {
        OK(gw_parameters_tie(twin->list, 0, pipeline));
        learner_give(twin, 0, learner_gradient(twin, 0, seed_value, 2));
        gw_tensor *row = sparse_of(GW_FLOAT32, 12, INTS(5), VALUES(stage ? 12 : 2, 0, 0, 0));
        learner_give(twin, 1, twin->on_gpu ? gpu_take(row, 0) : row);
        OK(learner_step(twin));
    }
    /* The root of 63 * 4 + 4 + 144, at a loss scale of 2. */
    EXPECT_EQUAL(optimizer_report(both.gpu->optimizer).gradient_norm, 10);
    twins_step(both, plain_value, stage, self->rank == 1 ? 0 : -1);
    EXPECT(optimizer_report(both.gpu->optimizer).skipped);
    twins_step(both, plain_value, 2 + stage, -1);
    twins_finish(both);
    RELEASE(pipeline, replicas);
}

RANK_TEST(a_step_that_ranks_disagree_on_leaves_no_trace, .ranks = {2}, .shm_only = true) {
    const twins both = clipping_twins(self->world, NULL);
    const gw_rule_options own = rule_of(GW_ADAM, 1 + self->rank), same = rule_of(GW_ADAM, 0.1);
    learner_feed(both.gpu, plain_value, 0, 0);
    OK(gw_optimizer_set_rule(both.gpu->optimizer, 0, &own));
    FAILS(learner_step(both.gpu), GW_ERROR_MISMATCH, "hyperparameters");
    OK(gw_optimizer_set_rule(both.gpu->optimizer, 0, &same));

    learner_feed(both.gpu, plain_value, 0, -1);
    const int64_t row = self->rank ? 12 : 0;
    learner_give(both.gpu, 1,
                 gpu_take(sparse_of(GW_FLOAT32, 12, INTS(row), VALUES(1, 1, 1, 1)), 0));
    FAILS(learner_step(both.gpu), GW_ERROR_ARGUMENT, "index 12");
    twins_step(both, plain_value, 1, -1);
    twins_finish(both);
}
