/* Merging sparse rows on the device. */
#include "tests/gpu/gpu.h"
#include "tests/support/suite.h"

#include <stdlib.h>

typedef struct {
    gw_tensor *outcome, *indices, *values; /* on the host */
} merged;

static merged merge(gwi_merge_job job, gw_tensor *indices, gw_tensor *values) {
    static gwi_stream stream;
    if (!stream.handle)
        stream = gpu_stream(0);
    gw_tensor *on_gpu[] = {
        gpu_copy_of(indices, 0),
        gpu_copy_of(values, 0),
        gpu_take(vector_of(GW_INT64, VALUES(7, 7, 7)), 0),
        gpu_take(tensor_zeros(GW_INT64, INTS((int64_t)job.rows)), 0),
        gpu_take(tensor_zeros(job.output_dtype, INTS((int64_t)(job.rows * job.width))), 0),
    };
    job.indices = tensor_data(on_gpu[0]);
    job.values = tensor_data(on_gpu[1]);
    job.outcome = tensor_data(on_gpu[2]);
    job.merged_indices = tensor_data(on_gpu[3]);
    job.merged_values = tensor_data(on_gpu[4]);
    OK(gpu_ops()->merge_rows(stream, &job));
    gpu_finish(stream);
    gw_tensor *after = host_copy_of(on_gpu[0]);
    EXPECT_BITS(GW_INT64, tensor_data(after), tensor_data(indices), (int64_t)job.rows);
    const merged result = {host_copy_of(on_gpu[2]), host_copy_of(on_gpu[3]),
                           host_copy_of(on_gpu[4])};
    release_all(COUNT(on_gpu), (void **)on_gpu);
    RELEASE(after);
    return result;
}

static void check_merge(gwi_merge_job job, uint64_t *state) {
    enum { DISTINCT = 40 };
    const int64_t rows = (int64_t)job.rows, width = (int64_t)job.width;
    const int64_t last = (int64_t)job.table_rows - 1, gap = last / DISTINCT + 1;
    gw_tensor *indices = tensor_zeros(GW_INT64, INTS(rows));
    gw_tensor *values = tensor_zeros(job.input_dtype, INTS(rows * width));
    int64_t *index = tensor_data(indices);
    for (int64_t row = 0; row < rows; row++)
        index[row] = last - random_below(state, last / gap + 1) * gap;
    pattern_fill(job.input_dtype, *state, 0, 0, rows * width, tensor_data(values));
    const merged got = merge(job, indices, values);

    gw_tensor *wanted = tensor_zeros(job.output_dtype, INTS(rows * width));
    double *terms = test_allocate(rows, sizeof *terms);
    int64_t found = 0;
    for (int64_t next = last % gap; next <= last; next += gap) {
        int count = 0;
        for (int64_t column = 0; column < width; column++) {
            count = 0;
            for (int64_t row = 0; row < rows; row++)
                if (index[row] == next)
                    terms[count++] = tensor_get(values, row * width + column);
            if (count)
                element_set(job.output_dtype, tensor_data(wanted), found * width + column,
                            reference_sum(job.input_dtype, terms, count, job.scale));
        }
        if (count)
            EXPECT_EQUAL(tensor_get(got.indices, found++), next);
    }
    EXPECT_DENSE(got.outcome, VALUES((double)found, 0, 0));
    EXPECT_BITS(job.output_dtype, tensor_data(got.values), tensor_data(wanted), rows * width);
    free(terms);
    RELEASE(indices, values, wanted, got.outcome, got.indices, got.values);
}

TEST(rows_are_summed_in_the_order_that_they_came) {
    static const gw_dtype types[][2] = {{GW_FLOAT64, GW_FLOAT64},   {GW_FLOAT32, GW_FLOAT32},
                                        {GW_FLOAT16, GW_FLOAT16},   {GW_FLOAT16, GW_FLOAT32},
                                        {GW_BFLOAT16, GW_BFLOAT16}, {GW_BFLOAT16, GW_FLOAT32},
                                        {GW_FLOAT32, GW_FLOAT16},   {GW_FLOAT32, GW_BFLOAT16}};
    static const size_t heights[] = {1, 2, 3, 256, 257, 1000000, (size_t)1 << 40};
    static const size_t widths[] = {1, 8, 3, 64, 12}, counts[] = {700, 1, 0, 33, 5000, 257};
    uint64_t state = 4;
    for (int round = 0; round < 56; round++) {
        expect_note("round %d", round);
        check_merge((gwi_merge_job){.input_dtype = types[round % 8][0],
                                    .output_dtype = types[round % 8][1],
                                    .scale = 1.0 / 3,
                                    .rows = counts[random_below(&state, COUNT(counts))],
                                    .width = widths[round % 5],
                                    .table_rows = heights[round % 7]},
                    &state);
    }
}

TEST(the_first_index_outside_the_table_is_reported) {
    const gwi_merge_job job = {GW_FLOAT32, GW_FLOAT32, 1, .rows = 4, .width = 1, .table_rows = 10};
    for (int bad = -1; bad <= 10; bad += 11) {
        gw_tensor *indices = vector_of(GW_INT64, VALUES(9, bad, 99, 0));
        gw_tensor *values = tensor_zeros(GW_FLOAT32, INTS(4));
        const merged got = merge(job, indices, values);
        EXPECT_EQUAL(tensor_get(got.outcome, 1), 1);
        EXPECT_EQUAL(tensor_get(got.outcome, 2), bad);
        RELEASE(indices, values, got.outcome, got.indices, got.values);
    }
}
