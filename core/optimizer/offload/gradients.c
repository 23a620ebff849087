/* The gradients that do not come down with their chunk: sparse ones, and those that came early. */
#include "core/optimizer/offload/offload.h"

static gwi_part *end_of(const gwi_step *step) {
    return step->device.parts + step->device.count;
}

static size_t gradient_bytes(const gwi_part *part) {
    return part->count * part->job.width * gwi_dtype_size(part->job.gradient_dtype);
}

/* A sparse part's indices and then its values, or 0. */
static size_t rows_bytes(const gwi_part *part) {
    const size_t bytes = part->count * sizeof(int64_t) + gradient_bytes(part);
    return part->job.indices ? gwi_round_up(bytes, GWI_CACHE_LINE) : 0;
}

gw_status gwi_offload_reserve_gradients(const gwi_step *step) {
    static const char purpose[] = "offloaded gradients";
    gwi_offload *self = step->optimizer->offload;
    const size_t parameters = (size_t)step->optimizer->trained_count;
    size_t bytes = 0;
    for (gwi_part *part = step->device.parts; part < end_of(step); part++)
        bytes += rows_bytes(part);
    GWI_TRY(gwi_block_reserve(&self->rows, bytes, 1, purpose));
    GWI_TRY(gwi_block_reserve(&self->fingerprints, parameters, sizeof(uint64_t), purpose));
    return gwi_device_block_grow(&self->device_fingerprints, self->device, self->down,
                                 parameters * sizeof(uint64_t), 0, purpose);
}

static gw_status fetch_rows(const gwi_offload *self, gwi_part *part, char *memory) {
    const size_t index_bytes = part->count * sizeof(int64_t);
    GWI_TRY(gwi_device_download(self->device, self->down, memory, part->job.indices, index_bytes));
    GWI_TRY(gwi_device_download(self->device, self->down, memory + index_bytes, part->job.gradient,
                                gradient_bytes(part)));
    part->job.indices = (const int64_t *)memory;
    part->job.gradient = memory + index_bytes;
    return GW_OK;
}

static bool has_host_copy(const gwi_part *part) {
    const gwi_host_copy *copy = &part->parameter->host_copy;
    return copy->data && copy->range.begin == part->trained->slice.begin &&
           copy->range.end == part->trained->slice.end;
}

/* Of the gradients that have host copies, in the order of their parts. */
static gw_status take_fingerprints(const gwi_offload *self, const gwi_step *step) {
    const gwi_device_ops *ops = self->device->ops;
    uint64_t *sums = (uint64_t *)self->device_fingerprints.data;
    size_t count = 0;
    for (gwi_part *part = step->device.parts; part < end_of(step); part++) {
        if (!has_host_copy(part))
            continue;
        if (!count)
            GWI_TRY(ops->zero(self->down, sums, step->device.count * sizeof *sums));
        GWI_TRY(
            ops->fingerprint(self->down, part->job.gradient, gradient_bytes(part), &sums[count++]));
    }
    return gwi_device_download(self->device, self->down, self->fingerprints.data, sums,
                               count * sizeof *sums);
}

gw_status gwi_offload_find_gradients(const gwi_step *step) {
    const gwi_offload *self = step->optimizer->offload;
    GWI_TRY(take_fingerprints(self, step));
    const uint64_t *fingerprint = self->fingerprints.data;
    size_t used = 0;
    for (gwi_part *part = step->device.parts; part < end_of(step); part++) {
        if (part->job.indices)
            GWI_TRY(fetch_rows(self, part, (char *)self->rows.data + used));
        else if (has_host_copy(part) && *fingerprint++ == *part->parameter->host_copy.fingerprint)
            part->job.gradient = part->parameter->host_copy.data;
        else
            part->downloads_gradient = true;
        used += rows_bytes(part);
    }
    return GW_OK;
}
