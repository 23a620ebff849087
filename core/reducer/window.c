/* One window: taking gradients, starting buckets, and handing the averages to the list. */
#include "core/reducer/on_device.h"

static gw_status require_ready(gw_reducer *reducer) {
    GWI_TRY(gwi_group_status(reducer->group));
    if (reducer->finishing)
        return GWI_FAIL(GW_ERROR_STATE,
                        "the reducer's last window has not finished: wait for its request");
    return GW_OK;
}

static void drop_gradients(gw_reducer *reducer) {
    for (int i = 0; i < reducer->count; i++)
        if (reducer->slots[i].bucket)
            gwi_parameter_set_gradient(&reducer->list->items[i], NULL);
}

static void open_window(gw_reducer *reducer) {
    if (!atomic_exchange(&reducer->list->window_open, true))
        drop_gradients(reducer);
}

static void close_window(gw_reducer *reducer) {
    for (gwi_slot *slot = reducer->slots; slot < reducer->slots + reducer->count; slot++) {
        gwi_release(slot->submitted);
        slot->submitted = NULL;
        slot->given = slot->final = slot->has_master = false;
        slot->rows = 0;
    }
    for (int i = 0; i < reducer->bucket_count; i++)
        reducer->buckets[i].missing = reducer->buckets[i].count;
    gwi_claims_reset(reducer);
    reducer->started = 0;
    reducer->joined = false;
    reducer->list->window_open = false;
}

/* Checks one gradient and makes room for it, so that taking it cannot fail. */
static gw_status admit(gw_reducer *reducer, int32_t index, const gw_tensor *gradient, bool final) {
    const gwi_parameter *parameter = &reducer->list->items[index];
    gwi_slot *slot = &reducer->slots[index];
    GWI_TRY(gwi_reducer_require_bucket(reducer, index));
    if (slot->final)
        return GWI_FAIL(GW_ERROR_STATE,
                        "parameter \"%s\" has been submitted already in this window",
                        parameter->name);
    if (slot->call == reducer->calls)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "parameter \"%s\" is named twice in one call",
                        parameter->name);
    slot->call = reducer->calls;
    if (!gradient && parameter->gradient_layout == GW_SPARSE)
        return GWI_FAIL(GW_ERROR_ARGUMENT,
                        "parameter \"%s\" takes sparse gradients, so its gradient cannot be null",
                        parameter->name);
    if (!gradient)
        return GW_OK;
    GWI_TRY(gwi_parameter_check_gradient(parameter, gradient));
    GWI_TRY(gwi_claims_check(reducer, index, gradient, final));
    if (!gradient->device && !slot->master && gwi_slot_sums_in_float32(slot, gradient))
        GWI_TRY(
            gwi_storage_create(gradient->elements * sizeof(float), parameter->name, &slot->master));
    if (gradient->layout == GW_DENSE)
        return final && gradient->read_only
                   ? GWI_FAIL(
                         GW_ERROR_ARGUMENT,
                         "parameter \"%s\": its gradient is read-only, and cannot take the average",
                         parameter->name)
                   : GW_OK;
    GWI_TRY(gwi_parameter_check_rows(parameter, gradient));
    if (final || gradient->device)
        return GW_OK;
    const size_t rows = slot->rows + gradient->rows.count;
    GWI_TRY(gwi_block_grow(&slot->indices, rows, sizeof(int64_t), slot->rows * sizeof(int64_t),
                           parameter->name));
    return gwi_block_grow(&slot->values, rows, gwi_slot_row_bytes(slot),
                          slot->rows * gwi_slot_row_bytes(slot), parameter->name);
}

