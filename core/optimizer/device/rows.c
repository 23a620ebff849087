/* Merging a step's sparse gradients on their device. */
#include "core/optimizer/device/device.h"

#include <inttypes.h>

static const char purpose[] = "merged sparse rows";

static bool has_rows(const gwi_part *part) {
    return gwi_part_is_sparse(part) && part->parameter->gradient->rows.count;
}

/* The scratch holds the indices, and then the values. */
static size_t index_bytes(const gwi_parameter *parameter) {
    return gwi_round_up(parameter->gradient->rows.count * sizeof(int64_t), GWI_CACHE_LINE);
}

static gw_status queue_merge(const gwi_step *step, const gwi_part *part,
                             gwi_merge_outcome *outcome) {
    const gwi_device_state *state = step->optimizer->on_device;
    const gwi_parameter *parameter = part->parameter;
    const gw_tensor *gradient = parameter->gradient;
    gwi_device_block *merged = &part->trained->device_rows;
    const gw_dtype wide = gwi_dtype_widened(gradient->dtype);
    const size_t width = gwi_tensor_row_width(gradient),
                 bytes =
                     index_bytes(parameter) + gradient->rows.count * width * gwi_dtype_size(wide);
    /* With slack, since the number of rows varies from step to step. */
    if (bytes > merged->bytes)
        GWI_TRY(gwi_device_block_grow(merged, state->device, step->stream, bytes + bytes / 4, 0,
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
                               .outcome = outcome};
    return state->device->ops->merge_rows(step->stream, &job);
}

static gw_status take_rows(gwi_step *step, gwi_part *part, gwi_merge_outcome outcome) {
    gwi_trained *trained = part->trained;
    if (outcome.has_bad_index)
        return GWI_FAIL(GW_ERROR_ARGUMENT,
                        "parameter \"%s\": its gradient has index %" PRId64
                        ", out of range for %" PRId64 " rows",
                        part->parameter->name, outcome.bad_index,
                        part->parameter->tensor->shape[0]);
    const char *merged = trained->device_rows.data;
    part->job.gradient_dtype = gwi_dtype_widened(part->job.dtype);
    part->rows = (gwi_rows){(size_t)outcome.rows, NULL, merged + index_bytes(part->parameter)};
    /* The host needs the indices to find each rank's rows among them. */
    if (step->optimizer->sharded) {
        gwi_block *indices = &trained->merged_rows;
        GWI_TRY(gwi_block_reserve(indices, part->rows.count, sizeof(int64_t), purpose));
        part->rows.indices = indices->data;
        GWI_TRY(gwi_device_download(part->parameter->tensor->device, step->stream, indices->data,
                                    merged, part->rows.count * sizeof(int64_t)));
    }
    gwi_part_take_rows(step, part, (const int64_t *)merged);
    return GW_OK;
}

gw_status gwi_device_merge_rows(gwi_step *step) {
    gwi_device_state *state = step->optimizer->on_device;
    gwi_part *parts = step->device.parts;
    size_t end = step->device.count;
    while (end && !has_rows(&parts[end - 1]))
        end--;
    if (!end)
        return GW_OK;
    const size_t bytes = end * sizeof(gwi_merge_outcome);
    GWI_TRY(gwi_block_reserve(&state->merges_copy, 1, bytes, purpose));
    GWI_TRY(gwi_device_block_grow(&state->merges, state->device, step->stream, bytes, 0, purpose));
    for (size_t i = 0; i < end; i++)
        if (has_rows(&parts[i]))
            GWI_TRY(queue_merge(step, &parts[i], (gwi_merge_outcome *)state->merges.data + i));
    gwi_merge_outcome *outcomes = state->merges_copy.data;
    GWI_TRY(gwi_device_download(state->device, step->stream, outcomes, state->merges.data, bytes));
    for (size_t i = 0; i < end; i++)
        if (has_rows(&parts[i]))
            GWI_TRY(take_rows(step, &parts[i], outcomes[i]));
    return GW_OK;
}
