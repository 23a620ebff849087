/* Checksums of weights and gradients, by which ranks see that their copies are still equal. */
#include "core/parameters/parameters.h"

#include "core/base/hash.h"
#include "core/device/block.h"

/*
 * A sample is one block in every few. A model of up to LEAST_BLOCKS is read whole. A step touches
 * little of a sparse table, so its sample does not grow past TABLE_BLOCKS.
 */
enum { BLOCK_BYTES = 256, LEAST_BLOCKS = 128, LONGEST_PERIOD = 512, TABLE_BLOCKS = 128 };

typedef struct {
    uint64_t sample;
    size_t period; /* a power of two */
    const gwi_device *device;
    gwi_stream stream;
    gwi_device_block on_device; /* two sums for each position, once one is needed */
    size_t count;
} reading;

static uint64_t read_host(const reading *self, const char *data, size_t bytes, size_t period) {
    const size_t blocks = gwi_divide_up(bytes, BLOCK_BYTES);
    if (!self->sample || period == 1 || blocks <= 1)
        return gwi_hash(0, data, bytes);
    uint64_t sum = 0;
    for (size_t block = self->sample % GWI_MIN(period, blocks); block < blocks; block += period) {
        const size_t at = block * BLOCK_BYTES, next = at + period * BLOCK_BYTES;
        for (size_t ahead = next; ahead < GWI_MIN(next + BLOCK_BYTES, bytes);
             ahead += GWI_CACHE_LINE)
            __builtin_prefetch(data + ahead);
        sum = gwi_hash(sum, data + at, GWI_MIN(bytes - at, BLOCK_BYTES));
    }
    return sum;
}

/* Adds to `*sum` now, or for device memory to the device's sum number `place`. */
static gw_status add(reading *self, bool on_device, const void *data, size_t bytes, size_t period,
                     size_t place, uint64_t *sum) {
    if (!on_device)
        *sum = gwi_hash_number(*sum, read_host(self, data, bytes, period));
    if (!on_device || self->sample || !bytes)
        return GW_OK;
    GWI_TRY(gwi_device_block_grow(&self->on_device, self->device, self->stream,
                                  2 * self->count * sizeof *sum, 0, "checksums"));
    return self->device->ops->fingerprint(self->stream, data, bytes,
                                          (uint64_t *)self->on_device.data + place);
}

static gw_status read_weights(reading *self, const gwi_parameter *parameter, size_t position,
                              uint64_t *weights) {
    const size_t bytes = gwi_tensor_bytes(parameter->tensor);
    const size_t period = parameter->gradient_layout == GW_SPARSE
                              ? GWI_MAX(self->period, bytes / BLOCK_BYTES / TABLE_BLOCKS)
                              : self->period;
    *weights = 0;
    return parameter->local || parameter->sharding
               ? GW_OK
               : add(self, parameter->tensor->device, parameter->weights, bytes, period, position,
                     weights);
}

static gw_status read_gradient(reading *self, const gwi_parameter *parameter, size_t position,
                               uint64_t *gradient) {
    const gw_tensor *form = parameter->tensor;
    const bool on_device = form->device;
    *gradient = 0;
    if (parameter->local || !parameter->has_gradient ||
        (parameter->placement != GWI_REPLICATED && parameter->placement != GWI_PARTIAL))
        return GW_OK;
    const size_t place = self->count + position;
    *gradient = 1;
    if (parameter->gradient_layout == GW_DENSE)
        return add(self, on_device, parameter->dense_gradient, gwi_tensor_bytes(form), self->period,
                   place, gradient);
    const gwi_rows rows = parameter->gradient->rows;
    GWI_TRY(add(self, on_device, rows.indices, rows.count * sizeof(int64_t), self->period, place,
                gradient));
    return add(self, on_device, rows.values,
               rows.count * gwi_tensor_row_width(form) * gwi_dtype_size(form->dtype), self->period,
               place, gradient);
}

static gw_status collect(const reading *self, uint64_t *weights, uint64_t *gradients) {
    GWI_SCOPED_FREE uint64_t *sums = gwi_allocate(2 * self->count, sizeof *sums, "checksums");
    if (!sums)
        return GW_ERROR_MEMORY;
    const gw_status status = gwi_device_download(
        self->device, self->stream, sums, self->on_device.data, 2 * self->count * sizeof *sums);
    for (size_t i = 0; i < self->count; i++) {
        weights[i] += sums[i];
        if (gradients)
            gradients[i] += sums[self->count + i];
    }
    return status;
}

static size_t period_for(const gw_parameters *list, int32_t count, const int32_t *indices) {
    size_t blocks = 0, period = 1;
    for (int32_t position = 0; position < count; position++) {
        const gwi_parameter *parameter = &list->items[gwi_index_at(indices, position)];
        if (!parameter->local)
            blocks += gwi_tensor_bytes(parameter->tensor) / BLOCK_BYTES;
    }
    while (period < LONGEST_PERIOD && blocks > period * LEAST_BLOCKS)
        period *= 2;
    return period;
}

gw_status gwi_parameters_checksums(const gw_parameters *list, int32_t count, const int32_t *indices,
                                   uint64_t sample, gw_stream stream, uint64_t *weights,
                                   uint64_t *gradients) {
    GWI_TRY(gwi_parameters_check_indices(list, count, indices));
    GWI_TRY(gwi_parameters_require_settled(list, "take checksums"));
    reading self = {.sample = sample,
                    .period = period_for(list, count, indices),
                    .device = list->device,
                    .count = (size_t)count};
    /* The default stream is behind every step. */
    self.stream = gwi_device_stream(self.device, stream == GW_STREAM_NONE ? 0 : stream);
    gw_status status = GW_OK;
    for (size_t at = 0; at < self.count && status == GW_OK; at++) {
        const gwi_parameter *parameter = &list->items[gwi_index_at(indices, (int32_t)at)];
        status = read_weights(&self, parameter, at, &weights[at]);
        if (status == GW_OK && gradients)
            status = read_gradient(&self, parameter, at, &gradients[at]);
    }
    if (!self.on_device.data)
        return status;
    if (status == GW_OK)
        status = collect(&self, weights, gradients);
    gwi_device_block_free(&self.on_device, self.device, self.stream);
    return status;
}
