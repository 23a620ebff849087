#include "core/optimizer/slices.h"

#include "core/base/numa.h"
#include "core/optimizer/device/state.h"
#include "core/optimizer/step.h"

int gwi_optimizer_group_of(const gw_optimizer *optimizer, int32_t index) {
    return index < optimizer->trained_count && optimizer->trained[index].member
               ? optimizer->trained[index].group
               : -1;
}

static gwi_state_slice packed_slice(const gwi_trained *trained, int planes) {
    const size_t width = trained->row_width;
    const size_t elements[] = {trained->shards.elements, trained->shards.granule,
                               trained->slice.begin, trained->slice.end, width};
    size_t words[5];
    for (int i = 0; i < 5; i++)
        words[i] = gwi_packed_bytes(elements[i], width, planes) / sizeof(uint32_t);
    return (gwi_state_slice){
        .name = "packed",
        .dtype = GW_INT32,
        .dimensions = width ? 2 : 1,
        .row_length = words[4],
        .shards = {words[0], words[1], trained->shards.ranks, trained->shards.first},
        .begin = words[2],
        .end = words[3],
        .data = trained->packed,
        .device = trained->device};
}

int gwi_optimizer_slices_as(const gw_optimizer *optimizer, int32_t index, bool packed,
                            gwi_state_slice slices[GWI_MOST_SLICES]) {
    const gwi_trained *trained = &optimizer->trained[index];
    const gw_tensor *weights = optimizer->list->items[index].tensor;
    const gwi_rule_group *group = &optimizer->groups[trained->group];
    const gwi_rule *rule = gwi_rule_of(group->rule.rule);
    const int count = gwi_state_planes(group, weights);
    if (packed) {
        slices[0] = packed_slice(trained, count);
        return 1;
    }
    for (int i = 0; i < count; i++) {
        const bool is_master = i == group->arrays;
        const size_t span = is_master ? 1 : gwi_state_span(group, trained);
        slices[i] =
            (gwi_state_slice){.name = is_master ? "master" : rule->state[i],
                              .dtype = gwi_dtype_widened(weights->dtype),
                              .is_master = is_master,
                              .is_accumulator = i == 0 && rule->takes.initial_accumulator != 0,
                              .dimensions = !is_master && rule->state_is_per_row,
                              .shards = trained->shards,
                              .begin = trained->slice.begin / span,
                              .end = trained->slice.end / span,
                              .data = is_master ? trained->master : trained->state[i],
                              .device = trained->device};
        slices[i].shards.elements /= span;
        slices[i].shards.granule /= span;
    }
    return count;
}

int gwi_optimizer_slices(const gw_optimizer *optimizer, int32_t index,
                         gwi_state_slice slices[GWI_MOST_SLICES]) {
    const gwi_trained *trained = &optimizer->trained[index];
    char *other = trained->other_encoding.data;
    const int count =
        gwi_optimizer_slices_as(optimizer, index, trained->is_packed != (other != NULL), slices);
    for (int i = 0; other && i < count; other += gwi_slice_bytes(&slices[i++])) {
        slices[i].data = other;
        slices[i].device = NULL;
    }
    return count;
}

gw_status gwi_optimizer_find_slice(const gw_optimizer *optimizer, int32_t index, bool packed,
                                   const char *name, gwi_state_slice *slice, int *number) {
    gwi_state_slice slices[GWI_MOST_SLICES];
    const int count = gwi_optimizer_slices_as(optimizer, index, packed, slices);
    gwi_text known = {0};
    for (*number = 0; *number < count; ++*number) {
        *slice = slices[*number];
        if (strcmp(name, slice->name) == 0)
            return GW_OK;
        gwi_text_list(&known, "\"%s\"", slice->name);
    }
    return GWI_FAIL(
        GW_ERROR_ARGUMENT, "parameter \"%s\" has no state \"%.60s\" under %s: it has %s%s",
        optimizer->list->items[index].name, name,
        gwi_rule_of(optimizer->groups[optimizer->trained[index].group].rule.rule)->name,
        count ? known.data : "none", packed ? ", whose 8-bit values get_state copies out" : "");
}

