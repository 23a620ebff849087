/* The collectives that gradwire bench times. */
#include "cli/bench/workload.h"

#include <stdlib.h>

enum { ROW_WIDTH = 64, TABLE_ROWS_PER_ROW = 16 };
/* What a collective needs, unless it works in place. A part is one rank's share of the size. */
enum { SHARED = 1, OUTPUT = 2, PART_INPUT = 4, PART_OUTPUT = 8 };

/* Small integers, so that every sum is exact. */
static float value(int rank, int64_t index) {
    return (float)((index * 7 + (int64_t)rank * 13) % 251);
}

static float sum(const trial *t, int64_t index) {
    float total = 0;
    for (int rank = 0; rank < t->ranks; rank++)
        total += value(rank, index);
    return total;
}

static int64_t part(const trial *t) {
    return t->elements / t->ranks;
}

static void refill(trial *t) {
    const gw_tensor_info input = describe(t->input);
    for (int64_t i = 0; i < input.elements; i++)
        ((float *)input.data)[i] = value(t->rank, i);
}

static int64_t count_unlike(const trial *t) {
    const gw_tensor_info result = describe(t->output ? t->output : t->input);
    int64_t wrong = 0;
    for (int64_t i = 0; i < result.elements; i++)
        wrong += ((const float *)result.data)[i] != t->work->expected(t, i);
    return wrong;
}

static gw_status prepare(trial *t) {
    const int needs = t->work->needs;
    const int64_t input = needs & PART_INPUT ? part(t) : t->elements;
    const int64_t output = needs & PART_OUTPUT ? part(t) : t->elements;
    if (needs & (OUTPUT | PART_OUTPUT))
        TRY(gw_tensor_create(GW_FLOAT32, 1, &output, &t->output));
    return needs & SHARED ? gw_tensor_create_shared(t->context, GW_FLOAT32, 1, &input, &t->input)
                          : gw_tensor_create(GW_FLOAT32, 1, &input, &t->input);
}

static gw_status all_reduce(trial *t) {
    return gw_all_reduce(t->world, t->input, GW_SUM, GW_STREAM_NONE, NULL);
}

static gw_status reduce_scatter(trial *t) {
    return gw_reduce_scatter(t->world, t->input, t->output, GW_SUM, 0, NULL, GW_STREAM_NONE, NULL);
}

static float scattered(const trial *t, int64_t index) {
    return sum(t, t->rank * part(t) + index);
}

static gw_status all_gather(trial *t) {
    return gw_all_gather(t->world, t->input, t->output, 0, NULL, GW_STREAM_NONE, NULL);
}

static float gathered(const trial *t, int64_t index) {
    return value((int)(index / part(t)), index % part(t));
}

static gw_status all_to_all(trial *t) {
    return gw_all_to_all(t->world, t->input, t->output, 0, NULL, NULL, GW_STREAM_NONE, NULL);
}

static float exchanged(const trial *t, int64_t index) {
    return value((int)(index / part(t)), t->rank * part(t) + index % part(t));
}

static gw_status broadcast(trial *t) {
    return gw_broadcast(t->world, t->input, 0, GW_STREAM_NONE, NULL);
}

static float roots(const trial *t, int64_t index) {
    (void)t;
    return value(0, index);
}

static int64_t sparse_rows(const trial *t) {
    return (t->elements + ROW_WIDTH - 1) / ROW_WIDTH;
}

/* Scattered and unsorted; ranks share a quarter of their rows. */
static int64_t row_index(const trial *t, int rank, int64_t row) {
    const uint64_t key = (uint64_t)row * GW_MAX_RANKS + (row % 4 ? (uint64_t)rank : 0);
    return (int64_t)((key * 0x9e3779b97f4a7c15U >> 20) %
                     (uint64_t)(sparse_rows(t) * TABLE_ROWS_PER_ROW));
}

static gw_status prepare_sparse(trial *t) {
    const int64_t rows[] = {sparse_rows(t), ROW_WIDTH};
    const int64_t table[] = {rows[0] * TABLE_ROWS_PER_ROW, ROW_WIDTH};
    TRY(gw_tensor_create(GW_FLOAT32, 2, rows, &t->input));
    TRY(gw_tensor_create(GW_INT64, 1, rows, &t->indices));
    int64_t *indices = describe(t->indices).data;
    for (int64_t row = 0; row < rows[0]; row++)
        indices[row] = row_index(t, t->rank, row);
    return gw_tensor_create_sparse(GW_FLOAT32, 2, table, &t->sparse);
}

static gw_status sparse_all_reduce(trial *t) {
    TRY(gw_tensor_set_rows(t->sparse, t->indices, t->input));
    return gw_all_reduce(t->world, t->sparse, GW_SUM, GW_STREAM_NONE, NULL);
}

static int compare_indices(const void *left, const void *right) {
    const int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;
    return (a > b) - (a < b);
}

/* Takes each rank's rows away from the result again, which must leave zeros. */
static int64_t check_sparse(const trial *t) {
    const gw_tensor_info result = describe(t->sparse);
    float *values = result.data;
    int64_t wrong = 0;
    for (int rank = 0; rank < t->ranks; rank++)
        for (int64_t row = 0; row < sparse_rows(t); row++) {
            const int64_t index = row_index(t, rank, row);
            const int64_t *found = result.rows
                                       ? bsearch(&index, result.indices, (size_t)result.rows,
                                                 sizeof index, compare_indices)
                                       : NULL;
            if (!found) {
                wrong += ROW_WIDTH;
                continue;
            }
            for (int64_t i = 0; i < ROW_WIDTH; i++)
                values[(found - result.indices) * ROW_WIDTH + i] -=
                    value(rank, row * ROW_WIDTH + i);
        }
    for (int64_t i = 0; i < result.rows * ROW_WIDTH; i++)
        wrong += values[i] != 0;
    return wrong;
}

const workload collective_workloads[] = {
    {"all_reduce", "a sum in the caller's own memory", GW_FLOAT32, 2, 0, prepare, refill,
     all_reduce, count_unlike, sum},
    {"all_reduce_shared", "a sum in shared tensors, as a reducer's buckets are", GW_FLOAT32, 2,
     SHARED, prepare, refill, all_reduce, count_unlike, sum},
    {"reduce_scatter", "the size is that of the input", GW_FLOAT32, 1, PART_OUTPUT, prepare, refill,
     reduce_scatter, count_unlike, scattered},
    {"all_gather", "the size is that of the output", GW_FLOAT32, 1, PART_INPUT | OUTPUT, prepare,
     refill, all_gather, count_unlike, gathered},
    {"all_to_all", "equal parts", GW_FLOAT32, 1, OUTPUT, prepare, refill, all_to_all, count_unlike,
     exchanged},
    {"broadcast", "from rank 0", GW_FLOAT32, 0, 0, prepare, refill, broadcast, count_unlike, roots},
    {"sparse_all_reduce", "rows of 64; the size is that of one rank's", GW_FLOAT32, 2, 0,
     prepare_sparse, refill, sparse_all_reduce, check_sparse, NULL},
    {0},
};
