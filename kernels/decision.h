/* What follows from a step's norm: the skip, the clip, the next scale. In the caller's mode. */
#pragma once

#include "gradwire.h"
#include "kernels/exact.h"

#include <float.h>

typedef struct {
    double loss_scale;
    int32_t steps_since_growth, skips_in_a_row;
} gwi_scaler;

typedef struct {
    bool skipped;
    double norm;   /* unscaled; NaN if it was not measured */
    double factor; /* unscales and clips a gradient */
} gwi_step_decision;

GWI_ANYWHERE void gwi_scaler_grow(gwi_scaler *scaler, const gw_optimizer_options *options) {
    const double scale = scaler->loss_scale * options->growth_factor;
    if (scale <= FLT_MAX)
        scaler->loss_scale = scale;
    scaler->steps_since_growth = 0;
}

/* With no floor, every gradient would end as zero, which is finite, and so pass for a step. */
GWI_ANYWHERE void gwi_scaler_back_off(gwi_scaler *scaler, const gw_optimizer_options *options) {
    const double least = options->min_loss_scale > 0 ? options->min_loss_scale : 1;
    if (scaler->loss_scale > least)
        scaler->loss_scale = fmax(scaler->loss_scale * options->backoff_factor, least);
    scaler->steps_since_growth = 0;
}

GWI_ANYWHERE int32_t gwi_one_more(int32_t count) {
    return count < INT32_MAX ? count + 1 : count;
}

/* Decides a step by its squares, or null if it has not looked, and moves the scaler on. */
GWI_ANYWHERE gwi_step_decision gwi_decide_step(gwi_scaler *scaler,
                                               const gw_optimizer_options *options,
                                               const gwi_exact_sum *squares) {
    gwi_step_decision decision = {
        .skipped = squares && squares->non_finite && options->finite_check != GW_CHECK_NEVER,
        .norm = squares ? gwi_exact_root(squares) / scaler->loss_scale : (double)NAN,
        .factor = 1 / scaler->loss_scale,
    };
    /* The small term is that of torch's clip_grad_norm_. */
    const double clip = options->max_gradient_norm / (decision.norm + 1e-6);
    if (options->max_gradient_norm > 0 && clip < 1)
        decision.factor *= clip;

    scaler->skips_in_a_row = decision.skipped ? gwi_one_more(scaler->skips_in_a_row) : 0;
    if (!decision.skipped)
        scaler->steps_since_growth = gwi_one_more(scaler->steps_since_growth);
    if (options->dynamic_loss_scale && decision.skipped)
        gwi_scaler_back_off(scaler, options);
    else if (options->dynamic_loss_scale && scaler->steps_since_growth >= options->growth_interval)
        gwi_scaler_grow(scaler, options);
    return decision;
}
