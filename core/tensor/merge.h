/* Sums the rows that have the same index. The cost follows the rows, not the table. */
#pragma once

#include "core/base/thread_pool.h"
#include "core/tensor/tensor.h"

/* Where the rows lie, if they all come from one part and their indices fit in the keys. */
typedef struct {
    const void *values;
    const uint64_t *keys; /* for each of the merge's `rows`, its index above its position */
    int place_bits;
    uint32_t *scratch; /* a word for each row */
} gwi_merge_input;

/* Starts as zeros, and keeps its memory from one use to the next. */
typedef struct {
    size_t count;           /* distinct rows */
    const int64_t *indices; /* theirs, ascending */
    const uint32_t
        *starts; /* distinct row r is the sum of rows[starts[r]] to rows[starts[r + 1] - 1] */
    const void *const *rows; /* equal indices keep the order they came in */
    gwi_merge_input input;
    gwi_block memory;
} gwi_merge;

/* Sorts the rows of all `parts`, reading no values. Refuses an index outside the table. */
gw_status gwi_merge_plan(gwi_merge *merge, const gwi_rows *parts, int part_count, size_t row_bytes,
                         int64_t table_rows);

/* The same refusals, for a merge on a device. */
gw_status gwi_merge_check_count(size_t rows);
gw_status gwi_merge_refuse_index(int64_t index, int64_t table_rows);

static inline bool gwi_merge_has_repeats(const gwi_merge *merge) {
    return merge->starts[merge->count] != merge->count;
}

/* Runs a job of `count` bags on the pool's threads. */
void gwi_bags_on_threads(const gwi_kernels *kernels, gwi_thread_pool *pool, const gwi_bag_job *job,
                         size_t count);
/* Writes the distinct rows end to end, by the rule of gwi_row_sum_job, on the pool's threads. */
void gwi_merge_sum(const gwi_merge *merge, const gwi_kernels *kernels, gwi_thread_pool *pool,
                   gw_dtype input_dtype, gw_dtype output_dtype, size_t width, double scale,
                   void *output);

void gwi_merge_free(gwi_merge *merge);
