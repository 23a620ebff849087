/*
 * A window is all the backward passes of one step. It takes gradients, starts each bucket that is
 * full, and at its end hands the averages to the parameter list.
 */
#include "core/reducer/device.h"

static gw_status require_ready(gw_reducer *reducer) {
    GWI_TRY(gwi_group_status(reducer->group));
    if (reducer->finishing)
        return GWI_FAIL(GW_ERROR_STATE,
                        "the reducer's last window has not finished: wait for its request");
    return GW_OK;
}

static void drop_gradients(gw_reducer *reducer) {
    for (int i = 0; i < reducer->count; i++)
        if (reducer->entries[i].bucket)
            gwi_parameter_set_gradient(&reducer->list->items[i], NULL);
}

static void open_window(gw_reducer *reducer) {
    if (!atomic_exchange(&reducer->list->window_open, true))
        drop_gradients(reducer);
}

static void close_window(gw_reducer *reducer) {
    for (gwi_bucket_entry *entry = reducer->entries; entry < reducer->entries + reducer->count;
         entry++) {
        gwi_release(entry->submitted);
        entry->submitted = NULL;
        entry->given = entry->final = entry->has_master = false;
        entry->rows = 0;
    }
    for (int i = 0; i < reducer->bucket_count; i++)
        reducer->buckets[i].missing = reducer->buckets[i].count;
    gwi_claims_reset(reducer);
    reducer->started = 0;
    reducer->joined = false;
    reducer->list->window_open = false;
}

static gw_status admit(gw_reducer *reducer, int32_t index, const gw_tensor *gradient, bool final) {
    const gwi_parameter *parameter = &reducer->list->items[index];
    gwi_bucket_entry *entry = &reducer->entries[index];
    GWI_TRY(gwi_reducer_require_bucket(reducer, index));
    if (entry->final)
        return GWI_FAIL(GW_ERROR_STATE,
                        "parameter \"%s\" has been submitted already in this window",
                        parameter->name);
    if (entry->call == reducer->calls)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "parameter \"%s\" is named twice in one call",
                        parameter->name);
    entry->call = reducer->calls;
    if (!gradient && parameter->gradient_layout == GW_SPARSE)
        return GWI_FAIL(GW_ERROR_ARGUMENT,
                        "parameter \"%s\" takes sparse gradients, so its gradient cannot be null",
                        parameter->name);
    if (!gradient)
        return GW_OK;
    GWI_TRY(gwi_parameter_check_gradient(parameter, gradient));
    GWI_TRY(gwi_claims_check(reducer, index, gradient, final));
    if (gradient->layout == GW_SPARSE)
        return gwi_parameter_check_rows(parameter, gradient);
    if (final && gradient->read_only)
        return GWI_FAIL(GW_ERROR_ARGUMENT,
                        "parameter \"%s\": its gradient is read-only, and cannot take the average",
                        parameter->name);
    return GW_OK;
}

gw_status gwi_reducer_give(gw_reducer *reducer, int32_t count, const int32_t *indices,
                           gw_tensor *const *gradients, bool final, gw_stream stream) {
    GWI_TRY(require_ready(reducer));
    GWI_TRY(gwi_reducer_check_indices(reducer, count, indices));
    reducer->calls++;
    gw_status status = GW_OK;
    for (int32_t position = 0; position < count && status == GW_OK; position++)
        status = admit(reducer, gwi_index_at(indices, position),
                       gradients ? gradients[position] : NULL, final);
    if (status == GW_OK)
        status = gwi_sums_add(&(gwi_submission){reducer, count, indices, gradients, final}, stream);
    if (status != GW_OK) {
        gwi_claims_reset(reducer);
        return status;
    }
    for (int32_t position = 0; position < count; position++) {
        gwi_bucket_entry *entry = &reducer->entries[gwi_index_at(indices, position)];
        entry->given = true;
        entry->final = final;
        entry->submitted = final && gradients ? gwi_retain(gradients[position]) : NULL;
        entry->bucket->missing -= final;
    }
    open_window(reducer);
    /* A full bucket starts now, in the fixed order, while the backward pass goes on. */
    while (reducer->started < reducer->bucket_count && !reducer->order[reducer->started]->missing)
        gwi_queue_start(&reducer->group->queue,
                        gwi_bucket_prepare(reducer->order[reducer->started++]));
    return GW_OK;
}

