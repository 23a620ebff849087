/* Merging a sparse gradient's repeated rows on the host. */
#include "core/optimizer/step.h"

static bool ascends_within(gwi_rows rows, int64_t table_rows) {
    int64_t previous = -1;
    for (size_t i = 0; i < rows.count; previous = rows.indices[i++])
        if (rows.indices[i] <= previous)
            return false;
    return previous < table_rows;
}

/* The rows are checked here, since their owner may have changed them after setting the gradient. */
gw_status gwi_host_merge_rows(const gwi_step *step, gwi_part *part) {
    const gwi_parameter *parameter = part->parameter;
    const int64_t table_rows = parameter->tensor->shape[0];
    gwi_update_job *job = &part->job;
    part->rows = parameter->gradient->rows;
    if (ascends_within(part->rows, table_rows))
        return GW_OK;

    GWI_TRY(gwi_parameter_check_rows(parameter, parameter->gradient));
    gwi_merge *merge = &part->trained->merge;
    GWI_TRY(
        gwi_merge_plan(merge, &part->rows, 1, job->width * gwi_dtype_size(job->dtype), table_rows));
    if (!gwi_merge_has_repeats(merge) && !step->optimizer->sharded)
        return GW_OK;

    gwi_block *merged = &part->trained->merged_rows;
    job->gradient_dtype = gwi_dtype_widened(job->dtype);
    GWI_TRY(gwi_block_reserve(merged, merge->count,
                              job->width * gwi_dtype_size(job->gradient_dtype),
                              "merged sparse rows"));
    gwi_merge_sum(merge, step->group->context->kernels, step->group->context->pool, job->dtype,
                  job->gradient_dtype, job->width, 1, merged->data);
    part->rows = (gwi_rows){merge->count, merge->indices, merged->data};
    return GW_OK;
}
