#include "api/arguments.h"

#include "core/optimizer/slices.h"

gw_status gw_rule_options_init(gw_rule_options *options, uint64_t size, gw_rule rule) {
    gw_rule_options known;
    GWI_TRY(gwi_rule_defaults(rule, &known));
    return GWI_WRITE_STRUCT(options, size, &known, amsgrad);
}

gw_status gw_optimizer_options_init(gw_optimizer_options *options, uint64_t size) {
    gw_optimizer_options known = gwi_optimizer_defaults();
    return GWI_WRITE_STRUCT(options, size, &known, stages);
}

gw_status gw_optimizer_create(gw_parameters *parameters, const gw_optimizer_options *options,
                              gw_optimizer **optimizer) {
    GWI_REQUIRE_HANDLE(parameters, parameters);
    GWI_REQUIRE(optimizer);
    gw_optimizer_options known = gwi_optimizer_defaults();
    GWI_TRY(GWI_READ_STRUCT(options, &known, stages));
    return gwi_optimizer_create(parameters, &known, optimizer);
}

static gw_status read_rule(const gw_rule_options *rule, gw_rule_options *known) {
    GWI_REQUIRE(rule);
    *known = (gw_rule_options){0};
    GWI_TRY(GWI_READ_STRUCT(rule, known, amsgrad));
    known->state_bits = known->state_bits ? known->state_bits : 32;
    return GW_OK;
}

gw_status gw_optimizer_add_group(gw_optimizer *optimizer, const gw_rule_options *rule,
                                 int32_t count, const int32_t *indices, int32_t *group) {
    GWI_REQUIRE_HANDLE(optimizer, optimizer);
    gw_rule_options known;
    GWI_TRY(read_rule(rule, &known));
    return gwi_optimizer_add_group(optimizer, &known, count, indices, group);
}

gw_status gw_optimizer_get_rule(const gw_optimizer *optimizer, int32_t group,
                                gw_rule_options *rule) {
    GWI_REQUIRE_HANDLE(optimizer, optimizer);
    GWI_REQUIRE(rule);
    gw_rule_options known;
    GWI_TRY(gwi_optimizer_get_rule(optimizer, group, &known));
    return GWI_WRITE_STRUCT(rule, rule->size, &known, amsgrad);
}

gw_status gw_optimizer_set_rule(gw_optimizer *optimizer, int32_t group,
                                const gw_rule_options *rule) {
    GWI_REQUIRE_HANDLE(optimizer, optimizer);
    gw_rule_options known;
    GWI_TRY(read_rule(rule, &known));
    return gwi_optimizer_set_rule(optimizer, group, &known);
}

gw_status gw_optimizer_step(gw_optimizer *optimizer, gw_stream stream, gw_request **request) {
    GWI_NAME_THIS_CALL;
    GWI_REQUIRE_HANDLE(optimizer, optimizer);
    return gwi_optimizer_step(optimizer, stream, request);
}

/* A getter may first copy the step state from the device, which the caller cannot observe. */
static gw_optimizer *without_const(const gw_optimizer *optimizer) {
    return (gw_optimizer *)optimizer;
}

gw_status gw_optimizer_report(const gw_optimizer *optimizer, gw_step_report *report) {
    GWI_REQUIRE_HANDLE(optimizer, optimizer);
    GWI_REQUIRE(report);
    gw_step_report known;
    GWI_TRY(gwi_optimizer_report(without_const(optimizer), &known));
    return GWI_WRITE_STRUCT(report, report->size, &known, skips_in_a_row);
}

gw_status gw_optimizer_loss_scale(gw_optimizer *optimizer, gw_tensor **loss_scale) {
    GWI_REQUIRE_HANDLE(optimizer, optimizer);
    GWI_REQUIRE(loss_scale);
    return gwi_optimizer_loss_scale(optimizer, loss_scale);
}

gw_status gw_optimizer_set_loss_scale(gw_optimizer *optimizer, double loss_scale,
                                      int32_t steps_since_growth, int32_t skips_in_a_row) {
    GWI_REQUIRE_HANDLE(optimizer, optimizer);
    const gwi_scaler scaler = {loss_scale, steps_since_growth, skips_in_a_row};
    GWI_TRY(gwi_scaler_check(&scaler));
    return gwi_optimizer_set_scaler(optimizer, scaler);
}

gw_status gw_optimizer_state(gw_optimizer *optimizer, int32_t index, const char *name,
                             gw_tensor **state) {
    GWI_REQUIRE_HANDLE(optimizer, optimizer);
    GWI_REQUIRE(name);
    GWI_REQUIRE(state);
    return gwi_optimizer_state(optimizer, index, name, state);
}

gw_status gw_optimizer_get_state(gw_optimizer *optimizer, int32_t index, const char *name,
                                 gw_tensor **values) {
    GWI_REQUIRE_HANDLE(optimizer, optimizer);
    GWI_REQUIRE(name);
    GWI_REQUIRE(values);
    return gwi_optimizer_get_state(optimizer, index, name, values);
}

gw_status gw_optimizer_set_state(gw_optimizer *optimizer, int32_t index, const char *name,
                                 gw_tensor *values) {
    GWI_REQUIRE_HANDLE(optimizer, optimizer);
    GWI_REQUIRE(name);
    GWI_REQUIRE_HANDLE(values, tensor);
    return gwi_optimizer_set_state(optimizer, index, name, values);
}

gw_status gw_optimizer_state_bits(const gw_optimizer *optimizer, int32_t index, int32_t *bits) {
    GWI_REQUIRE_HANDLE(optimizer, optimizer);
    GWI_REQUIRE(bits);
    GWI_TRY(gwi_optimizer_require_member(optimizer, index));
    const bool is_double = optimizer->list->items[index].tensor->dtype == GW_FLOAT64;
    *bits = optimizer->trained[index].is_packed ? 8 : is_double ? 64 : 32;
    return GW_OK;
}

gw_status gw_optimizer_slice(const gw_optimizer *optimizer, int32_t index, int64_t *begin,
                             int64_t *end) {
    GWI_REQUIRE_HANDLE(optimizer, optimizer);
    GWI_REQUIRE(begin);
    GWI_REQUIRE(end);
    GWI_TRY(gwi_optimizer_require_member(optimizer, index));
    *begin = (int64_t)optimizer->trained[index].slice.begin;
    *end = (int64_t)optimizer->trained[index].slice.end;
    return GW_OK;
}

gw_status gw_optimizer_get_steps(const gw_optimizer *optimizer, int32_t index, int64_t *steps) {
    GWI_REQUIRE_HANDLE(optimizer, optimizer);
    GWI_REQUIRE(steps);
    return gwi_optimizer_get_steps(without_const(optimizer), index, steps);
}

gw_status gw_optimizer_set_steps(gw_optimizer *optimizer, int32_t index, int64_t steps) {
    GWI_REQUIRE_HANDLE(optimizer, optimizer);
    return gwi_optimizer_set_steps(optimizer, index, steps);
}
