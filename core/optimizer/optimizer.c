#include "core/optimizer/optimizer.h"

#include <float.h>
#include <inttypes.h>

static void destroy(gwi_object *object) {
    gw_optimizer *optimizer = (gw_optimizer *)object;
    for (int i = 0; i < optimizer->trained_count; i++) {
        gwi_merge_free(&optimizer->trained[i].merge);
        gwi_block_free(&optimizer->trained[i].merged_rows);
    }
    for (int i = 0; i < optimizer->group_count; i++)
        gwi_release(optimizer->groups[i].storage);
    gwi_block_free(&optimizer->group_memory);
    gwi_block_free(&optimizer->trained_memory);
    gwi_block_free(&optimizer->update_memory);
    gwi_release(optimizer->list);
    free(optimizer);
}

const gwi_kind gwi_optimizer_kind = {"optimizer", destroy};

gw_status gwi_optimizer_create(gw_parameters *list, gw_optimizer **optimizer) {
    gw_optimizer *made = gwi_object_create(&gwi_optimizer_kind, sizeof *made);
    if (!made)
        return GW_ERROR_MEMORY;
    made->list = gwi_retain(list);
    made->scaler.loss_scale = 1;
    *optimizer = made;
    return GW_OK;
}

/* For one more group, and for every parameter that the list has by now. */
static gw_status make_room(gw_optimizer *optimizer) {
    const size_t groups = (size_t)optimizer->group_count;
    GWI_TRY(gwi_block_grow(&optimizer->group_memory, groups + 1, sizeof(gwi_rule_group),
                           groups * sizeof(gwi_rule_group), "an optimizer's groups"));
    optimizer->groups = optimizer->group_memory.data;
    GWI_TRY(gwi_block_grow(
        &optimizer->trained_memory, (size_t)optimizer->list->committed, sizeof(gwi_trained),
        (size_t)optimizer->trained_count * sizeof(gwi_trained), "an optimizer's parameters"));
    optimizer->trained = optimizer->trained_memory.data;
    optimizer->trained_count = optimizer->list->committed;
    return GW_OK;
}

static void leave_group(gw_optimizer *optimizer, int32_t count, const int32_t *indices) {
    for (int32_t position = 0; position < count; position++)
        optimizer->trained[gwi_index_at(indices, position)] = (gwi_trained){0};
}

static gw_status join_group(gw_optimizer *optimizer, int32_t count, const int32_t *indices) {
    for (int32_t position = 0; position < count; position++) {
        const int32_t index = gwi_index_at(indices, position);
        gwi_trained *trained = &optimizer->trained[index];
        if (trained->member) {
            const int group = trained->group;
            const char *name = optimizer->list->items[index].name;
            leave_group(optimizer, position, indices);
            return group == optimizer->group_count
                       ? GWI_FAIL(GW_ERROR_ARGUMENT, "parameter \"%s\" is listed twice", name)
                       : GWI_FAIL(GW_ERROR_ARGUMENT, "parameter \"%s\" is in group %d already",
                                  name, group);
        }
        *trained = (gwi_trained){.member = true, .group = optimizer->group_count};
    }
    return GW_OK;
}

static bool has_master(const gw_tensor *weights) {
    return gwi_dtype_widened(weights->dtype) != weights->dtype;
}

static size_t state_bytes(const gw_tensor *weights) {
    return gwi_round_up(weights->elements * gwi_dtype_size(gwi_dtype_widened(weights->dtype)),
                        GWI_CACHE_LINE);
}

/*
 * One block holds a group's state, so that small tensors get huge pages too. It has a plane for
 * each slot and one for masters, each at another offset within a page.
 */
static gw_status allocate_state(gw_optimizer *optimizer, int32_t count, const int32_t *indices,
                                gwi_storage **storage) {
    size_t plane = 0, masters = 0;
    for (int32_t position = 0; position < count; position++) {
        const gwi_parameter *parameter = &optimizer->list->items[gwi_index_at(indices, position)];
        const size_t most = SIZE_MAX / 16;
        if (parameter->tensor->elements > most || plane + state_bytes(parameter->tensor) > most)
            return GWI_FAIL(GW_ERROR_MEMORY,
                            "the optimizer state of parameter \"%s\" is too large to address",
                            parameter->name);
        plane += state_bytes(parameter->tensor);
        masters += has_master(parameter->tensor) ? state_bytes(parameter->tensor) : 0;
    }
    if (plane >= GWI_PAGE)
        plane = gwi_round_up(plane, GWI_PAGE) + 17 * GWI_CACHE_LINE;
    GWI_TRY(
        gwi_storage_create(NULL, GWI_STATE_SLOTS * plane + masters, "optimizer state", storage));

    char *state = (*storage)->data, *master = state + GWI_STATE_SLOTS * plane;
    for (int32_t position = 0; position < count; position++) {
        const int32_t index = gwi_index_at(indices, position);
        const gw_tensor *weights = optimizer->list->items[index].tensor;
        gwi_trained *trained = &optimizer->trained[index];
        for (size_t slot = 0; slot < GWI_STATE_SLOTS; slot++)
            trained->state[slot] = state + slot * plane;
        state += state_bytes(weights);
        if (has_master(weights)) {
            trained->master = master;
            master += state_bytes(weights);
        }
    }
    return GW_OK;
}

