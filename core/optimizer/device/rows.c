/* Merging a step's sparse gradients on their device. */
#include "core/optimizer/plan.h"

#include "core/optimizer/device/state.h"

#include <inttypes.h>

static const char purpose[] = "merged sparse rows";

static bool has_device_rows(const gw_optimizer *optimizer, int index) {
    const gwi_parameter *parameter = &optimizer->list->items[index];
    return optimizer->trained[index].member && parameter->tensor->device &&
           parameter->has_gradient && parameter->gradient_layout == GW_SPARSE &&
           parameter->tensor->elements && parameter->gradient->rows.count;
}

/* The scratch holds the indices, and then the values. */
static size_t index_bytes(const gwi_parameter *parameter) {
    return gwi_round_up(parameter->gradient->rows.count * sizeof(int64_t), GWI_CACHE_LINE);
}

static gw_status queue_merge(const gwi_plan *plan, int index) {
    const gwi_resident *resident = plan->optimizer->resident;
    const gwi_parameter *parameter = &plan->optimizer->list->items[index];
    const gw_tensor *gradient = parameter->gradient;
    gwi_device_block *merged = &plan->optimizer->trained[index].device_rows;
    const gw_dtype wide = gwi_dtype_widened(gradient->dtype);
    const size_t width = gwi_tensor_row_width(gradient),
                 bytes =
                     index_bytes(parameter) + gradient->rows.count * width * gwi_dtype_size(wide);
    /* With slack, since the number of rows varies from step to step. */
    if (bytes > merged->bytes)
        GWI_TRY(gwi_device_block_grow(merged, resident->device, plan->stream, bytes + bytes / 4, 0,
                                      purpose));
    const gwi_merge_job job = {.input_dtype = gradient->dtype,
                               .output_dtype = wide,
                               .scale = 1,
                               .rows = gradient->rows.count,
                               .width = width,
                               .table_rows = (size_t)gradient->shape[0],
                               .indices = gradient->rows.indices,
                               .values = gradient->rows.values,
                               .merged_indices = (int64_t *)merged->data,
                               .merged_values = merged->data + index_bytes(parameter),
                               .outcome = (gwi_merge_outcome *)resident->merges.data + index};
    return resident->device->ops->merge_rows(plan->stream, &job);
}

gw_status gwi_device_rows_merge(const gwi_plan *plan) {
    const gw_optimizer *optimizer = plan->optimizer;
    gwi_resident *resident = optimizer->resident;
    int end = optimizer->trained_count;
    while (end && !has_device_rows(optimizer, end - 1))
        end--;
    if (!end)
        return GW_OK;
    const size_t bytes = (size_t)end * sizeof(gwi_merge_outcome);
    GWI_TRY(gwi_block_reserve(&resident->merges_copy, 1, bytes, purpose));
    GWI_TRY(gwi_device_block_grow(&resident->merges, resident->device, plan->stream, bytes, 0,
                                  purpose));
    for (int index = 0; index < end; index++)
        if (has_device_rows(optimizer, index))
            GWI_TRY(queue_merge(plan, index));
    return gwi_device_download(resident->device, plan->stream, resident->merges_copy.data,
                               resident->merges.data, bytes);
}

gw_status gwi_device_rows_take(const gwi_plan *plan, gwi_part *part) {
    const gw_optimizer *optimizer = plan->optimizer;
    const gwi_resident *resident = optimizer->resident;
    gwi_trained *trained = part->trained;
    const int index = (int)(trained - optimizer->trained);
    if (!has_device_rows(optimizer, index))
        return GW_OK;
    const gwi_merge_outcome outcome = ((gwi_merge_outcome *)resident->merges_copy.data)[index];
    if (outcome.has_bad_index)
        return GWI_FAIL(GW_ERROR_ARGUMENT,
                        "parameter \"%s\": its gradient has index %" PRId64
                        ", out of range for %" PRId64 " rows",
                        part->parameter->name, outcome.bad_index,
                        part->parameter->tensor->shape[0]);
    const char *merged = trained->device_rows.data;
    part->job.gradient_dtype = gwi_dtype_widened(part->job.dtype);
    part->rows = (gwi_rows){(size_t)outcome.rows, NULL, merged + index_bytes(part->parameter)};
    if (!optimizer->sharded)
        return GW_OK;
    /* The host finds each rank's rows among them. */
    gwi_block *indices = &trained->merged_rows;
    GWI_TRY(gwi_block_reserve(indices, part->rows.count, sizeof(int64_t), purpose));
    part->rows.indices = indices->data;
    return gwi_device_download(resident->device, plan->stream, indices->data, merged,
                               part->rows.count * sizeof(int64_t));
}
