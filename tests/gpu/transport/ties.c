/* Tied weights on a device. Each rank is a stage with one table of 2 x 1. */
#include "tests/gpu/transport/ways.h"

static gw_tensor *column(double first, double second) {
    gw_tensor *tensor = tensor_zeros(GW_FLOAT32, INTS(2, 1));
    element_set(GW_FLOAT32, tensor_data(tensor), 0, first);
    element_set(GW_FLOAT32, tensor_data(tensor), 1, second);
    return tensor;
}

static gw_parameters *tied_stage(const test_way *way, gw_layout layout) {
    gw_group *alone = NULL;
    gw_parameters *list = NULL;
    gw_tensor *weights = gpu_take(column(0, 0), way->card);
    OK(gw_group_split(way->group, way->self->rank, 0, &alone));
    OK(gw_parameters_create(alone, &list));
    OK(gw_parameters_add(list, "table", weights, layout, NULL));
    OK(gw_parameters_commit(list));
    OK(gw_parameters_tie(list, 0, way->group));
    RELEASE(alone, weights);
    return list;
}

/* Takes over a host gradient or null. The list keeps the result alive. */
static gw_tensor *summed(const test_way *way, gw_parameters *list, gw_tensor *given) {
    gw_tensor *gradient = given ? way_take(way, given) : NULL, *sum = NULL;
    OK(gw_parameters_set_gradients(list, 1, NULL, &gradient));
    OK(gw_parameters_sum_tied(list, way->stream.handle));
    OK(gw_parameters_gradient(list, 0, &sum));
    RELEASE(gradient, sum);
    return sum;
}

static void share_their_sum(const test_way *way) {
    const bool first = way->self->rank == 0;
    gw_parameters *dense = tied_stage(way, GW_DENSE);
    EXPECT_GPU_DENSE(summed(way, dense, first ? column(3, 0) : column(0, 4)), VALUES(3, 4));
    for (int step = 1; step <= 2; step++)
        EXPECT_GPU_DENSE(summed(way, dense, first ? column(step, 5) : NULL), VALUES(step, 5));

    gw_parameters *mixed = tied_stage(way, first ? GW_SPARSE : GW_DENSE);
    if (first) {
        gw_tensor *rows = sparse_of(GW_FLOAT32, 2, INTS(1, 1), VALUES(1, 2));
        EXPECT_GPU_ROWS(summed(way, mixed, rows), INTS(0, 1), VALUES(10, 23));
        EXPECT_GPU_ROWS(summed(way, mixed, NULL), INTS(0, 1), VALUES(7, 8));
    } else {
        EXPECT_GPU_DENSE(summed(way, mixed, column(10, 20)), VALUES(10, 23));
        EXPECT_GPU_DENSE(summed(way, mixed, column(7, 8)), VALUES(7, 8));
    }
    RELEASE(dense, mixed);
}

RANK_TEST(tied_gradients_on_a_device_share_their_sum, .ranks = {2}, .shm_only = true) {
    each_way(self, share_their_sum);
}
