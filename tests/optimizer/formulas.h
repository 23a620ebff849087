/* The update rules in double precision, as torch.optim's manual and Lion's paper state them. */
#pragma once

#include "gradwire.h"

typedef struct {
    double weight, first, second, largest;
} model_element;

/* Step number `step`, from 1, of one row. */
void formula_step(const gw_rule_options *rule, int step, int64_t width, const double *gradient,
                  model_element *row);
