/* Offloaded steps with known results. */
#include "tests/checkpoint/files.h"
#include "tests/offload/support.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* Large enough for many chunks, and for its gradient to come down before the step. */
enum { LONG = 300007 };

static gw_rule_options adam(double learning_rate) {
    return rule_of(GW_ADAM, learning_rate);
}

/* Through the reducer, if there is one. */
static void give(test_model *model, gw_tensor *const *gradients) {
    if (!model->reducer) {
        OK(gw_parameters_set_gradients(model->parameters, model->count, NULL, gradients));
        return;
    }
    OK(gw_reducer_submit(model->reducer, model->count, NULL, gradients, GW_STREAM_NONE));
    OK(model_finish(model));
}

static void every_element_of_every_copy_is_current(test_rank *self, int64_t length, bool reduced) {
    static const double masters[] = {0.99, 0.98035}, copies[] = {0.9902, 0.9805};
    expect_note("%lld elements", (long long)length);
    test_model model = gpu_model(
        self->world, 1,
        PARAMETERS({"a", GW_FLOAT16, GW_DENSE, length, 0}, {"b", GW_FLOAT16, GW_DENSE, length, 0}));
    if (reduced)
        model_add_reducer(&model, 1);
    gw_optimizer *optimizer = optimizer_of(&model, offloaded_options(), adam(0.01), 2, NULL);
    for (int step = 0; step < 2; step++) {
        gw_tensor *gradients[] = {gpu_constant(GW_FLOAT16, length, 0, step + 1),
                                  gpu_constant(GW_FLOAT16, length, 0, step + 1)};
        give(&model, gradients);
        OK(optimizer_step(optimizer));
        for (int32_t i = 0; i < 2; i++) {
            EXPECT_GPU_ALL(model.weights[i], copies[step], 5e-5);
            EXPECT_STATE(optimizer, i, "master", masters[step], 5e-6);
        }
        RELEASE(gradients[0], gradients[1]);
    }
    RELEASE(optimizer);
    model_free(&model);
}

RANK_TEST(a_step_refreshes_all_of_every_tensor_on_the_gpu, .ranks = {1}, .shm_only = true) {
    every_element_of_every_copy_is_current(self, 1 << 20, false);
    every_element_of_every_copy_is_current(self, 1 << 20, true);
    every_element_of_every_copy_is_current(self, 1025, false);
    every_element_of_every_copy_is_current(self, 1025, true);
}

RANK_TEST(a_step_sees_the_sum_of_all_backward_passes, .ranks = {1, 2}, .shm_only = true) {
    test_model model = gpu_model(self->world, 0, PARAMETERS({"a", GW_BFLOAT16, GW_DENSE, 5000, 0}));
    model_add_reducer(&model, 1);
    gw_optimizer *optimizer =
        optimizer_of(&model, offloaded_options(), rule_of(GW_SGD, 1), 1, NULL);
    for (int step = 1; step <= 2; step++) {
        for (int pass = 1; pass <= 4; pass++) {
            gw_tensor *gradient = gpu_constant(GW_BFLOAT16, 5000, 0, pass);
            OK((pass < 4 ? model_accumulate : model_submit)(&model, 0, gradient));
            RELEASE(gradient);
        }
        OK(model_finish(&model));
        OK(optimizer_step(optimizer));
        EXPECT_GPU_ALL(model.weights[0], -10 * step, 0);
    }
    RELEASE(optimizer);
    model_free(&model);
}

static void change_one(gw_tensor *tensor, int64_t index, double value) {
    gw_tensor *copy = host_copy_of(tensor);
    element_set(tensor_info(copy).dtype, tensor_data(copy), index, value);
    OK(gw_tensor_copy(copy, tensor, GW_STREAM_NONE));
    RELEASE(copy);
}