gw_tensor gwi_slice_form(const gw_optimizer *optimizer, int32_t index,
                         const gwi_state_slice *slice) {
    const gw_tensor *weights = optimizer->list->items[index].tensor;
    const size_t length = slice->end - slice->begin;
    gw_tensor form = {.dtype = slice->dtype,
                      .dimensions = 1,
                      .shape = {(int64_t)length},
                      .strides = {1},
                      .elements = length};
    if (optimizer->options.shard || slice->dimensions)
        return form;
    form.dimensions = weights->dimensions;
    memcpy(form.shape, weights->shape, sizeof form.shape);
    memcpy(form.strides, weights->strides, sizeof form.strides);
    return form;
}

/*
 * A master that does not round to its weight is stale, and the next step ignores it. This replaces
 * those of a member now, for a reader that wants their true values. It changes no result. On a
 * device it waits for the default stream, and so for the last step.
 */
static gw_status refresh_masters(gw_optimizer *optimizer, int32_t index) {
    const gwi_trained *trained = &optimizer->trained[index];
    const gwi_parameter *parameter = &optimizer->list->items[index];
    const gw_dtype dtype = parameter->tensor->dtype;
    if (!trained->master || trained->slice.begin == trained->slice.end)
        return GW_OK;
    gwi_part part = {.job = {.formula = {GWI_REFRESH, 0},
                             .dtype = dtype,
                             .gradient_dtype = dtype,
                             .master = trained->master}};
    gwi_parameter_locate_shard(parameter, trained->slice.begin, &part.job);
    part.job.gradient = part.job.weights;
    part.job.width = part.job.has_whole_table ? part.job.order.width : 1;
    part.count = gwi_length(trained->slice) / part.job.width;
    return gwi_backend_for(optimizer, parameter->tensor->device)->refresh(optimizer, &part);
}

gw_status gwi_optimizer_state(gw_optimizer *optimizer, int32_t index, const char *name,
                              gw_tensor **state) {
    GWI_TRY(gwi_optimizer_require_member(optimizer, index));
    gwi_trained *trained = &optimizer->trained[index];
    gwi_state_slice slice;
    GWI_TRY(
        gwi_optimizer_find_slice(optimizer, index, trained->is_packed, name, &slice, &(int){0}));
    trained->touched = true;
    if (slice.device)
        GWI_TRY(gwi_device_state_await(optimizer));
    if (slice.is_master)
        GWI_TRY(refresh_masters(optimizer, index));
    const gw_tensor form = gwi_slice_form(optimizer, index, &slice);
    const gwi_rule_group *group = &optimizer->groups[trained->group];
    GWI_TRY(gwi_tensor_view_like(&form, slice.dtype, slice.data,
                                 slice.device ? group->device_storage : group->storage, state));
    (*state)->device = slice.device;
    return GW_OK;
}

void gwi_part_fetch_state(const gw_optimizer *optimizer, const gwi_part *part, size_t begin,
                          size_t end) {
    /* Any thread may update a sparse row, and a lone thread has loaded its state itself. */
    if (part->job.formula.body == GWI_REFRESH || part->trained->has_stepped || part->job.indices ||
        part->trained->row_width || optimizer->list->group->context->threads == 1)
        return;
    gwi_state_slice slices[GWI_MOST_SLICES];
    for (int i = gwi_optimizer_slices_as(optimizer, part->index, part->trained->is_packed, slices);
         i-- > 0;) {
        const double row_bytes = (double)gwi_slice_bytes(&slices[i]) / (double)part->count;
        gwi_numa_move_here((char *)slices[i].data + (size_t)((double)begin * row_bytes),
                           (size_t)((double)(end - begin) * row_bytes));
    }
}
