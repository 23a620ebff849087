#include "core/sparse/merge.h"

#include "core/context.h"

#include <inttypes.h>
#include <string.h>

typedef struct {
    uint64_t index;
    const void *row;
} entry;

enum { WIDEST_DIGIT = 11, TASK_BYTES = 128 << 10 };

static int bit_length(uint64_t value) {
    return value ? 64 - __builtin_clzll(value) : 0;
}

/* A stable radix sort. Returns whichever of the two arrays holds the result. */
static entry *sort(entry *entries, entry *spare, size_t count, int bits) {
    /* A digit has no more values than there are entries, so that short lists stay cheap. */
    const int widest = GWI_MIN(WIDEST_DIGIT, GWI_MAX(4, bit_length(count)));
    const int passes = (bits + widest - 1) / widest;
    for (int pass = 0; pass < passes; pass++) {
        const int digit_bits = (bits + passes - 1) / passes, shift = pass * digit_bits;
        const uint64_t mask = (1U << digit_bits) - 1;
        uint32_t next[1 << WIDEST_DIGIT];
        memset(next, 0, (mask + 1) * sizeof *next);
        for (size_t i = 0; i < count; i++)
            next[entries[i].index >> shift & mask]++;
        for (uint32_t digit = 0, position = 0; digit <= mask; digit++) {
            const uint32_t size = next[digit];
            next[digit] = position;
            position += size;
        }
        for (size_t i = 0; i < count; i++)
            spare[next[entries[i].index >> shift & mask]++] = entries[i];
        entry *sorted = spare;
        spare = entries;
        entries = sorted;
    }
    return entries;
}

/* The same for two ascending runs, the second of which starts at `middle`. */
static entry *merge_runs(const entry *entries, entry *spare, size_t count, size_t middle) {
    size_t left = 0, right = middle, out = 0;
    while (left < middle && right < count) {
        const bool take_right = entries[right].index < entries[left].index;
        spare[out++] = entries[take_right ? right : left];
        right += take_right;
        left += !take_right;
    }
    gwi_copy(spare + out, entries + (left < middle ? left : right), (count - out) * sizeof *spare);
    return spare;
}

gw_status gwi_merge_check_count(size_t rows) {
    if (rows < UINT32_MAX)
        return GW_OK;
    return GWI_FAIL(GW_ERROR_UNSUPPORTED, "cannot merge %zu sparse rows: the limit is %u", rows,
                    UINT32_MAX - 1);
}

gw_status gwi_merge_refuse_index(int64_t index, int64_t table_rows) {
    return GWI_FAIL(GW_ERROR_ARGUMENT, "index %" PRId64 " is out of range for %" PRId64 " rows",
                    index, table_rows);
}

gw_status gwi_merge_plan(gwi_merge *merge, const gwi_rows *parts, int part_count, size_t row_bytes,
                         int64_t table_rows) {
    size_t total = 0;
    for (int part = 0; part < part_count; part++)
        total += parts[part].count;
    GWI_TRY(gwi_merge_check_count(total));
    GWI_TRY(gwi_block_reserve(&merge->memory, total + 1, 2 * sizeof(entry) + sizeof(uint32_t),
                              "merging sparse rows"));
    entry *first = merge->memory.data, *second = first + total, *next = first;
    uint64_t previous = 0, any_bits = 0;
    size_t descents = 0, last_descent = 0;
    for (int part = 0; part < part_count; part++) {
        for (size_t i = 0; i < parts[part].count; i++) {
            const uint64_t index = (uint64_t)parts[part].indices[i];
            if (index >= (uint64_t)table_rows)
                return gwi_merge_refuse_index((int64_t)index, table_rows);
            descents += index < previous;
            last_descent = index < previous ? (size_t)(next - first) : last_descent;
            previous = index;
            any_bits |= index;
            *next++ =
                (entry){index, row_bytes ? (const char *)parts[part].values + i * row_bytes : NULL};
        }
    }
    const entry *sorted = descents == 0   ? first
                          : descents == 1 ? merge_runs(first, second, total, last_descent)
                                          : sort(first, second, total, bit_length(any_bits));

    /* The array that the sort no longer needs takes the plan. */
    int64_t *indices = (int64_t *)(sorted == first ? second : first);
    const void **rows = (const void **)(indices + total);
    uint32_t *starts = (uint32_t *)(second + total);
    size_t count = 0;
    previous = UINT64_MAX;
    for (size_t i = 0; i < total; i++) {
        rows[i] = sorted[i].row;
        indices[count] = (int64_t)sorted[i].index;
        starts[count] = (uint32_t)i;
        count += sorted[i].index != previous;
        previous = sorted[i].index;
    }
    starts[count] = (uint32_t)total;
    *merge = (gwi_merge){count, indices, starts, rows, merge->memory};
    return GW_OK;
}

typedef struct {
    const gwi_kernels *kernels;
    gwi_row_sum_job job;
    size_t count, rows_per_task;
} summing;

static void sum_task(void *user, size_t task) {
    const summing *all = user;
    const size_t begin = task * all->rows_per_task;
    all->kernels->sum_rows(&all->job, begin, GWI_MIN(begin + all->rows_per_task, all->count));
}

void gwi_merge_sum(const gwi_merge *merge, gw_context *context, gw_dtype input_dtype,
                   gw_dtype output_dtype, size_t width, double scale, void *output) {
    if (!width)
        return;
    summing all = {context->kernels,
                   {input_dtype, output_dtype, scale, width, merge->rows, merge->starts, output},
                   merge->count,
                   gwi_divide_up(TASK_BYTES, width * gwi_dtype_size(input_dtype))};
    gwi_pool_run(context->pool, gwi_divide_up(all.count, all.rows_per_task), sum_task, &all);
}

void gwi_merge_free(gwi_merge *merge) {
    gwi_block_free(&merge->memory);
}