static void expect_all_but_one(gw_tensor *tensor, double all, int64_t index, double one) {
    gw_tensor *copy = host_copy_of(tensor);
    const gw_tensor_info info = tensor_info(copy);
    for (int64_t i = 0; i < info.elements; i++)
        EXPECT_EQUAL(element_get(info.dtype, info.data, i), i == index ? one : all);
    RELEASE(copy);
}

/* One sign is all that differs from the copy that the host has by then. */
RANK_TEST(a_gradient_that_is_changed_after_the_window_counts, .ranks = {1}, .shm_only = true) {
    static const int64_t places[] = {0, 4097, LONG - 1};
    test_model model = gpu_model(self->world, 0, PARAMETERS({"a", GW_BFLOAT16, GW_DENSE, LONG, 0}));
    model_add_reducer(&model, 1);
    gw_optimizer *optimizer =
        optimizer_of(&model, offloaded_options(), rule_of(GW_SGD, 1), 1, NULL);
    for (int i = 0; i < COUNT(places); i++) {
        gw_tensor *gradient = gpu_constant(GW_BFLOAT16, LONG, 0, 2);
        gpu_fill(model.weights[0], 0);
        give(&model, &gradient);
        change_one(gradient, places[i], -2);
        OK(optimizer_step(optimizer));
        expect_all_but_one(model.weights[0], -2, places[i], 2);
        RELEASE(gradient);
    }
    RELEASE(optimizer);
    model_free(&model);
}

RANK_TEST(an_overwritten_weight_replaces_its_master, .ranks = {1}, .shm_only = true) {
    test_model model = gpu_model(self->world, 1, PARAMETERS({"a", GW_BFLOAT16, GW_DENSE, 33, 0}));
    gw_optimizer *optimizer = optimizer_of(&model, offloaded_options(), adam(0.001), 1, NULL);
    gw_tensor *gradient = gpu_constant(GW_BFLOAT16, 33, 0, 1);
    give(&model, &gradient);
    EXPECT_STATE(optimizer, 0, "master", 1, 0);
    for (int step = 0; step < 10; step++)
        OK(optimizer_step(optimizer));
    EXPECT_STATE(optimizer, 0, "master", 0.99, 1e-6);
    EXPECT_GPU_ALL(model.weights[0], 0.98828125, 0);
    change_one(model.weights[0], 32, 64);
    OK(optimizer_step(optimizer));
    expect_all_but_one(model.weights[0], 0.98828125, 32, 64);
    gw_tensor *master = optimizer_state(optimizer, 0, "master");
    EXPECT_EQUAL(tensor_info(master).device, GW_DEVICE_CPU);
    EXPECT_NEAR(tensor_get(master, 31), 0.989, 1e-6);
    EXPECT_NEAR(tensor_get(master, 32), 63.999, 1e-5);
    RELEASE(optimizer, gradient, master);
    model_free(&model);
}

RANK_TEST(a_skipped_step_changes_only_the_loss_scale, .ranks = {2}, .shm_only = true) {
    test_model model = gpu_model(self->world, 1, PARAMETERS({"a", GW_FLOAT16, GW_DENSE, 5000, 0}));
    model_add_reducer(&model, 1);
    gw_optimizer_options options = offloaded_options();
    options.loss_scale = 2;
    options.dynamic_loss_scale = 1;
    gw_optimizer *optimizer = optimizer_of(&model, options, adam(0.5), 1, NULL);
    gw_tensor *gradient = gpu_constant(GW_FLOAT16, 5000, 0, 1), *scale;
    OK(gw_optimizer_loss_scale(optimizer, &scale));
    EXPECT_EQUAL(tensor_info(scale).device, GW_DEVICE_CUDA);
    if (self->rank == 0)
        change_one(gradient, 4999, INFINITY);
    give(&model, &gradient);
    OK(optimizer_step(optimizer));
    EXPECT(optimizer_report(optimizer).skipped);
    EXPECT_GPU_DENSE(scale, VALUES(1));
    EXPECT_GPU_ALL(model.weights[0], 1, 0);
    EXPECT_STATE(optimizer, 0, "exp_avg", 0, 0);
    RELEASE(optimizer, gradient, scale);
    model_free(&model);
}

