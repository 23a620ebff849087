#include "core/optimizer/plan.h"

#include "core/base/hash.h"
#include "core/collective/collective.h"
#include "core/optimizer/device/state.h"
#include "core/optimizer/offload/offload.h"
#include "core/tensor/indices.h"

/* In elements. Parts and tasks start at blocks of the norm, so two never share a cache line. */
enum { SMALLEST_TASK = 16 << 10, LARGEST_TASK = 512 << 10, TASKS_PER_THREAD = 8 };

/* The peers' entries are the reducer's buckets, then each parameter's weights. */
enum { BUCKETS_ENTRY, FIRST_WEIGHTS_ENTRY };

static bool ascends_within(gwi_rows rows, int64_t table_rows) {
    int64_t previous = -1;
    for (size_t i = 0; i < rows.count; previous = rows.indices[i++])
        if (rows.indices[i] <= previous)
            return false;
    return previous < table_rows;
}

/* The rows are checked here, since their owner may have changed them after setting the gradient. */
static gw_status merge_rows(const gwi_plan *plan, gwi_part *part) {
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
    if (!gwi_merge_has_repeats(merge) && !plan->optimizer->sharded)
        return GW_OK;

    gwi_block *merged = &part->trained->merged_rows;
    job->gradient_dtype = gwi_dtype_widened(job->dtype);
    GWI_TRY(gwi_block_reserve(merged, merge->count,
                              job->width * gwi_dtype_size(job->gradient_dtype),
                              "merged sparse rows"));
    gwi_merge_sum(merge, plan->group->context->kernels, plan->group->context->pool, job->dtype,
                  job->gradient_dtype, job->width, 1, merged->data);
    part->rows = (gwi_rows){merge->count, merge->indices, merged->data};
    return GW_OK;
}

static size_t rows_below(gwi_rows rows, size_t table_row) {
    return gwi_indices_below(rows.indices, rows.count, (int64_t)table_row);
}

gwi_interval gwi_part_rows(const gwi_part *part, int rank) {
    if (part->trained->shards.ranks == 1)
        return (gwi_interval){0, part->rows.count};
    const gwi_interval slice = gwi_shard_of(&part->trained->shards, rank);
    return (gwi_interval){rows_below(part->rows, slice.begin / part->job.width),
                          rows_below(part->rows, slice.end / part->job.width)};
}

static gw_status plan_rows(gwi_plan *plan, gwi_part *part) {
    const gwi_trained *trained = part->trained;
    const bool on_device = part->parameter->tensor->device;
    GWI_TRY(on_device ? gwi_device_rows_take(plan, part) : merge_rows(plan, part));
    gwi_update_job *job = &part->job;
    const gwi_interval own = gwi_part_rows(part, plan->group->rank);
    part->count = own.end - own.begin;
    if (part->count) {
        job->indices =
            (on_device ? (const int64_t *)trained->device_rows.data : part->rows.indices) +
            own.begin;
        job->gradient = (const char *)part->rows.values +
                        own.begin * job->width * gwi_dtype_size(job->gradient_dtype);
    }
    if (gwi_is_sharded(plan->optimizer, part->parameter))
        plan->ballot.work =
            gwi_hash(plan->ballot.work, part->rows.indices, part->rows.count * sizeof(int64_t));
    return GW_OK;
}

static gwi_coefficients coefficients_for(gwi_rule_group *group, int64_t step) {
    if (group->coefficient_step != step) {
        group->coefficients = gwi_rule_coefficients(&group->rule, step);
        group->coefficient_step = step;
    }
    return group->coefficients;
}

static gw_status plan_part(gwi_plan *plan, int index, gwi_part *part) {
    gwi_parameter *parameter = &plan->optimizer->list->items[index];
    gwi_trained *trained = &plan->optimizer->trained[index];
    gwi_rule_group *group = &plan->optimizer->groups[trained->group];
    const gw_dtype dtype = parameter->tensor->dtype;
    trained->touched = true;
    *part = (gwi_part){
        .job = {.formula = gwi_rule_formula(&group->rule),
                .dtype = dtype,
                .gradient_dtype = dtype,
                .gradient_factor = group->rule.maximize ? -1 : 1,
                .coefficients = coefficients_for(group, trained->steps + 1),
                .master = trained->master,
                .width = trained->by_rows ? trained->shards.granule : 1},
        .parameter = parameter,
        .trained = trained,
    };
    if (!parameter->tensor->elements)
        return GW_OK;
    gwi_update_job *job = &part->job;
    const size_t offset = trained->slice.begin * gwi_dtype_size(dtype);
    memcpy(job->state, trained->state, sizeof job->state);
    job->weights = (char *)parameter->weights + offset;
    job->first_row = trained->slice.begin / job->width;
    if (parameter->gradient_layout == GW_SPARSE)
        return plan_rows(plan, part);
    job->gradient = (const char *)parameter->dense_gradient + offset;
    part->count = (trained->slice.end - trained->slice.begin) / job->width;
    return GW_OK;
}

