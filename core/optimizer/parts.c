/* The parts of a step: which weights this rank updates, and which it then gets from the others. */
#include "core/optimizer/step.h"

#include "core/base/hash.h"
#include "core/collective/collective.h"
#include "core/table/sum.h"

static gwi_coefficients coefficients_for(gwi_rule_group *group, int64_t step) {
    if (group->coefficient_step != step) {
        group->coefficients = gwi_rule_coefficients(&group->rule, step);
        group->coefficient_step = step;
    }
    return group->coefficients;
}

static void describe(gw_optimizer *optimizer, int32_t index, gwi_part *part) {
    gwi_parameter *parameter = &optimizer->list->items[index];
    gwi_trained *trained = &optimizer->trained[index];
    gwi_rule_group *group = &optimizer->groups[trained->group];
    const gw_dtype dtype = parameter->tensor->dtype;
    const bool is_accumulated = parameter->placement == GWI_ACCUMULATED;
    const gw_dtype gradient_dtype =
        is_accumulated || parameter->table ? parameter->gradient->dtype : dtype;
    trained->touched = true;
    *part = (gwi_part){
        .job = {.formula = group->formula,
                .dtype = dtype,
                .gradient_dtype = gradient_dtype,
                .gradient_factor = group->rule.maximize ? -1 : 1,
                .coefficients = coefficients_for(group, trained->steps + 1),
                .master = trained->master,
                .width = GWI_MAX(trained->row_width, 1),
                .packed = trained->packed,
                .planes = gwi_state_planes(group, parameter->tensor),
                .step = trained->steps + 1},
        .parameter = parameter,
        .trained = trained,
        .index = index,
        .needs_rounding = is_accumulated && gradient_dtype != dtype,
    };
    if (!parameter->tensor->elements)
        return;
    gwi_update_job *job = &part->job;
    memcpy(job->state, trained->state, sizeof job->state);
    gwi_parameter_locate_shard(parameter, trained->slice.begin, job);
    job->first_row = trained->slice.begin / job->width;
    if (parameter->table) {
        /* Its accumulator has merged this rank's rows. */
        part->count = parameter->gradient->rows.count;
        job->indices = part->count ? parameter->gradient->rows.indices : NULL;
        job->gradient = parameter->gradient->rows.values;
        part->addends = gwi_table_sum_addends(parameter->gradient);
    }
    if (parameter->gradient_layout == GW_SPARSE)
        return;
    const size_t before = parameter->placement == GWI_SHARD_ALONE ? 0 : trained->slice.begin;
    job->gradient =
        (const char *)parameter->dense_gradient + before * gwi_dtype_size(gradient_dtype);
    part->count = gwi_length(trained->slice) / job->width;
}

static gw_status reserve(gw_optimizer *optimizer) {
    static const char purpose[] = "the plan of a step";
    const size_t count = (size_t)optimizer->trained_count;
    GWI_TRY(gwi_block_reserve(&optimizer->part_memory, count,
                              (optimizer->on_device ? 2 : 1) * sizeof(gwi_part), purpose));
    return optimizer->sharded
               ? gwi_block_reserve(&optimizer->operand_memory, count, sizeof(gwi_operand), purpose)
               : GW_OK;
}

static gw_status check_placement(const gw_optimizer *optimizer, const gwi_parameter *parameter) {
    const gwi_placement placement = parameter->placement;
    const bool sharded = gwi_is_sharded(optimizer, parameter);
    if (placement == GWI_ACCUMULATED || placement == GWI_SHARD_ALONE
            ? sharded || optimizer->list->group->size == 1
            : sharded && (placement == GWI_UNSUMMED || placement == GWI_SHARDED))
        return GW_OK;
    return gwi_parameter_require_replicated(parameter);
}