RANK_TEST(sparse_rows_are_merged_and_clipped_with_no_reducer, .ranks = {1}, .shm_only = true) {
    test_model model = gpu_model(
        self->world, 0,
        PARAMETERS({"table", GW_FLOAT32, GW_SPARSE, 3, 2}, {"bias", GW_FLOAT32, GW_DENSE, 1, 0}));
    gw_optimizer_options options = offloaded_options();
    options.max_gradient_norm = 1;
    gw_optimizer *optimizer = optimizer_of(&model, options, rule_of(GW_SGD, 1), 2, NULL);
    gw_tensor *bad = gpu_take(sparse_of(GW_FLOAT32, 3, INTS(1, 3), VALUES(1, 0, 2, 0)), 0),
              *rows = gpu_take(sparse_of(GW_FLOAT32, 3, INTS(1, 1), VALUES(1, 0, 2, 0)), 0),
              *dense = gpu_constant(GW_FLOAT32, 1, 0, 4);
    give(&model, (gw_tensor *[]){bad, dense});
    FAILS(optimizer_step(optimizer), GW_ERROR_ARGUMENT, "\"table\"", "index 3");
    give(&model, (gw_tensor *[]){rows, dense});
    OK(optimizer_step(optimizer));
    EXPECT_EQUAL(optimizer_report(optimizer).gradient_norm, 5);
    gw_tensor *table = host_copy_of(model.weights[0]);
    for (int i = 0; i < 6; i++)
        EXPECT_NEAR(tensor_get(table, i), i == 2 ? -0.6 : 0, i == 2 ? 1e-6 : 0);
    EXPECT_GPU_ALL(model.weights[1], -0.8, 1e-6);
    RELEASE(optimizer, bad, rows, dense, table);
    model_free(&model);
}

/* More than a chunk may have pieces, side by side in one allocation and only two bytes aligned. */
RANK_TEST(thousands_of_small_tensors_are_stepped, .ranks = {1}, .shm_only = true) {
    enum { TENSORS = 2500, LENGTH = 3, ALL = TENSORS * LENGTH };
    gw_tensor *values = tensor_zeros(GW_FLOAT16, INTS(ALL));
    for (int i = 0; i < ALL; i++)
        element_set(GW_FLOAT16, tensor_data(values), i, i % 1021);
    gw_tensor *weights = gpu_constant(GW_FLOAT16, ALL, 0, 1), *gradients = gpu_copy_of(values, 0);
    const gw_wrap_options place = {.size = sizeof place, .device = GW_DEVICE_CUDA};
    test_model model = {0};
    static void *addresses[TENSORS];
    OK(gw_parameters_create(self->world, &model.parameters));
    for (size_t i = 0; i < TENSORS; i++) {
        gw_tensor *view;
        char name[16];
        snprintf(name, sizeof name, "%zu", i);
        OK(gw_tensor_wrap((uint16_t *)tensor_data(weights) + i * LENGTH, GW_FLOAT16, INTS(LENGTH),
                          NULL, &place, &view));
        OK(gw_parameters_add(model.parameters, name, view, GW_DENSE, NULL));
        addresses[i] = (uint16_t *)tensor_data(gradients) + i * LENGTH;
        RELEASE(view);
    }
    OK(gw_parameters_commit(model.parameters));
    OK(gw_parameters_bind(model.parameters, TENSORS, NULL, NULL, addresses));
    gw_optimizer_options options = offloaded_options();
    options.finite_check = GW_CHECK_NEVER;
    gw_optimizer *optimizer = optimizer_of(&model, options, rule_of(GW_SGD, 1), TENSORS, NULL);
    OK(optimizer_step(optimizer));
    OK(gw_tensor_copy(weights, values, GW_STREAM_NONE));
    for (int i = 0; i < ALL; i++)
        EXPECT_EQUAL(tensor_get(values, i), 1 - i % 1021);
    RELEASE(optimizer, values, weights, gradients);
    model_free(&model);
}

