#include "core/optimizer/scaler.h"

#include "kernels/cpu/mode.h"

#include <float.h>
#include <math.h>

#define REQUIRE(holder, field, condition, need)                                                    \
    GWI_TRY((condition) ? GW_OK                                                                    \
                        : GWI_FAIL(GW_ERROR_ARGUMENT, "%s is %g, but must be %s", #field,          \
                                   (double)(holder)->field, need))

gw_optimizer_options gwi_optimizer_defaults(void) {
    return (gw_optimizer_options){.loss_scale = 1,
                                  .growth_factor = 2,
                                  .backoff_factor = 0.5,
                                  .growth_interval = 2000,
                                  .max_skips = 100};
}

gw_status gwi_scaler_check(const gwi_scaler *scaler) {
    REQUIRE(scaler, loss_scale, scaler->loss_scale >= FLT_MIN && scaler->loss_scale <= FLT_MAX,
            "positive and finite in float32");
    REQUIRE(scaler, steps_since_growth, scaler->steps_since_growth >= 0, "at least 0");
    REQUIRE(scaler, skips_in_a_row, scaler->skips_in_a_row >= 0, "at least 0");
    return GW_OK;
}

gw_status gwi_optimizer_check_options(const gw_optimizer_options *options) {
    const gw_optimizer_options *o = options;
    GWI_TRY(gwi_scaler_check(&(gwi_scaler){.loss_scale = o->loss_scale}));
    REQUIRE(o, min_loss_scale,
            o->min_loss_scale == 0 ||
                (o->min_loss_scale >= FLT_MIN && o->min_loss_scale <= FLT_MAX),
            "0, or positive and finite in float32");
    REQUIRE(o, max_gradient_norm, o->max_gradient_norm >= 0, "at least 0");
    REQUIRE(o, growth_factor, o->growth_factor >= 1 && isfinite(o->growth_factor),
            "at least 1 and finite");
    REQUIRE(o, backoff_factor, o->backoff_factor > 0 && o->backoff_factor < 1,
            "above 0 and below 1");
    REQUIRE(o, growth_interval, o->growth_interval > 0, "positive");
    REQUIRE(o, dynamic_loss_scale, o->dynamic_loss_scale == 0 || o->dynamic_loss_scale == 1,
            "0 or 1");
    REQUIRE(o, finite_check, o->finite_check >= GW_CHECK_AUTO && o->finite_check <= GW_CHECK_NEVER,
            "a gw_finite_check");
    REQUIRE(o, max_skips, o->max_skips >= 0, "at least 0");
    REQUIRE(o, shard, o->shard == 0 || o->shard == 1, "0 or 1");
    REQUIRE(o, offload, o->offload == 0 || o->offload == 1, "0 or 1");
    if (o->dynamic_loss_scale && o->finite_check == GW_CHECK_NEVER)
        return GWI_FAIL(
            GW_ERROR_ARGUMENT,
            "dynamic_loss_scale needs the finite check, but finite_check is GW_CHECK_NEVER");
    return GW_OK;
}

/* Not inlined, so that no arithmetic moves across a change of floating-point mode. */
__attribute__((noinline)) static void decide(gwi_scaler *scaler,
                                             const gw_optimizer_options *options,
                                             const gwi_exact_sum *squares,
                                             gwi_step_decision *decision) {
    *decision = gwi_decide_step(scaler, options, squares);
}

gwi_step_decision gwi_scaler_decide(gwi_scaler *scaler, const gw_optimizer_options *options,
                                    const gwi_exact_sum *squares) {
    gwi_step_decision decision;
    const gwi_float_mode caller = gwi_float_mode_enter();
    decide(scaler, options, squares, &decision);
    gwi_float_mode_leave(caller);
    return decision;
}
