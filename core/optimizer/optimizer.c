#include "core/optimizer/device/state.h"

#include "core/optimizer/muon/muon.h"
#include "core/optimizer/offload/offload.h"

#include <inttypes.h>
#include <math.h>

static void destroy(gwi_object *object) {
    gw_optimizer *optimizer = (gw_optimizer *)object;
    gwi_muon_free(optimizer);
    gwi_offload_free(optimizer->offload);
    gwi_device_state_close(optimizer);
    for (int i = 0; i < optimizer->trained_count; i++) {
        if (optimizer->trained[i].member)
            gwi_optimizer_count_in(optimizer, i, -1);
        gwi_release(optimizer->trained[i].sharding);
        gwi_merge_free(&optimizer->trained[i].merge);
        gwi_block_free(&optimizer->trained[i].merged_rows);
    }
    for (int i = 0; i < optimizer->group_count; i++) {
        gwi_release(optimizer->groups[i].storage);
        gwi_release(optimizer->groups[i].device_storage);
    }
    gwi_release(optimizer->loss_scale);
    gwi_block_free(&optimizer->group_memory);
    gwi_block_free(&optimizer->trained_memory);
    gwi_block_free(&optimizer->part_memory);
    gwi_block_free(&optimizer->source_memory);
    gwi_block_free(&optimizer->operand_memory);
    gwi_counterparts_free(&optimizer->counterparts, optimizer->list->group);
    gwi_release(optimizer->options.stages);
    gwi_release(optimizer->list);
    free(optimizer);
}

const gwi_kind gwi_optimizer_kind = {"optimizer", destroy};

/* A replica among the stages would count the same gradients twice. */
static gw_status check_stages(const gw_group *replicas, const gw_group *stages) {
    GWI_TRY(gwi_object_check(stages, &gwi_group_kind, "stages"));
    for (int stage = 0; stage < stages->size && stages->context == replicas->context; stage++)
        for (int rank = 0; rank < replicas->size; rank++)
            if (rank != replicas->rank &&
                replicas->members[rank].job_rank == stages->members[stage].job_rank)
                return GWI_FAIL(GW_ERROR_ARGUMENT,
                                "rank %d is in both stages and the list's group: it cannot hold "
                                "both another part of the model and a copy of this one",
                                replicas->members[rank].job_rank);
    return GW_OK;
}

gw_status gwi_optimizer_create(gw_parameters *list, const gw_optimizer_options *options,
                               gw_optimizer **optimizer) {
    GWI_TRY(gwi_optimizer_check_options(options));
    if (options->stages)
        GWI_TRY(check_stages(list->group, options->stages));
    gw_optimizer *made = gwi_object_create(&gwi_optimizer_kind, sizeof *made);
    if (!made)
        return GW_ERROR_MEMORY;
    made->list = gwi_retain(list);
    made->object.family = &list->object;
    made->options = *options;
    gwi_retain(options->stages);
    made->sharded = options->shard && list->group->size > 1;
    made->outcome = (gwi_step_outcome){
        .scaler.loss_scale = options->loss_scale, .decision.norm = NAN, .non_finite = -1};
    *optimizer = made;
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
            group, gwi_rule_of(changed->rule.rule)->name, gwi_rule_of(rule->rule)->name);
    if (rule->state_bits != changed->rule.state_bits)
        return GWI_FAIL(GW_ERROR_ARGUMENT,
                        "group %d was added with state_bits of %d, which cannot become %d", group,
                        (int)changed->rule.state_bits, (int)rule->state_bits);
    if (gwi_rule_arrays(rule) > changed->arrays)
        return GWI_FAIL(GW_ERROR_ARGUMENT,
                        "group %d was added without %s, so it has no state for it", group,
                        gwi_rule_of(rule->rule)->last_state_needs);
    return GW_OK;
}

gw_status gwi_optimizer_set_rule(gw_optimizer *optimizer, int32_t group,
                                 const gw_rule_options *rule) {
    GWI_TRY(gwi_optimizer_check_rule(optimizer, group, rule));
    optimizer->groups[group].rule = *rule;
    optimizer->groups[group].rule.size = sizeof *rule;
    optimizer->groups[group].formula = gwi_rule_formula(rule);
    optimizer->groups[group].coefficient_step = 0;
    return GW_OK;
}

gw_status gwi_optimizer_require_member(const gw_optimizer *optimizer, int32_t index) {
    GWI_TRY(gwi_parameters_check_indices(optimizer->list, 1, &index));
    if (index < optimizer->trained_count && optimizer->trained[index].member)
        return GW_OK;
    return GWI_FAIL(GW_ERROR_ARGUMENT, "parameter \"%s\" is in no group of this optimizer",
                    optimizer->list->items[index].name);
}

gw_status gwi_optimizer_get_steps(gw_optimizer *optimizer, int32_t index, int64_t *steps) {
    GWI_TRY(gwi_optimizer_require_member(optimizer, index));
    GWI_TRY(gwi_device_state_fetch(optimizer));
    *steps = optimizer->trained[index].steps;
    return GW_OK;
}

gw_status gwi_optimizer_set_steps(gw_optimizer *optimizer, int32_t index, int64_t steps) {
    GWI_TRY(gwi_optimizer_require_member(optimizer, index));
    if (steps < 0 || steps > INT64_C(1) << 62)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "steps is %" PRId64 ", but must be from 0 to 2^62",
                        steps);
    GWI_TRY(gwi_device_state_edit(optimizer));
    optimizer->trained[index].steps = steps;
    return GW_OK;
}
