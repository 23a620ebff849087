#include "core/optimizer/device/state.h"

static const char purpose[] = "an optimizer's counters";

/* Pinned memory is kept for the next optimizer, since freeing it waits for the whole device. */
static gwi_look *spare_looks;
static pthread_mutex_t spare_lock = PTHREAD_MUTEX_INITIALIZER;

static gw_status take_look(const gwi_device *device, gwi_look **look) {
    pthread_mutex_lock(&spare_lock);
    *look = spare_looks;
    if (*look)
        spare_looks = (*look)->next_spare;
    pthread_mutex_unlock(&spare_lock);
    return *look
               ? GW_OK
               : device->ops->allocate_pinned(device->index, sizeof **look, purpose, (void **)look);
}

static void spare_look(gwi_look *look) {
    pthread_mutex_lock(&spare_lock);
    look->next_spare = spare_looks;
    spare_looks = look;
    pthread_mutex_unlock(&spare_lock);
}

static gw_status start(gwi_resident *resident) {
    const gwi_device *device = resident->device;
    GWI_TRY(device->ops->event_create(device->index, &resident->done));
    GWI_TRY(device->ops->record(gwi_default_stream(device), resident->done));
    GWI_TRY(device->ops->event_create(device->index, &resident->looked));
    return take_look(device, &resident->look);
}

gw_status gwi_resident_open(gw_optimizer *optimizer) {
    if (optimizer->resident || !optimizer->list->device)
        return GW_OK;
    optimizer->resident = gwi_allocate(1, sizeof *optimizer->resident, purpose);
    if (!optimizer->resident)
        return GW_ERROR_MEMORY;
    optimizer->resident->device = optimizer->list->device;
    const gw_status status = start(optimizer->resident);
    if (status != GW_OK)
        gwi_resident_close(optimizer);
    return status;
}

gw_status gwi_resident_await(const gw_optimizer *optimizer, gwi_event *event) {
    return gwi_device_await(optimizer->resident->device, event,
                            gwi_within(optimizer->list->group->context->timeout));
}

void gwi_resident_close(gw_optimizer *optimizer) {
    gwi_resident *resident = optimizer->resident;
    if (!resident)
        return;
    const gwi_device *device = resident->device;
    const gwi_stream stream = gwi_default_stream(device);
    /* The device may still be writing to it. */
    if (resident->look &&
        (!resident->looking || gwi_resident_await(optimizer, resident->looked) == GW_OK))
        spare_look(resident->look);
    if (resident->looked)
        device->ops->event_destroy(resident->looked);
    if (resident->done)
        device->ops->event_destroy(resident->done);
    for (int i = 0; i < optimizer->trained_count; i++)
        gwi_device_block_free(&optimizer->trained[i].device_rows, device, stream);
    gwi_device_block_free(&resident->ledger, device, stream);
    gwi_device_block_free(&resident->table, device, stream);
    gwi_device_block_free(&resident->terms, device, stream);
    gwi_device_block_free(&resident->merges, device, stream);
    gwi_run_scratch_free(&resident->publishing, device);
    gwi_block_free(&resident->ledger_copy);
    gwi_block_free(&resident->table_wanted);
    gwi_block_free(&resident->table_sent);
    gwi_block_free(&resident->merges_copy);
    free(resident);
    optimizer->resident = NULL;
}

static size_t ledger_bytes(const gw_optimizer *optimizer) {
    return sizeof(gwi_ledger) + (size_t)optimizer->trained_count * sizeof(int64_t);
}

static void count_skips(gw_optimizer *optimizer, const gwi_device_outcome *outcome) {
    gwi_count(&optimizer->list->group->context->skipped_steps,
              (size_t)(outcome->device_skips - optimizer->device_skips));
    optimizer->device_skips = outcome->device_skips;
}

