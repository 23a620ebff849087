#include "core/optimizer/rule.h"

#include "kernels/coefficients.h"
#include "kernels/cpu/mode.h"

#include <float.h>

#define ADAM_DEFAULTS .learning_rate = 0.001, .beta1 = 0.9, .beta2 = 0.999, .epsilon = 1e-8

static const struct {
    const char *name;
    gwi_formula formula;
    gw_rule_options defaults;
} rules[] = {
    [GW_ADAM] = {"GW_ADAM", GWI_ADAM, {ADAM_DEFAULTS}},
    [GW_ADAMW] = {"GW_ADAMW", GWI_ADAM, {ADAM_DEFAULTS, .weight_decay = 0.01}},
    [GW_SPARSE_ADAM] = {"GW_SPARSE_ADAM", GWI_ADAM, {ADAM_DEFAULTS}},
    [GW_SGD] = {"GW_SGD", GWI_DESCENT, {.learning_rate = 0.001}},
    [GW_ADAGRAD] = {"GW_ADAGRAD", GWI_ADAGRAD, {.learning_rate = 0.01, .epsilon = 1e-10}},
    [GW_ROWWISE_ADAGRAD] = {"GW_ROWWISE_ADAGRAD",
                            GWI_ROWWISE,
                            {.learning_rate = 0.01, .epsilon = 1e-10}},
    [GW_LION] = {"GW_LION", GWI_LION, {.learning_rate = 0.0001, .beta1 = 0.9, .beta2 = 0.99}},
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
    *options = rules[rule].defaults;
    options->rule = rule;
    return GW_OK;
}

typedef enum { AMOUNT, FRACTION, SWITCH } value_kind;

static gw_status check_value(gw_rule rule, const char *name, double value, value_kind kind,
                             bool applies) {
    static const char *const ranges[] = {"at least 0 and finite in float32",
                                         "at least 0 and below 1", "0 or 1"};
    if (!applies && value != 0)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "%s is %g, but %s has none", name, value,
                        rules[rule].name);
    if (value >= 0 && (kind == FRACTION ? value < 1 : value <= (kind == SWITCH ? 1 : FLT_MAX)))
        return GW_OK;
    return GWI_FAIL(GW_ERROR_ARGUMENT, "%s is %g, but must be %s", name, value, ranges[kind]);
}

gw_status gwi_rule_check(const gw_rule_options *options) {
    const gw_rule rule = options->rule;
    GWI_TRY(require_known(rule));
    const bool adam = rules[rule].formula == GWI_ADAM, sgd = rule == GW_SGD,
               adagrad = rule == GW_ADAGRAD || rule == GW_ROWWISE_ADAGRAD;
#define CHECK(field, kind, applies)                                                                \
    GWI_TRY(check_value(rule, #field, options->field, kind, applies))
    CHECK(learning_rate, AMOUNT, true);
    CHECK(maximize, SWITCH, true);
    CHECK(beta1, FRACTION, adam || rule == GW_LION);
    CHECK(beta2, FRACTION, adam || rule == GW_LION);
    CHECK(epsilon, AMOUNT, adam || adagrad);
    CHECK(weight_decay, AMOUNT, rule != GW_SPARSE_ADAM);
    CHECK(momentum, AMOUNT, sgd);
    CHECK(dampening, AMOUNT, sgd);
    CHECK(nesterov, SWITCH, sgd);
    CHECK(learning_rate_decay, AMOUNT, adagrad);
    CHECK(initial_accumulator, AMOUNT, adagrad);
    CHECK(amsgrad, SWITCH, rule == GW_ADAM || rule == GW_ADAMW);
#undef CHECK
    if (options->nesterov && (options->momentum == 0 || options->dampening != 0))
        return GWI_FAIL(GW_ERROR_ARGUMENT, "nesterov needs a momentum, and no dampening");
    return GW_OK;
}

gwi_formula gwi_rule_formula(const gw_rule_options *options) {
    if (options->amsgrad)
        return GWI_AMSGRAD;
    return options->momentum != 0 ? GWI_MOMENTUM : rules[options->rule].formula;
}

const char *gwi_formula_state_name(gwi_formula formula, int slot) {
    static const char *const moments[] = {"exp_avg", "exp_avg_sq", "max_exp_avg_sq"};
    if (formula == GWI_ADAGRAD || formula == GWI_ROWWISE)
        return "sum";
    return formula == GWI_MOMENTUM ? "momentum_buffer" : moments[slot];
}

/* Not inlined, so that no arithmetic moves across a change of floating-point mode. */
__attribute__((noinline)) static void compute(const gw_rule_options *options, int64_t step,
                                              gwi_coefficients *c) {
    *c = gwi_coefficients_at(options, step);
}

gwi_coefficients gwi_rule_coefficients(const gw_rule_options *options, int64_t step) {
    gwi_coefficients coefficients;
    const gwi_float_mode caller = gwi_float_mode_enter();
    compute(options, step, &coefficients);
    gwi_float_mode_leave(caller);
    return coefficients;
}
