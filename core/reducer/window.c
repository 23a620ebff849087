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

static gwi_work *next_bucket(gw_reducer *reducer) {
    return gwi_bucket_prepare(reducer->order[reducer->started++], reducer->group);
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
        gwi_launches_note_given(entry, gradients && gradients[position] &&
                                           gradients[position]->data != entry->buffer->data);
        entry->given = true;
        entry->final = final;
        entry->submitted = final && gradients ? gwi_retain(gradients[position]) : NULL;
        entry->bucket->missing -= final;
    }
    open_window(reducer);
    /* A full bucket starts now, in the fixed order, while the backward pass goes on. */
    while (reducer->started < reducer->queued && !reducer->order[reducer->started]->missing)
        gwi_queue_start(&reducer->group->queue, next_bucket(reducer));
    return final ? gwi_launches_advance(reducer) : GW_OK;
}

gw_status gwi_reducer_expect(gw_reducer *reducer, int32_t count, const int32_t *indices,
                             bool is_last, gw_stream stream) {
    GWI_TRY(require_ready(reducer));
    GWI_TRY(gwi_reducer_check_indices(reducer, count, indices));
    for (int32_t position = 0; position < count; position++)
        GWI_TRY(gwi_reducer_require_bucket(reducer, gwi_index_at(indices, position)));
    if (reducer->queued == reducer->dense_end)
        return GW_OK;
    GWI_TRY(gwi_reducer_device_enter(reducer, stream));
    GWI_TRY(gwi_reducer_device_leave(reducer, stream, false));
    for (int32_t position = 0; position < count; position++) {
        gwi_bucket_entry *entry = &reducer->entries[gwi_index_at(indices, position)];
        entry->launch.stale |= entry->launch.expected || (entry->bucket->is_launched &&
                                                          entry->launch.planned != GWI_NOT_REDUCED);
        entry->launch.expected = true;
    }
    reducer->device->expects_no_more |= is_last;
    return gwi_launches_advance(reducer);
}

typedef struct {
    gwi_work work;
    gw_reducer *reducer;
} ending;

static void hand_to_list(gw_reducer *reducer) {
    if (reducer->queued < reducer->bucket_count)
        reducer->active = reducer->device->active;
    else if (reducer->queued)
        reducer->active = reducer->order[0]->active;
    for (int i = 0; i < reducer->count; i++) {
        const gwi_bucket_entry *entry = &reducer->entries[i];
        if (!entry->used)
            continue;
        const gwi_placement placement = !entry->sharded         ? GWI_REPLICATED
                                        : entry->bucket->shared ? GWI_UNSUMMED
                                                                : GWI_SHARDED;
        gwi_parameter_set_reduced(
            &reducer->list->items[i],
            entry->submitted && !entry->sharded ? entry->submitted : entry->buffer, placement,
            gwi_reducer_scale(reducer, reducer->active), entry->host_copy);
    }
    close_window(reducer);
    reducer->finishing = false;
}

/* Queued behind the window's last bucket. */
static gw_status poll_ending(gwi_work *work, gwi_progress *progress) {
    gw_reducer *reducer = ((ending *)work)->reducer;
    GWI_TRY(gwi_reducer_device_end(reducer, &work->completion));
    hand_to_list(reducer);
    *progress = GWI_FINISHED;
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
    ending end = {{.poll = poll_ending}, reducer};
    const gwi_held held = {{reducer}};
    if (request)
        GWI_TRY(gwi_request_create(queue, &end.work, sizeof end, held, request));
    open_window(reducer);
    reducer->finishing = true;
    if (joined)
        reducer->joined = true;
    while (reducer->started < reducer->queued)
        gwi_queue_add(queue, next_bucket(reducer));
    /* Another rank may wait for the queue's buckets before it comes to end the window. */
    if (reducer->queued < reducer->bucket_count)
        queue->ops->wake_thread(queue);
    (void)gwi_launches_finish(reducer); /* the ending reports a failure */
    if (!request)
        return gwi_request_submit(queue, &end.work, sizeof end, held, NULL);
    gwi_request_start(*request);
    return GW_OK;
}

gw_status gwi_reducer_clear(gw_reducer *reducer) {
    GWI_TRY(require_ready(reducer));
    if (reducer->started || gwi_launches_have_begun(reducer))
        return GWI_FAIL(GW_ERROR_STATE,
                        "cannot clear the window, since a bucket has started: finish it");
    for (int i = 0; i < reducer->count; i++)
        reducer->entries[i].launch.stale |= reducer->entries[i].launch.expected;
    drop_gradients(reducer);
    close_window(reducer);
    return GW_OK;
}
