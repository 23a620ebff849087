/* Adding the gradients of one call to the window's sums, on the host or in the caller's stream. */
#include "core/device/batch.h"
#include "core/reducer/accumulate.h"
#include "core/reducer/device.h"

static gwi_bucket_entry *entry_at(const gwi_submission *call, int32_t position) {
    return &call->reducer->entries[gwi_index_at(call->indices, position)];
}

/* The gradient, if it is copied or added now. The last sparse one is read where it lies. */
static const gw_tensor *moving(const gwi_submission *call, int32_t position) {
    const gw_tensor *gradient = call->gradients ? call->gradients[position] : NULL;
    if (!gradient)
        return NULL;
    const bool stays = gradient->layout == GW_DENSE
                           ? gradient->data == entry_at(call, position)->buffer->data
                           : call->final;
    return stays ? NULL : gradient;
}

static size_t row_bytes(const gw_tensor *gradient) {
    return gwi_tensor_row_width(gradient) * gwi_dtype_size(gradient->dtype);
}

/* Whether a dense gradient is added through the entry's `master`. */
static bool sums_in_float32(const gwi_bucket_entry *entry, const gw_tensor *gradient) {
    return entry->given && gwi_dtype_widened(gradient->dtype) != gradient->dtype &&
           !entry->bucket->reducer->options.accumulate_in_16_bits;
}

static gw_status make_room(gwi_bucket_entry *entry, const gw_tensor *gradient, gwi_stream stream) {
    const char *name = gwi_entry_parameter(entry)->name;
    if (gradient->layout == GW_DENSE)
        return entry->master || !sums_in_float32(entry, gradient)
                   ? GW_OK
                   : gwi_device_storage(gradient->device, stream,
                                        gradient->elements * sizeof(float), name, &entry->master);
    const size_t rows = entry->rows + gradient->rows.count, bytes = row_bytes(gradient);
    GWI_TRY(gwi_device_block_grow(&entry->indices, gradient->device, stream, rows * sizeof(int64_t),
                                  entry->rows * sizeof(int64_t), name));
    return gwi_device_block_grow(&entry->values, gradient->device, stream, rows * bytes,
                                 entry->rows * bytes, name);
}

static void append_rows(gwi_batch *copies, gwi_bucket_entry *entry, const gw_tensor *gradient) {
    const gwi_rows rows = gradient->rows;
    const size_t bytes = row_bytes(gradient);
    if (!rows.count)
        return;
    gwi_batch_copy(copies, entry->indices.data + entry->rows * sizeof(int64_t), rows.indices,
                   rows.count * sizeof(int64_t));
    if (bytes)
        gwi_batch_copy(copies, entry->values.data + entry->rows * bytes, rows.values,
                       rows.count * bytes);
    entry->rows += rows.count;
}

/* A device's `sums` are a batch apart from its `copies`, since a launch does one or the other. */
static gw_status add(gwi_batch *copies, gwi_batch *sums, gwi_bucket_entry *entry,
                     const gw_tensor *gradient) {
    const gw_context *context = entry->bucket->reducer->group->context;
    void *sum = entry->buffer->data;
    if (gradient->layout == GW_SPARSE) {
        append_rows(copies, entry, gradient);
    } else if (!entry->given) {
        gwi_batch_copy(copies, sum, gradient->data, gwi_tensor_bytes(gradient));
    } else if (sums_in_float32(entry, gradient)) {
        const gwi_accumulation job = {gradient->dtype, gradient->elements, gradient->data, sum,
                                      entry->master->data};
        /* An earlier window's master could happen to round to this one's sum. */
        if (!entry->has_master) {
            gwi_batch_copy(copies, job.master, NULL, job.elements * sizeof(float));
            GWI_TRY(gwi_batch_finish(copies));
        }
        entry->has_master = true;
        return gwi_accumulate(context, gradient->device, copies->stream, &job);
    } else if (gradient->device) {
        gwi_batch_add(sums, gradient->dtype, sum, gradient->data, gradient->elements);
    } else {
        const void *terms[] = {sum, gradient->data};
        const gwi_reduce_job job = {gradient->dtype, GW_SUM, 1, 2, 1, terms, &sum};
        context->kernels->reduce(&job, 0, gradient->elements);
    }
    return GW_OK;
}

static gw_status add_all(const gwi_submission *call, gwi_stream stream, bool *may_be_freed) {
    gwi_batch on_host, copies, sums;
    gwi_batch_start(&on_host, NULL, stream);
    gwi_batch_start(&copies, call->reducer->list->device, stream);
    gwi_batch_start(&sums, call->reducer->list->device, stream);
    for (int32_t position = 0; position < call->count; position++) {
        const gw_tensor *gradient = moving(call, position);
        if (!gradient)
            continue;
        GWI_TRY(
            add(gradient->device ? &copies : &on_host, &sums, entry_at(call, position), gradient));
        /* A submitted gradient is held until the window ends, but any other may go now. */
        *may_be_freed |=
            gradient->device && !call->final && (gradient->storage || gradient->index_storage);
    }
    GWI_TRY(gwi_batch_finish(&copies));
    return gwi_batch_finish(&sums);
}

gw_status gwi_sums_add(const gwi_submission *call, gw_stream callers) {
    gw_reducer *reducer = call->reducer;
    GWI_TRY(gwi_reducer_device_enter(reducer, callers));
    const gwi_stream stream = reducer->device ? reducer->device->stream : (gwi_stream){0};
    gw_status status = GW_OK;
    for (int32_t position = 0; position < call->count && status == GW_OK; position++)
        if (moving(call, position))
            status = make_room(entry_at(call, position), moving(call, position), stream);
    if (status != GW_OK) {
        /* The rows of earlier calls may be on their way to larger blocks. */
        (void)gwi_reducer_device_leave(reducer, 0, false);
        return status;
    }
    bool may_be_freed = false;
    status = add_all(call, stream, &may_be_freed);
    if (status == GW_OK)
        status = gwi_reducer_device_leave(reducer, callers, may_be_freed);
    return status == GW_OK ? GW_OK : gwi_group_fail(reducer->group, status);
}
