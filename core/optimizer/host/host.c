/*
 * The back end for weights on the host: one pass over memory to measure, and one to update. The
 * parts lie end to end on one line of elements, which the threads' tasks divide evenly.
 */
#include "core/optimizer/step.h"

#include "core/base/caches.h"
#include "core/collective/agree.h"
#include "core/table/sum.h"

/* In elements. Parts and tasks start at blocks of the norm, so two never share a cache line. */
enum { SMALLEST_TASK = 16 << 10, LARGEST_TASK = 512 << 10, TASKS_PER_THREAD = 8 };
/* A block is summed, used and copied while it is still in the first cache. */
enum { BLOCK_BYTES = 16 << 10 };

/* The arrays with counterparts on other ranks: the reducer's buckets, then each one's weights. */
enum { BUCKETS, FIRST_WEIGHTS };

static gwi_part *end_of(const gwi_step *step) {
    return step->host.parts + step->host.count;
}

/* ---- Planning ---- */

static gw_status locate_shared_memory(gwi_step *step) {
    gw_optimizer *optimizer = step->optimizer;
    gwi_counterparts *counterparts = &optimizer->counterparts;
    const size_t count = (size_t)optimizer->trained_count;
    GWI_TRY(gwi_block_reserve(&optimizer->source_memory, count,
                              (size_t)step->group->size * sizeof(void *), "the plan of a step"));
    GWI_TRY(gwi_counterparts_resize(counterparts, step->group, FIRST_WEIGHTS + count));
    for (const gwi_part *part = step->host.parts; part < end_of(step); part++) {
        const gwi_parameter *parameter = part->parameter;
        if (parameter->local || parameter->is_scattered || parameter->table)
            continue;
        gwi_counterparts_locate(counterparts, step->group, FIRST_WEIGHTS + (size_t)part->index,
                                parameter->weights, gwi_tensor_bytes(parameter->tensor));
        if (parameter->placement == GWI_UNSUMMED)
            gwi_counterparts_locate(counterparts, step->group, BUCKETS,
                                    parameter->gradient->storage->data, 1);
        step->norm.moved = counterparts->moved;
    }
    return GW_OK;
}

static gw_status plan(gwi_step *step) {
    for (gwi_part *part = step->host.parts; part < end_of(step); part++) {
        if (gwi_part_is_sparse(part)) {
            GWI_TRY(gwi_host_merge_rows(step, part));
            gwi_part_take_rows(step, part, part->rows.indices);
        }
        part->start = step->elements;
        step->elements += gwi_round_up(part->count * part->job.width, GWI_NORM_BLOCK);
    }
    const size_t share =
        step->elements / ((size_t)step->group->context->threads * TASKS_PER_THREAD);
    step->task_elements =
        gwi_round_up(GWI_MAX(SMALLEST_TASK, GWI_MIN(share, LARGEST_TASK)), GWI_NORM_BLOCK);
    step->tasks = gwi_divide_up(step->elements, step->task_elements);
    return step->optimizer->sharded ? locate_shared_memory(step) : GW_OK;
}

/* Gives a source to each part whose gradient is not yet summed, and a sink to shared weights. */
static gw_status connect_peers(gwi_step *step) {
    gw_group *group = step->group;
    gwi_counterparts *counterparts = &step->optimizer->counterparts;
    if (!step->optimizer->sharded)
        return GW_OK;
    if (step->norm.moved)
        GWI_TRY(gwi_counterparts_map(counterparts, group));
    char *const *buckets = gwi_counterparts_of(counterparts, group, BUCKETS);
    const void **terms = step->optimizer->source_memory.data;
    for (gwi_part *part = step->host.parts; part < end_of(step); part++, terms += group->size) {
        const gwi_parameter *parameter = part->parameter;
        const gwi_update_job *job = &part->job;
        part->sink = (gwi_fused_sink){
            gwi_counterparts_of(counterparts, group, FIRST_WEIGHTS + (size_t)part->index),
            parameter->weights,
            gwi_part_row_bytes(part),
            job->indices,
            job->first_row,
            !job->indices && gwi_overfills_cache(step->elements * sizeof(float))};
        if (parameter->placement != GWI_UNSUMMED || !parameter->tensor->elements)
            continue;
        part->source =
            (gwi_fused_source){terms, {job->dtype, GW_SUM, .scale = parameter->gradient_scale}};
        terms[group->rank] = job->gradient;
        GWI_EACH_PEER (group, rank)
            terms[rank] =
                buckets[rank] + ((const char *)job->gradient - parameter->gradient->storage->data);
    }
    return GW_OK;
}

