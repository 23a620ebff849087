/* A step is planned first, which may fail and changes nothing, and then swept, which cannot fail.
 */
#include "core/optimizer/optimizer.h"

#include "core/request.h"

/* In elements. Tasks start at multiples of ALIGNMENT, so that two never share a cache line. */
enum { ALIGNMENT = 64, SMALLEST_TASK = 16 << 10, LARGEST_TASK = 512 << 10, TASKS_PER_THREAD = 8 };

/* One parameter's part of the sweep: `count` rows of `job.width` elements, which is 1 if dense. */
typedef struct {
    gwi_update_job job;
    gwi_trained *trained;
    size_t start, count;
} update;

/* The updates lie end to end on one line of elements, which tasks divide evenly. */
typedef struct {
    const gwi_kernels *kernels;
    update *updates;
    size_t count, elements, task_elements;
} sweep;

static bool ascends_within(gwi_rows rows, int64_t table_rows) {
    int64_t previous = -1;
    for (size_t i = 0; i < rows.count; previous = rows.indices[i++])
        if (rows.indices[i] <= previous)
            return false;
    return previous < table_rows;
}

/* The rows are checked here, since their owner may have changed them after setting the gradient. */
static gw_status plan_rows(gw_context *context, const gwi_parameter *parameter, update *planned) {
    const gwi_rows rows = parameter->gradient->rows;
    const int64_t table_rows = parameter->tensor->shape[0];
    gwi_update_job *job = &planned->job;
    job->width = gwi_tensor_row_width(parameter->tensor);
    job->indices = rows.indices;
    job->gradient = rows.values;
    planned->count = rows.count;
    if (ascends_within(rows, table_rows))
        return GW_OK;

    GWI_TRY(gwi_parameter_check_rows(parameter, parameter->gradient));
    gwi_merge *merge = &planned->trained->merge;
    GWI_TRY(gwi_merge_plan(merge, &rows, 1, job->width * gwi_dtype_size(job->dtype), table_rows));
    if (!gwi_merge_has_repeats(merge))
        return GW_OK;

    gwi_block *merged = &planned->trained->merged_rows;
    job->gradient_dtype = gwi_dtype_widened(job->dtype);
    GWI_TRY(gwi_block_reserve(merged, merge->count,
                              job->width * gwi_dtype_size(job->gradient_dtype),
                              "merged sparse rows"));
    gwi_merge_sum(merge, context, job->dtype, job->gradient_dtype, job->width, 1, merged->data);
    job->indices = merge->indices;
    job->gradient = merged->data;
    planned->count = merge->count;
    return GW_OK;
}

static gwi_coefficients coefficients_for(gwi_rule_group *group, int64_t step) {
    if (group->coefficient_step != step) {
        group->coefficients = gwi_rule_coefficients(&group->rule, step);
        group->coefficient_step = step;
    }
    return group->coefficients;
}

static gw_status plan_update(gw_optimizer *optimizer, int index, update *planned) {
    const gwi_parameter *parameter = &optimizer->list->items[index];
    gwi_trained *trained = &optimizer->trained[index];
    gwi_rule_group *group = &optimizer->groups[trained->group];
    *planned = (update){
        .job = {.dtype = parameter->tensor->dtype,
                .gradient_dtype = parameter->tensor->dtype,
                .gradient_factor = group->rule.maximize ? -1 : 1,
                .coefficients = coefficients_for(group, trained->steps + 1),
                .gradient = parameter->dense_gradient,
                .weights = parameter->weights,
                .master = trained->master,
                .width = 1},
        .trained = trained,
        .count = parameter->tensor->elements,
    };
    for (int slot = 0; slot < GWI_STATE_SLOTS; slot++)
        planned->job.state[slot] = trained->state[slot];
    if (parameter->gradient_layout == GW_SPARSE)
        return plan_rows(optimizer->list->group->context, parameter, planned);
    return GW_OK;
}

static gw_status plan(gw_optimizer *optimizer, sweep *all) {
    const gw_context *context = optimizer->list->group->context;
    GWI_TRY(gwi_block_reserve(&optimizer->update_memory, (size_t)optimizer->trained_count,
                              sizeof(update), "the plan of a step"));
    *all = (sweep){.kernels = context->kernels, .updates = optimizer->update_memory.data};
    for (int index = 0; index < optimizer->trained_count; index++) {
        if (!optimizer->trained[index].member || !optimizer->list->items[index].has_gradient)
            continue;
        update *planned = &all->updates[all->count++];
        GWI_TRY(plan_update(optimizer, index, planned));
        planned->start = all->elements;
        all->elements += gwi_round_up(planned->count * planned->job.width, ALIGNMENT);
    }
    const size_t share = all->elements / ((size_t)context->threads * TASKS_PER_THREAD);
    all->task_elements =
        gwi_round_up(GWI_MAX(SMALLEST_TASK, GWI_MIN(share, LARGEST_TASK)), ALIGNMENT);
    return GW_OK;
}

/* The last update that starts at or before `element`. */
static size_t update_at(const sweep *all, size_t element) {
    size_t low = 0, high = all->count;
    while (high - low > 1) {
        const size_t middle = low + (high - low) / 2;
        if (all->updates[middle].start <= element)
            low = middle;
        else
            high = middle;
    }
    return low;
}

/* How many of an update's rows start before `element`. */
static size_t rows_before(const update *part, size_t element) {
    if (element <= part->start || !part->job.width)
        return 0;
    return GWI_MIN(gwi_divide_up(element - part->start, part->job.width), part->count);
}

static void run_task(void *user, size_t task) {
    const sweep *all = user;
    const size_t low = task * all->task_elements, high = low + all->task_elements;
    for (size_t i = update_at(all, low); i < all->count && all->updates[i].start < high; i++) {
        const update *part = &all->updates[i];
        const size_t begin = rows_before(part, low), end = rows_before(part, high);
        if (begin < end)
            all->kernels->update(&part->job, begin, end);
    }
}

gw_status gwi_optimizer_step(gw_optimizer *optimizer, gw_request **request) {
    GWI_TRY(gwi_parameters_require_settled(optimizer->list, "step"));
    sweep all;
    GWI_TRY(plan(optimizer, &all));
    if (request)
        GWI_TRY(gwi_request_create_done(request));
    gwi_pool_run(optimizer->list->group->context->pool,
                 gwi_divide_up(all.elements, all.task_elements), run_task, &all);
    for (size_t i = 0; i < all.count; i++)
        all.updates[i].trained->steps++;
    return GW_OK;
}
