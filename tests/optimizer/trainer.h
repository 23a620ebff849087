/* A model with a reducer and an optimizer, for the tests of whole steps. */
#pragma once

#include "tests/support/model.h"
#include "tests/support/suite.h"

gw_optimizer_options optimizer_defaults(void);
gw_optimizer_options sharded_options(void);
gw_rule_options rule_of(gw_rule rule, double learning_rate);

/* An optimizer with one group: `count` parameters, the first ones if `indices` is null. */
gw_optimizer *optimizer_of(const test_model *model, gw_optimizer_options options,
                           gw_rule_options rule, int count, const int32_t *indices);
gw_status optimizer_step(gw_optimizer *optimizer);
gw_step_report optimizer_report(const gw_optimizer *optimizer);
/* For the caller to release. */
gw_tensor *optimizer_state(gw_optimizer *optimizer, int32_t index, const char *name);

/* A whole window, in which every element of each dense parameter's gradient is `value`. */
void model_reduce_constant(test_model *model, double value);

#define EXPECT_ALL(tensor, wanted, within) EXPECT_AT(expect_all, #tensor, tensor, wanted, within)
void expect_all(const char *text, const gw_tensor *tensor, double wanted, double within);
#define EXPECT_STATE(...) EXPECT_AT(expect_state, __VA_ARGS__)
void expect_state(gw_optimizer *optimizer, int32_t index, const char *name, double wanted,
                  double within);
