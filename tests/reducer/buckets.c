/* Averages are the reference's bits, whatever the buckets, the order and the memory. */
#include "tests/support/model.h"
#include "tests/support/suite.h"

#include <stdlib.h>

static const parameter_plan plans[] = {
    {"table", GW_FLOAT32, GW_SPARSE, 90, 3},    {"scale", GW_FLOAT32, GW_DENSE, 1, 0},
    {"wide", GW_FLOAT32, GW_DENSE, 301, 331},   {"half", GW_FLOAT16, GW_DENSE, 1001, 0},
    {"none", GW_FLOAT32, GW_DENSE, 0, 0},       {"double", GW_FLOAT64, GW_DENSE, 33, 7},
    {"brain", GW_BFLOAT16, GW_DENSE, 20001, 0}, {"half table", GW_FLOAT16, GW_SPARSE, 50, 8},
    {"bias", GW_FLOAT32, GW_DENSE, 17, 0},      {"odd half", GW_FLOAT16, GW_DENSE, 3, 0}};

enum { SPARSE_ROWS = 20 };

static bool gives(uint64_t seed, int rank) {
    return seed % 3 == 0 || mix(seed, (uint64_t)rank) % 3 != 0;
}

static int64_t elements_of(const parameter_plan *plan) {
    return (plan->layout == GW_SPARSE ? SPARSE_ROWS : plan->height) *
           (plan->width ? plan->width : 1);
}

/* Returns the tensor to hold on to. `submitted` is null if that is the reducer's own buffer. */
static gw_tensor *make_gradient(test_model *model, int index, uint64_t seed, int rank,
                                gw_tensor **submitted) {
    const parameter_plan *plan = &plans[index];
    const gw_tensor_info weights = tensor_info(model->weights[index]);
    gw_tensor *gradient = NULL;
    if (plan->layout == GW_SPARSE) {
        static const double zeros[SPARSE_ROWS * 8];
        int64_t indices[SPARSE_ROWS];
        for (int64_t i = 0; i < SPARSE_ROWS; i++)
            indices[i] = 2 * i;
        *submitted = gradient = sparse_of(plan->dtype, plan->height, SPARSE_ROWS, indices,
                                          (int)elements_of(plan), zeros);
    } else if (mix(seed, (uint64_t)rank + 100) % 2) {
        OK(gw_reducer_buffer(model->reducer, index, &gradient));
        *submitted = NULL;
    } else {
        *submitted = gradient = tensor_zeros(plan->dtype, weights.dimensions, weights.shape);
    }
    pattern_fill(plan->dtype, seed, rank, 0, elements_of(plan), tensor_data(gradient));
    return gradient;
}

/* The mean of the givers' patterns, for free(), or null if there are none. */
static void *reference_mean(const parameter_plan *plan, uint64_t seed, int ranks) {
    const int64_t count = elements_of(plan);
    double given[MOST_RANKS][PATTERN_PERIOD];
    int givers = 0;
    for (int rank = 0; rank < ranks; rank++)
        if (gives(seed, rank))
            pattern_fill(plan->dtype, seed, rank, 0, PATTERN_PERIOD, given[givers++]);
    if (!givers)
        return NULL;
    const size_t size = dtype_bytes(plan->dtype);
    char *mean = test_allocate(count, size);
    for (int64_t i = 0; i < count && i < PATTERN_PERIOD; i++) {
        double values[MOST_RANKS];
        for (int giver = 0; giver < givers; giver++)
            values[giver] = element_get(plan->dtype, given[giver], i);
        element_set(plan->dtype, mean, i, reference_sum(plan->dtype, values, givers, 1.0 / ranks));
    }
    pattern_repeat(plan->dtype, count, mean);
    return mean;
}

