/* A sharded optimizer among the things that a training run does around it. */
#include "tests/optimizer/trainer.h"

#include <math.h>

/* Moves a parameter's weights, as zeros, to a new tensor. */
static void move_weights(test_rank *self, test_model *model, int32_t index, bool shared) {
    const gw_tensor_info info = tensor_info(model->weights[index]);
    RELEASE(model->weights[index]);
    if (shared)
        OK(gw_tensor_create_shared(self->context, info.dtype, 1, &info.elements,
                                   &model->weights[index]));
    else
        model->weights[index] = tensor_zeros(info.dtype, 1, &info.elements);
    OK(gw_parameters_bind(model->parameters, 1, &index,
                          &(void *){tensor_data(model->weights[index])}, NULL));
}

/* Each element has a gradient of its own, so that a slice in the wrong place shows. */
static void reduce_positions(test_rank *self, test_model *model) {
    for (int32_t i = 0; i < model->count; i++) {
        gw_tensor *buffer;
        OK(gw_reducer_buffer(model->reducer, i, &buffer));
        float *values = tensor_data(buffer);
        for (int64_t j = 0, count = tensor_info(buffer).elements; j < count; j++)
            values[j] = (float)(j + self->rank);
        RELEASE(buffer);
        OK(model_submit(model, i, NULL));
    }
    OK(model_finish(model));
}

RANK_TEST(weights_of_many_frames_reach_every_rank_wherever_they_move, .ranks = {2, 3, 7},
          .ucx_shm_ranks = 3, .placements = {"00011"}) {
    gw_reducer_options summed = reducer_defaults();
    summed.divisor = GW_DIVIDE_BY_ONE;
    test_model model = model_create(
        self->world, &summed,
        PARAMETERS({"a", GW_FLOAT32, GW_DENSE, self->ranks == 2 ? 2100001 : 900001, 0},
                   {"none", GW_FLOAT32, GW_DENSE, 0, 0}, {"b", GW_FLOAT32, GW_DENSE, 5, 0},
                   {"c", GW_FLOAT32, GW_DENSE, 70000, 0}));
    gw_optimizer *optimizer = optimizer_of(&model, sharded_options(), rule_of(GW_SGD, 1), 4, NULL);
    const int rank_sum = self->ranks * (self->ranks - 1) / 2;
    /* Private, shared, shared anew, and shared on all ranks but one. */
    for (int step = 0; step < 4; step++) {
        for (int i = 0; i < 4 && step; i++)
            move_weights(self, &model, i, step < 3 || i != 0 || self->rank != 1);
        reduce_positions(self, &model);
        OK(optimizer_step(optimizer));
        for (int i = 0; i < 4; i++) {
            const float *got = tensor_data(model.weights[i]);
            for (int64_t j = 0, count = tensor_info(model.weights[i]).elements; j < count; j++)
                if (got[j] != (float)-(j * self->ranks + rank_sum))
                    expect_fail("step %d: weight %lld of %d is %g", step, (long long)j, i, got[j]);
        }
    }
    RELEASE(optimizer);
    model_free(&model);
}

RANK_TEST(rows_wider_than_a_block_or_a_frame_are_averaged_once, .ranks = {2}) {
    test_model model =
        model_create(self->world, NULL, PARAMETERS({"table", GW_FLOAT32, GW_DENSE, 3, 150000}));
    gw_optimizer *optimizer =
        optimizer_of(&model, sharded_options(), rule_of(GW_ROWWISE_ADAGRAD, 1), 1, NULL);
    model_reduce_constant(&model, 4 * self->rank);
    OK(optimizer_step(optimizer));
    OK(optimizer_step(optimizer));
    EXPECT_STATE(optimizer, 0, "sum", 8, 0);
    EXPECT_ALL(model.weights[0], -1 - sqrt(0.5), 1e-6);
    RELEASE(optimizer);
    model_free(&model);
}

