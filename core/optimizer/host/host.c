/* The two passes of a step over memory. Neither can fail. */
#include "core/optimizer/plan.h"

#include "core/base/nontemporal.h"
#include "core/collective/collective.h"

/* A block is summed, used and copied while it is still in the first cache. */
enum { BLOCK_BYTES = 16 << 10 };
/* A step this large pushes the first weights that it publishes out of the cache anyway. */
enum { STREAMED_ELEMENTS = 1 << 20 };

/* Works on a part's rows from `begin` to `end`. */
typedef void (*visitor)(gwi_plan *plan, gwi_part *part, size_t begin, size_t end);

typedef struct {
    gwi_plan *plan;
    visitor visit;
    size_t first_task;
} pass;

/* The last part that starts at or before `element`. */
static size_t part_at(const gwi_plan *plan, size_t element) {
    size_t low = 0, high = plan->count;
    while (high - low > 1) {
        const size_t middle = low + (high - low) / 2;
        if (plan->parts[middle].start <= element)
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

static void run_task(void *user, size_t task) {
    const pass *self = user;
    gwi_plan *plan = self->plan;
    const size_t low = (self->first_task + task) * plan->task_elements,
                 high = low + plan->task_elements;
    for (size_t i = part_at(plan, low); i < plan->count && plan->parts[i].start < high; i++) {
        gwi_part *part = &plan->parts[i];
        const size_t begin = rows_before(part, low), end = rows_before(part, high);
        if (begin < end)
            self->visit(plan, part, begin, end);
    }
}

static size_t row_bytes(const gwi_part *part) {
    return part->job.width * gwi_dtype_size(part->job.dtype);
}

/* Where the block that starts at row `begin` ends. With nothing to keep in cache, it takes all. */
static size_t block_end(const gwi_part *part, size_t begin, size_t end) {
    if (!part->sources && !part->copies)
        return end;
    const size_t rows = BLOCK_BYTES / row_bytes(part);
    return GWI_MIN(end, begin + GWI_MAX(rows, 1));
}

/* Writes what the reducer would have, bit for bit. Row 0 of the slice belongs at `target`. */
static void average(const gwi_plan *plan, const gwi_part *part, size_t begin, size_t end,
                    const void *target) {
    gw_context *context = plan->group->context;
    const gwi_reduce_job job = {part->job.dtype,          GW_SUM, part->parameter->gradient_scale,
                                plan->group->size,        1,      part->sources,
                                &(void *){(void *)target}};
    context->kernels->reduce(&job, begin * part->job.width, end * part->job.width);
}

static void count_traffic(const gwi_plan *plan, const gwi_part *part, size_t rows,
                          _Atomic int64_t *counter) {
    gwi_count(counter, rows * row_bytes(part) * (size_t)(plan->group->size - 1));
}

/* Only this rank reads its own slice of its own bucket, so the average can replace it. */
static void measure(gwi_plan *plan, gwi_part *part, size_t begin, size_t end) {
    gw_context *context = plan->group->context;
    const gwi_update_job *job = &part->job;
    gwi_exact_sum sum = {0};
    const gwi_squares_job squares = {job->gradient_dtype, job->gradient,
                                     part->trained->by_rows ? job->width : 0, &sum};
    for (size_t at = begin, stop; at < end; at = stop) {
        stop = block_end(part, at, end);
        if (part->sources)
            average(plan, part, at, stop, job->gradient);
        context->kernels->sum_squares(&squares, at * job->width, stop * job->width);
    }
    if (part->sources)
        count_traffic(plan, part, end - begin, &context->bytes_received);
    if (sum.non_finite)
        part->non_finite = true;
    if (sum.non_finite || gwi_counts_in_norm(plan->optimizer, part->parameter))
        gwi_exact_merge(&plan->ballot.squares, &sum);
}

void gwi_sweep_measure(gwi_plan *plan) {
    gwi_thread_pool_run(plan->group->context->pool, plan->tasks, run_task,
                        &(pass){plan, measure, 0});
    for (size_t i = plan->count; i-- > 0;) {
        gwi_part *part = &plan->parts[i];
        if (part->non_finite)
            plan->ballot.non_finite = (int32_t)(part->trained - plan->optimizer->trained);
        if (part->sources)
            part->parameter->placement = GWI_SHARDED;
        part->sources = NULL;
    }
}

static void copy_to_peers(const gwi_plan *plan, const gwi_part *part, size_t begin, size_t end) {
    const gwi_update_job *job = &part->job;
    const size_t bytes = row_bytes(part), rows = job->indices ? 1 : end - begin;
    const bool streams = !job->indices && plan->elements >= STREAMED_ELEMENTS;
    for (size_t i = begin; i < end; i += rows) {
        const size_t offset = (job->indices ? (size_t)job->indices[i] : job->first_row + i) * bytes;
        const char *weights = (const char *)part->parameter->weights + offset;
        GWI_EACH_PEER (plan->group, rank) {
            if (streams)
                gwi_copy_nontemporal(part->copies[rank] + offset, weights, rows * bytes);
            else
                memcpy(part->copies[rank] + offset, weights, rows * bytes);
        }
    }
}

/* An average that is used once need not reach memory, unless a single row overfills a block. */
static bool averages_in_place(const gwi_part *part) {
    return part->sources && row_bytes(part) > BLOCK_BYTES;
}

static void update(gwi_plan *plan, gwi_part *part, size_t begin, size_t end) {
    gw_context *context = plan->group->context;
    _Alignas(GWI_CACHE_LINE) char block[BLOCK_BYTES];
    gwi_update_job job = part->job;
    for (size_t at = begin, stop; at < end; at = stop) {
        stop = block_end(part, at, end);
        if (part->sources && !averages_in_place(part))
            job.gradient = (const void *)((uintptr_t)block - at * row_bytes(part));
        if (part->sources)
            average(plan, part, at, stop, job.gradient);
        context->kernels->update(&job, at, stop);
        if (part->copies)
            copy_to_peers(plan, part, at, stop);
    }
    if (part->sources)
        count_traffic(plan, part, end - begin, &context->bytes_received);
    if (part->copies)
        count_traffic(plan, part, end - begin, &context->bytes_sent);
}

void gwi_sweep_update(gwi_plan *plan, size_t elements) {
    const gw_context *context = plan->group->context;
    const size_t done = plan->tasks_done, needed = gwi_divide_up(elements, plan->task_elements);
    for (size_t i = 0; i < plan->count && !done; i++)
        if (averages_in_place(&plan->parts[i]))
            plan->parts[i].parameter->placement = GWI_SHARDED;
    if (needed <= done)
        return;
    plan->tasks_done = GWI_MIN(plan->tasks, gwi_round_up(needed, (size_t)context->threads));
    gwi_thread_pool_run(context->pool, plan->tasks_done - done, run_task,
                        &(pass){plan, update, done});
}
