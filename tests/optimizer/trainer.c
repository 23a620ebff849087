#include "tests/optimizer/trainer.h"

#include <math.h>

gw_optimizer_options optimizer_defaults(void) {
    gw_optimizer_options options;
    OK(gw_optimizer_options_init(&options, sizeof options));
    return options;
}

gw_optimizer_options sharded_options(void) {
    gw_optimizer_options options = optimizer_defaults();
    options.shard = 1;
    return options;
}

gw_rule_options rule_of(gw_rule rule, double learning_rate) {
    gw_rule_options options;
    OK(gw_rule_options_init(&options, sizeof options, rule));
    options.learning_rate = learning_rate;
    return options;
}

gw_optimizer *optimizer_of(const test_model *model, gw_optimizer_options options,
                           gw_rule_options rule, int count, const int32_t *indices) {
    gw_optimizer *optimizer;
    OK(gw_optimizer_create(model->parameters, &options, &optimizer));
    OK(gw_optimizer_add_group(optimizer, &rule, count, indices, NULL));
    return optimizer;
}

gw_status optimizer_step(gw_optimizer *optimizer) {
    return gw_optimizer_step(optimizer, GW_STREAM_NONE, NULL);
}

gw_step_report optimizer_report(const gw_optimizer *optimizer) {
    gw_step_report report = {.size = sizeof report};
    OK(gw_optimizer_report(optimizer, &report));
    return report;
}

gw_tensor *optimizer_state(gw_optimizer *optimizer, int32_t index, const char *name) {
    gw_tensor *state;
    OK(gw_optimizer_state(optimizer, index, name, &state));
    return state;
}

void model_reduce_constant(test_model *model, double value) {
    for (int32_t i = 0; i < model->count; i++) {
        gw_tensor *buffer;
        OK(gw_reducer_buffer(model->reducer, i, &buffer));
        tensor_fill(buffer, value);
        RELEASE(buffer);
        OK(model_submit(model, i, NULL));
    }
    OK(model_finish(model));
}

void expect_all(const char *text, const gw_tensor *tensor, double wanted, double within) {
    const gw_tensor_info info = tensor_info(tensor);
    for (int64_t i = 0; i < info.elements; i++) {
        const double got = element_get(info.dtype, info.data, i);
        if (!(fabs(got - wanted) <= within))
            expect_fail("%s[%lld] is %.17g, not %.17g", text, (long long)i, got, wanted);
    }
}

void expect_state(gw_optimizer *optimizer, int32_t index, const char *name, double wanted,
                  double within) {
    gw_tensor *state = optimizer_state(optimizer, index, name);
    expect_all(name, state, wanted, within);
    RELEASE(state);
}
