/* The streams and buffers of an offloaded optimizer. */
#include "core/optimizer/offload/engine.h"

/* A small model gets small chunks, so that its copies overlap too. */
enum { SMALLEST_HALF = 64 << 10, LARGEST_HALF = 4 << 20, FEWEST_CHUNKS = 16 };

static gw_status equip(gwi_offload *self) {
    const gwi_device *device = self->device;
    GWI_TRY(device->ops->stream_create(device->index, &self->down));
    self->has_down = true;
    GWI_TRY(device->ops->stream_create(device->index, &self->up));
    self->has_up = true;
    for (gwi_stage *stage = self->stages; stage < self->stages + GWI_STAGES; stage++) {
        GWI_TRY(device->ops->event_create(device->index, &stage->arrived));
        GWI_TRY(device->ops->event_create(device->index, &stage->sent));
    }
    return GW_OK;
}

static gw_status create(const gwi_device *device, gw_context *context, gwi_offload **offload) {
    gwi_offload *made = gwi_allocate(1, sizeof *made, "offloading");
    if (!made)
        return GW_ERROR_MEMORY;
    made->device = device;
    made->context = context;
    const gw_status status = equip(made);
    if (status == GW_OK)
        *offload = made;
    else
        gwi_offload_free(made);
    return status;
}

static gw_status drain(const gwi_offload *self, gwi_stream stream) {
    return gwi_device_drain(self->device, stream, gwi_within(self->context->timeout));
}

/* Only a failure leaves copies under way, and their memory is kept unless they end. */
static void free_stages(gwi_offload *self) {
    if (self->failure.status == GW_OK ||
        (drain(self, self->up) == GW_OK && drain(self, self->down) == GW_OK)) {
        gwi_device_block_free(&self->staging, self->device, self->down);
        if (self->pinned)
            self->device->ops->free_pinned(self->device->index, self->pinned);
    }
    self->pinned = NULL;
    self->half_bytes = 0;
}

void gwi_offload_free(gwi_offload *offload) {
    if (!offload)
        return;
    const gwi_device_ops *ops = offload->device->ops;
    free_stages(offload);
    gwi_device_block_free(&offload->device_fingerprints, offload->device, offload->down);
    gwi_block_free(&offload->fingerprints);
    gwi_block_free(&offload->rows);
    for (gwi_stage *stage = offload->stages; stage < offload->stages + GWI_STAGES; stage++) {
        if (stage->arrived)
            ops->event_destroy(stage->arrived);
        if (stage->sent)
            ops->event_destroy(stage->sent);
    }
    if (offload->has_up)
        ops->stream_destroy(offload->up);
    if (offload->has_down)
        ops->stream_destroy(offload->down);
    free(offload);
}

/* A row is updated as one, so a half holds the widest. */
static size_t wanted_half(const gw_optimizer *optimizer) {
    size_t bytes = 0, widest = SMALLEST_HALF;
    for (int index = 0; index < optimizer->trained_count; index++) {
        const gwi_trained *trained = &optimizer->trained[index];
        const gw_tensor *weights = optimizer->list->items[index].tensor;
        if (!trained->member || !weights->device)
            continue;
        const size_t element = gwi_dtype_size(weights->dtype);
        bytes += (trained->slice.end - trained->slice.begin) * element;
        if (trained->by_rows)
            widest = GWI_MAX(widest, trained->shards.granule * element);
    }
    return gwi_round_up(GWI_MAX(widest, GWI_MIN(bytes / FEWEST_CHUNKS, LARGEST_HALF)), GWI_PAGE);
}

static gw_status reserve_stages(gwi_offload *self, size_t half) {
    static const char purpose[] = "staging an offloaded step";
    const gwi_device *device = self->device;
    if (half <= self->half_bytes)
        return GW_OK;
    free_stages(self);
    const size_t bytes = 2 * half * GWI_STAGES;
    GWI_TRY(gwi_device_block_grow(&self->staging, device, self->down, bytes, 0, purpose));
    GWI_TRY(device->ops->allocate_pinned(device->index, bytes, purpose, (void **)&self->pinned));
    for (size_t i = 0; i < GWI_STAGES; i++) {
        self->stages[i].on_device = self->staging.data + 2 * half * i;
        self->stages[i].on_host = self->pinned + 2 * half * i;
    }
    self->half_bytes = half;
    return GW_OK;
}

static gw_status make_ready(gw_optimizer *optimizer) {
    const gw_parameters *list = optimizer->list;
    if (!optimizer->offload)
        GWI_TRY(create(list->device, list->group->context, &optimizer->offload));
    if (optimizer->offload->failure.status != GW_OK)
        return gwi_error_raise(&optimizer->offload->failure);
    if (optimizer->offload->sized_for != optimizer->group_count)
        GWI_TRY(reserve_stages(optimizer->offload, wanted_half(optimizer)));
    optimizer->offload->sized_for = optimizer->group_count;
    return GW_OK;
}

gw_status gwi_offload_prepare(const gwi_plan *plan) {
    GWI_TRY(make_ready(plan->optimizer));
    return gwi_offload_reserve_gradients(plan);
}

/* Some of the state may have changed and some not, so there is no going on. */
static gw_status give_up_on_failure(gw_optimizer *optimizer, gw_status status) {
    if (status == GW_OK)
        return GW_OK;
    gwi_error_save(&optimizer->offload->failure, status);
    (void)gwi_group_fail(optimizer->list->group, status);
    return gwi_error_raise(&optimizer->offload->failure);
}

static gw_status update(gwi_offload *self, const gwi_plan *plan) {
    GWI_TRY(gwi_device_order(self->device, plan->stream, self->down));
    GWI_TRY(gwi_offload_find_gradients(plan));
    return gwi_offload_sweep(self, plan->device_parts, plan->device_count);
}

gw_status gwi_offload_update(gwi_plan *plan, double gradient_factor) {
    for (size_t i = 0; i < plan->device_count; i++)
        plan->device_parts[i].job.gradient_factor *= gradient_factor;
    return give_up_on_failure(plan->optimizer, update(plan->optimizer->offload, plan));
}

gw_status gwi_offload_refresh(gw_optimizer *optimizer, gwi_stream stream, const gwi_update_job *job,
                              size_t elements) {
    GWI_TRY(make_ready(optimizer));
    GWI_TRY(gwi_device_order(optimizer->offload->device, stream, optimizer->offload->down));
    const gwi_part part = {.job = *job, .count = elements};
    return give_up_on_failure(optimizer, gwi_offload_sweep(optimizer->offload, &part, 1));
}
