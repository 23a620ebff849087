/* The streams and buffers of an offloaded optimizer. */
#include "core/optimizer/offload/offload.h"

#include "core/optimizer/device/device.h"

/* A small model gets small chunks, so that its copies overlap too. */
enum { SMALLEST_HALF = 64 << 10, LARGEST_HALF = 4 << 20, FEWEST_CHUNKS = 16 };

static gw_status drain(const gwi_offload *self, gwi_stream stream) {
    return gwi_device_drain(self->device, stream, gwi_within(self->context->timeout));
}

/* Only a failure leaves copies under way, and their memory is kept unless they end. */
static void free_chunks(gwi_offload *self) {
    const bool is_idle = self->failure.status == GW_OK ||
                         (drain(self, self->up) == GW_OK && drain(self, self->down) == GW_OK);
    if (is_idle)
        gwi_device_block_free(&self->on_device, self->device, self->down);
    for (int i = 0; i < GWI_OFFLOAD_CHUNKS; i++) {
        if (is_idle)
            gwi_pinned_free(self->pinned[i], gwi_within(self->context->timeout));
        self->pinned[i] = NULL;
    }
    self->half_bytes = 0;
}

void gwi_offload_free(gwi_offload *offload) {
    if (!offload)
        return;
    free_chunks(offload);
    gwi_device_block_free(&offload->device_fingerprints, offload->device, offload->down);
    gwi_block_free(&offload->fingerprints);
    gwi_block_free(&offload->rows);
    gwi_stream_destroy(offload->device, offload->up);
    gwi_stream_destroy(offload->device, offload->down);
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
        bytes += gwi_length(trained->slice) * element;
        widest = GWI_MAX(widest, trained->row_width * element);
    }
    return gwi_round_up(GWI_MAX(widest, GWI_MIN(bytes / FEWEST_CHUNKS, LARGEST_HALF)), GWI_PAGE);
}

static gw_status reserve_chunks(gwi_offload *self, size_t half) {
    static const char purpose[] = "staging an offloaded step";
    const gwi_device *device = self->device;
    if (half <= self->half_bytes)
        return GW_OK;
    free_chunks(self);
    if (!self->down.handle)
        GWI_TRY(device->ops->stream_create(device->index, &self->down));
    if (!self->up.handle)
        GWI_TRY(device->ops->stream_create(device->index, &self->up));
    GWI_TRY(gwi_device_block_grow(&self->on_device, device, self->down,
                                  2 * half * GWI_OFFLOAD_CHUNKS, 0, purpose));
    for (size_t i = 0; i < GWI_OFFLOAD_CHUNKS; i++) {
        GWI_TRY(gwi_pinned_take(device, 2 * half, purpose, &self->pinned[i]));
        self->chunks[i].on_device = self->on_device.data + 2 * half * i;
    }
    self->half_bytes = half;
    return GW_OK;
}

static gw_status make_ready(gw_optimizer *optimizer) {
    if (!optimizer->offload)
        optimizer->offload = gwi_allocate(1, sizeof *optimizer->offload, "offloading");
    gwi_offload *self = optimizer->offload;
    if (!self)
        return GW_ERROR_MEMORY;
    self->device = optimizer->list->device;
    self->optimizer = optimizer;
    self->context = optimizer->list->group->context;
    if (self->failure.status != GW_OK)
        return gwi_error_raise(&self->failure);
    if (self->sized_for != optimizer->group_count)
        GWI_TRY(reserve_chunks(self, wanted_half(optimizer)));
    self->sized_for = optimizer->group_count;
    return GW_OK;
}

static gw_status plan(gwi_step *step) {
    GWI_TRY(gwi_device_plan(step));
    if (!step->device.count)
        return GW_OK;
    GWI_TRY(make_ready(step->optimizer));
    return gwi_offload_reserve_gradients(step);
}

/* Some of the state may have changed and some not, so there is no going on. */
static gw_status give_up_on_failure(gw_optimizer *optimizer, gw_status status) {
    if (status == GW_OK)
        return GW_OK;
    gwi_error_save(&optimizer->offload->failure, status);
    (void)gwi_group_fail(optimizer->list->group, status);
    return gwi_error_raise(&optimizer->offload->failure);
}

static gw_status update_parts(const gwi_step *step) {
    gwi_offload *self = step->optimizer->offload;
    GWI_TRY(gwi_device_order(self->device, step->stream, self->down));
    /* The reducer's downloads end in this stream too. */
    GWI_TRY(drain(self, self->down));
    GWI_TRY(gwi_parameters_check_reduction(step->optimizer->list));
    GWI_TRY(gwi_offload_find_gradients(step));
    return gwi_offload_update(self, step->device.parts, step->device.count);
}

static gw_status update(gwi_step *step) {
    if (!step->device.count)
        return GW_OK;
    /* An update that was left halfway could not be taken up again. */
    const bool was_masked = gwi_interrupt_mask(true);
    const gw_status status = update_parts(step);
    (void)gwi_interrupt_mask(was_masked);
    return give_up_on_failure(step->optimizer, status);
}

static gw_status refresh(gw_optimizer *optimizer, const gwi_part *part) {
    GWI_TRY(make_ready(optimizer));
    gwi_offload *self = optimizer->offload;
    GWI_TRY(gwi_device_order(self->device, gwi_default_stream(self->device), self->down));
    return give_up_on_failure(optimizer, gwi_offload_update(self, part, 1));
}

const gwi_backend gwi_offload_backend = {.plan = plan,
                                         .measure = gwi_device_measure,
                                         .collect = gwi_device_collect,
                                         .decide = gwi_device_decide,
                                         .update = update,
                                         .finish = gwi_device_finish,
                                         .refresh = refresh};
