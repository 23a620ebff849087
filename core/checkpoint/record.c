#include "core/checkpoint/record.h"

#include "core/optimizer/resident.h"
#include "core/optimizer/slices.h"

/* Each hyperparameter, with its letter in Jansson's formats. */
#define HYPERPARAMETERS(X)                                                                         \
    X(learning_rate, "f")                                                                          \
    X(beta1, "f")                                                                                  \
    X(beta2, "f")                                                                                  \
    X(epsilon, "f")                                                                                \
    X(weight_decay, "f")                                                                           \
    X(momentum, "f")                                                                               \
    X(dampening, "f")                                                                              \
    X(learning_rate_decay, "f")                                                                    \
    X(initial_accumulator, "f")                                                                    \
    X(maximize, "b")                                                                               \
    X(nesterov, "b")                                                                               \
    X(amsgrad, "b")
#define LETTERS(field, letter) "s" letter
#define VALUE(field, letter)   , #field, rule->field
#define ADDRESS(field, letter) , #field, &rule->field
#define RULE_FORMAT            "{ss" HYPERPARAMETERS(LETTERS) "}"

_Static_assert(sizeof(gw_rule_options) == offsetof(gw_rule_options, amsgrad) + sizeof(int32_t),
               "a new hyperparameter must be saved too");

static json_t *describe_rule(const gw_rule_options *rule) {
    return json_pack(RULE_FORMAT, "rule", gwi_rule_name(rule->rule) HYPERPARAMETERS(VALUE));
}

static json_t *state_names(const gw_optimizer *optimizer, int index) {
    gwi_state_slice slices[GWI_MOST_SLICES];
    json_t *names = json_array();
    for (int i = 0, count = gwi_optimizer_slices(optimizer, index, slices); i < count; i++)
        if (gwi_json_append(names, json_string(slices[i].name)) != GW_OK) {
            json_decref(names);
            return NULL;
        }
    return names;
}

gw_status gwi_record_make(const gwi_source *source, json_t *optimizers) {
    gw_optimizer *optimizer = gwi_source_optimizer(source);
    GWI_TRY(gwi_resident_settle(optimizer));
    const gwi_scaler *scaler = &optimizer->scaler;
    json_t *record = json_pack("{sf si si s[] s{}}", "loss_scale", scaler->loss_scale,
                               "steps_since_growth", scaler->steps_since_growth, "skips_in_a_row",
                               scaler->skips_in_a_row, "groups", "parameters");
    GWI_TRY(gwi_json_put(optimizers, source->prefix, record));
    for (int group = 0; group < optimizer->group_count; group++) {
        gw_rule_options rule;
        GWI_TRY(gwi_optimizer_get_rule(optimizer, group, &rule));
        GWI_TRY(gwi_json_append(json_object_get(record, "groups"), describe_rule(&rule)));
    }
    for (int index = 0; index < optimizer->list->committed; index++) {
        const int group = gwi_optimizer_group_of(optimizer, index);
        const char *name = gwi_source_member(source, index);
        if (!name)
            continue;
        int64_t steps;
        GWI_TRY(gwi_optimizer_get_steps(optimizer, index, &steps));
        GWI_TRY(gwi_json_put(json_object_get(record, "parameters"), name,
                             json_pack("{si sI so}", "group", group, "steps", (json_int_t)steps,
                                       "state", state_names(optimizer, index))));
    }
    return GW_OK;
}

static gw_status read_rule(const gw_optimizer *optimizer, int group, const json_t *entry,
                           gw_rule_options *rule) {
    GWI_TRY(gwi_optimizer_get_rule(optimizer, group, rule));
    const char *name;
    GWI_TRY(gwi_json_read(entry, RULE_FORMAT, "rule", &name HYPERPARAMETERS(ADDRESS)));
    if (strcmp(name, gwi_rule_name(rule->rule)) != 0)
        return GWI_FAIL(GW_ERROR_MISMATCH, "group %d was saved under %.40s, but is under %s", group,
                        name, gwi_rule_name(rule->rule));
    if (gwi_rule_check(rule) != GW_OK)
        return GW_ERROR_CORRUPT;
    return gwi_optimizer_check_rule(optimizer, group, rule) == GW_OK ? GW_OK : GW_ERROR_MISMATCH;
}

static gw_status read_member(const gw_optimizer *optimizer, int index, const char *name,
                             json_t *members, int64_t *steps) {
    const json_t *entry = json_object_get(members, name);
    if (!entry)
        return GWI_FAIL(GW_ERROR_MISMATCH, "it was saved without parameter \"%.200s\"", name);
    json_int_t group, count;
    json_t *saved_state;
    GWI_TRY(gwi_json_read(entry, "{sI sI so}", "group", &group, "steps", &count, "state",
                          &saved_state));
    if (group != gwi_optimizer_group_of(optimizer, index))
        return GWI_FAIL(GW_ERROR_MISMATCH,
                        "parameter \"%.200s\" was saved in group %lld, but is in group %d", name,
                        (long long)group, gwi_optimizer_group_of(optimizer, index));
    if (count < 0 || count > INT64_C(1) << 62)
        return GWI_FAIL(GW_ERROR_CORRUPT, "parameter \"%.200s\" has an impossible step count",
                        name);
    *steps = count;
    json_t *state = state_names(optimizer, index);
    GWI_TRY(gwi_json_made(state));
    const bool same = json_equal(state, saved_state);
    json_decref(state);
    return same ? GW_OK
                : GWI_FAIL(GW_ERROR_MISMATCH,
                           "parameter \"%.200s\" was saved with other state: its type, momentum or "
                           "amsgrad differs",
                           name);
}

