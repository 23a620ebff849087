/* What the caller sees of the last step, and of the next loss scale. */
#include "core/optimizer/device/state.h"

static gw_status show(gw_tensor *scalar, double loss_scale) {
    const float value = (float)loss_scale;
    if (scalar->device)
        return gwi_device_upload(scalar->device, gwi_default_stream(scalar->device), scalar->data,
                                 &value, sizeof value);
    *(float *)scalar->data = value;
    return GW_OK;
}

gw_status gwi_optimizer_set_scaler(gw_optimizer *optimizer, gwi_scaler scaler) {
    GWI_TRY(gwi_device_state_edit(optimizer));
    if (optimizer->loss_scale)
        GWI_TRY(show(optimizer->loss_scale, scaler.loss_scale));
    optimizer->outcome.scaler = scaler;
    return GW_OK;
}

static gw_status make_loss_scale(gw_optimizer *optimizer) {
    GWI_TRY(gwi_device_state_open(optimizer));
    GWI_TRY(gwi_device_state_fetch(optimizer));
    gw_tensor *made;
    GWI_TRY(gwi_tensor_create(optimizer->list->device, GW_DENSE, GW_FLOAT32, 0, NULL, &made));
    made->read_only = true;
    return GWI_KEEP_IF_OK(show(made, optimizer->outcome.scaler.loss_scale), made,
                          &optimizer->loss_scale);
}

gw_status gwi_optimizer_loss_scale(gw_optimizer *optimizer, gw_tensor **loss_scale) {
    if (!optimizer->loss_scale)
        GWI_TRY(make_loss_scale(optimizer));
    *loss_scale = gwi_retain(optimizer->loss_scale);
    return GW_OK;
}

gw_status gwi_optimizer_report(gw_optimizer *optimizer, gw_step_report *report) {
    GWI_TRY(gwi_device_state_await(optimizer));
    GWI_TRY(gwi_parameters_check_reduction(optimizer->list));
    if (optimizer->on_device && gwi_launch_is_spoilt(optimizer->on_device->last_launch))
        GWI_TRY(gwi_group_status(optimizer->list->group));
    GWI_TRY(gwi_device_state_fetch(optimizer));
    const gwi_step_outcome *last = &optimizer->outcome;
    *report = (gw_step_report){.skipped = last->decision.skipped,
                               .non_finite = last->non_finite,
                               .gradient_norm = last->decision.norm,
                               .loss_scale = last->scaler.loss_scale,
                               .steps_since_growth = last->scaler.steps_since_growth,
                               .skips_in_a_row = last->scaler.skips_in_a_row};
    return GW_OK;
}
