/* Sparse all-reduce of device memory. The host's, which has tests of its own, is the reference. */
#include "tests/gpu/transport/ways.h"

#include <stdlib.h>

static gw_tensor *averaged(const test_way *way, gw_tensor *rows) {
    gw_tensor *tensor = way_take(way, rows);
    OK(gw_all_reduce(way->group, tensor, GW_MEAN, way->stream.handle, NULL));
    return tensor;
}

static void have_their_known_values(const test_way *way) {
    const bool first = way->self->rank == 0;
    gw_tensor *both = averaged(way, first ? sparse_of(GW_FLOAT32, 4, INTS(0, 3), VALUES(2, 4))
                                          : sparse_of(GW_FLOAT32, 4, INTS(3), VALUES(6)));
    EXPECT_GPU_ROWS(both, INTS(0, 3), VALUES(1, 5));
    gw_tensor *neither = averaged(way, sparse_of(GW_FLOAT32, 4, NONE, NONE));
    EXPECT_GPU_ROWS(neither, NONE, NONE);
    /* The duplicates' sum is past float16's range, and the mean is not. */
    gw_tensor *large =
        averaged(way, first ? sparse_of(GW_FLOAT16, 4, INTS(2, 2), VALUES(40000, 40000))
                            : sparse_of(GW_FLOAT16, 4, NONE, NONE));
    EXPECT_GPU_ROWS(large, INTS(2), VALUES(40000));
    RELEASE(both, neither, large);
}

RANK_TEST(sparse_means_reach_the_callers_handle, .ranks = {2}, .shm_only = true) {
    each_way(self, have_their_known_values);
}

static gw_tensor *draw_rows(uint64_t seed, int rank) {
    uint64_t shared = seed, own = mix(seed, (uint64_t)rank);
    const gw_dtype dtype = GW_FLOAT64 + (gw_dtype)(seed % 4);
    const bool repeats = seed / 4 % 2, many = seed / 8 % 2;
    const int64_t height = random_below(&shared, 2) ? 1009 : INT64_C(1) << 40,
                  width = many ? 61 : 1 + random_below(&shared, 9);
    const int64_t rows = random_below(&own, 5) ? (many ? 400 : 1) + random_below(&own, 40) : 0;
    gw_tensor *indices = tensor_zeros(GW_INT64, INTS(rows)), *table = NULL;
    gw_tensor *values = patterned(own, dtype, INTS(rows, width));
    for (int64_t i = 0, start = random_below(&own, 300); i < rows; i++)
        ((int64_t *)tensor_data(indices))[i] =
            (repeats ? random_below(&own, 2 * rows) : (start + i) * 31) % 1009 * (height / 1009);
    OK(gw_tensor_create_sparse(dtype, INTS(height, width), &table));
    OK(gw_tensor_set_rows(table, indices, values));
    RELEASE(indices, values);
    return table;
}

static void expect_same(gw_tensor *on_device, gw_tensor *wanted) {
    OK(gw_retain(wanted));
    gw_message *got = MESSAGE({host_copy_of(on_device), 0}), *model = MESSAGE({wanted, 0});
    expect_message(got, model);
    RELEASE(got, model);
}

static void have_the_hosts_bits(const test_way *way) {
    for (uint64_t seed = 0; seed < 16; seed++) {
        expect_note("seed %d, %s", (int)seed, way->nccl ? "NCCL" : "host");
        const gw_reduction reduction = seed % 3 ? GW_MEAN : GW_SUM;
        gw_tensor *wanted = draw_rows(seed, way->self->rank), *kept[2], *given[2];
        gw_tensor *tensor = gpu_copy_of(wanted, way->card);
        OK(gw_tensor_get_rows(tensor, &kept[0], &kept[1]));
        OK(gw_tensor_get_rows(wanted, &given[0], &given[1]));
        /* A second reduction that is started at once takes the first one's result. */
        gw_request *requests[2] = {0};
        for (int turn = 0; turn < 1 + (seed % 5 == 0); turn++) {
            OK(gw_all_reduce(way->self->world, wanted, reduction, GW_STREAM_NONE, NULL));
            OK(gw_all_reduce(way->group, tensor, reduction, GW_STREAM_NONE, &requests[turn]));
        }
        OK(WAIT(requests[requests[1] != NULL]));
        expect_same(tensor, wanted);
        expect_same(kept[0], given[0]);
        expect_same(kept[1], given[1]);
        RELEASE(wanted, tensor, kept[0], kept[1], given[0], given[1], requests[0], requests[1]);
    }
}

RANK_TEST(sparse_reductions_have_the_hosts_bits, .ranks = {1, 2, 3}, .shm_only = true) {
    each_way(self, have_the_hosts_bits);
}

static void refuse_a_bad_index(const test_way *way) {
    const int64_t index = way->self->rank == way->self->ranks - 1 ? 7 : 1;
    gw_tensor *tensor = gpu_take(sparse_of(GW_FLOAT32, 7, INTS(index), VALUES(2)), way->card);
    FAILS(gw_all_reduce(way->group, tensor, GW_SUM, GW_STREAM_NONE, NULL), GW_ERROR_ARGUMENT,
          "index 7", "7 rows");
    EXPECT_GPU_ROWS(tensor, INTS(index), VALUES(2));
    RELEASE(tensor);
}

RANK_TEST(an_index_out_of_range_is_every_ranks_error, .ranks = {1, 2}, .shm_only = true) {
    each_way(self, refuse_a_bad_index);
}
