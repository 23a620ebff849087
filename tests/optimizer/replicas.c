/* What keeps the ranks' copies of a model equal, and what is each rank's own. */
#include "tests/optimizer/trainer.h"

#include <math.h>

static void place(test_model *model, int32_t index, double value, gw_placement placement) {
    const gw_tensor_info form = tensor_info(model->weights[index]);
    gw_tensor *gradient = tensor_zeros(form.dtype, form.dimensions, form.shape);
    tensor_fill(gradient, value);
    OK(gw_parameters_place_gradients(model->parameters, 1, &index, &gradient, NULL, placement));
    RELEASE(gradient);
}

RANK_TEST(a_partial_gradient_is_refused_on_every_rank, .ranks = {2, 3}) {
    for (int shard = 0; shard < 2; shard++) {
        test_model model =
            model_create(self->world, NULL, PARAMETERS({"w", GW_FLOAT32, GW_DENSE, 3000, 0}));
        gw_optimizer *optimizer = optimizer_of(
            &model, shard ? sharded_options() : optimizer_defaults(), rule_of(GW_SGD, 1), 1, NULL);
        place(&model, 0, 2, self->rank == 1 ? GW_PARTIAL : GW_REPLICATED);
        FAILS(optimizer_step(optimizer), GW_ERROR_STATE, "\"w\"", "not been averaged", "rank 1");
        EXPECT_ALL(model.weights[0], 0, 0);
        place(&model, 0, 2, GW_REPLICATED);
        OK(optimizer_step(optimizer));
        EXPECT_ALL(model.weights[0], -2, 0);
        RELEASE(optimizer);
        model_free(&model);
    }
}

RANK_TEST(another_learning_rate_is_a_mismatch_in_any_step, .ranks = {2}) {
    test_model model =
        model_create(self->world, NULL, PARAMETERS({"w", GW_FLOAT32, GW_DENSE, 1, 0}));
    gw_optimizer *optimizer =
        optimizer_of(&model, optimizer_defaults(), rule_of(GW_SGD, 1), 1, NULL);
    model_reduce_constant(&model, 1);
    OK(optimizer_step(optimizer));
    const gw_rule_options own = rule_of(GW_SGD, 1 + self->rank);
    OK(gw_optimizer_set_rule(optimizer, 0, &own));
    FAILS(optimizer_step(optimizer), GW_ERROR_MISMATCH, "learning_rate is 1 on rank 0, but 2");
    EXPECT_ALL(model.weights[0], -1, 0);
    RELEASE(optimizer);
    model_free(&model);
}

RANK_TEST(an_empty_list_cannot_step, .ranks = {1, 2}, .shm_only = true) {
    gw_parameters *list;
    gw_optimizer *optimizer;
    OK(gw_parameters_create(self->world, &list));
    OK(gw_optimizer_create(list, NULL, &optimizer));
    FAILS(optimizer_step(optimizer), GW_ERROR_STATE, "no parameters");
    RELEASE(optimizer, list);
}

/* 2,500 shared gradients of 0.24 have a norm of 12; the experts' are 3 and 4; together 13. */
RANK_TEST(a_local_parameter_stays_its_ranks_own_and_counts_in_the_norm, .ranks = {2}) {
    for (int shard = 0; shard < 2; shard++) {
        test_model model =
            model_declare(self->world, PARAMETERS({"w", GW_FLOAT64, GW_DENSE, 2500, 0}));
        gw_tensor *expert = tensor_zeros(GW_FLOAT64, INTS(self->rank ? 16 : 9));
        model.weights[model.count++] = expert;
        tensor_fill(expert, 10 * self->rank);
        OK(gw_parameters_add_local(model.parameters, self->rank ? "b" : "a", expert, GW_DENSE,
                                   NULL));
        OK(gw_parameters_commit(model.parameters));
        OK(gw_parameters_broadcast(model.parameters, 0, GW_STREAM_NONE, NULL));
        OK(gw_reducer_create(model.parameters, NULL, &model.reducer));
        gw_optimizer_options options = shard ? sharded_options() : optimizer_defaults();
        options.max_gradient_norm = 6.5;
        gw_optimizer *optimizer = optimizer_of(&model, options, rule_of(GW_SGD, 1), 2, NULL);

        place(&model, 1, 1, GW_PARTIAL);
        FAILS(model_submit(&model, 1, expert), GW_ERROR_ARGUMENT, "each rank's own");
        gw_tensor *gradient = tensor_zeros(GW_FLOAT64, INTS(2500));
        tensor_fill(gradient, self->rank ? 0.48 : 0);
        OK(model_submit(&model, 0, gradient));
        OK(model_finish(&model));
        OK(optimizer_step(optimizer));
        EXPECT_NEAR(optimizer_report(optimizer).gradient_norm, 13, 1e-12);
        EXPECT_ALL(model.weights[0], -0.12, 1e-7);
        EXPECT_ALL(expert, 10 * self->rank - 0.5, 1e-7);
        int64_t begin, end;
        OK(gw_optimizer_slice(optimizer, 1, &begin, &end));
        EXPECT(begin == 0 && end == tensor_info(expert).elements);
        RELEASE(optimizer, gradient);
        model_free(&model);
    }
}