typedef struct {
    gwi_work work;
    gw_reducer *reducer;
} ending;

static void hand_to_list(gw_reducer *reducer) {
    for (int i = 0; i < reducer->count; i++) {
        const gwi_bucket_entry *entry = &reducer->entries[i];
        if (!entry->used)
            continue;
        const gwi_placement placement = !entry->sharded         ? GWI_REPLICATED
                                        : entry->bucket->shared ? GWI_UNSUMMED
                                                                : GWI_SHARDED;
        gwi_parameter_set_reduced(&reducer->list->items[i],
                                  entry->submitted && !entry->sharded ? entry->submitted
                                                                      : entry->buffer,
                                  placement, gwi_reducer_scale(reducer), entry->host_copy);
    }
    close_window(reducer);
    reducer->finishing = false;
}

/* Queued behind the window's last bucket. */
static gw_status poll_ending(gwi_work *work, gwi_progress *progress) {
    gw_reducer *reducer = ((ending *)work)->reducer;
    *progress =
        reducer->device && reducer->device->host_copies.pinned ? GWI_RUNNABLE : GWI_FINISHED;
    if (*progress == GWI_FINISHED)
        hand_to_list(reducer);
    return GW_OK;
}

static gw_status end_after_downloads(gwi_work *work) {
    gw_reducer *reducer = ((ending *)work)->reducer;
    GWI_TRY(gwi_host_copies_await(reducer));
    hand_to_list(reducer);
    return GW_OK;
}

static gw_status check_ending(const gw_reducer *reducer, bool joined) {
    for (int i = 0; i < reducer->count; i++) {
        const char *name = reducer->list->items[i].name;
        if (joined && reducer->entries[i].given)
            return GWI_FAIL(
                GW_ERROR_STATE,
                "cannot join: parameter \"%s\" has a gradient in this window, so finish it first",
                name);
        if (!joined && reducer->entries[i].bucket && !reducer->entries[i].given &&
            reducer->options.require_all)
            return GWI_FAIL(
                GW_ERROR_STATE,
                "parameter \"%s\" got no gradient in this window, and require_all is set", name);
    }
    return GW_OK;
}

gw_status gwi_reducer_finish(gw_reducer *reducer, bool joined, gw_stream stream,
                             gw_request **request) {
    GWI_TRY(require_ready(reducer));
    GWI_TRY(check_ending(reducer, joined));
    GWI_TRY(gwi_reducer_device_enter(reducer, stream));
    gwi_queue *queue = &reducer->group->queue;
    ending end = {{.poll = poll_ending, .run = end_after_downloads}, reducer};
    const gwi_held held = {{reducer}};
    if (request)
        GWI_TRY(gwi_request_create(queue, &end.work, sizeof end, held, request));
    open_window(reducer);
    reducer->finishing = true;
    if (joined)
        reducer->joined = true;
    while (reducer->started < reducer->bucket_count)
        gwi_queue_add(queue, gwi_bucket_prepare(reducer->order[reducer->started++]));
    if (!request)
        return gwi_request_submit(queue, &end.work, sizeof end, held, NULL);
    gwi_request_start(*request);
    return GW_OK;
}

gw_status gwi_reducer_clear(gw_reducer *reducer) {
    GWI_TRY(require_ready(reducer));
    if (reducer->started)
        return GWI_FAIL(GW_ERROR_STATE,
                        "cannot clear the window, since a bucket has started: finish it");
    drop_gradients(reducer);
    close_window(reducer);
    return GW_OK;
}
