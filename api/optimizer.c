#include "api/arguments.h"

#include "core/optimizer/optimizer.h"

gw_status gw_rule_options_init(gw_rule_options *options, uint64_t size, gw_rule rule) {
    gw_rule_options known;
    GWI_TRY(gwi_rule_defaults(rule, &known));
    return GWI_WRITE_STRUCT(options, size, &known, weight_decay);
}

gw_status gw_optimizer_options_init(gw_optimizer_options *options, uint64_t size) {
    gw_optimizer_options known = {0};
    return GWI_WRITE_STRUCT(options, size, &known, size);
}

gw_status gw_optimizer_create(gw_parameters *parameters, const gw_optimizer_options *options,
                              gw_optimizer **optimizer) {
    GWI_REQUIRE_HANDLE(parameters, parameters);
    GWI_REQUIRE(optimizer);
    gw_optimizer_options known = {0};
    GWI_TRY(GWI_READ_STRUCT(options, &known, size));
    return gwi_optimizer_create(parameters, optimizer);
}

static gw_status read_rule(const gw_rule_options *rule, gw_rule_options *known) {
    GWI_REQUIRE(rule);
    *known = (gw_rule_options){0};
    return GWI_READ_STRUCT(rule, known, weight_decay);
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
    return GWI_WRITE_STRUCT(rule, rule->size, &known, weight_decay);
}

gw_status gw_optimizer_set_rule(gw_optimizer *optimizer, int32_t group,
                                const gw_rule_options *rule) {
    GWI_REQUIRE_HANDLE(optimizer, optimizer);
    gw_rule_options known;
    GWI_TRY(read_rule(rule, &known));
    return gwi_optimizer_set_rule(optimizer, group, &known);
}

gw_status gw_optimizer_step(gw_optimizer *optimizer, gw_stream stream, gw_request **request) {
    (void)stream;
    GWI_REQUIRE_HANDLE(optimizer, optimizer);
    return gwi_optimizer_step(optimizer, request);
}

gw_status gw_optimizer_state(gw_optimizer *optimizer, int32_t index, const char *name,
                             gw_tensor **state) {
    GWI_REQUIRE_HANDLE(optimizer, optimizer);
    GWI_REQUIRE(name);
    GWI_REQUIRE(state);
    return gwi_optimizer_state(optimizer, index, name, state);
}

gw_status gw_optimizer_get_steps(const gw_optimizer *optimizer, int32_t index, int64_t *steps) {
    GWI_REQUIRE_HANDLE(optimizer, optimizer);
    GWI_REQUIRE(steps);
    return gwi_optimizer_get_steps(optimizer, index, steps);
}

gw_status gw_optimizer_set_steps(gw_optimizer *optimizer, int32_t index, int64_t steps) {
    GWI_REQUIRE_HANDLE(optimizer, optimizer);
    return gwi_optimizer_set_steps(optimizer, index, steps);
}