static void add_dense(const gw_reducer *reducer, gwi_slot *slot, const gw_tensor *gradient) {
    void *sum = slot->own->data;
    if (gwi_slot_sums_in_float32(slot, gradient)) {
        const gwi_accumulation job = gwi_slot_accumulation(slot, gradient);
        /* An earlier window's master could happen to round to this one's sum. */
        if (!slot->has_master)
            memset(job.master, 0, job.elements * sizeof(float));
        slot->has_master = true;
        gwi_accumulate_on_host(reducer->group->context, &job);
        return;
    }
    if (!slot->given || gradient->data == sum) {
        gwi_copy(sum, gradient->data, gwi_tensor_bytes(gradient));
        return;
    }
    const void *sources[] = {sum, gradient->data};
    const gwi_reduce_job job = {gradient->dtype, GW_SUM, 1, 2, 1, sources, &sum};
    reducer->group->context->kernels->reduce(&job, 0, gradient->elements);
}

static void add_rows(gwi_slot *slot, gwi_rows rows) {
    gwi_copy((int64_t *)slot->indices.data + slot->rows, rows.indices,
             rows.count * sizeof(int64_t));
    gwi_copy((char *)slot->values.data + slot->rows * gwi_slot_row_bytes(slot), rows.values,
             rows.count * gwi_slot_row_bytes(slot));
    slot->rows += rows.count;
}

static void take(gw_reducer *reducer, gwi_slot *slot, gw_tensor *gradient, bool final) {
    const bool on_host = gradient && !gradient->device;
    if (on_host && gradient->layout == GW_DENSE)
        add_dense(reducer, slot, gradient);
    else if (on_host && !final)
        add_rows(slot, gradient->rows);
    slot->given = true;
    if (final) {
        slot->final = true;
        slot->submitted = gwi_retain(gradient);
        slot->bucket->missing--;
    }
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
    if (status == GW_OK && reducer->on_device)
        status = gwi_on_device_take(reducer, count, indices, gradients, final, stream);
    if (status != GW_OK) {
        gwi_claims_reset(reducer);
        return status;
    }
    for (int32_t position = 0; position < count; position++)
        take(reducer, &reducer->slots[gwi_index_at(indices, position)],
             gradients ? gradients[position] : NULL, final);
    open_window(reducer);
    while (reducer->started < reducer->bucket_count && !reducer->order[reducer->started]->missing)
        gwi_queue_start(&reducer->group->queue,
                        gwi_bucket_prepare(reducer->order[reducer->started++]));
    return GW_OK;
}

typedef struct {
    gwi_work work;
    gw_reducer *reducer;
} ending;

static void publish(gw_reducer *reducer) {
    for (int i = 0; i < reducer->count; i++) {
        const gwi_slot *slot = &reducer->slots[i];
        gwi_parameter *parameter = &reducer->list->items[i];
        if (!slot->used)
            continue;
        gwi_parameter_set_gradient(parameter,
                                   slot->submitted && !slot->sharded ? slot->submitted : slot->own);
        if (slot->sharded)
            parameter->placement = slot->bucket->direct ? GWI_UNSUMMED : GWI_SHARDED;
        parameter->gradient_scale = gwi_reducer_scale(reducer);
        parameter->mirror = slot->mirror;
    }
    close_window(reducer);
    reducer->finishing = false;
}

/* Queued behind the window's last bucket. */
static gw_status poll_ending(gwi_work *work, gwi_progress *progress) {
    gw_reducer *reducer = ((ending *)work)->reducer;
    *progress =
        reducer->on_device && reducer->on_device->mirrors.pinned ? GWI_RUNNABLE : GWI_FINISHED;
    if (*progress == GWI_FINISHED)
        publish(reducer);
    return GW_OK;
}

static gw_status end_after_downloads(gwi_work *work) {
    gw_reducer *reducer = ((ending *)work)->reducer;
    GWI_TRY(gwi_mirrors_settle(reducer));
    publish(reducer);
    return GW_OK;
}

static gw_status check_ending(const gw_reducer *reducer, bool joined) {
    for (int i = 0; i < reducer->count; i++) {
        const char *name = reducer->list->items[i].name;
        if (joined && reducer->slots[i].given)
            return GWI_FAIL(
                GW_ERROR_STATE,
                "cannot join: parameter \"%s\" has a gradient in this window, so finish it first",
                name);
        if (!joined && reducer->slots[i].bucket && !reducer->slots[i].given &&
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
    if (reducer->on_device)
        GWI_TRY(gwi_on_device_enter(reducer, stream));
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
