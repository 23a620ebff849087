/* 16-bit weights, the norm, loss scaling and skipped steps. */
#include "tests/optimizer/trainer.h"

#include <math.h>

#define LONE .ranks = {1}, .shm_only = true

RANK_TEST(every_element_of_every_working_copy_is_refreshed, .ranks = {1, 2}) {
    for (int64_t length = 1025; length <= 1 << 20; length += (1 << 20) - 1025) {
        test_model model = model_create(self->world, NULL,
                                        PARAMETERS({"a", GW_FLOAT16, GW_DENSE, length, 0},
                                                   {"b", GW_FLOAT16, GW_DENSE, length, 0}));
        gw_optimizer *optimizer =
            optimizer_of(&model, sharded_options(), rule_of(GW_ADAM, 0.01), 2, NULL);
        for (int i = 0; i < 2; i++)
            tensor_fill(model.weights[i], 1);
        for (int step = 1; step <= 2; step++) {
            model_reduce_constant(&model, step);
            OK(optimizer_step(optimizer));
            for (int i = 0; i < 2; i++) {
                EXPECT_STATE(optimizer, i, "master", step == 1 ? 0.99 : 0.98035, 5e-6);
                EXPECT_ALL(model.weights[i], step == 1 ? 0.990234375 : 0.98046875, 0);
            }
        }
        RELEASE(optimizer);
        model_free(&model);
    }
}

RANK_TEST(tails_and_odd_addresses_are_updated_and_their_neighbours_are_not, LONE) {
    static const int64_t lengths[] = {1, 15, 17, 1023, 1024};
    for (int trial = 0; trial < 2 * COUNT(lengths); trial++) {
        const int64_t length = lengths[trial / 2], first = 32 + trial % 2;
        test_model model =
            model_create(self->world, NULL, PARAMETERS({"w", GW_FLOAT16, GW_DENSE, length, 0}));
        gw_tensor *memory = tensor_zeros(GW_FLOAT16, INTS(1100));
        tensor_fill(memory, 1);
        OK(gw_parameters_bind(model.parameters, 1, NULL,
                              &(void *){(uint16_t *)tensor_data(memory) + first}, NULL));
        gw_optimizer *optimizer =
            optimizer_of(&model, optimizer_defaults(), rule_of(GW_ADAM, 0.5), 1, NULL);
        model_reduce_constant(&model, 1);
        OK(optimizer_step(optimizer));
        for (int64_t i = 0; i < 1100; i++)
            EXPECT_EQUAL(tensor_get(memory, i), i >= first && i < first + length ? 0.5 : 1);
        RELEASE(optimizer, memory);
        model_free(&model);
    }
}

RANK_TEST(a_bf16_master_keeps_what_its_weight_cannot, LONE) {
    test_model model =
        model_create(self->world, NULL, PARAMETERS({"w", GW_BFLOAT16, GW_DENSE, 33, 0}));
    gw_optimizer *optimizer =
        optimizer_of(&model, optimizer_defaults(), rule_of(GW_ADAM, 0.001), 1, NULL);
    tensor_fill(model.weights[0], 1);
    EXPECT_STATE(optimizer, 0, "master", 1, 0);
    model_reduce_constant(&model, 1);
    for (int step = 0; step < 10; step++)
        OK(optimizer_step(optimizer));
    EXPECT_STATE(optimizer, 0, "master", 0.99, 1e-6);
    EXPECT_ALL(model.weights[0], 0.98828125, 0);
    RELEASE(optimizer);
    model_free(&model);
}

RANK_TEST(lion_steps_by_the_sign_and_not_at_all_for_zero, LONE) {
    test_model model =
        model_create(self->world, NULL, PARAMETERS({"w", GW_FLOAT32, GW_DENSE, 17, 0}));
    gw_optimizer *optimizer =
        optimizer_of(&model, optimizer_defaults(), rule_of(GW_LION, 0.1), 1, NULL);
    tensor_fill(model.weights[0], 1);
    for (int step = 0; step < 2; step++) {
        model_reduce_constant(&model, 0.5 * step);
        OK(optimizer_step(optimizer));
        EXPECT_ALL(model.weights[0], step ? 0.9f : 1, 0);
    }
    EXPECT_STATE(optimizer, 0, "exp_avg", 0.005, 1e-9);
    EXPECT(isnan(optimizer_report(optimizer).gradient_norm));
    RELEASE(optimizer);
    model_free(&model);
}