gw_status gwi_optimizer_add_group(gw_optimizer *optimizer, const gw_rule_options *rule,
                                  int32_t count, const int32_t *indices, int32_t *group) {
    GWI_TRY(gwi_rule_check(rule));
    GWI_TRY(gwi_parameters_check_indices(optimizer->list, count, indices));
    GWI_TRY(make_room(optimizer));
    GWI_TRY(join_group(optimizer, count, indices));
    gwi_storage *storage = NULL;
    const gw_status status = allocate_state(optimizer, count, indices, &storage);
    if (status != GW_OK) {
        leave_group(optimizer, count, indices);
        return status;
    }
    if (group)
        *group = optimizer->group_count;
    optimizer->groups[optimizer->group_count++] =
        (gwi_rule_group){.rule = *rule, .storage = storage};
    return GW_OK;
}

static gw_status require_group(const gw_optimizer *optimizer, int32_t group) {
    if (group >= 0 && group < optimizer->group_count)
        return GW_OK;
    return GWI_FAIL(GW_ERROR_ARGUMENT, "group %d is out of range: the optimizer has %d", group,
                    optimizer->group_count);
}

gw_status gwi_optimizer_get_rule(const gw_optimizer *optimizer, int32_t group,
                                 gw_rule_options *rule) {
    GWI_TRY(require_group(optimizer, group));
    *rule = optimizer->groups[group].rule;
    return GW_OK;
}

gw_status gwi_optimizer_check_rule(const gw_optimizer *optimizer, int32_t group,
                                   const gw_rule_options *rule) {
    GWI_TRY(require_group(optimizer, group));
    GWI_TRY(gwi_rule_check(rule));
    const gwi_rule_group *changed = &optimizer->groups[group];
    if (rule->rule != changed->rule.rule)
        return GWI_FAIL(
            GW_ERROR_ARGUMENT,
            "the rule of group %d is %s and cannot become %s: only hyperparameters can change",
            group, gwi_rule_name(changed->rule.rule), gwi_rule_name(rule->rule));
    return GW_OK;
}

gw_status gwi_optimizer_set_rule(gw_optimizer *optimizer, int32_t group,
                                 const gw_rule_options *rule) {
    GWI_TRY(gwi_optimizer_check_rule(optimizer, group, rule));
    optimizer->groups[group].rule = *rule;
    optimizer->groups[group].coefficient_step = 0;
    return GW_OK;
}

gw_status gwi_scaler_check(const gwi_scaler *scaler) {
    if (!(scaler->loss_scale >= FLT_MIN && scaler->loss_scale <= FLT_MAX))
        return GWI_FAIL(GW_ERROR_ARGUMENT,
                        "loss_scale is %g, but must be positive and finite in float32",
                        scaler->loss_scale);
    if (scaler->steps_since_growth < 0 || scaler->skips_in_a_row < 0)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "the loss scale's counters cannot be negative");
    return GW_OK;
}

static gw_status require_member(const gw_optimizer *optimizer, int32_t index) {
    GWI_TRY(gwi_parameters_check_indices(optimizer->list, 1, &index));
    if (index < optimizer->trained_count && optimizer->trained[index].member)
        return GW_OK;
    return GWI_FAIL(GW_ERROR_ARGUMENT, "parameter \"%s\" is in no group of this optimizer",
                    optimizer->list->items[index].name);
}

gw_status gwi_optimizer_state(gw_optimizer *optimizer, int32_t index, const char *name,
                              gw_tensor **state) {
    GWI_TRY(require_member(optimizer, index));
    const gwi_trained *trained = &optimizer->trained[index];
    const gwi_rule_group *group = &optimizer->groups[trained->group];
    const gw_tensor *weights = optimizer->list->items[index].tensor;
    int slot;
    GWI_TRY(gwi_rule_find_state(group->rule.rule, name, &slot));
    return gwi_tensor_view_like(weights, gwi_dtype_widened(weights->dtype), trained->state[slot],
                                group->storage, state);
}

gw_status gwi_optimizer_get_steps(const gw_optimizer *optimizer, int32_t index, int64_t *steps) {
    GWI_TRY(require_member(optimizer, index));
    *steps = optimizer->trained[index].steps;
    return GW_OK;
}

gw_status gwi_optimizer_set_steps(gw_optimizer *optimizer, int32_t index, int64_t steps) {
    GWI_TRY(require_member(optimizer, index));
    if (steps < 0 || steps > INT64_C(1) << 62)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "steps is %" PRId64 ", but must be from 0 to 2^62",
                        steps);
    optimizer->trained[index].steps = steps;
    return GW_OK;
}
