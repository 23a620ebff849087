/* The options of a whole step, and the verdict on it. */
#ifndef GWI_SCALER_H
#define GWI_SCALER_H

#include "core/base/error.h"
#include "kernels/verdict.h"

gw_optimizer_options gwi_optimizer_defaults(void);
/* Refuses a bad option by name. Does not look at `stages`. */
gw_status gwi_optimizer_check_options(const gw_optimizer_options *options);

/* Whether these values may be assigned to an optimizer's `scaler`. */
gw_status gwi_scaler_check(const gwi_scaler *scaler);

/* gwi_verdict_reach(), whatever the caller's floating-point mode. */
gwi_verdict gwi_scaler_judge(gwi_scaler *scaler, const gw_optimizer_options *options,
                             const gwi_exact_sum *squares);

#endif