/* The reducer's result is fp16 and overflows; the optimizer's own merge is fp32 and does not. */
RANK_TEST(repeated_fp16_rows_are_unscaled_or_reported, LONE) {
    for (int reduced = 0; reduced < 2; reduced++) {
        test_model model =
            model_declare(self->world, PARAMETERS({"table", GW_FLOAT16, GW_SPARSE, 3, 1}));
        gw_tensor *rows = sparse_of(GW_FLOAT16, 3, INTS(2, 2), VALUES(40000, 40000));
        gw_optimizer_options options = optimizer_defaults();
        options.loss_scale = 1024;
        OK(gw_parameters_commit(model.parameters));
        if (reduced) {
            OK(gw_reducer_create(model.parameters, NULL, &model.reducer));
            OK(model_submit(&model, 0, rows));
            OK(model_finish(&model));
        } else {
            OK(gw_parameters_set_gradients(model.parameters, 1, NULL, &rows));
        }
        gw_optimizer *optimizer = optimizer_of(&model, options, rule_of(GW_SGD, 1), 1, NULL);
        OK(optimizer_step(optimizer));
        EXPECT_EQUAL(optimizer_report(optimizer).skipped, reduced);
        EXPECT_DENSE(model.weights[0], VALUES(0, 0, reduced ? 0 : -78.125));
        RELEASE(optimizer, rows);
        model_free(&model);
    }
}

RANK_TEST(dense_and_merged_sparse_gradients_are_clipped_together, LONE) {
    test_model model = model_declare(self->world, PARAMETERS({"table", GW_FLOAT32, GW_SPARSE, 2, 2},
                                                             {"bias", GW_FLOAT32, GW_DENSE, 1, 0}));
    gw_tensor *gradients[] = {sparse_of(GW_FLOAT32, 2, INTS(1, 1), VALUES(1, 0, 2, 0)),
                              vector_of(GW_FLOAT32, VALUES(4))};
    gw_optimizer_options options = optimizer_defaults();
    options.max_gradient_norm = 1;
    OK(gw_parameters_commit(model.parameters));
    OK(gw_parameters_set_gradients(model.parameters, 2, NULL, gradients));
    gw_optimizer *optimizer = optimizer_of(&model, options, rule_of(GW_SGD, 1), 2, NULL);
    OK(optimizer_step(optimizer));
    EXPECT_EQUAL(optimizer_report(optimizer).gradient_norm, 5);
    for (int i = 0; i < 4; i++)
        EXPECT_NEAR(tensor_get(model.weights[0], i), i == 2 ? -0.6 : 0, 3e-7);
    EXPECT_ALL(model.weights[1], -0.8, 3e-7);
    EXPECT_DENSE(gradients[1], VALUES(4));
    RELEASE(optimizer, gradients[0], gradients[1]);
    model_free(&model);
}

RANK_TEST(a_huge_finite_gradient_is_clipped_and_not_skipped, LONE) {
    for (gw_dtype dtype = GW_FLOAT64; dtype <= GW_FLOAT32; dtype++) {
        const double huge = dtype == GW_FLOAT64 ? 0x1p1000 : 0x1p110;
        test_model model =
            model_create(self->world, NULL, PARAMETERS({"w", dtype, GW_DENSE, 4096, 0}));
        gw_optimizer_options options = optimizer_defaults();
        options.max_gradient_norm = 64;
        gw_optimizer *optimizer = optimizer_of(&model, options, rule_of(GW_SGD, 1), 1, NULL);
        model_reduce_constant(&model, huge);
        OK(optimizer_step(optimizer));
        EXPECT_EQUAL(optimizer_report(optimizer).gradient_norm, 64 * huge);
        EXPECT_ALL(model.weights[0], -1, 0);
        RELEASE(optimizer);
        model_free(&model);
    }
}

static void expect_report(const gw_optimizer *optimizer, int non_finite, double loss_scale,
                          int since_growth, int skips) {
    const gw_step_report report = optimizer_report(optimizer);
    EXPECT_EQUAL(report.skipped, skips > 0);
    EXPECT_EQUAL(report.non_finite, non_finite);
    EXPECT_EQUAL(report.loss_scale, loss_scale);
    EXPECT_EQUAL(report.steps_since_growth, since_growth);
    EXPECT_EQUAL(report.skips_in_a_row, skips);
}

