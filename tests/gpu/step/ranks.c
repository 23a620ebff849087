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

RANK_TEST(replicated_gradients_step_as_on_the_host_and_have_equal_checksums, .ranks = {2}) {
    const twins both = clipping_twins(self->world, NULL);
    uint64_t weights[2], gradients[2][2];
    for (uint64_t seed = 0; seed < 2; seed++) {
        EACH_TWIN(both, twin) {
            gw_tensor *given[] = {learner_gradient(twin, 0, plain_value, seed),
                                  learner_gradient(twin, 1, plain_value, seed)};
            OK(gw_parameters_place_gradients(twin->list, 2, NULL, given, NULL, GW_REPLICATED));
            OK(learner_step(twin));
            RELEASE(given[0], given[1]);
        }
        OK(gw_parameters_checksums(both.gpu->list, 2, NULL, 0, both.gpu->stream, weights,
                                   gradients[seed]));
    }
    EXPECT(gradients[0][0] != gradients[1][0] && gradients[0][1] != gradients[1][1]);
    gw_tensor *largest =
        vector_of(GW_INT64, VALUES((double)(weights[0] >> 12), (double)(weights[1] >> 12)));
    OK(gw_named_barrier(self->world, "comparing", largest, NULL));
    EXPECT_DENSE(largest, VALUES((double)(weights[0] >> 12), (double)(weights[1] >> 12)));
    RELEASE(largest);
    twins_finish(both);
}

RANK_TEST(sixteen_bit_gradients_add_up_in_float32_on_a_gpu, ALONE) {
    gw_tensor *weights = gpu_take(vector_of(GW_BFLOAT16, VALUES(0)), 0),
              *one = gpu_take(vector_of(GW_BFLOAT16, VALUES(1)), 0),
              *small = gpu_take(vector_of(GW_BFLOAT16, VALUES(0x1p-8)), 0), *sum;
    gw_parameters *list;
    gw_reducer *reducer;
    OK(gw_parameters_create(self->world, &list));
    OK(gw_parameters_add(list, "w", weights, GW_DENSE, NULL));
    OK(gw_parameters_commit(list));
    OK(gw_reducer_create(list, NULL, &reducer));
    for (int pass = 0; pass <= 32; pass++)
        OK(gw_reducer_accumulate(reducer, 1, NULL, pass ? &small : &one, 0));
    OK(gw_reducer_finish(reducer, 0, NULL));
    OK(gw_parameters_gradient(list, 0, &sum));
    EXPECT_GPU_DENSE(sum, VALUES(1.125));
    RELEASE(sum, reducer, list, weights, one, small);
}
