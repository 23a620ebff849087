/* The options of a whole step, and the decision on it. */
#pragma once

#include "core/base/error.h"
#include "kernels/decision.h"

gw_optimizer_options gwi_optimizer_defaults(void);
/* Refuses a bad option by name. Does not look at `stages`. */
gw_status gwi_optimizer_check_options(const gw_optimizer_options *options);

/* Whether these values may be assigned to an optimizer's `scaler`. */
gw_status gwi_scaler_check(const gwi_scaler *scaler);

/* gwi_decide_step(), whatever the caller's floating-point mode. */
gwi_step_decision gwi_scaler_decide(gwi_scaler *scaler, const gw_optimizer_options *options,
                                    const gwi_exact_sum *squares);