/* Takes each member out of `members`, so that those of the saved optimizer alone are left. */
static gw_status take_members(const gwi_source *source, json_t *members, int64_t *steps) {
    GWI_TRY(gwi_json_made(members));
    const gw_optimizer *optimizer = gwi_source_optimizer(source);
    for (int index = 0; index < optimizer->list->committed; index++) {
        const char *name = gwi_source_member(source, index);
        if (!name)
            continue;
        GWI_TRY(read_member(optimizer, index, name, members, &steps[index]));
        json_object_del(members, name);
    }
    return json_object_size(members)
               ? GWI_FAIL(GW_ERROR_MISMATCH,
                          "it was saved with parameter \"%.200s\", which it does not have",
                          json_object_iter_key(json_object_iter(members)))
               : GW_OK;
}

static gw_status read_members(const gwi_source *source, json_t *members, int64_t *steps) {
    if (!json_is_object(members))
        return GWI_FAIL(GW_ERROR_CORRUPT, "its parameters are not an object");
    json_t *left = json_object();
    const gw_status status = json_object_update(left, members) == 0
                                 ? take_members(source, left, steps)
                                 : gwi_json_made(NULL);
    json_decref(left);
    return status;
}

static gw_status read_scaler(const gw_optimizer *optimizer, const json_t *entry,
                             gwi_scaler *scaler) {
    json_int_t since_growth, skips;
    GWI_TRY(gwi_json_read(entry, "{sf sI sI}", "loss_scale", &scaler->loss_scale,
                          "steps_since_growth", &since_growth, "skips_in_a_row", &skips));
    scaler->steps_since_growth = (int32_t)since_growth;
    scaler->skips_in_a_row = (int32_t)skips;
    if (scaler->steps_since_growth != since_growth || scaler->skips_in_a_row != skips)
        return GWI_FAIL(GW_ERROR_CORRUPT, "the loss scale's counters are out of range");
    if (gwi_scaler_check(scaler) != GW_OK)
        return GW_ERROR_CORRUPT;
    /* A program that asked for no scale does not multiply its loss by one. */
    const bool unscaled = !optimizer->options.dynamic_loss_scale &&
                          optimizer->options.loss_scale == 1 && optimizer->scaler.loss_scale == 1;
    return unscaled && scaler->loss_scale != 1
               ? GWI_FAIL(GW_ERROR_MISMATCH, "it was saved with a loss scale of %g, but has none",
                          scaler->loss_scale)
               : GW_OK;
}

gw_status gwi_record_read(const gwi_source *source, const json_t *optimizers, gwi_record *record) {
    const gw_optimizer *optimizer = gwi_source_optimizer(source);
    const json_t *entry = json_object_get(optimizers, source->prefix);
    if (!entry)
        return GWI_FAIL(GW_ERROR_MISMATCH, "none was saved with this prefix");
    json_t *groups, *members;
    GWI_TRY(gwi_json_read(entry, "{so so}", "groups", &groups, "parameters", &members));
    if (json_array_size(groups) != (size_t)optimizer->group_count)
        return GWI_FAIL(GW_ERROR_MISMATCH, "it was saved with %zu groups, but has %d",
                        json_array_size(groups), optimizer->group_count);
    record->rules = gwi_allocate(json_array_size(groups), sizeof *record->rules, "a checkpoint");
    record->steps =
        gwi_allocate((size_t)optimizer->list->committed, sizeof *record->steps, "a checkpoint");
    if (!record->rules || !record->steps)
        return GW_ERROR_MEMORY;
    for (int group = 0; group < optimizer->group_count; group++)
        GWI_TRY(read_rule(optimizer, group, json_array_get(groups, (size_t)group),
                          &record->rules[group]));
    GWI_TRY(read_members(source, members, record->steps));
    return read_scaler(optimizer, entry, &record->scaler);
}

gw_status gwi_record_apply(const gwi_record *record, const gwi_source *source) {
    gw_optimizer *optimizer = gwi_source_optimizer(source);
    for (int group = 0; group < optimizer->group_count; group++)
        GWI_TRY(gwi_optimizer_set_rule(optimizer, group, &record->rules[group]));
    for (int index = 0; index < optimizer->list->committed; index++)
        if (gwi_source_member(source, index))
            GWI_TRY(gwi_optimizer_set_steps(optimizer, index, record->steps[index]));
    return gwi_optimizer_set_scaler(optimizer, record->scaler);
}

void gwi_record_free(gwi_record *record) {
    free(record->rules);
    free(record->steps);
}
