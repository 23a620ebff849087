#include "core/optimizer/rule.h"

#include "kernels/cpu/mode.h"

#include <float.h>
#include <string.h>

/* Every rule also takes learning_rate and maximize. */
#define TAKES_ADAM    .beta1 = 1, .beta2 = 1, .epsilon = 1, .state_bits = 1
#define ADAM_DEFAULTS .learning_rate = 0.001, .beta1 = 0.9, .beta2 = 0.999, .epsilon = 1e-8
#define TAKES_ADAGRAD                                                                              \
    .epsilon = 1, .weight_decay = 1, .learning_rate_decay = 1, .initial_accumulator = 1

static const gwi_rule rules[] = {
    [GW_ADAM] = {"GW_ADAM", .body = GW_ADAM, .traits = GWI_BIAS_CORRECTION,
                 .state = {"exp_avg", "exp_avg_sq", "max_exp_avg_sq"},
                 .last_state_needs = "amsgrad",
                 .takes = {TAKES_ADAM, .weight_decay = 1, .amsgrad = 1},
                 .defaults = {ADAM_DEFAULTS}},
    [GW_ADAMW] = {"GW_ADAMW", .body = GW_ADAM, .traits = GWI_BIAS_CORRECTION | GWI_DECOUPLED_DECAY,
                  .state = {"exp_avg", "exp_avg_sq", "max_exp_avg_sq"},
                  .last_state_needs = "amsgrad",
                  .takes = {TAKES_ADAM, .weight_decay = 1, .amsgrad = 1},
                  .defaults = {ADAM_DEFAULTS, .weight_decay = 0.01}},
    [GW_SPARSE_ADAM] = {"GW_SPARSE_ADAM", .body = GW_ADAM,
                        .traits = GWI_BIAS_CORRECTION | GWI_EARLY_EPSILON,
                        .state = {"exp_avg", "exp_avg_sq"}, .takes = {TAKES_ADAM},
                        .defaults = {ADAM_DEFAULTS}},
    [GW_SGD] = {"GW_SGD", .body = GW_SGD, .traits = GWI_MOMENTUM, .state = {"momentum_buffer"},
                .last_state_needs = "momentum",
                .takes = {.weight_decay = 1,
                          .momentum = 1,
                          .dampening = 1,
                          .nesterov = 1,
                          .state_bits = 1},
                .defaults = {.learning_rate = 0.001}},
    [GW_ADAGRAD] = {"GW_ADAGRAD", .body = GW_ADAGRAD, .state = {"sum"}, .takes = {TAKES_ADAGRAD},
                    .defaults = {.learning_rate = 0.01, .epsilon = 1e-10}},
    [GW_ROWWISE_ADAGRAD] = {"GW_ROWWISE_ADAGRAD", .body = GW_ROWWISE_ADAGRAD, .state = {"sum"},
                            .state_is_per_row = true, .takes = {TAKES_ADAGRAD},
                            .defaults = {.learning_rate = 0.01, .epsilon = 1e-10}},
    [GW_LION] = {"GW_LION", .body = GW_LION, .traits = GWI_DECOUPLED_DECAY, .state = {"exp_avg"},
                 .takes = {.beta1 = 1, .beta2 = 1, .weight_decay = 1, .state_bits = 1},
                 .defaults = {.learning_rate = 0.0001, .beta1 = 0.9, .beta2 = 0.99}},
    [GW_MUON] = {"GW_MUON", .body = GW_SGD, .traits = GWI_DECOUPLED_DECAY | GWI_ORTHOGONALISED,
                 .state = {"momentum_buffer"},
                 .takes = {.epsilon = 1,
                           .weight_decay = 1,
                           .momentum = 1,
                           .nesterov = 1,
                           .ns_steps = 1,
                           .ns_a = 1,
                           .ns_b = 1,
                           .ns_c = 1,
                           .match_rms_adamw = 1,
                           .matrix_dimensions = 1,
                           .transposed = 1},
                 .defaults = {.learning_rate = 0.001,
                              .epsilon = 1e-7,
                              .weight_decay = 0.1,
                              .momentum = 0.95,
                              .nesterov = 1,
                              .ns_steps = 5,
                              .ns_a = 3.4445,
                              .ns_b = -4.775,
                              .ns_c = 2.0315}},
};

