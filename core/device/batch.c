#include "core/device/batch.h"

/* From this size on, a launch of its own costs less than the copy. */
enum { LARGE_BYTES = 1 << 20 };

void gwi_batch_start(gwi_batch *batch, const gwi_device *device, gwi_stream stream) {
    batch->device = device;
    batch->stream = stream;
    batch->status = GW_OK;
    batch->job = (gwi_convert_job){.scale = 1, .spans = batch->spans};
}

gw_status gwi_batch_finish(gwi_batch *batch) {
    if (batch->job.count && batch->status == GW_OK)
        batch->status = batch->device->ops->convert(batch->stream, &batch->job);
    batch->job.count = 0;
    return batch->status;
}

static void append(gwi_batch *batch, gw_dtype from, gw_dtype to, double scale, bool accumulate,
                   gwi_transfer_span span) {
    gwi_convert_job *job = &batch->job;
    if (!span.elements)
        return;
    if (job->count == GWI_BATCH_SPANS || job->source_dtype != from || job->target_dtype != to ||
        job->scale != scale)
        (void)gwi_batch_finish(batch);
    job->source_dtype = from;
    job->target_dtype = to;
    job->scale = scale;
    job->accumulate = accumulate;
    batch->spans[job->count++] = span;
}

void gwi_batch_copy(gwi_batch *batch, void *target, const void *source, size_t bytes) {
    const gwi_device *device = batch->device;
    if (!bytes || target == source || batch->status != GW_OK)
        return;
    if (!device)
        source ? memcpy(target, source, bytes) : memset(target, 0, bytes);
    else if (bytes < LARGE_BYTES)
        append(batch, GW_UINT16, GW_UINT16, 1, false,
               (gwi_transfer_span){source, target, bytes / 2});
    else if (source)
        batch->status = device->ops->copy(batch->stream, target, source, bytes);
    else
        batch->status = device->ops->zero(batch->stream, target, bytes);
}

void gwi_batch_scale(gwi_batch *batch, gw_dtype dtype, double scale, void *target,
                     const void *source, size_t elements) {
    if (target != source || scale != 1)
        append(batch, dtype, dtype, scale, false, (gwi_transfer_span){source, target, elements});
}

void gwi_batch_convert(gwi_batch *batch, gw_dtype to, void *target, gw_dtype from,
                       const void *source, size_t elements) {
    append(batch, from, to, 1, false, (gwi_transfer_span){source, target, elements});
}

void gwi_batch_add(gwi_batch *batch, gw_dtype dtype, void *sum, const void *term, size_t elements) {
    append(batch, dtype, dtype, 1, true, (gwi_transfer_span){term, sum, elements});
}
