#include "core/optimizer/rule.h"

#include "core/base/text.h"
#include "kernels/cpu/mode.h"

#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <string.h>

static const struct {
    const char *name;
    double weight_decay;
    const char *state[GWI_STATE_SLOTS];
} rules[] = {
    [GW_ADAM] = {"GW_ADAM", 0, {"exp_avg", "exp_avg_sq"}},
    [GW_ADAMW] = {"GW_ADAMW", 0.01, {"exp_avg", "exp_avg_sq"}},
    [GW_SPARSE_ADAM] = {"GW_SPARSE_ADAM", 0, {"exp_avg", "exp_avg_sq"}},
};

static gw_status require_known(gw_rule rule) {
    if (rule > 0 && (size_t)rule < sizeof rules / sizeof *rules)
        return GW_OK;
    return GWI_FAIL(GW_ERROR_ARGUMENT, "rule is %d, which is not a gw_rule", rule);
}

const char *gwi_rule_name(gw_rule rule) {
    return rules[rule].name;
}

gw_status gwi_rule_defaults(gw_rule rule, gw_rule_options *options) {
    GWI_TRY(require_known(rule));
    *options = (gw_rule_options){.rule = rule,
                                 .learning_rate = 0.001,
                                 .beta1 = 0.9,
                                 .beta2 = 0.999,
                                 .epsilon = 1e-8,
                                 .weight_decay = rules[rule].weight_decay};
    return GW_OK;
}

static gw_status require_amount(const char *name, double value) {
    if (value >= 0 && value <= FLT_MAX)
        return GW_OK;
    return GWI_FAIL(GW_ERROR_ARGUMENT, "%s is %g, but must be at least 0 and finite in float32",
                    name, value);
}

static gw_status require_fraction(const char *name, double value) {
    if (value >= 0 && value < 1)
        return GW_OK;
    return GWI_FAIL(GW_ERROR_ARGUMENT, "%s is %g, but must be at least 0 and below 1", name, value);
}

gw_status gwi_rule_check(const gw_rule_options *options) {
    GWI_TRY(require_known(options->rule));
    GWI_TRY(require_amount("learning_rate", options->learning_rate));
    GWI_TRY(require_fraction("beta1", options->beta1));
    GWI_TRY(require_fraction("beta2", options->beta2));
    GWI_TRY(require_amount("epsilon", options->epsilon));
    GWI_TRY(require_amount("weight_decay", options->weight_decay));
    if (options->maximize != 0 && options->maximize != 1)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "maximize is %d, but must be 0 or 1", options->maximize);
    if (options->rule == GW_SPARSE_ADAM && options->weight_decay != 0)
        return GWI_FAIL(GW_ERROR_ARGUMENT,
                        "weight_decay is %g, but GW_SPARSE_ADAM has none: GW_ADAMW decays the rows "
                        "that it touches",
                        options->weight_decay);
    return GW_OK;
}

gw_status gwi_rule_find_state(gw_rule rule, const char *name, int *slot) {
    gwi_text known = {0};
    for (int i = 0; i < GWI_STATE_SLOTS; i++) {
        if (strcmp(name, rules[rule].state[i]) == 0) {
            *slot = i;
            return GW_OK;
        }
        gwi_text_list(&known, "\"%s\"", rules[rule].state[i]);
    }
    return GWI_FAIL(GW_ERROR_ARGUMENT, "%s has no state \"%.60s\": it has %s", rules[rule].name,
                    name, known.data);
}

/* By squaring, since pow() may round differently on each host, and ranks must stay equal. */
static double power(double base, int64_t exponent) {
    double result = 1;
    for (; exponent; exponent /= 2) {
        if (exponent % 2)
            result *= base;
        base *= base;
    }
    return result;
}

/* Not inlined, so that no arithmetic moves across a change of floating-point mode. */
__attribute__((noinline)) static void compute(const gw_rule_options *options, int64_t step,
                                              gwi_coefficients *coefficients) {
    const double rate = options->learning_rate / (1 - power(options->beta1, step));
    const double root = sqrt(1 - power(options->beta2, step));
    const bool epsilon_first = options->rule == GW_SPARSE_ADAM;
    *coefficients = (gwi_coefficients){
        .decay = options->rule == GW_ADAM ? options->weight_decay : 0,
        .shrink =
            options->rule == GW_ADAMW ? 1 - options->learning_rate * options->weight_decay : 1,
        .beta1 = options->beta1,
        .beta2 = options->beta2,
        .root_scale = epsilon_first ? 1 : 1 / root,
        .epsilon = options->epsilon,
        .step_size = epsilon_first ? rate * root : rate,
    };
}

gwi_coefficients gwi_rule_coefficients(const gw_rule_options *options, int64_t step) {
    gwi_coefficients coefficients;
    const gwi_float_mode caller = gwi_float_mode_enter();
    compute(options, step, &coefficients);
    gwi_float_mode_leave(caller);
    return coefficients;
}