RANK_TEST(a_row_may_be_wider_than_a_usual_chunk, .ranks = {1}, .shm_only = true) {
    test_model model = gpu_model(self->world, 1, PARAMETERS({"a", GW_FLOAT32, GW_DENSE, 5, 40001}));
    gw_optimizer *optimizer =
        optimizer_of(&model, offloaded_options(), rule_of(GW_ROWWISE_ADAGRAD, 0.25), 1, NULL);
    gw_tensor *gradient = gpu_constant(GW_FLOAT32, 5, 40001, 2);
    give(&model, &gradient);
    OK(optimizer_step(optimizer));
    EXPECT_GPU_ALL(model.weights[0], 0.75, 0);
    EXPECT_STATE(optimizer, 0, "sum", 4, 0);
    RELEASE(optimizer, gradient);
    model_free(&model);
}

typedef struct {
    test_model model;
    gw_optimizer *optimizer;
    gw_checkpoint *checkpoint;
} resumable;

static resumable start(gw_group *group, bool offload, bool shard) {
    resumable r = {gpu_model(group, 1, PARAMETERS({"a", GW_BFLOAT16, GW_DENSE, 5000, 0})), NULL,
                   NULL};
    model_add_reducer(&r.model, 1);
    gw_optimizer_options options = optimizer_defaults();
    options.offload = offload;
    options.shard = shard;
    r.optimizer = optimizer_of(&r.model, options, adam(0.001), 1, NULL);
    OK(gw_checkpoint_create(group, &r.checkpoint));
    OK(gw_checkpoint_add_parameters(r.checkpoint, "", r.model.parameters));
    OK(gw_checkpoint_add_optimizer(r.checkpoint, "", r.optimizer));
    return r;
}

static void train(resumable *r, int first_step, int steps) {
    for (int step = first_step; step < first_step + steps; step++) {
        gw_tensor *values = tensor_zeros(GW_BFLOAT16, INTS(5000));
        for (int i = 0; i < 5000; i++)
            element_set(GW_BFLOAT16, tensor_data(values), i, (double)(mix(step, i) % 64) - 20);
        gw_tensor *gradient = gpu_take(values, 0);
        give(&r->model, &gradient);
        OK(optimizer_step(r->optimizer));
        RELEASE(gradient);
    }
}

static void stop(resumable *r) {
    RELEASE(r->optimizer, r->checkpoint);
    model_free(&r->model);
}

RANK_TEST(a_checkpoint_moves_between_offloaded_and_not, .ranks = {2}, .shm_only = true) {
    static const bool offloads[] = {true, false, true, true}, shards[] = {true, false, true, false};
    const test_path folder = folder_create(self);
    resumable whole = start(self->world, true, false);
    for (int leg = 0; leg < COUNT(offloads); leg++) {
        resumable part = start(self->world, offloads[leg], shards[leg]);
        if (leg)
            OK(gw_checkpoint_load(part.checkpoint, folder.text));
        train(&part, 2 * leg, 2);
        train(&whole, 2 * leg, 2);
        OK(gw_checkpoint_save(part.checkpoint, folder.text));
        if (leg == COUNT(offloads) - 1) {
            gw_tensor *got = optimizer_state(part.optimizer, 0, "master"),
                      *wanted = optimizer_state(whole.optimizer, 0, "master");
            EXPECT_BITS(GW_FLOAT32, tensor_data(got), tensor_data(wanted), 5000);
            RELEASE(got, wanted);
        }
        stop(&part);
    }
    stop(&whole);
    folder_remove(self, &folder);
}
