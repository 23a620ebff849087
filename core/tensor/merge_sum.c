/* Carries out a merge that has been planned. */
#include "core/tensor/merge.h"

#include "core/base/caches.h"

enum { TASK_BYTES = 128 << 10 };

typedef struct {
    const gwi_kernels *kernels;
    const gwi_bag_job *job;
    size_t count, tasks;
} summing;

/* Tasks get about equal numbers of input rows, however skewed the indices. */
static size_t first_row_of(const summing *all, size_t task) {
    const uint32_t *starts = all->job->sum.starts;
    const uint64_t wanted = (uint64_t)starts[all->count] * task / all->tasks;
    size_t low = 0, high = all->count;
    while (low < high) {
        const size_t middle = low + (high - low) / 2;
        if (starts[middle] < wanted)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void sum_task(void *user, size_t task) {
    const summing *all = user;
    all->kernels->bags(all->job, first_row_of(all, task),
                       task + 1 < all->tasks ? first_row_of(all, task + 1) : all->count);
}

void gwi_bags_on_threads(const gwi_kernels *kernels, gwi_thread_pool *pool, const gwi_bag_job *job,
                         size_t count) {
    const gwi_row_sum_job *sum = &job->sum;
    const size_t bytes = sum->starts[count] * sum->width * gwi_dtype_size(sum->input_dtype);
    summing all = {kernels, job, count, GWI_MIN(bytes / TASK_BYTES + 1, count)};
    gwi_thread_pool_run(pool, all.tasks, sum_task, &all);
}

/* One thread is faster reading a large input in order. */
static bool should_scatter(const gwi_merge *merge, const gwi_row_sum_job *job) {
    const size_t row_bytes = job->width * gwi_dtype_size(job->output_dtype);
    return merge->input.keys && job->output_dtype == gwi_dtype_widened(job->output_dtype) &&
           gwi_overfills_cache(merge->starts[merge->count] * row_bytes) &&
           merge->count <= UINT32_MAX >> GWI_TARGET_SHIFT;
}

static void scatter(const gwi_merge *merge, const gwi_kernels *kernels, gwi_row_sum_job job) {
    const gwi_merge_input input = merge->input;
    const uint32_t total = merge->starts[merge->count];
    const uint64_t place = (UINT64_C(1) << input.place_bits) - 1;
    bool is_first = true;
    for (uint32_t i = 0, row = 0; i < total; i++) {
        const bool is_last = i + 1 == total || (input.keys[i] ^ input.keys[i + 1]) > place;
        input.scratch[input.keys[i] & place] =
            row << GWI_TARGET_SHIFT | is_first * GWI_FIRST_ADDEND | is_last * GWI_LAST_ADDEND;
        row += is_last;
        is_first = is_last;
    }
    job.input = input.values;
    job.targets = input.scratch;
    kernels->sum_rows(&job, 0, total);
}

void gwi_merge_sum(const gwi_merge *merge, const gwi_kernels *kernels, gwi_thread_pool *pool,
                   gw_dtype input_dtype, gw_dtype output_dtype, size_t width, double scale,
                   void *output) {
    const gwi_row_sum_job sum = {
        .input_dtype = input_dtype,
        .output_dtype = output_dtype,
        .scale = scale,
        .width = width,
        .rows = merge->rows,
        .starts = merge->starts,
        .output = output,
        .nontemporal = gwi_overfills_cache(merge->count * width * gwi_dtype_size(output_dtype))};
    if (gwi_thread_pool_size(pool) == 1 && should_scatter(merge, &sum))
        scatter(merge, kernels, sum);
    else
        gwi_bags_on_threads(kernels, pool, &(gwi_bag_job){GWI_BAG_SUM, .sum = sum}, merge->count);
}
