/* Full sharding in each layout on the host: a single copy, scattered shards, and grids of both. */
#include "tests/support/model.h"
#include "tests/support/sharded.h"
#include "tests/support/suite.h"

static sharded_model model_on(gw_group *group, int ranks) {
    gw_sharding_options options = sharding_defaults();
    options.ranks = ranks;
    return sharded_create(group, options, false, GW_STREAM_NONE);
}

static gw_sharding_info info_of(const sharded_model *model) {
    gw_sharding_info info = {.size = sizeof info};
    OK(gw_sharding_describe(model->sharding, &info));
    return info;
}

static int64_t collectives(test_rank *self) {
    gw_counters counters = {.size = sizeof counters};
    OK(gw_context_counters(self->context, &counters));
    return (int64_t)counters.collectives;
}

RANK_TEST(a_fully_sharded_model_follows_one_process, .ranks = {1, 2, 3}, .placements = {"0011"}) {
    sharded_model model = model_on(self->world, 0);
    EXPECT_EQUAL(info_of(&model).is_single_copy, self->wire == WIRE_SHM || self->ranks == 1);
    sharded_train(&model, 5, 6);
    sharded_free(&model);
}

RANK_TEST(a_grid_keeps_its_copies_equal, .ranks = {4}, .placements = {"0011"}, .one_host = true) {
    static const int sizes[] = {2, 1, GW_EACH_HOST};
    for (int i = 0; i < COUNT(sizes); i++) {
        sharded_model model = model_on(self->world, sizes[i]);
        if (self->wire == WIRE_HOSTS) {
            EXPECT_EQUAL(info_of(&model).ranks, sizes[i] == 1 ? 1 : 2);
            EXPECT(info_of(&model).is_single_copy);
        }
        sharded_train(&model, 7 + (uint64_t)i, 3);
        sharded_free(&model);
    }
}

RANK_TEST(a_grid_that_does_not_fit_is_refused, .placements = {"001"}) {
    gw_sharding_options options = sharding_defaults();
    gw_sharding *sharding;
    options.ranks = GW_EACH_HOST;
    FAILS(gw_sharding_create(self->world, &options, &sharding), GW_ERROR_UNSUPPORTED,
          "2 consecutive ranks on each");
    options.ranks = 2;
    FAILS(gw_sharding_create(self->world, &options, &sharding), GW_ERROR_ARGUMENT, "over 2 ranks");
    options.ranks = self->rank ? 1 : 3;
    FAILS(gw_sharding_create(self->world, &options, &sharding), GW_ERROR_MISMATCH, "3 ranks",
          "1 ranks");
}

RANK_TEST(two_shardings_of_the_same_shapes_are_told_apart, .ranks = {2}, .one_host = true) {
    sharded_model models[] = {model_on(self->world, 0), model_on(self->world, 0)};
    FAILS(gw_sharding_commit_writes(models[self->rank].sharding, 0, NULL, 0, GW_STREAM_NONE),
          GW_ERROR_MISMATCH, "the writes to commit");
    sharded_free(&models[0]);
    sharded_free(&models[1]);
}

RANK_TEST(ranks_that_gather_different_units_are_told_both, .ranks = {2}, .one_host = true) {
    for (int has_history = 0; has_history < 2; has_history++) {
        gw_group *group = rank_new_group(self);
        sharded_model model = model_on(group, 0);
        sharded_train(&model, 1, has_history);
        sharded_step(&model);
        sharded_expect_unit(&model, 0);
        if (self->wire == WIRE_SHM) {
            sharded_expect_unit(&model, 1 + 2 * self->rank);
        } else {
            /* A rank whose unit was prefetched has the right weights, and learns of it next. */
            gw_status status = gw_sharding_gather(model.sharding, 1 + 2 * self->rank, model.stream);
            if (status == GW_OK)
                status = gw_accumulator_finish(model.accumulator, model.stream);
            FAILS(status, GW_ERROR_MISMATCH, "gather for \"layer 1\"", "gather for \"layer 3\"");
        }
        sharded_free(&model);
        RELEASE(group);
    }
}

RANK_TEST(a_rank_that_steps_while_another_gathers_is_told, .ranks = {2}, .one_host = true) {
    if (self->wire == WIRE_SHM)
        return;
    sharded_model model = model_on(self->world, 0);
    FAILS(self->rank ? gw_sharding_gather(model.sharding, 4, model.stream)
                     : gw_accumulator_finish(model.accumulator, model.stream),
          GW_ERROR_MISMATCH, "gather for \"layer 4\"", "before a step");
    sharded_free(&model);
}

