/* What each update rule takes, what state it keeps, and the numbers that it gives the kernel. */
#ifndef GWI_OPTIMIZER_RULE_H
#define GWI_OPTIMIZER_RULE_H

#include "kernels/kernels.h"

gw_status gwi_rule_defaults(gw_rule rule, gw_rule_options *options);
/* Refuses a bad hyperparameter by name. */
gw_status gwi_rule_check(const gw_rule_options *options);

const char *gwi_rule_name(gw_rule rule);
gwi_formula gwi_rule_formula(const gw_rule_options *options);
/* What torch calls the state in one of a formula's slots. */
const char *gwi_formula_state_name(gwi_formula formula, int slot);

/* For a parameter's step number `step`, counted from 1. */
gwi_coefficients gwi_rule_coefficients(const gw_rule_options *options, int64_t step);

#endif
