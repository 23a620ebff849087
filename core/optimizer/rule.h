/* The table of update rules. Checks, state, comparison across ranks and checkpoints read it. */
#pragma once

#include "kernels/coefficients.h"

/* Every field of gw_rule_options that a rule may take, and the values that it allows. */
#define GWI_HYPERPARAMETERS(X) GWI_FIRST_HYPERPARAMETERS(X) GWI_LATER_HYPERPARAMETERS(X)
#define GWI_FIRST_HYPERPARAMETERS(X)                                                               \
    X(learning_rate, AMOUNT)                                                                       \
    X(beta1, FRACTION)                                                                             \
    X(beta2, FRACTION)                                                                             \
    X(epsilon, AMOUNT)                                                                             \
    X(weight_decay, AMOUNT)                                                                        \
    X(momentum, AMOUNT)                                                                            \
    X(dampening, AMOUNT)                                                                           \
    X(learning_rate_decay, AMOUNT)                                                                 \
    X(initial_accumulator, AMOUNT)                                                                 \
    X(maximize, SWITCH)                                                                            \
    X(nesterov, SWITCH)                                                                            \
    X(amsgrad, SWITCH)
/* Those that a checkpoint of format 1 lacks. */
#define GWI_LATER_HYPERPARAMETERS(X)                                                               \
    X(state_bits, BITS)                                                                            \
    X(ns_steps, COUNT)                                                                             \
    X(ns_a, NUMBER)                                                                                \
    X(ns_b, NUMBER)                                                                                \
    X(ns_c, NUMBER)                                                                                \
    X(match_rms_adamw, SWITCH)                                                                     \
    X(matrix_dimensions, COUNT)                                                                    \
    X(transposed, SWITCH)

_Static_assert(sizeof(gw_rule_options) == offsetof(gw_rule_options, transposed) + sizeof(int32_t),
               "a new field belongs in GWI_HYPERPARAMETERS");

typedef struct {
    const char *name;
    gw_rule body;    /* the case in kernels/body/rules.h, which rules may share */
    unsigned traits; /* of kernels/coefficients.h */
    /* Its arrays, by torch's names. They have the weights' widened type. */
    const char *state[GWI_MOST_ARRAYS];
    const char *last_state_needs; /* if set, the last array is kept only with this hyperparameter */
    bool state_is_per_row;        /* and not for each element */
    gw_rule_options takes;        /* nonzero for each hyperparameter that it has */
    gw_rule_options defaults;
} gwi_rule;

/* The row of a rule that has been checked. */
const gwi_rule *gwi_rule_of(gw_rule rule);

gw_status gwi_rule_defaults(gw_rule rule, gw_rule_options *options);
/* Refuses a bad hyperparameter by name. */
gw_status gwi_rule_check(const gw_rule_options *options);

/* How many of the rule's state arrays these hyperparameters need. */
int gwi_rule_arrays(const gw_rule_options *options);
gwi_formula gwi_rule_formula(const gw_rule_options *options);
/* For a parameter's step number `step`, counted from 1. */
gwi_coefficients gwi_rule_coefficients(const gw_rule_options *options, int64_t step);
