#include "core/optimizer/slices.h"

#include "core/optimizer/device/state.h"
#include "core/optimizer/step.h"

int gwi_optimizer_group_of(const gw_optimizer *optimizer, int32_t index) {
    return index < optimizer->trained_count && optimizer->trained[index].member
               ? optimizer->trained[index].group
               : -1;
}

int gwi_optimizer_slices(const gw_optimizer *optimizer, int32_t index,
                         gwi_state_slice slices[GWI_MOST_SLICES]) {
    const gwi_trained *trained = &optimizer->trained[index];
    const gw_tensor *weights = optimizer->list->items[index].tensor;
    const gwi_rule_group *group = &optimizer->groups[trained->group];
    const gwi_rule *rule = gwi_rule_of(group->rule.rule);
    const int count = group->arrays + (trained->master != NULL);
    for (int i = 0; i < count; i++) {
        const bool is_master = i == group->arrays;
        const size_t span = is_master ? 1 : gwi_state_span(group, trained);
        slices[i] =
            (gwi_state_slice){.name = is_master ? "master" : rule->state[i],
                              .dtype = gwi_dtype_widened(weights->dtype),
                              .is_master = is_master,
                              .is_accumulator = i == 0 && rule->takes.initial_accumulator != 0,
                              .per_row = !is_master && rule->state_is_per_row,
                              .length = weights->elements / span,
                              .begin = trained->slice.begin / span,
                              .end = trained->slice.end / span,
                              .data = is_master ? trained->master : trained->state[i],
                              .device = trained->device};
    }
    return count;
}

/*
 * A master that does not round to its weight is stale, and the next step ignores it. This replaces
 * those of a member now, for a reader that wants their true values. It changes no result. On a
 * device it waits for the default stream, and so for the last step.
 */
static gw_status refresh_masters(gw_optimizer *optimizer, int32_t index) {
    const gwi_trained *trained = &optimizer->trained[index];
    const gwi_parameter *parameter = &optimizer->list->items[index];
    const gw_dtype dtype = parameter->tensor->dtype;
    if (!trained->master || trained->slice.begin == trained->slice.end)
        return GW_OK;
    gwi_part part = {.job = {.formula = {GWI_REFRESH, 0},
                             .dtype = dtype,
                             .gradient_dtype = dtype,
                             .master = trained->master}};
    gwi_parameter_locate_shard(parameter, trained->slice.begin, &part.job);
    part.job.gradient = part.job.weights;
    part.job.width = GWI_MAX(part.job.order.width, 1);
    part.count = gwi_length(trained->slice) / part.job.width;
    return gwi_backend_for(optimizer, parameter->tensor->device)->refresh(optimizer, &part);
}

static gw_status view(gw_optimizer *optimizer, int32_t index, const gwi_state_slice *slice,
                      gw_tensor **state) {
    const gwi_trained *trained = &optimizer->trained[index];
    const gw_tensor flat = {
        .dimensions = 1, .shape = {(int64_t)(slice->end - slice->begin)}, .strides = {1}};
    const gwi_rule_group *group = &optimizer->groups[trained->group];
    if (slice->device)
        GWI_TRY(gwi_device_state_await(optimizer));
    if (slice->is_master)
        GWI_TRY(refresh_masters(optimizer, index));
    GWI_TRY(gwi_tensor_view_like(
        optimizer->options.shard || slice->per_row ? &flat : optimizer->list->items[index].tensor,
        slice->dtype, slice->data, slice->device ? group->device_storage : group->storage, state));
    (*state)->device = slice->device;
    return GW_OK;
}

gw_status gwi_optimizer_state(gw_optimizer *optimizer, int32_t index, const char *name,
                              gw_tensor **state) {
    GWI_TRY(gwi_optimizer_require_member(optimizer, index));
    optimizer->trained[index].touched = true;
    gwi_state_slice slices[GWI_MOST_SLICES];
    const int count = gwi_optimizer_slices(optimizer, index, slices);
    gwi_text known = {0};
    for (int i = 0; i < count; i++) {
        if (strcmp(name, slices[i].name) == 0)
            return view(optimizer, index, &slices[i], state);
        gwi_text_list(&known, "\"%s\"", slices[i].name);
    }
    return GWI_FAIL(GW_ERROR_ARGUMENT,
                    "parameter \"%s\" has no state \"%.60s\" under %s: it has %s",
                    optimizer->list->items[index].name, name,
                    gwi_rule_of(optimizer->groups[optimizer->trained[index].group].rule.rule)->name,
                    count ? known.data : "none");
}
