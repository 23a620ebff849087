/* The gradient that each parameter of a list has now. */
#include "core/parameters/parameters.h"

gw_status gwi_parameters_check_indices(const gw_parameters *list, int32_t count,
                                       const int32_t *indices) {
    if (count < 0)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "count is %d, but cannot be negative", count);
    for (int32_t position = 0; position < count; position++) {
        const int32_t index = gwi_index_at(indices, position);
        if (index < 0 || index >= list->count)
            return GWI_FAIL(GW_ERROR_ARGUMENT,
                            "parameter index %d is out of range: the list has %d", index,
                            list->count);
        if (index >= list->committed)
            return GWI_FAIL(GW_ERROR_STATE,
                            "parameter \"%s\" has not been committed: call gw_parameters_commit()",
                            list->items[index].name);
    }
    return GW_OK;
}

gw_status gwi_parameters_require_settled(const gw_parameters *list, const char *action) {
    if (!list->window_open)
        return GW_OK;
    return GWI_FAIL(
        GW_ERROR_STATE,
        "cannot %s while the reducer's window is open: gw_reducer_finish() must complete first",
        action);
}

void gwi_parameters_note_reduction(gw_parameters *list, gw_group *group) {
    list->last_reduction = group ? gwi_ops_last_launch(group) : (gwi_launch_mark){0};
    list->reducing = group;
}

gw_status gwi_parameters_check_reduction(const gw_parameters *list) {
    if (!gwi_launch_is_spoilt(list->last_reduction))
        return GW_OK;
    GWI_TRY(gwi_group_status(list->reducing));
    return GWI_FAIL(GW_ERROR_ABORTED, "the reduction of the gradients was aborted");
}

/* Adds the parameter's name to the thread's message, unless `status` is GW_OK. Returns `status`. */
static gw_status blame(const gwi_parameter *parameter, gw_status status) {
    return status == GW_OK
               ? GW_OK
               : GWI_FAIL(status, "parameter \"%s\": %s", parameter->name, gwi_error_message());
}

gw_status gwi_parameter_check_gradient(const gwi_parameter *parameter, const gw_tensor *gradient) {
    GWI_TRY(
        blame(parameter, gwi_object_check(gradient, &gwi_tensor_kind, "its entry in gradients")));
    const gw_tensor *weights = parameter->tensor;
    GWI_TRY(blame(parameter, gwi_tensor_require_on(gradient, gwi_parameter_computed_on(parameter),
                                                   "its gradient")));
    if (gradient->layout == parameter->gradient_layout && gradient->dtype == weights->dtype &&
        gwi_tensor_same_shape(gradient, weights) && gwi_tensor_same_strides(gradient, weights))
        return GW_OK;
    return GWI_FAIL(GW_ERROR_ARGUMENT,
                    "parameter \"%s\" takes a gradient that is %s %s, but got %s%s",
                    parameter->name, parameter->gradient_layout == GW_SPARSE ? "sparse" : "dense",
                    gwi_tensor_text(weights).data, gradient->layout == GW_DENSE ? "dense " : "",
                    gwi_tensor_text(gradient).data);
}

gw_status gwi_parameter_check_rows(const gwi_parameter *parameter, const gw_tensor *gradient) {
    return blame(parameter, gwi_tensor_require_rows_in_range(gradient, "its gradient"));
}

gw_status gwi_parameter_require_replicated(const gwi_parameter *parameter) {
    if (parameter->placement == GWI_REPLICATED)
        return GW_OK;
    if (parameter->placement == GWI_PARTIAL)
        return GWI_FAIL(GW_ERROR_STATE,
                        "parameter \"%s\" has a gradient that has not been averaged over the ranks",
                        parameter->name);
    return GWI_FAIL(GW_ERROR_STATE,
                    "parameter \"%s\" was reduced for a sharded optimizer, so no rank has its "
                    "whole gradient: only that optimizer can step, clip or unscale it",
                    parameter->name);
}

void gwi_parameter_set_gradient(gwi_parameter *parameter, gw_tensor *gradient) {
    gw_tensor *old = parameter->gradient;
    parameter->gradient = gwi_retain(gradient);
    parameter->has_gradient = gradient != NULL;
    parameter->known_equal = false;
    parameter->placement = GWI_REPLICATED;
    parameter->host_copy.data = NULL;
    parameter->dense_gradient = gradient ? gradient->data : NULL;
    gwi_release(old);
}

void gwi_parameter_set_reduced(gwi_parameter *parameter, gw_tensor *gradient,
                               gwi_placement placement, double scale, gwi_host_copy host_copy) {
    gwi_parameter_set_gradient(parameter, gradient);
    parameter->placement = placement;
    parameter->gradient_scale = scale;
    parameter->host_copy = host_copy;
}

void gwi_parameter_set_summed(gwi_parameter *parameter) {
    parameter->placement = GWI_SHARDED;
}

void gwi_parameter_drop_host_copy(gwi_parameter *parameter) {
    parameter->host_copy.data = NULL;
}

void gwi_parameter_set_has_bucket(gwi_parameter *parameter, bool has_bucket) {
    parameter->has_bucket = has_bucket;
    if (has_bucket)
        gwi_parameter_set_gradient(parameter, NULL);
}