/* What the ranks must have alike for a sharded parameter. */
static uint64_t add_to_digest(uint64_t digest, const gwi_parameter *parameter, int32_t index) {
    const gw_sharding *sharding = parameter->sharding;
    digest = gwi_hash_number(digest, (uint64_t)index << 8 | parameter->placement);
    if (!sharding || parameter->is_scattered)
        return digest;
    const uint64_t offset = (uint64_t)((char *)parameter->weights - sharding->single.view);
    return gwi_hash_number(digest, sharding->digest + offset);
}

gw_status gwi_step_list_parts(gwi_step *step) {
    gw_optimizer *optimizer = step->optimizer;
    GWI_TRY(reserve(optimizer));
    step->host.parts = optimizer->part_memory.data;
    if (optimizer->on_device)
        step->device.parts = step->host.parts + optimizer->trained_count;
    for (int32_t index = 0; index < optimizer->trained_count; index++) {
        const gwi_parameter *parameter = &optimizer->list->items[index];
        if (!optimizer->trained[index].member)
            continue;
        GWI_TRY(gwi_optimizer_require_reducer(optimizer, index));
        if (!parameter->has_gradient)
            continue;
        const bool sharded = gwi_is_sharded(optimizer, parameter);
        GWI_TRY(gwi_optimizer_check_sharding(optimizer, index));
        GWI_TRY(check_placement(optimizer, parameter));
        if (sharded)
            step->norm.work = add_to_digest(step->norm.work, parameter, index);
        step->norm.may_differ |= !parameter->known_equal;
        gwi_parts *parts = parameter->tensor->device ? &step->device : &step->host;
        parts->has_shards |= sharded && !parameter->is_scattered;
        step->has_single_copy |= sharded && parameter->sharding && !parameter->is_scattered;
        describe(optimizer, index, &parts->parts[parts->count++]);
    }
    return GW_OK;
}

/* Every rank has a sparse gradient's indices, so only the values of those rows need travel. */
static gwi_operand weights_of(const gwi_part *part) {
    return (gwi_operand){part->parameter->weights, gwi_dtype_size(part->job.dtype),
                         part->trained->shards, .rows = part->rows.indices,
                         .row_count = part->rows.count};
}

void gwi_part_take_rows(gwi_step *step, gwi_part *part, const int64_t *indices) {
    gwi_interval own = {0, part->rows.count};
    if (gwi_is_sharded(step->optimizer, part->parameter)) {
        const gwi_operand weights = weights_of(part);
        own = gwi_operand_rows(&weights, step->group->rank);
        step->norm.work =
            gwi_hash(step->norm.work, part->rows.indices, part->rows.count * sizeof(int64_t));
    }
    part->count = gwi_length(own);
    if (!part->count)
        return;
    gwi_update_job *job = &part->job;
    job->indices = indices + own.begin;
    job->gradient = (const char *)part->rows.values +
                    own.begin * job->width * gwi_dtype_size(job->gradient_dtype);
}

gw_status gwi_step_all_gather(gwi_step *step, const gwi_parts *parts, const gwi_device *device,
                              void (*produce)(void *step, size_t part, size_t bytes)) {
    if (!parts->has_shards)
        return GW_OK;
    gwi_operand *operands = step->optimizer->operand_memory.data;
    size_t count = 0;
    for (const gwi_part *part = parts->parts; part < parts->parts + parts->count; part++) {
        const bool travels = !part->sink.copies && !part->parameter->local &&
                             !part->parameter->sharding &&
                             (!gwi_part_is_sparse(part) || part->rows.count);
        /* Ranks have different local parts. Only `produce` needs an operand in their place. */
        if (produce || !part->parameter->local)
            operands[count++] =
                travels ? weights_of(part) : gwi_operand_of(step->group, NULL, 0, 1);
    }
    const gwi_op op = {.kind = GWI_ALL_GATHER,
                       .device = device,
                       .operands = operands,
                       .count = count,
                       .produce = produce,
                       .user = step};
    const gw_status status =
        gwi_call_queue(step->group, "all_gather of weights", &op, step->stream);
    return status == GW_OK ? GW_OK : gwi_group_fail(step->group, status);
}