RANK_TEST(a_dynamic_loss_scale_has_a_floor, .ranks = {1}, .shm_only = true) {
    static const double firsts[] = {65536, 65536, 0.25}, floors[] = {0, 0x1p-10, 0},
                        lasts[] = {1, 0x1p-10, 0.25};
    for (int i = 0; i < COUNT(firsts); i++) {
        test_model model =
            model_create(self->world, NULL, PARAMETERS({"w", GW_FLOAT16, GW_DENSE, 1, 0}));
        gw_optimizer_options options = optimizer_defaults();
        options.dynamic_loss_scale = 1;
        options.max_skips = 0;
        options.loss_scale = firsts[i];
        options.min_loss_scale = floors[i];
        gw_optimizer *optimizer = optimizer_of(&model, options, rule_of(GW_SGD, 1), 1, NULL);
        model_reduce_constant(&model, INFINITY);
        for (int step = 0; step < 200; step++)
            OK(optimizer_step(optimizer));
        EXPECT_EQUAL(optimizer_report(optimizer).loss_scale, lasts[i]);
        RELEASE(optimizer);
        model_free(&model);
    }
}

static uint64_t checksum_of_weights(const test_model *model, uint64_t sample) {
    uint64_t weights, gradient;
    OK(gw_parameters_checksums(model->parameters, 1, NULL, sample, GW_STREAM_NONE, &weights,
                               &gradient));
    EXPECT_EQUAL(gradient, 0);
    return weights;
}

RANK_TEST(samples_in_a_row_see_any_changed_element, .ranks = {1}, .shm_only = true) {
    static const int64_t lengths[] = {3, 8000, 100001, 5000003};
    for (int i = 0; i < COUNT(lengths); i++) {
        const parameter_plan plan = {"w", GW_FLOAT32, GW_DENSE, lengths[i], 0};
        test_model same = model_create(self->world, NULL, 1, &plan),
                   changed = model_create(self->world, NULL, 1, &plan);
        EXPECT(checksum_of_weights(&same, 0) == checksum_of_weights(&changed, 0));
        ((float *)tensor_data(changed.weights[0]))[lengths[i] - 1] = 1;
        EXPECT(checksum_of_weights(&same, 0) != checksum_of_weights(&changed, 0));
        int seen = 0;
        for (uint64_t sample = 7; sample < 7 + 512; sample++)
            seen += checksum_of_weights(&same, sample) != checksum_of_weights(&changed, sample);
        EXPECT_THAT(i < 2 ? seen == 512 : i < 3 ? seen > 1 : seen == 1, "%d samples saw it", seen);
        model_free(&same);
        model_free(&changed);
    }
}

RANK_TEST(a_named_barrier_gives_the_largest_flags_or_both_names, .ranks = {2, 3}) {
    gw_tensor *flags = vector_of(GW_INT64, VALUES(self->rank, -self->rank));
    OK(gw_named_barrier(self->world, "save()", flags, NULL));
    EXPECT_DENSE(flags, VALUES(self->ranks - 1, 0));
    FAILS(gw_named_barrier(self->world, self->rank ? "step()" : "save()", NULL, NULL),
          GW_ERROR_MISMATCH, "calls save()", "calls step()");
    RELEASE(flags);
}