void gwi_parameter_set_has_accumulator(gwi_parameter *parameter, bool has_accumulator) {
    parameter->has_accumulator = has_accumulator;
    gwi_parameter_set_gradient(parameter, NULL);
}

void gwi_parameter_count_optimizer(gwi_parameter *parameter, int change,
                                   const gwi_shard_spec *shards_or_null, bool offloads) {
    parameter->offloaders += offloads ? change : 0;
    if (!shards_or_null)
        return;
    if (change > 0) {
        if (parameter->placement == GWI_SHARDED &&
            parameter->shards.granule != shards_or_null->granule)
            parameter->placement = GWI_STALE_SHARD;
        parameter->shards = *shards_or_null;
    }
    parameter->sharders += change;
}

static gw_status check_address(const gwi_parameter *parameter, const void *address,
                               const char *name) {
    return blame(parameter,
                 gwi_address_check(parameter->tensor->device, address, parameter->tensor->dtype,
                                   parameter->tensor->elements, name));
}

static gw_status check_gradient_address(const gwi_parameter *parameter, const void *address) {
    if (!address)
        return GW_OK;
    if (parameter->gradient_layout == GW_SPARSE)
        return GWI_FAIL(
            GW_ERROR_ARGUMENT,
            "parameter \"%s\" takes sparse gradients: use gw_parameters_set_gradients()",
            parameter->name);
    return check_address(parameter, address, "the address of its gradient");
}

/* A reducer's average that is bound where it lies keeps its copy on the host. */
static void set_gradient_address(gwi_parameter *parameter, void *address) {
    if (address && address == parameter->dense_gradient && parameter->placement == GWI_REPLICATED &&
        parameter->has_bucket)
        return;
    gwi_parameter_set_gradient(parameter, NULL);
    parameter->dense_gradient = address;
    parameter->has_gradient = address != NULL;
}

static gw_status check_binding(const gwi_parameter *parameter, gwi_binding given, int32_t at) {
    if (parameter->is_scattered || parameter->table)
        return GWI_FAIL(GW_ERROR_STATE,
                        "parameter \"%s\" is fully sharded, so nothing can be bound to it: give "
                        "its gradient to an accumulator",
                        parameter->name);
    if (given.weights)
        GWI_TRY(check_address(parameter, given.weights[at], "the address of its weights"));
    if ((given.placement || given.tensors || given.addresses) && parameter->has_accumulator)
        return GWI_FAIL(
            GW_ERROR_STATE,
            "parameter \"%s\" has an accumulator: give its gradient to gw_accumulator_add()",
            parameter->name);
    /* A gradient that bypassed the reducer would let each rank train alone. */
    if (!given.placement && (given.tensors || given.addresses) && parameter->has_bucket)
        return GWI_FAIL(GW_ERROR_STATE,
                        "parameter \"%s\" has a reducer: give its gradient to gw_reducer_submit()",
                        parameter->name);
    if (!given.tensors || !given.tensors[at])
        return check_gradient_address(parameter, given.addresses ? given.addresses[at] : NULL);
    GWI_TRY(gwi_parameter_check_gradient(parameter, given.tensors[at]));
    return gwi_parameter_check_rows(parameter, given.tensors[at]);
}

gw_status gwi_parameters_bind(gw_parameters *list, int32_t count, const int32_t *indices,
                              gwi_binding given) {
    if (given.placement && *given.placement != GW_REPLICATED && *given.placement != GW_PARTIAL)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "placement %d does not exist", *given.placement);
    GWI_TRY(gwi_parameters_check_indices(list, count, indices));
    if (given.placement)
        GWI_TRY(gwi_parameters_require_settled(list, "place gradients"));
    for (int32_t at = 0; at < count; at++)
        GWI_TRY(check_binding(&list->items[gwi_index_at(indices, at)], given, at));
    for (int32_t at = 0; at < count; at++) {
        gwi_parameter *parameter = &list->items[gwi_index_at(indices, at)];
        if (given.weights)
            gwi_parameter_set_weights(list, parameter, given.weights[at]);
        if (given.tensors && given.tensors[at])
            gwi_parameter_set_gradient(parameter, given.tensors[at]);
        else if (given.tensors || given.addresses || given.placement)
            set_gradient_address(parameter, given.addresses ? given.addresses[at] : NULL);
        if (!given.placement)
            continue;
        parameter->known_equal = *given.placement == GW_REPLICATED;
        /* With no other copy, a rank's own term is the whole gradient. */
        if (*given.placement == GW_PARTIAL && parameter->has_gradient && !parameter->local &&
            list->group->size > 1)
            parameter->placement = GWI_PARTIAL;
    }
    return GW_OK;
}

gw_status gwi_parameters_gradient(gw_parameters *list, int32_t index, gw_tensor **gradient) {
    GWI_TRY(gwi_parameters_check_indices(list, 1, &index));
    GWI_TRY(gwi_parameters_require_settled(list, "read a gradient"));
    const gwi_parameter *parameter = &list->items[index];
    if (parameter->placement != GWI_ACCUMULATED)
        GWI_TRY(gwi_parameter_require_replicated(parameter));
    if (parameter->has_gradient && !parameter->gradient)
        return gwi_tensor_view_like(parameter->tensor, parameter->tensor->dtype,
                                    parameter->dense_gradient, NULL, gradient);
    *gradient = gwi_retain(parameter->gradient);
    return GW_OK;
}