RANK_TEST(the_next_unit_is_prefetched_and_the_last_ones_are_kept, .ranks = {2}, .one_host = true) {
    if (self->wire == WIRE_SHM)
        return;
    sharded_model model = model_on(self->world, 0);
    sharded_train(&model, 3, 2);
    sharded_step(&model);
    const int64_t before = collectives(self);
    sharded_expect_unit(&model, 0);
    OK(gw_barrier(self->world, NULL));
    EXPECT_EQUAL(collectives(self) - before, 3);
    for (int at = 1; at < 2 * SHARDED_UNITS; at++)
        sharded_expect_unit(&model, at < SHARDED_UNITS ? at : 2 * SHARDED_UNITS - 1 - at);
    OK(gw_barrier(self->world, NULL));
    EXPECT(collectives(self) - before <= 2 + 2 * SHARDED_UNITS - 2);
    sharded_free(&model);
}

RANK_TEST(weights_that_are_not_gathered_cannot_be_read_or_go_stale, .ranks = {2},
          .one_host = true) {
    if (self->wire == WIRE_SHM)
        return;
    sharded_model model = model_on(self->world, 0);
    gw_tensor *kept;
    FAILS(gw_sharding_weights(model.sharding, 2, &kept), GW_ERROR_STATE, "\"layer 1\"",
          "not gathered");
    sharded_write(&model, 1, 0, 3);
    OK(gw_sharding_gather(model.sharding, 0, model.stream));
    OK(gw_sharding_weights(model.sharding, 1, &kept));
    OK(gw_accumulator_finish(model.accumulator, model.stream));
    FAILS(gw_optimizer_step(model.optimizer, model.stream, NULL), GW_ERROR_STATE, "\"layer 0\"",
          "still gathered");
    OK(gw_sharding_drop(model.sharding, 0, model.stream));
    sharded_train(&model, 2, 2);
    EXPECT_DENSE(kept, VALUES(-3, -3, -3, 3, 3));
    FAILS(gw_parameters_bind(model.list, 1, NULL, (void *[]){tensor_data(kept)}, NULL),
          GW_ERROR_STATE, "\"tensor 0\"", "fully sharded");
    RELEASE(kept);
    sharded_free(&model);
}

RANK_TEST(gradients_alone_are_sharded_over_any_numbers_of_passes, .ranks = {2, 3}) {
    test_model model = model_declare(self->world, PARAMETERS({"a", GW_BFLOAT16, GW_DENSE, 5000, 0},
                                                             {"b", GW_FLOAT32, GW_DENSE, 64, 64}));
    gw_accumulator *accumulator;
    gw_optimizer *optimizer;
    gw_optimizer_options options;
    gw_rule_options rule;
    OK(gw_parameters_commit(model.parameters));
    OK(gw_accumulator_create(model.parameters, 2, NULL, &accumulator));
    OK(gw_optimizer_options_init(&options, sizeof options));
    OK(gw_rule_options_init(&rule, sizeof rule, GW_SGD));
    options.shard = 1;
    rule.learning_rate = 1;
    OK(gw_optimizer_create(model.parameters, &options, &optimizer));
    OK(gw_optimizer_add_group(optimizer, &rule, 2, NULL, NULL));
    /* In bfloat16, 256 + 1 is 256. */
    for (int pass = 0; self->rank == 1 && pass < 9; pass++) {
        gw_tensor *term = tensor_zeros(GW_BFLOAT16, INTS(5000));
        tensor_fill(term, self->ranks * (pass ? 1 : 256));
        OK(gw_accumulator_add(accumulator, 0, term));
        RELEASE(term);
        if (pass % 3 == 0)
            OK(gw_accumulator_end_pass(accumulator, GW_STREAM_NONE));
    }
    OK(gw_accumulator_finish(accumulator, GW_STREAM_NONE));
    gw_tensor *shard;
    OK(gw_accumulator_shard(accumulator, 1, &shard));
    EXPECT(!shard);
    OK(gw_optimizer_step(optimizer, GW_STREAM_NONE, NULL));
    for (int64_t i = 0; i < 5000; i++)
        EXPECT_EQUAL(tensor_get(model.weights[0], i), -264);
    RELEASE(optimizer, accumulator);
    model_free(&model);
}

RANK_TEST(a_rank_that_dies_before_a_gather_is_an_error, .ranks = {2}, .one_host = true) {
    if (self->wire == WIRE_SHM)
        return;
    sharded_model model = model_on(self->world, 0);
    rank_meet(self);
    if (self->rank == 0)
        rank_kill(0);
    FAILS(gw_sharding_gather(model.sharding, 0, model.stream), GW_ERROR_PEER, "rank 0");
    sharded_free(&model);
}
