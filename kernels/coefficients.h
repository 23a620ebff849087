/* The numbers that a rule gives the update kernel. They round in the caller's mode. */
#pragma once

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

/* How a rule's hyperparameters become coefficients. */
enum {
    GWI_DECOUPLED_DECAY = 1, /* weight decay shrinks the weight, and is not added to the gradient */
    GWI_MOMENTUM = 2,        /* `momentum` and `dampening` stand for beta1 */
    GWI_BIAS_CORRECTION = 4, /* Adam's, of `step_size` for beta1 and of `root_scale` for beta2 */
    GWI_EARLY_EPSILON = 8,   /* epsilon is added before that correction */
    GWI_ORTHOGONALISED = 16  /* Muon's stage keeps the state, and gives the kernel its direction */
};

/* For a parameter's step number `step`, counted from 1. */
GWI_ANYWHERE gwi_coefficients gwi_coefficients_at(const gw_rule_options *options, unsigned traits,
                                                  int64_t step) {
    const bool decoupled = traits & GWI_DECOUPLED_DECAY;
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
    if (traits & GWI_MOMENTUM) {
        c.beta1 = options->momentum;
        c.gain1 = step == 1 ? 1 : 1 - options->dampening;
    } else if (traits & GWI_BIAS_CORRECTION) {
        const double root = sqrt(1 - gwi_power(options->beta2, step));
        c.step_size /= 1 - gwi_power(options->beta1, step);
        if (traits & GWI_EARLY_EPSILON)
            c.step_size *= root;
        else
            c.root_scale = 1 / root;
    }
    return c;
}