gw_status gwi_resident_settle(gw_optimizer *optimizer) {
    gwi_resident *resident = optimizer->resident;
    if (!resident || !resident->ahead)
        return GW_OK;
    gwi_ledger *ledger = resident->ledger_copy.data;
    GWI_TRY(gwi_resident_await(optimizer, resident->done));
    GWI_TRY(gwi_device_download(resident->device, resident->device->own_stream, ledger,
                                resident->ledger.data, ledger_bytes(optimizer)));
    count_skips(optimizer, &ledger->outcome);
    optimizer->scaler = ledger->outcome.scaler;
    optimizer->decision = ledger->outcome.decision;
    optimizer->non_finite = ledger->outcome.non_finite;
    for (int i = 0; i < optimizer->trained_count; i++)
        optimizer->trained[i].steps = ledger->steps[i];
    resident->ahead = resident->looking = false;
    return GW_OK;
}

gw_status gwi_resident_edit(gw_optimizer *optimizer) {
    GWI_TRY(gwi_resident_settle(optimizer));
    if (optimizer->resident)
        optimizer->resident->written = false;
    return GW_OK;
}

static gw_status write_ledger(gw_optimizer *optimizer, gwi_stream stream) {
    gwi_resident *resident = optimizer->resident;
    const size_t bytes = ledger_bytes(optimizer);
    GWI_TRY(gwi_block_reserve(&resident->ledger_copy, 1, bytes, purpose));
    GWI_TRY(gwi_device_block_grow(&resident->ledger, resident->device, stream, bytes, 0, purpose));
    gwi_ledger *ledger = resident->ledger_copy.data;
    ledger->tally = (gwi_device_tally){.non_finite = -1};
    ledger->outcome = gwi_optimizer_outcome(optimizer);
    for (int i = 0; i < optimizer->trained_count; i++)
        ledger->steps[i] = optimizer->trained[i].steps;
    GWI_TRY(resident->device->ops->step->write(stream, resident->ledger.data, ledger, bytes));
    resident->written = true;
    resident->tallied = false;
    return GW_OK;
}

gw_status gwi_resident_enter(gw_optimizer *optimizer, gwi_stream stream) {
    gwi_resident *resident = optimizer->resident;
    GWI_TRY(resident->device->ops->wait(stream, resident->done));
    /* The last step failed between measuring and judging. */
    if (resident->tallied)
        GWI_TRY(gwi_resident_edit(optimizer));
    if (!resident->ahead)
        resident->most_skips = optimizer->scaler.skips_in_a_row;
    return resident->written ? GW_OK : write_ledger(optimizer, stream);
}

gw_status gwi_resident_leave(gw_optimizer *optimizer, gwi_stream stream) {
    const gwi_resident *resident = optimizer->resident;
    const gwi_stream default_stream = gwi_default_stream(resident->device);
    GWI_TRY(resident->device->ops->record(stream, resident->done));
    return stream.handle == default_stream.handle
               ? GW_OK
               : resident->device->ops->wait(default_stream, resident->done);
}

gw_status gwi_resident_watch_skips(gw_optimizer *optimizer, gwi_stream stream,
                                   bool *may_have_diverged) {
    gwi_resident *resident = optimizer->resident;
    const gwi_device_ops *ops = resident->device->ops;
    const int64_t limit = optimizer->options.max_skips;
    *may_have_diverged = false;
    if (!limit || optimizer->options.finite_check == GW_CHECK_NEVER)
        return GW_OK;
    resident->most_skips++;
    resident->steps_since_look++;
    if (resident->looking && ops->query(resident->looked) == GW_OK) {
        resident->most_skips =
            resident->look->outcome.scaler.skips_in_a_row + resident->steps_since_look;
        resident->looking = false;
        count_skips(optimizer, &resident->look->outcome);
    }
    *may_have_diverged = resident->most_skips >= limit;
    /* A look is a copy in the caller's stream, so it is not taken after every step. */
    if (resident->looking || resident->most_skips < limit / 8)
        return GW_OK;
    GWI_TRY(ops->copy(stream, &resident->look->outcome, resident->step.outcome,
                      sizeof(gwi_device_outcome)));
    GWI_TRY(ops->record(stream, resident->looked));
    resident->looking = true;
    resident->steps_since_look = 0;
    return GW_OK;
}
