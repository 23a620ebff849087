/* The options of a whole step, and what follows from its norm: the skip, the clip, the next scale.
 */
#ifndef GWI_SCALER_H
#define GWI_SCALER_H

#include "core/base/error.h"
#include "kernels/exact.h"

typedef struct {
    double loss_scale;
    int32_t steps_since_growth, skips_in_a_row;
} gwi_scaler;

typedef struct {
    bool skipped;
    double norm;   /* unscaled; NaN if it was not measured */
    double factor; /* unscales and clips a gradient */
} gwi_verdict;

gw_optimizer_options gwi_optimizer_defaults(void);
/* Refuses a bad option by name. Does not look at `stages`. */
gw_status gwi_optimizer_check_options(const gw_optimizer_options *options);

/* Whether these values may be assigned to an optimizer's `scaler`. */
gw_status gwi_scaler_check(const gwi_scaler *scaler);

/* Judges a step by its gradients' squares, or null if it has not looked, and moves the scaler on.
 */
gwi_verdict gwi_scaler_judge(gwi_scaler *scaler, const gw_optimizer_options *options,
                             const gwi_exact_sum *squares);

#endif