/* ---- A pass ---- */

/* Works on a part's rows from `begin` to `end`. `gradient` is where its row 0 would be. */
typedef void (*visitor)(gwi_step *step, gwi_part *part, const void *gradient, size_t begin,
                        size_t end);

typedef struct {
    gwi_step *step;
    visitor visit;
    size_t first_task;
} pass;

/* The last part that starts at or before `element`. */
static size_t part_at(const gwi_step *step, size_t element) {
    size_t low = 0, high = step->host.count;
    while (high - low > 1) {
        const size_t middle = low + (high - low) / 2;
        if (step->host.parts[middle].start <= element)
            low = middle;
        else
            high = middle;
    }
    return low;
}

/* How many of a part's rows start before `element`. */
static size_t rows_before(const gwi_part *part, size_t element) {
    if (element <= part->start)
        return 0;
    return GWI_MIN(gwi_divide_up(element - part->start, part->job.width), part->count);
}

/* Sums a table's gradient a block at a time, for a visitor that then finds it in the cache. */
static void visit_sums(const pass *self, gwi_part *part, size_t begin, size_t end) {
    _Alignas(GWI_CACHE_LINE) char block[GWI_SUMMED_BLOCK_BYTES];
    gwi_row_sum_job sum = *part->addends;
    const size_t row_bytes = sum.width * gwi_dtype_size(sum.output_dtype);
    for (size_t at = begin, stop; at < end; at = stop) {
        stop = GWI_MIN(end, at + sizeof block / row_bytes);
        sum.output = (void *)((uintptr_t)block - at * row_bytes);
        self->step->group->context->kernels->sum_rows(&sum, at, stop);
        self->visit(self->step, part, sum.output, at, stop);
    }
}

static void run_task(void *user, size_t task) {
    const pass *self = user;
    gwi_step *step = self->step;
    const size_t low = (self->first_task + task) * step->task_elements,
                 high = low + step->task_elements;
    for (size_t i = part_at(step, low); i < step->host.count && step->host.parts[i].start < high;
         i++) {
        gwi_part *part = &step->host.parts[i];
        const size_t begin = rows_before(part, low), end = rows_before(part, high);
        if (part->addends)
            visit_sums(self, part, begin, end);
        else if (begin < end)
            self->visit(step, part, part->job.gradient, begin, end);
    }
}

/* Where the block that starts at row `begin` ends. With nothing to keep in cache, it takes all. */
static size_t block_end(const gwi_part *part, size_t begin, size_t end) {
    if (!part->source.terms && !part->sink.copies && !part->needs_rounding)
        return end;
    const size_t rows = BLOCK_BYTES / gwi_part_row_bytes(part);
    return GWI_MIN(end, begin + GWI_MAX(rows, 1));
}

/*
 * A reducer rounds a 16-bit average to its type, so an accumulator's is rounded too: sharding must
 * not change a bit. It stays in place, in float32.
 */
static void round_gradient(const gwi_step *step, const gwi_part *part, size_t begin, size_t end) {
    _Alignas(GWI_CACHE_LINE) uint16_t block[BLOCK_BYTES / sizeof(float)];
    const gwi_kernels *kernels = step->group->context->kernels;
    const size_t most = sizeof block / sizeof *block, width = part->job.width;
    for (size_t at = begin * width; at < end * width; at += most) {
        void *sum = (float *)part->job.gradient + at, *rounded = block;
        const gwi_partial_sum_job down = {{part->job.dtype, GW_SUM, 1, 0, 1, NULL, &rounded},
                                          sum,
                                          true},
                                  up = {{part->job.dtype, GW_SUM, 1, 1, 1,
                                         (const void *const *)&rounded, &sum},
                                        NULL,
                                        false};
        kernels->sum_on(&down, 0, GWI_MIN(most, end * width - at));
        kernels->sum_on(&up, 0, GWI_MIN(most, end * width - at));
    }
}

/* ---- Measuring ---- */