RANK_TEST(optimizers_share_a_list_and_gain_groups_later, .ranks = {2, 4}) {
    test_model model = model_create(self->world, NULL,
                                    PARAMETERS({"a", GW_FLOAT32, GW_DENSE, 5000, 0},
                                               {"b", GW_FLOAT32, GW_DENSE, 5000, 0},
                                               {"c", GW_FLOAT32, GW_DENSE, 5000, 0}));
    const gw_rule_options rule = rule_of(GW_SGD, 1);
    gw_optimizer_options checked = sharded_options();
    checked.finite_check = GW_CHECK_ALWAYS;
    gw_optimizer *optimizers[] = {
        optimizer_of(&model, checked, rule, 1, NULL),
        optimizer_of(&model, sharded_options(), rule, 1, NULL),
        optimizer_of(&model, optimizer_defaults(), rule, 1, (int32_t[]){1})};
    const double mean = (self->ranks - 1) / 2.0;
    for (int step = 1; step <= 3; step++) {
        model_reduce_constant(&model, self->rank);
        /* Its gradient of this window is whole already. */
        if (step == 2)
            OK(gw_optimizer_add_group(optimizers[1], &rule, 1, (int32_t[]){2}, NULL));
        for (int i = 0; i < 3; i++)
            OK(optimizer_step(optimizers[(i + step) % 3]));
        EXPECT_ALL(model.weights[0], -2 * step * mean, 0);
        EXPECT_ALL(model.weights[1], -step * mean, 0);
        EXPECT_ALL(model.weights[2], -(step - 1) * mean, 0);
    }
    /* As a garbage collector might: rank 0 releases its optimizers a window before the others. */
    if (self->rank == 0)
        RELEASE(optimizers[0], optimizers[1]);
    model_reduce_constant(&model, self->rank);
    gw_tensor *whole = model_gradient(&model, 0);
    EXPECT_ALL(whole, mean, 0);
    if (self->rank != 0)
        RELEASE(optimizers[0], optimizers[1]);
    RELEASE(optimizers[2], whole);
    model_free(&model);
}

RANK_TEST(a_joined_rank_steps_its_slice_and_overwritten_weights_hold, .ranks = {2}) {
    gw_reducer_options by_active = reducer_defaults();
    by_active.divisor = GW_DIVIDE_BY_ACTIVE;
    test_model model =
        model_create(self->world, &by_active, PARAMETERS({"w", GW_BFLOAT16, GW_DENSE, 5000, 0}));
    gw_optimizer *optimizer = optimizer_of(&model, sharded_options(), rule_of(GW_SGD, 1), 1, NULL);
    model_reduce_constant(&model, 1);
    OK(optimizer_step(optimizer));
    tensor_fill(model.weights[0], 10);
    if (self->rank == 0)
        OK(gw_reducer_join(model.reducer, GW_STREAM_NONE, NULL));
    else
        model_reduce_constant(&model, 4);
    OK(optimizer_step(optimizer));
    EXPECT_ALL(model.weights[0], 6, 0);
    RELEASE(optimizer);
    model_free(&model);
}

RANK_TEST(adam_state_is_divided_evenly_among_the_ranks, .ranks = {1, 3, 4}, .shm_only = true) {
    static const char *const names[] = {"a", "b", "c", "d", "e", "f",    "g",
                                        "h", "i", "j", "k", "l", "table"};
    static const char *const states[] = {"exp_avg", "exp_avg_sq", "master"};
    /* Twelve parameters that are too small to cut, and a table. */
    parameter_plan plans[COUNT(names)];
    for (int i = 0; i < COUNT(names); i++)
        plans[i] = (parameter_plan){names[i], GW_BFLOAT16, i < 12 ? GW_DENSE : GW_SPARSE,
                                    i < 12 ? 100 : 1001, 10};
    test_model model = model_create(self->world, NULL, COUNT(plans), plans);
    gw_optimizer *optimizer =
        optimizer_of(&model, sharded_options(), rule_of(GW_ADAM, 1), COUNT(plans), NULL);
    double bytes = 0;
    for (int i = 0; i < COUNT(plans) * COUNT(states); i++) {
        gw_tensor *state = optimizer_state(optimizer, i / COUNT(states), states[i % COUNT(states)]);
        const gw_tensor_info info = tensor_info(state);
        EXPECT_EQUAL(info.dimensions, 1);
        bytes += (double)info.elements * (double)dtype_bytes(info.dtype);
        RELEASE(state);
    }
    EXPECT_NEAR(bytes / 22010 * self->ranks, 12, 0.02 * 12);
    RELEASE(optimizer);
    model_free(&model);
}

RANK_TEST(a_rank_that_dies_before_its_step_is_named, .ranks = {3}) {
    test_model model =
        model_create(self->world, NULL, PARAMETERS({"w", GW_FLOAT32, GW_DENSE, 5000, 0}));
    gw_optimizer *optimizer = optimizer_of(&model, sharded_options(), rule_of(GW_SGD, 1), 1, NULL);
    model_reduce_constant(&model, 1);
    rank_meet(self);
    if (self->rank == 2)
        rank_kill(2);
    FAILS(optimizer_step(optimizer), GW_ERROR_PEER, "rank 2");
    EXPECT_ALL(model.weights[0], 0, 0);
    RELEASE(optimizer);
    model_free(&model);
}