static void run_window(test_rank *self, test_model *model, uint64_t window) {
    gw_tensor *held[COUNT(plans)] = {0};
    const int start = (int)(mix(window, (uint64_t)self->rank) % COUNT(plans));
    const int stride = (int[]){1, 3, 7, 9}[(window + (uint64_t)self->rank) % 4];
    for (int turn = 0; turn < COUNT(plans); turn++) {
        const int i = (start + turn * stride) % COUNT(plans);
        gw_tensor *submitted = NULL;
        if (!gives(mix(window, i), self->rank))
            continue;
        held[i] = make_gradient(model, i, mix(window, i), self->rank, &submitted);
        OK(model_submit(model, i, submitted));
    }
    gw_request *request = NULL;
    OK(gw_reducer_finish(model->reducer, GW_STREAM_NONE, window % 2 ? &request : NULL));
    if (request)
        OK(gw_request_wait(request, GW_UNTIL_DONE));

    for (int i = 0; i < COUNT(plans); i++) {
        expect_note("window %d, parameter %s", (int)window, plans[i].name);
        void *mean = reference_mean(&plans[i], mix(window, i), self->ranks);
        gw_tensor *listed = model_gradient(model, i);
        EXPECT_EQUAL(listed != NULL, mean != NULL);
        if (listed)
            EXPECT_BITS(plans[i].dtype, tensor_data(listed), mean, elements_of(&plans[i]));
        if (held[i])
            EXPECT_BITS(plans[i].dtype, tensor_data(held[i]), mean, elements_of(&plans[i]));
        RELEASE(listed, held[i]);
        free(mean);
    }
    RELEASE(request);
}

static void half_means_neither_overflow_nor_vanish(test_rank *self) {
    test_model model = model_create(
        self->world, NULL,
        PARAMETERS({"dense", GW_FLOAT16, GW_DENSE, 2, 0}, {"sparse", GW_FLOAT16, GW_SPARSE, 5, 2}));
    gw_tensor *gradients[] = {vector_of(GW_FLOAT16, VALUES(40000, 0x1p-24)),
                              sparse_of(GW_FLOAT16, 5, INTS(0), VALUES(40000, 0x1p-24))};
    OK(gw_reducer_submit(model.reducer, 2, NULL, gradients, GW_STREAM_NONE));
    OK(model_finish(&model));
    EXPECT_DENSE(gradients[0], VALUES(40000, 0x1p-24));
    EXPECT_ROWS(gradients[1], INTS(0), VALUES(40000, 0x1p-24));
    RELEASE(gradients[0], gradients[1]);
    model_free(&model);
}

RANK_TEST(averages_do_not_depend_on_buckets_order_or_memory, EVERY_SIZE) {
    static const int64_t bucket_sizes[] = {1, 4096, 100000, 25 << 20};
    for (int i = 0; i < COUNT(bucket_sizes); i++) {
        gw_reducer_options options = reducer_defaults();
        options.bucket_bytes = bucket_sizes[i];
        test_model model = model_create(self->world, &options, COUNT(plans), plans);
        for (uint64_t window = 0; window < 4; window++)
            run_window(self, &model, window);
        model_free(&model);
    }
    half_means_neither_overflow_nor_vanish(self);
}

/* Ranks start their buckets at different times, so those cannot share the group's own order. */
RANK_TEST(collectives_may_run_in_the_middle_of_a_window, .ranks = {3}) {
    test_model model =
        model_create(self->world, NULL, PARAMETERS({"layer", GW_FLOAT32, GW_DENSE, 1, 0}));
    gw_tensor *gradient = vector_of(GW_FLOAT32, VALUES(3)), *loss = vector_of(GW_INT32, VALUES(1));
    if (self->rank == 0)
        OK(model_submit(&model, 0, gradient));
    OK(gw_all_reduce(self->world, loss, GW_SUM, GW_STREAM_NONE, NULL));
    OK(model_finish(&model));
    EXPECT_DENSE(loss, VALUES(3));
    EXPECT_DENSE(gradient, VALUES(self->rank == 0 ? 1 : 3));
    RELEASE(gradient, loss);
    model_free(&model);
}