/* Only this rank reads its own shard of its own bucket, so the average can replace it. */
static void measure_rows(gwi_step *step, gwi_part *part, const void *gradient, size_t begin,
                         size_t end) {
    const gwi_update_job *job = &part->job;
    gwi_exact_sum sum = {0};
    const gwi_squares_job squares = {job->gradient_dtype, gradient, part->trained->row_width, &sum};
    for (size_t at = begin, stop; at < end; at = stop) {
        stop = block_end(part, at, end);
        if (part->source.terms)
            gwi_fused_source_read(step->group, &part->source, at * job->width, stop * job->width,
                                  (void *)job->gradient);
        if (part->needs_rounding)
            round_gradient(step, part, at, stop);
        step->group->context->kernels->sum_squares(&squares, at * job->width, stop * job->width);
    }
    if (sum.non_finite)
        part->non_finite = true;
    if (sum.non_finite || gwi_counts_in_norm(step->optimizer, part->parameter))
        gwi_exact_merge(&step->norm.squares, &sum);
}

static gw_status measure(gwi_step *step) {
    gwi_thread_pool_run(step->group->context->pool, step->tasks, run_task,
                        &(pass){step, measure_rows, 0});
    for (gwi_part *part = step->host.parts; part < end_of(step); part++) {
        if (part->non_finite)
            gwi_note_non_finite(&step->norm, part->index);
        if (part->source.terms)
            gwi_parameter_set_summed(part->parameter);
        part->source.terms = NULL;
        part->needs_rounding = false;
    }
    return GW_OK;
}

/* ---- Updating ---- */

/* An average that is used once need not reach memory, unless a single row overfills a block. */
static bool averages_in_place(const gwi_part *part) {
    return part->source.terms && gwi_part_row_bytes(part) > BLOCK_BYTES;
}

static void update_rows(gwi_step *step, gwi_part *part, const void *gradient, size_t begin,
                        size_t end) {
    _Alignas(GWI_CACHE_LINE) char block[BLOCK_BYTES];
    gwi_update_job job = part->job;
    job.gradient = gradient;
    gwi_part_fetch_state(step->optimizer, part, begin, end);
    for (size_t at = begin, stop; at < end; at = stop) {
        stop = block_end(part, at, end);
        if (part->source.terms && !averages_in_place(part))
            job.gradient = (const void *)((uintptr_t)block - at * gwi_part_row_bytes(part));
        if (part->source.terms)
            gwi_fused_source_read(step->group, &part->source, at * job.width, stop * job.width,
                                  (void *)job.gradient);
        if (part->needs_rounding)
            round_gradient(step, part, at, stop);
        step->group->context->kernels->update(&job, at, stop);
        if (part->sink.copies)
            gwi_fused_sink_write(step->group, &part->sink, at, stop);
    }
}

/* Goes on until `bytes` of a part's weights, and all parts before it, are updated. */
static void update_up_to(void *user, size_t part, size_t bytes) {
    gwi_step *step = user;
    const gw_context *context = step->group->context;
    size_t elements = step->elements;
    if (part < step->host.count)
        elements =
            step->host.parts[part].start + bytes / gwi_dtype_size(step->host.parts[part].job.dtype);
    const size_t done = step->tasks_done;
    if (elements <= done * step->task_elements)
        return;
    step->tasks_done =
        GWI_MIN(step->tasks, gwi_round_up(gwi_divide_up(elements, step->task_elements),
                                          (size_t)context->threads));
    gwi_thread_pool_run(context->pool, step->tasks_done - done, run_task,
                        &(pass){step, update_rows, done});
}

static gw_status update(gwi_step *step) {
    for (gwi_part *part = step->host.parts; part < end_of(step); part++)
        if (averages_in_place(part))
            gwi_parameter_set_summed(part->parameter);
    /* The all-gather asks for each frame's weights, so one travels while the next is updated. */
    if (step->host.has_shards)
        GWI_TRY(gwi_step_all_gather(step, &step->host, NULL, update_up_to));
    else
        update_up_to(step, step->host.count, 0);
    /* No rank may read a single copy before it is whole. On one host the all-gather saw to that. */
    if (!step->has_single_copy || step->group->shares_memory)
        return GW_OK;
    return gwi_group_agree(step->group, "the end of a step", GW_OK);
}

static gw_status refresh(gw_optimizer *optimizer, const gwi_part *part) {
    optimizer->list->group->context->kernels->update(&part->job, 0, part->count);
    return GW_OK;
}

const gwi_backend gwi_host_backend = {.plan = plan,
                                      .connect = connect_peers,
                                      .measure = measure,
                                      .update = update,
                                      .refresh = refresh};
