#include "core/optimizer/device/state.h"

static const char purpose[] = "an optimizer's counters";

static gw_status start(gwi_device_state *state) {
    const gwi_device *device = state->device;
    GWI_TRY(gwi_device_mark(device, gwi_default_stream(device), &state->done));
    return gwi_pinned_take(device, sizeof(gwi_step_outcome), purpose, &state->probe);
}

gw_status gwi_device_state_open(gw_optimizer *optimizer) {
    if (optimizer->on_device || !optimizer->list->device)
        return GW_OK;
    optimizer->on_device = gwi_allocate(1, sizeof *optimizer->on_device, purpose);
    if (!optimizer->on_device)
        return GW_ERROR_MEMORY;
    optimizer->on_device->device = optimizer->list->device;
    const gw_status status = start(optimizer->on_device);
    if (status != GW_OK)
        gwi_device_state_close(optimizer);
    return status;
}

gw_status gwi_device_state_await(const gw_optimizer *optimizer) {
    const gwi_device_state *state = optimizer->on_device;
    const double timeout = optimizer->list->group->context->timeout;
    return state ? gwi_device_await(state->device, state->done, gwi_within_or_interrupt(timeout))
                 : GW_OK;
}

void gwi_device_state_close(gw_optimizer *optimizer) {
    gwi_device_state *state = optimizer->on_device;
    if (!state)
        return;
    const gwi_device *device = state->device;
    const gwi_stream stream = gwi_default_stream(device);
    gwi_pinned_give_back(state->probe);
    gwi_event_destroy(device, &state->done);
    for (int i = 0; i < optimizer->trained_count; i++)
        gwi_device_block_free(&optimizer->trained[i].device_rows, device, stream);
    gwi_device_block_free(&state->step_state, device, stream);
    gwi_device_block_free(&state->tally, device, stream);
    gwi_device_block_free(&state->table, device, stream);
    gwi_device_block_free(&state->terms, device, stream);
    gwi_device_block_free(&state->merges, device, stream);
    gwi_block_free(&state->step_state_copy);
    gwi_block_free(&state->table_wanted);
    gwi_block_free(&state->table_sent);
    gwi_block_free(&state->merges_copy);
    free(state);
    optimizer->on_device = NULL;
}

static size_t step_state_bytes(const gw_optimizer *optimizer) {
    return sizeof(gwi_step_state) + (size_t)optimizer->trained_count * sizeof(int64_t);
}

static void count_skips(gw_optimizer *optimizer, const gwi_step_outcome *outcome) {
    gwi_count(&optimizer->list->group->context->skipped_steps,
              (size_t)(outcome->device_skips - optimizer->outcome.device_skips));
    optimizer->outcome.device_skips = outcome->device_skips;
}

gw_status gwi_device_state_fetch(gw_optimizer *optimizer) {
    gwi_device_state *state = optimizer->on_device;
    if (!state || !state->ahead)
        return GW_OK;
    gwi_step_state *step_state = state->step_state_copy.data;
    GWI_TRY(gwi_device_state_await(optimizer));
    GWI_TRY(gwi_device_download(state->device, state->device->own_stream, step_state,
                                state->step_state.data, step_state_bytes(optimizer)));
    count_skips(optimizer, &step_state->outcome);
    optimizer->outcome = step_state->outcome;
    for (int i = 0; i < optimizer->trained_count; i++)
        optimizer->trained[i].steps = step_state->steps[i];
    state->ahead = state->probing = false;
    return GW_OK;
}

gw_status gwi_device_state_edit(gw_optimizer *optimizer) {
    GWI_TRY(gwi_device_state_fetch(optimizer));
    if (optimizer->on_device)
        optimizer->on_device->written = false;
    return GW_OK;
}

static gw_status write_step_state(gw_optimizer *optimizer, gwi_stream stream) {
    gwi_device_state *state = optimizer->on_device;
    const size_t bytes = step_state_bytes(optimizer);
    GWI_TRY(gwi_block_reserve(&state->step_state_copy, 1, bytes, purpose));
    GWI_TRY(gwi_device_block_grow(&state->step_state, state->device, stream, bytes, 0, purpose));
    gwi_step_state *step_state = state->step_state_copy.data;
    const size_t tally_bytes = gwi_tally_bytes(optimizer->list->group->size);
    GWI_TRY(gwi_device_block_grow(&state->tally, state->device, stream, tally_bytes, 0, purpose));
    if (state->tallied)
        GWI_TRY(state->device->ops->zero(stream, state->tally.data, tally_bytes));
    step_state->outcome = optimizer->outcome;
    for (int i = 0; i < optimizer->trained_count; i++)
        step_state->steps[i] = optimizer->trained[i].steps;
    GWI_TRY(state->device->ops->step->write(stream, state->step_state.data, step_state, bytes));
    state->written = true;
    state->tallied = false;
    return GW_OK;
}

gw_status gwi_device_state_enter(gw_optimizer *optimizer, gwi_stream stream) {
    gwi_device_state *state = optimizer->on_device;
    GWI_TRY(state->device->ops->wait(stream, state->done));
    /* The last step failed between measuring and deciding. */
    if (state->tallied)
        GWI_TRY(gwi_device_state_edit(optimizer));
    if (!state->ahead)
        state->most_skips = optimizer->outcome.scaler.skips_in_a_row;
    return state->written ? GW_OK : write_step_state(optimizer, stream);
}

gw_status gwi_device_state_leave(gw_optimizer *optimizer, gwi_stream stream) {
    const gwi_device_state *state = optimizer->on_device;
    const gwi_stream default_stream = gwi_default_stream(state->device);
    GWI_TRY(state->device->ops->record(stream, state->done));
    return stream.handle == default_stream.handle
               ? GW_OK
               : state->device->ops->wait(default_stream, state->done);
}

gw_status gwi_device_state_watch_skips(gw_optimizer *optimizer, gwi_stream stream,
                                       bool *may_have_diverged) {
    gwi_device_state *state = optimizer->on_device;
    const gwi_device_ops *ops = state->device->ops;
    const int64_t limit = optimizer->options.max_skips;
    gwi_step_outcome *probed = (gwi_step_outcome *)state->probe->data;
    *may_have_diverged = false;
    if (!limit || optimizer->options.finite_check == GW_CHECK_NEVER)
        return GW_OK;
    state->most_skips++;
    state->steps_since_probe++;
    if (state->probing && ops->query(state->probe->event) == GW_OK) {
        state->most_skips = probed->scaler.skips_in_a_row + state->steps_since_probe;
        state->probing = false;
        count_skips(optimizer, probed);
    }
    *may_have_diverged = state->most_skips >= limit;
    /* A probe is a copy in the caller's stream, so it is not taken after every step. */
    if (state->probing || state->most_skips < limit / 8)
        return GW_OK;
    GWI_TRY(ops->copy(stream, probed, state->step.outcome, sizeof(gwi_step_outcome)));
    GWI_TRY(ops->record(stream, state->probe->event));
    state->probing = true;
    state->steps_since_probe = 0;
    return GW_OK;
}
