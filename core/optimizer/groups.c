/* Adding a parameter group: which slice of each member this rank keeps, and the memory for it. */
#include "core/optimizer/agree.h"

#include "core/base/hash.h"
#include "core/optimizer/device/state.h"
#include "core/optimizer/muon/muon.h"

/* A group that is being added. */
typedef struct {
    gw_optimizer *optimizer;
    gwi_rule_group group;
    int32_t count, joined;
    const int32_t *indices;
} addition;

/* For one more group, and for every parameter that the list has by now. */
static gw_status make_room(gw_optimizer *optimizer) {
    const gw_parameters *list = optimizer->list;
    const size_t groups = (size_t)optimizer->group_count;
    GWI_TRY(gwi_block_grow(&optimizer->group_memory, groups + 1, sizeof(gwi_rule_group),
                           groups * sizeof(gwi_rule_group), "an optimizer's groups"));
    optimizer->groups = optimizer->group_memory.data;
    GWI_TRY(gwi_block_grow(&optimizer->trained_memory, (size_t)list->committed, sizeof(gwi_trained),
                           (size_t)optimizer->trained_count * sizeof(gwi_trained),
                           "an optimizer's parameters"));
    optimizer->trained = optimizer->trained_memory.data;
    /* Odd blocks are dealt round the ranks, over the whole list, so all optimizers shard alike. */
    for (; optimizer->trained_count < list->committed; optimizer->trained_count++) {
        const gwi_parameter *parameter = &list->items[optimizer->trained_count];
        const size_t elements = parameter->tensor->elements;
        const int ranks = gwi_is_sharded(optimizer, parameter) ? list->group->size : 1;
        const size_t blocks = gwi_divide_up(elements, GWI_NORM_BLOCK);
        /* Blocks that divide evenly go in rank order, as NCCL's all-gather needs. */
        const bool in_order = blocks % (size_t)ranks == 0;
        optimizer->trained[optimizer->trained_count] =
            (gwi_trained){.shards = {elements, GWI_NORM_BLOCK, ranks,
                                     in_order ? 0 : (int)(optimizer->blocks % (size_t)ranks)}};
        optimizer->blocks += parameter->local ? 0 : blocks;
    }
    return GW_OK;
}

gw_status gwi_optimizer_require_reducer(const gw_optimizer *optimizer, int32_t index) {
    if (!gwi_is_sharded(optimizer, &optimizer->list->items[index]) ||
        index < optimizer->list->reduced || optimizer->list->items[index].has_accumulator)
        return GW_OK;
    return GWI_FAIL(GW_ERROR_STATE,
                    "parameter \"%s\" has no reducer, which a sharded optimizer needs: make one "
                    "first, and keep it",
                    optimizer->list->items[index].name);
}

gw_status gwi_optimizer_check_sharding(const gw_optimizer *optimizer, int32_t index) {
    const gwi_parameter *parameter = &optimizer->list->items[index];
    const gw_group *group = optimizer->list->group;
    const gw_group *owners = gwi_parameter_owners(optimizer->list, parameter);
    if (gwi_is_sharded(optimizer, parameter) &&
        optimizer->trained[index].shards.ranks != owners->size)
        return GWI_FAIL(GW_ERROR_STATE,
                        "parameter \"%s\" has moved into or out of a sharding since its optimizer "
                        "was made",
                        parameter->name);
    if (!parameter->sharding || ((gwi_is_sharded(optimizer, parameter) || group->size == 1) &&
                                 gwi_sharding_has_ranks_of(parameter->sharding, group)))
        return GW_OK;
    return GWI_FAIL(GW_ERROR_STATE,
                    "parameter \"%s\" is fully sharded, so only a sharded optimizer on the same "
                    "ranks can step it",
                    parameter->name);
}

/* Follows the shards that its weights, its gradient or another optimizer have already. */
static gw_status choose_shards(const gw_optimizer *optimizer, int32_t index) {
    const gwi_parameter *parameter = &optimizer->list->items[index];
    gwi_trained *trained = &optimizer->trained[index];
    gwi_shard_spec *shards = &trained->shards;
    shards->granule = trained->row_width ? trained->row_width : GWI_NORM_BLOCK;
    if (!gwi_is_sharded(optimizer, parameter))
        return GW_OK;
    shards->ranks = gwi_parameter_owners(optimizer->list, parameter)->size;
    shards->first %= shards->ranks;
    if (!parameter->sharders)
        return GW_OK;
    const bool can_follow = parameter->has_accumulator || parameter->is_scattered
                                ? parameter->shards.granule % shards->granule == 0
                                : parameter->shards.granule == shards->granule;
    if (can_follow) {
        *shards = parameter->shards;
        return GW_OK;
    }
    if (trained->row_width && (parameter->has_accumulator || parameter->is_scattered))
        return GWI_FAIL(
            GW_ERROR_UNSUPPORTED,
            "parameter \"%s\" is fully sharded in the middle of its rows, so a row-wise "
            "rule cannot step it: give it a width that is a multiple of 64",
            parameter->name);
    return GWI_FAIL(GW_ERROR_STATE,
                    "parameter \"%s\" is sharded by another optimizer, and only one of the two "
                    "cuts it by rows: release that first",
                    parameter->name);
}

/* Biases and norms take little memory, and are the most sensitive. A narrow row would save none. */
static bool is_worth_packing(const gwi_rule_group *group, const gw_tensor *weights,
                             size_t row_width) {
    enum { FEWEST_ELEMENTS = 4096, NARROWEST_ROW = 8 };
    return group->rule.state_bits == 8 && weights->dtype != GW_FLOAT64 &&
           weights->elements >= FEWEST_ELEMENTS && (!row_width || row_width >= NARROWEST_ROW) &&
           gwi_state_planes(group, weights);
}

