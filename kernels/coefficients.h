/* The numbers that a rule gives the update kernel. They round in the caller's mode. */
#ifndef GWI_COEFFICIENTS_H
#define GWI_COEFFICIENTS_H

#include "kernels/kernels.h"

/* By squaring, since pow() may round differently on each host, and ranks must stay equal. */
GWI_ANYWHERE double gwi_power(double base, int64_t exponent) {
    double result = 1;
    for (; exponent; exponent /= 2) {
        if (exponent % 2)
            result *= base;
        base *= base;
    }
    return result;
}

/* For a parameter's step number `step`, counted from 1. */
GWI_ANYWHERE gwi_coefficients gwi_coefficients_at(const gw_rule_options *options, int64_t step) {
    const gw_rule rule = options->rule;
    const bool decoupled = rule == GW_ADAMW || rule == GW_LION;
    gwi_coefficients c = {
        .decay = decoupled ? 0 : options->weight_decay,
        .shrink = decoupled ? 1 - options->learning_rate * options->weight_decay : 1,
        .beta1 = options->beta1,
        .gain1 = 1 - options->beta1,
        .beta2 = options->beta2,
        .root_scale = 1,
        .epsilon = options->epsilon,
        .step_size =
            options->learning_rate / (1 + (double)(step - 1) * options->learning_rate_decay),
        .nesterov = options->nesterov != 0,
    };
    if (rule == GW_SGD) {
        c.beta1 = options->momentum;
        c.gain1 = step == 1 ? 1 : 1 - options->dampening;
    } else if (rule == GW_ADAM || rule == GW_ADAMW || rule == GW_SPARSE_ADAM) {
        const double root = sqrt(1 - gwi_power(options->beta2, step));
        c.step_size /= 1 - gwi_power(options->beta1, step);
        if (rule == GW_SPARSE_ADAM)
            c.step_size *= root;
        else
            c.root_scale = 1 / root;
    }
    return c;
}

#endif