RANK_TEST(one_ranks_overflow_skips_the_step_everywhere, .ranks = {2, 3}) {
    enum { UNREDUCED, REDUCED, SHARDED };
    for (int mode = UNREDUCED; mode <= SHARDED; mode++) {
        test_model model =
            model_create(self->world, NULL, PARAMETERS({"w", GW_FLOAT32, GW_DENSE, 5000, 0}));
        gw_tensor *gradient = tensor_zeros(GW_FLOAT32, INTS(5000));
        gw_optimizer_options options = optimizer_defaults();
        options.loss_scale = options.growth_interval = 2;
        options.dynamic_loss_scale = 1;
        options.shard = mode == SHARDED;
        gw_optimizer *optimizer = optimizer_of(&model, options, rule_of(GW_ADAM, 0.5), 1, NULL);
        if (mode == UNREDUCED) {
            RELEASE(model.reducer);
            model.reducer = NULL;
        }
        expect_report(optimizer, -1, 2, 0, 0);
        for (int step = 0; step < 3; step++) {
            tensor_fill(gradient, 1);
            if (step == 0 && self->rank == 0)
                element_set(GW_FLOAT32, tensor_data(gradient), 4999, INFINITY);
            OK(model.reducer ? model_submit(&model, 0, gradient)
                             : gw_parameters_set_gradients(model.parameters, 1, NULL, &gradient));
            OK(model.reducer ? model_finish(&model) : GW_OK);
            OK(optimizer_step(optimizer));
            int64_t steps;
            OK(gw_optimizer_get_steps(optimizer, 0, &steps));
            EXPECT_EQUAL(steps, step);
            expect_report(optimizer, step ? -1 : 0, step == 2 ? 2 : 1, step == 1, step == 0);
            EXPECT_ALL(model.weights[0], -0.5 * step, 1e-6 * step);
            EXPECT_STATE(optimizer, 0, "exp_avg", 1 - pow(0.9, step), 1e-7 * step);
        }
        RELEASE(optimizer, gradient);
        model_free(&model);
    }
}

RANK_TEST(too_many_skips_in_a_row_are_an_error_that_names_the_parameter, .ranks = {1, 2}) {
    test_model model = model_create(
        self->world, NULL,
        PARAMETERS({"idle", GW_BFLOAT16, GW_DENSE, 3, 0}, {"head", GW_BFLOAT16, GW_DENSE, 3, 0}));
    gw_optimizer_options options = sharded_options();
    options.max_skips = 3;
    gw_optimizer *optimizer =
        optimizer_of(&model, options, rule_of(GW_ADAMW, 0.1), 1, (int32_t[]){1});
    for (int skips = 1; skips <= 3; skips++) {
        model_reduce_constant(&model, NAN);
        if (skips < 3)
            OK(optimizer_step(optimizer));
        else
            FAILS(optimizer_step(optimizer), GW_ERROR_DIVERGED, "\"head\"", "3 steps");
        expect_report(optimizer, 1, 1, 0, skips);
    }
    EXPECT_ALL(model.weights[1], 0, 0);
    model_reduce_constant(&model, 1);
    OK(optimizer_step(optimizer));
    expect_report(optimizer, -1, 1, 1, 0);
    RELEASE(optimizer);
    model_free(&model);
}

/* Two stages, each with a gradient of its own (3 and 4) and a copy of a tied one (12). */
RANK_TEST(stages_share_one_norm_and_one_skip, .ranks = {2, 4}) {
    const int stage = self->rank % 2;
    gw_group *stages, *replicas;
    OK(gw_group_split(self->world, self->rank / 2, 0, &stages));
    OK(gw_group_split(self->world, stage, 0, &replicas));
    for (int shard = 0; shard < 2; shard++) {
        test_model model = model_create(
            replicas, NULL,
            PARAMETERS({"own", GW_FLOAT32, GW_DENSE, 1, 0}, {"tied", GW_FLOAT32, GW_DENSE, 1, 0}));
        OK(gw_parameters_tie(model.parameters, 1, stages));
        gw_optimizer_options options = optimizer_defaults();
        options.shard = shard;
        options.max_gradient_norm = 6.5;
        options.stages = stages;
        gw_optimizer *optimizer = optimizer_of(&model, options, rule_of(GW_SGD, 1), 2, NULL);
        for (int step = 0; step < 2; step++) {
            gw_tensor *gradients[] = {
                vector_of(GW_FLOAT32, VALUES(step && self->rank == 1 ? NAN : 3.0 + stage)),
                vector_of(GW_FLOAT32, VALUES(6))};
            OK(gw_reducer_submit(model.reducer, 2, NULL, gradients, GW_STREAM_NONE));
            OK(model_finish(&model));
            OK(gw_parameters_sum_tied(model.parameters, GW_STREAM_NONE));
            OK(optimizer_step(optimizer));
            expect_report(optimizer, step && stage ? 0 : -1, 1, 1, step);
            EXPECT_EQUAL(optimizer_report(optimizer).gradient_norm, step ? INFINITY : 13);
            EXPECT_ALL(model.weights[0], -(3.0 + stage) / 2, 1e-6);
            EXPECT_ALL(model.weights[1], -6, 1e-6);
            RELEASE(gradients[0], gradients[1]);
        }
        RELEASE(optimizer);
        options.stages = self->world;
        if (self->ranks == 4)
            FAILS(gw_optimizer_create(model.parameters, &options, &optimizer), GW_ERROR_ARGUMENT,
                  "both stages");
        model_free(&model);
    }
    RELEASE(stages, replicas);
}