static gw_status plan_sharing(gwi_plan *plan, int index) {
    gw_optimizer *optimizer = plan->optimizer;
    const gwi_parameter *parameter = &optimizer->list->items[index];
    if (parameter->placement == GWI_STALE_SHARD || parameter->placement == GWI_PARTIAL)
        return gwi_parameter_require_whole(parameter);
    plan->ballot.work =
        gwi_hash_number(plan->ballot.work, (uint64_t)index << 8 | parameter->placement);
    gwi_peers_locate(&optimizer->peers, plan->group, FIRST_WEIGHTS_ENTRY + (size_t)index,
                     parameter->weights, gwi_tensor_bytes(parameter->tensor));
    if (parameter->placement == GWI_UNSUMMED)
        gwi_peers_locate(&optimizer->peers, plan->group, BUCKETS_ENTRY,
                         parameter->gradient->storage->data, 1);
    plan->ballot.moved = optimizer->peers.moved;
    return GW_OK;
}

static gw_status reserve(gw_optimizer *optimizer) {
    static const char purpose[] = "the plan of a step";
    const size_t count = (size_t)optimizer->trained_count,
                 ranks = (size_t)optimizer->list->group->size;
    GWI_TRY(gwi_block_reserve(&optimizer->part_memory, count,
                              (optimizer->resident ? 2 : 1) * sizeof(gwi_part), purpose));
    if (!optimizer->sharded)
        return GW_OK;
    GWI_TRY(gwi_block_reserve(&optimizer->source_memory, count, ranks * sizeof(void *), purpose));
    GWI_TRY(gwi_block_reserve(&optimizer->run_memory, ranks, sizeof(gwi_byte_run), purpose));
    return gwi_peers_resize(&optimizer->peers, optimizer->list->group, FIRST_WEIGHTS_ENTRY + count);
}

gw_status gwi_plan_make(gw_optimizer *optimizer, gwi_stream stream, gwi_plan *plan) {
    const gw_parameters *list = optimizer->list;
    *plan = (gwi_plan){
        .optimizer = optimizer, .group = list->group, .ballot.non_finite = -1, .stream = stream};
    GWI_TRY(reserve(optimizer));
    plan->parts = optimizer->part_memory.data;
    plan->runs = optimizer->run_memory.data;
    if (optimizer->resident) {
        plan->device_parts = plan->parts + optimizer->trained_count;
        GWI_TRY(gwi_resident_enter(optimizer, stream));
        GWI_TRY(gwi_device_rows_merge(plan));
    }
    for (int index = 0; index < optimizer->trained_count; index++) {
        if (!optimizer->trained[index].member)
            continue;
        GWI_TRY(gwi_optimizer_require_reducer(optimizer, index));
        if (!list->items[index].has_gradient)
            continue;
        const gwi_parameter *parameter = &list->items[index];
        const bool sharded = gwi_is_sharded(optimizer, parameter);
        GWI_TRY(sharded ? plan_sharing(plan, index) : gwi_parameter_require_whole(parameter));
        plan->shards_on_host |= sharded && !parameter->tensor->device;
        plan->shards_on_device |= sharded && parameter->tensor->device;
        plan->may_differ |= !parameter->known_equal;
        if (parameter->tensor->device) {
            GWI_TRY(plan_part(plan, index, &plan->device_parts[plan->device_count++]));
            continue;
        }
        gwi_part *part = &plan->parts[plan->count++];
        GWI_TRY(plan_part(plan, index, part));
        part->start = plan->elements;
        plan->elements += gwi_round_up(part->count * part->job.width, GWI_NORM_BLOCK);
    }
    const size_t share =
        plan->elements / ((size_t)plan->group->context->threads * TASKS_PER_THREAD);
    plan->task_elements =
        gwi_round_up(GWI_MAX(SMALLEST_TASK, GWI_MIN(share, LARGEST_TASK)), GWI_NORM_BLOCK);
    plan->tasks = gwi_divide_up(plan->elements, plan->task_elements);
    if (gwi_plan_offloads(plan))
        GWI_TRY(gwi_offload_prepare(plan));
    return optimizer->resident ? gwi_device_sweep_prepare(plan) : GW_OK;
}

gw_status gwi_plan_connect(gwi_plan *plan) {
    gw_optimizer *optimizer = plan->optimizer;
    gw_group *group = plan->group;
    if (plan->ballot.moved)
        GWI_TRY(gwi_peers_connect(&optimizer->peers, group));
    char *const *buckets = gwi_peers_addresses(&optimizer->peers, group, BUCKETS_ENTRY);
    for (size_t i = 0; i < plan->count; i++) {
        gwi_part *part = &plan->parts[i];
        const size_t index = (size_t)(part->trained - optimizer->trained);
        part->copies = gwi_peers_addresses(&optimizer->peers, group, FIRST_WEIGHTS_ENTRY + index);
        if (part->parameter->placement != GWI_UNSUMMED || !part->parameter->tensor->elements)
            continue;
        const ptrdiff_t offset =
            (const char *)part->job.gradient - part->parameter->gradient->storage->data;
        part->sources = (const void **)optimizer->source_memory.data + i * (size_t)group->size;
        part->sources[group->rank] = part->job.gradient;
        GWI_EACH_PEER (group, rank)
            part->sources[rank] = buckets[rank] + offset;
    }
    return GW_OK;
}