static gw_status join(const addition *adding, int32_t index) {
    const gw_optimizer *optimizer = adding->optimizer;
    const gwi_parameter *parameter = &optimizer->list->items[index];
    const gw_tensor *weights = parameter->tensor;
    gwi_trained *trained = &optimizer->trained[index];
    if (trained->member)
        return trained->group == optimizer->group_count
                   ? GWI_FAIL(GW_ERROR_ARGUMENT, "parameter \"%s\" is listed twice",
                              parameter->name)
                   : GWI_FAIL(GW_ERROR_ARGUMENT, "parameter \"%s\" is in group %d already",
                              parameter->name, trained->group);
    GWI_TRY(gwi_optimizer_require_reducer(optimizer, index));
    const gwi_rule *rule = gwi_rule_of(adding->group.rule.rule);
    if (rule->traits & GWI_ORTHOGONALISED)
        GWI_TRY(gwi_muon_admit(parameter, &adding->group.rule));
    const bool rowwise = rule->state_is_per_row;
    if (rowwise && (!weights->dimensions || !gwi_tensor_is_contiguous(weights)))
        return GWI_FAIL(GW_ERROR_UNSUPPORTED,
                        "parameter \"%s\" is %s, but %s needs a row-major table", parameter->name,
                        gwi_tensor_text(weights).data, rule->name);
    const bool by_rows = weights->elements && (rowwise || parameter->gradient_layout == GW_SPARSE);
    trained->row_width = by_rows ? gwi_tensor_row_width(weights) : 0;
    trained->is_packed = is_worth_packing(&adding->group, weights, trained->row_width);
    GWI_TRY(choose_shards(optimizer, index));
    if (parameter->is_scattered || parameter->table)
        GWI_TRY(gwi_optimizer_check_sharding(optimizer, index));
    trained->sharding = gwi_retain(parameter->sharding);
    trained->owners = gwi_parameter_owners(optimizer->list, parameter);
    trained->slice = gwi_shard_of(&trained->shards, trained->owners->rank);
    trained->device = optimizer->options.offload ? NULL : weights->device;
    trained->group = optimizer->group_count;
    trained->member = true;
    return GW_OK;
}

static gw_status prepare(addition *adding, uint64_t *membership) {
    gw_optimizer *optimizer = adding->optimizer;
    GWI_TRY(gwi_rule_check(&adding->group.rule));
    adding->group.formula = gwi_rule_formula(&adding->group.rule);
    adding->group.arrays = gwi_rule_arrays(&adding->group.rule);
    GWI_TRY(gwi_parameters_check_indices(optimizer->list, adding->count, adding->indices));
    if (optimizer->sharded)
        GWI_TRY(gwi_parameters_require_settled(optimizer->list, "add a sharded group"));
    GWI_TRY(gwi_device_state_open(optimizer));
    GWI_TRY(gwi_device_state_edit(optimizer));
    GWI_TRY(make_room(optimizer));
    for (; adding->joined < adding->count; adding->joined++) {
        const int32_t index = gwi_index_at(adding->indices, adding->joined);
        GWI_TRY(join(adding, index));
        *membership += gwi_hash_number((uint64_t)optimizer->group_count, (uint64_t)index);
    }
    return gwi_state_create(optimizer, &adding->group, adding->count, adding->indices);
}

static void abandon(const addition *adding) {
    for (int32_t position = 0; position < adding->joined; position++) {
        gwi_trained *trained = &adding->optimizer->trained[gwi_index_at(adding->indices, position)];
        gwi_release(trained->sharding);
        *trained = (gwi_trained){.shards = trained->shards};
    }
    gwi_release(adding->group.storage);
    gwi_release(adding->group.device_storage);
}

void gwi_optimizer_count_in(const gw_optimizer *optimizer, int32_t index, int change) {
    gwi_parameter *parameter = &optimizer->list->items[index];
    gwi_parameter_count_optimizer(
        parameter, change,
        gwi_is_sharded(optimizer, parameter) ? &optimizer->trained[index].shards : NULL,
        optimizer->options.offload && parameter->tensor->device);
}

gw_status gwi_optimizer_add_group(gw_optimizer *optimizer, const gw_rule_options *rule,
                                  int32_t count, const int32_t *indices, int32_t *group) {
    addition adding = {optimizer, {.rule = *rule}, count, 0, indices};
    adding.group.rule.size = sizeof *rule;
    uint64_t membership = optimizer->membership;
    gw_status status = prepare(&adding, &membership);
    if (optimizer->sharded)
        status = gwi_exchange_with_replicas(
            optimizer, "optimizer_add_group", status,
            &(gwi_norm_exchange){.work = gwi_hash(membership, &adding.group.rule, sizeof *rule)});
    if (status != GW_OK) {
        abandon(&adding);
        return status;
    }
    adding.group.is_local = count > 0;
    optimizer->has_muon |= rule->rule == GW_MUON;
    for (int32_t position = 0; position < count; position++) {
        const int32_t index = gwi_index_at(indices, position);
        gwi_optimizer_count_in(optimizer, index, 1);
        optimizer->has_16_bit |= gwi_dtype_size(optimizer->list->items[index].tensor->dtype) == 2;
        const gwi_parameter *parameter = &optimizer->list->items[index];
        optimizer->has_local |= parameter->local;
        optimizer->has_replicated_on_device |= !parameter->local && parameter->tensor->device;
        adding.group.is_local &= parameter->local;
    }
    if (group)
        *group = optimizer->group_count;
    optimizer->groups[optimizer->group_count++] = adding.group;
    optimizer->membership = membership;
    return GW_OK;
}
