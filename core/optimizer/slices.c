#include "core/optimizer/slices.h"

#include "core/optimizer/device/state.h"
#include "core/optimizer/offload/offload.h"

int gwi_optimizer_group_of(const gw_optimizer *optimizer, int32_t index) {
    return index < optimizer->trained_count && optimizer->trained[index].member
               ? optimizer->trained[index].group
               : -1;
}

int gwi_optimizer_slices(const gw_optimizer *optimizer, int32_t index,
                         gwi_state_slice slices[GWI_MOST_SLICES]) {
    const gwi_trained *trained = &optimizer->trained[index];
    const gw_tensor *weights = optimizer->list->items[index].tensor;
    const gwi_formula formula = optimizer->groups[trained->group].formula;
    const int slots = gwi_formula_slots(formula), count = slots + (trained->master != NULL);
    for (int i = 0; i < count; i++) {
        const size_t span = i < slots ? gwi_state_span(formula, trained) : 1;
        slices[i] =
            (gwi_state_slice){.name = i < slots ? gwi_formula_state_name(formula, i) : "master",
                              .dtype = gwi_dtype_widened(weights->dtype),
                              .per_row = i < slots && formula == GWI_ROWWISE,
                              .length = weights->elements / span,
                              .begin = trained->slice.begin / span,
                              .end = trained->slice.end / span,
                              .data = i < slots ? trained->state[i] : trained->master,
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
    char *weights = (char *)parameter->weights + trained->slice.begin * gwi_dtype_size(dtype);
    const size_t elements = trained->slice.end - trained->slice.begin;
    const gwi_device *device = trained->device;
    if (device) {
        const gwi_stream stream = gwi_default_stream(device);
        GWI_TRY(device->ops->step->refresh(stream, dtype, weights, trained->master, elements));
        return gwi_device_drain(device, stream, device->deadline);
    }
    const gwi_update_job job = {.formula = GWI_REFRESH,
                                .dtype = dtype,
                                .gradient_dtype = dtype,
                                .gradient = weights,
                                .weights = weights,
                                .master = trained->master,
                                .width = 1};
    if (gwi_is_offloaded(optimizer, index))
        return gwi_offload_refresh(optimizer, gwi_default_stream(parameter->tensor->device), &job,
                                   elements);
    optimizer->list->group->context->kernels->update(&job, 0, elements);
    return GW_OK;
}

static gw_status view(gw_optimizer *optimizer, int32_t index, const gwi_state_slice *slice,
                      gw_tensor **state) {
    const gwi_trained *trained = &optimizer->trained[index];
    const gw_tensor flat = {
        .dimensions = 1, .shape = {(int64_t)(slice->end - slice->begin)}, .strides = {1}};
    const gwi_rule_group *group = &optimizer->groups[trained->group];
    if (slice->device)
        GWI_TRY(gwi_resident_await(optimizer, optimizer->resident->done));
    if (strcmp(slice->name, "master") == 0)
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
                    gwi_rule_name(optimizer->groups[optimizer->trained[index].group].rule.rule),
                    count ? known.data : "none");
}
