/* Options and calls that an optimizer refuses. */
#include "tests/optimizer/trainer.h"

#include <math.h>

#define TWO_VECTORS                                                                                \
    PARAMETERS({"a", GW_FLOAT32, GW_DENSE, 3000, 0}, {"b", GW_FLOAT32, GW_DENSE, 3000, 0})

#define REFUSES_OPTION(field, value)                                                               \
    options = optimizer_defaults(), options.field = (value);                                       \
    FAILS(gw_optimizer_create(model.parameters, &options, &optimizer), GW_ERROR_ARGUMENT, #field)
#define REFUSES_RULE(kind, field, value)                                                           \
    rule = rule_of(kind, 1), rule.field = (value);                                                 \
    FAILS(gw_optimizer_add_group(optimizer, &rule, 1, (int32_t[]){1}, NULL), GW_ERROR_ARGUMENT,    \
          #field)

RANK_TEST(bad_options_are_refused_by_name, .ranks = {1}, .shm_only = true) {
    test_model model = model_create(self->world, NULL, TWO_VECTORS);
    gw_optimizer_options options;
    gw_rule_options rule;
    gw_optimizer *optimizer;
    gw_tensor *state;
    REFUSES_OPTION(max_gradient_norm, NAN);
    REFUSES_OPTION(loss_scale, 0);
    REFUSES_OPTION(growth_factor, 0.5);
    REFUSES_OPTION(backoff_factor, 1);
    REFUSES_OPTION(growth_interval, 0);
    REFUSES_OPTION(finite_check, 3);
    REFUSES_OPTION(max_skips, -1);
    REFUSES_OPTION(shard, 2);
    optimizer = optimizer_of(&model, optimizer_defaults(), rule_of(GW_SGD, 1), 1, NULL);
    REFUSES_RULE(GW_ADAM, momentum, 0.9);
    REFUSES_RULE(GW_SGD, beta1, 0.9);
    REFUSES_RULE(GW_SGD, nesterov, 1);
    REFUSES_RULE(GW_SPARSE_ADAM, amsgrad, 1);
    REFUSES_RULE(GW_LION, epsilon, 1e-8);
    REFUSES_RULE(GW_ADAGRAD, initial_accumulator, -1);
    rule = rule_of(GW_SGD, 1);
    rule.momentum = 0.9;
    FAILS(gw_optimizer_set_rule(optimizer, 0, &rule), GW_ERROR_ARGUMENT, "without momentum");
    FAILS(gw_optimizer_state(optimizer, 0, "momentum_buffer", &state), GW_ERROR_ARGUMENT, "none");
    FAILS(gw_optimizer_set_loss_scale(optimizer, INFINITY, 0, 0), GW_ERROR_ARGUMENT, "loss_scale");
    RELEASE(optimizer);
    model_free(&model);
}

RANK_TEST(ranks_that_differ_are_a_mismatch_that_changes_nothing, .ranks = {2, 3}) {
    test_model model = model_create(self->world, NULL, TWO_VECTORS);
    const bool odd = self->rank == 1;
    model_reduce_constant(&model, 1);
    gw_optimizer_options options = optimizer_defaults();
    options.max_gradient_norm = odd;
    gw_optimizer *clipped = optimizer_of(&model, options, rule_of(GW_SGD, 1), 2, NULL);
    FAILS(optimizer_step(clipped), GW_ERROR_MISMATCH, "max_gradient_norm", "rank 1");
    gw_optimizer *faster =
        optimizer_of(&model, optimizer_defaults(), rule_of(GW_SGD, 1 + odd), 2, NULL);
    FAILS(optimizer_step(faster), GW_ERROR_MISMATCH, "hyperparameters of group 0",
          "learning_rate is 1 on rank 0, but 2 on rank 1");
    EXPECT_ALL(model.weights[0], 0, 0);

    gw_optimizer *sharded = optimizer_of(&model, sharded_options(), rule_of(GW_SGD, 1), 0, NULL);
    const gw_rule_options rule = rule_of(GW_SGD, 1);
    FAILS(gw_optimizer_add_group(sharded, &rule, 1, &(int32_t){odd}, NULL), GW_ERROR_MISMATCH,
          "rank 1");
    FAILS(gw_optimizer_add_group(sharded, &rule, 1, &(int32_t){odd ? 9 : 0}, NULL),
          GW_ERROR_ARGUMENT, "rank 1", "9");
    OK(gw_optimizer_add_group(sharded, &rule, 2, NULL, NULL));
    OK(optimizer_step(sharded));
    EXPECT_ALL(model.weights[0], -1, 0);
    RELEASE(clipped, faster, sharded);
    model_free(&model);
}

RANK_TEST(a_sharded_gradient_is_given_to_nobody_else, .ranks = {2}) {
    test_model model = model_create(self->world, NULL, TWO_VECTORS);
    gw_optimizer *sharded = optimizer_of(&model, sharded_options(), rule_of(GW_SGD, 1), 1, NULL);
    gw_optimizer *plain = optimizer_of(&model, optimizer_defaults(), rule_of(GW_SGD, 1), 2, NULL);
    gw_tensor *gradient;
    model_reduce_constant(&model, self->rank);
    FAILS(gw_parameters_gradient(model.parameters, 0, &gradient), GW_ERROR_STATE, "\"a\"",
          "sharded");
    FAILS(optimizer_step(plain), GW_ERROR_STATE, "\"a\"", "sharded");
    gradient = model_gradient(&model, 1);
    EXPECT_ALL(gradient, 0.5, 0);

    const gw_rule_options rowwise = rule_of(GW_ROWWISE_ADAGRAD, 1);
    gw_optimizer *second = optimizer_of(&model, sharded_options(), rowwise, 0, NULL);
    FAILS(gw_optimizer_add_group(second, &rowwise, 1, NULL, NULL), GW_ERROR_STATE, "\"a\"",
          "another optimizer");
    RELEASE(sharded, gradient);
    FAILS(optimizer_step(plain), GW_ERROR_STATE, "\"a\"", "sharded");
    model_reduce_constant(&model, self->rank);
    OK(optimizer_step(plain));
    EXPECT_ALL(model.weights[0], -0.5, 0);
    RELEASE(plain, second);
    model_free(&model);
}

RANK_TEST(a_sharded_optimizer_needs_a_reducer_and_takes_a_new_one, .ranks = {2}) {
    test_model model = model_create(self->world, NULL, TWO_VECTORS);
    const gw_rule_options rule = rule_of(GW_SGD, 1);
    gw_optimizer *optimizer = optimizer_of(&model, sharded_options(), rule, 1, NULL);
    for (int step = 1; step <= 2; step++) {
        model_reduce_constant(&model, 2 * self->rank);
        OK(optimizer_step(optimizer));
        RELEASE(model.reducer);
        FAILS(optimizer_step(optimizer), GW_ERROR_STATE, "\"a\"", "no reducer");
        FAILS(gw_optimizer_add_group(optimizer, &rule, 1, (int32_t[]){1}, NULL), GW_ERROR_STATE,
              "\"b\"", "no reducer");
        EXPECT_ALL(model.weights[0], -step, 0);
        OK(gw_reducer_create(model.parameters, NULL, &model.reducer));
    }
    RELEASE(optimizer);
    model_free(&model);
}