static gw_status require_known(gw_rule rule) {
    if (rule > 0 && (size_t)rule < sizeof rules / sizeof *rules)
        return GW_OK;
    return GWI_FAIL(GW_ERROR_ARGUMENT, "rule is %d, which is not a gw_rule", rule);
}

const gwi_rule *gwi_rule_of(gw_rule rule) {
    return &rules[rule];
}

gw_status gwi_rule_defaults(gw_rule rule, gw_rule_options *options) {
    GWI_TRY(require_known(rule));
    *options = rules[rule].defaults;
    options->rule = rule;
    options->state_bits = 32;
    return GW_OK;
}

typedef enum { AMOUNT, FRACTION, SWITCH, COUNT, NUMBER, BITS } value_kind;

static gw_status check_value(gw_rule rule, const char *name, double value, value_kind kind,
                             bool applies) {
    const struct {
        bool holds;
        const char *text;
    } ranges[] = {[AMOUNT] = {value >= 0 && value <= FLT_MAX, "at least 0 and finite in float32"},
                  [FRACTION] = {value >= 0 && value < 1, "at least 0 and below 1"},
                  [SWITCH] = {value == 0 || value == 1, "0 or 1"},
                  [COUNT] = {value >= 0 && value < 100, "from 0 to 99"},
                  [NUMBER] = {fabs(value) <= FLT_MAX, "finite in float32"},
                  [BITS] = {value == 8 || value == 32, "8 or 32"}};
    if (!applies && value != (kind == BITS ? 32 : 0))
        return GWI_FAIL(GW_ERROR_ARGUMENT, "%s is %g, but %s has %s", name, value, rules[rule].name,
                        kind == BITS ? "only 32" : "none");
    return ranges[kind].holds ? GW_OK
                              : GWI_FAIL(GW_ERROR_ARGUMENT, "%s is %g, but must be %s", name, value,
                                         ranges[kind].text);
}

gw_status gwi_rule_check(const gw_rule_options *options) {
    const gw_rule rule = options->rule;
    GWI_TRY(require_known(rule));
    gw_rule_options takes = rules[rule].takes;
    takes.learning_rate = takes.maximize = 1;
#define CHECK(field, kind)                                                                         \
    GWI_TRY(check_value(rule, #field, options->field, kind, takes.field != 0));
    GWI_HYPERPARAMETERS(CHECK)
    if (options->amsgrad && options->state_bits == 8)
        return GWI_FAIL(GW_ERROR_UNSUPPORTED,
                        "amsgrad needs a state_bits of 32: its maximum would keep every upward "
                        "rounding, and slow the weights down");
    if (options->matrix_dimensions == 1)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "matrix_dimensions is 1, but a matrix has at least 2");
    if (rule == GW_SGD && options->nesterov && (options->momentum == 0 || options->dampening != 0))
        return GWI_FAIL(GW_ERROR_ARGUMENT, "nesterov needs a momentum, and no dampening");
    return GW_OK;
}

int gwi_rule_arrays(const gw_rule_options *options) {
    const gwi_rule *rule = &rules[options->rule];
    int count = 0;
    while (count < GWI_MOST_ARRAYS && rule->state[count])
        count++;
#define IS_MISSING(field, kind) || (options->field == 0 && !strcmp(rule->last_state_needs, #field))
    return count - (rule->last_state_needs && (false GWI_HYPERPARAMETERS(IS_MISSING)));
}

gwi_formula gwi_rule_formula(const gw_rule_options *options) {
    const gwi_rule *rule = &rules[options->rule];
    const bool is_elementwise = !rule->state_is_per_row && !(rule->traits & GWI_ORTHOGONALISED);
    return (gwi_formula){rule->body, is_elementwise ? gwi_rule_arrays(options) : 0};
}

/* Not inlined, so that no arithmetic moves across a change of floating-point mode. */
__attribute__((noinline)) static void compute(const gw_rule_options *options, int64_t step,
                                              gwi_coefficients *c) {
    *c = gwi_coefficients_at(options, rules[options->rule].traits, step);
}

gwi_coefficients gwi_rule_coefficients(const gw_rule_options *options, int64_t step) {
    gwi_coefficients coefficients;
    const gwi_float_mode caller = gwi_float_mode_enter();
    compute(options, step, &coefficients);
    gwi_float_mode_leave(caller);
    return coefficients;
}
