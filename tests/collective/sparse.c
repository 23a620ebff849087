/* Sparse all-reduce: known values, and seeded gradients against the reference. */
#include "tests/support/suite.h"
#include "tests/support/tensors.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static gw_tensor *averaged(test_rank *self, gw_tensor *tensor) {
    OK(gw_all_reduce(self->world, tensor, GW_MEAN, GW_STREAM_NONE, NULL));
    return tensor;
}

RANK_TEST(sparse_means_have_their_known_values, .ranks = {2}) {
    const bool first = self->rank == 0;
    gw_tensor *both = averaged(self, first ? sparse_of(GW_FLOAT32, 4, INTS(0, 3), VALUES(2, 4))
                                           : sparse_of(GW_FLOAT32, 4, INTS(3), VALUES(6)));
    EXPECT_ROWS(both, INTS(0, 3), VALUES(1, 5));

    gw_tensor *one = averaged(self, first ? sparse_of(GW_FLOAT32, 4, NONE, NONE)
                                          : sparse_of(GW_FLOAT32, 4, INTS(1), VALUES(2)));
    EXPECT_ROWS(one, INTS(1), VALUES(1));
    gw_tensor *neither = averaged(self, sparse_of(GW_FLOAT32, 4, NONE, NONE));
    EXPECT_ROWS(neither, NONE, NONE);

    /* In the table of two rows every row is touched, so the exchange may turn dense. */
    for (int64_t height = 2; height <= 2000; height *= 1000) {
        gw_tensor *zeros =
            averaged(self, sparse_of(GW_FLOAT32, height, INTS(1, 0), VALUES(0, 0, 1, -1)));
        EXPECT_ROWS(zeros, INTS(0, 1), VALUES(1, -1, 0, 0));
        RELEASE(zeros);
    }

    const int64_t last = (1LL << 40) - 1;
    gw_tensor *vast = averaged(
        self, sparse_of(GW_FLOAT64, last + 1, INTS(last, self->rank, last), VALUES(1, 8, 2)));
    EXPECT_ROWS(vast, INTS(0, 1, last), VALUES(4, 4, 3));

    /* The duplicates' sum is past float16's range, and the mean is not. */
    gw_tensor *large =
        averaged(self, first ? sparse_of(GW_FLOAT16, 4, INTS(2, 2), VALUES(40000, 40000))
                             : sparse_of(GW_FLOAT16, 4, NONE, NONE));
    EXPECT_ROWS(large, INTS(2), VALUES(40000));
    RELEASE(both, one, neither, vast, large);
}

static void half_means_neither_overflow_nor_vanish(test_rank *self) {
    gw_tensor *dense = averaged(self, vector_of(GW_FLOAT16, VALUES(40000, 0x1p-24)));
    gw_tensor *sparse = averaged(self, sparse_of(GW_FLOAT16, 9, INTS(0), VALUES(40000, 0x1p-24)));
    EXPECT_DENSE(dense, VALUES(40000, 0x1p-24));
    EXPECT_ROWS(sparse, INTS(0), VALUES(40000, 0x1p-24));
    RELEASE(dense, sparse);
}

typedef enum { DISTINCT, REPEATED, SKEWED, EVERY_ROW, SPREADS } row_spread;

typedef struct {
    uint64_t seed;
    gw_dtype dtype;
    gw_reduction reduction;
    row_spread spread;
    int64_t height, width, most_rows;
} sparse_plan;

typedef struct {
    int64_t rows, *indices;
    void *values;
    size_t mapped;
} sparse_rows;

static bool has_duplicates(const sparse_plan *plan) {
    return plan->spread == REPEATED || plan->spread == SKEWED;
}

/* A rank's rows, in read-only pages: a write to them would end the rank. */
static sparse_rows rows_of(const sparse_plan *plan, int rank) {
    uint64_t state = mix(plan->seed, (uint64_t)rank);
    sparse_rows made = {0};
    made.rows = random_below(&state, 4) ? random_below(&state, plan->most_rows + 1) : 0;
    if (plan->spread == EVERY_ROW || (plan->spread == DISTINCT && made.rows > plan->height))
        made.rows = plan->height;
    const int64_t elements = made.rows * plan->width, start = random_below(&state, plan->height);
    made.mapped = (size_t)(made.rows + elements + 1) * 8;
    made.indices =
        mmap(NULL, made.mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    EXPECT(made.indices != MAP_FAILED);
    made.values = made.indices + made.rows;
    for (int64_t i = 0; i < made.rows; i++) {
        const int64_t anywhere = random_below(&state, plan->height);
        if (!has_duplicates(plan))
            made.indices[i] = (start + i * 1000003) % plan->height;
        else
            made.indices[i] = anywhere >> (plan->spread == SKEWED ? random_below(&state, 16) : 0);
    }
    /* Small integers add exactly in float32, so the order of merging duplicates is left free. */
    if (has_duplicates(plan))
        for (int64_t i = 0; i < elements; i++)
            element_set(plan->dtype, made.values, i, (double)random_below(&state, 60) - 20);
    else
        pattern_fill(plan->dtype, plan->seed, rank, 0, elements, made.values);
    EXPECT(mprotect(made.indices, made.mapped, PROT_READ) == 0);
    return made;
}

static void expect_reference_rows(const sparse_plan *plan, int ranks, const gw_tensor *result) {
    const int64_t width = plan->width;
    double *merged = test_allocate(plan->height * width * ranks, sizeof *merged);
    bool *touched = test_allocate(plan->height, sizeof *touched);
    for (int rank = 0; rank < ranks; rank++) {
        const sparse_rows given = rows_of(plan, rank);
        for (int64_t i = 0; i < given.rows; i++) {
            touched[given.indices[i]] = true;
            for (int64_t column = 0; column < width; column++)
                merged[(given.indices[i] * width + column) * ranks + rank] +=
                    element_get(plan->dtype, given.values, i * width + column);
        }
        munmap(given.indices, given.mapped);
    }
    int64_t rows = 0, *indices = test_allocate(plan->height, sizeof *indices);
    void *values = test_allocate(plan->height * width, dtype_bytes(plan->dtype));
    const double scale = plan->reduction == GW_MEAN ? 1.0 / ranks : 1;
    for (int64_t row = 0; row < plan->height; row++) {
        if (!touched[row])
            continue;
        for (int64_t column = 0; column < width; column++)
            element_set(
                plan->dtype, values, rows * width + column,
                reference_sum(plan->dtype, &merged[(row * width + column) * ranks], ranks, scale));
        indices[rows++] = row;
    }
    const gw_tensor_info got = tensor_info(result);
    EXPECT_EQUAL(got.rows, rows);
    EXPECT_BITS(GW_INT64, got.indices, indices, rows);
    EXPECT_BITS(plan->dtype, got.data, values, rows * width);
    free(merged);
    free(touched);
    free(indices);
    free(values);
}

static gw_tensor *densified(const sparse_plan *plan, const gw_tensor *sparse) {
    const gw_tensor_info info = tensor_info(sparse);
    gw_tensor *dense = tensor_zeros(plan->dtype, INTS(plan->height, plan->width));
    const size_t row_bytes = (size_t)plan->width * dtype_bytes(plan->dtype);
    for (int64_t i = 0; i < info.rows; i++)
        memcpy((char *)tensor_data(dense) + (size_t)info.indices[i] * row_bytes,
               (char *)info.data + (size_t)i * row_bytes, row_bytes);
    return dense;
}

static int64_t bytes_sent(const test_rank *self) {
    gw_counters counters = {.size = sizeof counters};
    OK(gw_context_counters(self->context, &counters));
    return counters.bytes_sent;
}

/* Returns the bytes that the sparse reduction sent for each that the dense one sent, if it ran. */
static double check_plan(test_rank *self, sparse_plan plan) {
    expect_note("seed %" PRIu64 ", dtype %d, spread %d, %" PRId64 " x %" PRId64, plan.seed,
                plan.dtype, plan.spread, plan.height, plan.width);
    const sparse_rows own = rows_of(&plan, self->rank);
    gw_tensor *sparse = NULL;
    gw_request *request = NULL;
    OK(gw_tensor_create_sparse(plan.dtype, INTS(plan.height, plan.width), &sparse));
    OK(gw_tensor_wrap_rows(sparse, own.rows, own.indices, own.values));
    gw_tensor *dense = has_duplicates(&plan) ? NULL : densified(&plan, sparse);

    const int64_t at_start = bytes_sent(self);
    OK(gw_all_reduce(self->world, sparse, plan.reduction, GW_STREAM_NONE,
                     plan.seed % 2 ? &request : NULL));
    if (request)
        OK(gw_request_wait(request, GW_UNTIL_DONE));
    const int64_t after_sparse = bytes_sent(self);
    munmap(own.indices, own.mapped);
    expect_reference_rows(&plan, self->ranks, sparse);

    if (dense) {
        OK(gw_all_reduce(self->world, dense, plan.reduction, GW_STREAM_NONE, NULL));
        gw_tensor *spread = densified(&plan, sparse);
        EXPECT_BITS(plan.dtype, tensor_data(spread), tensor_data(dense), plan.height * plan.width);
        RELEASE(spread);
    }
    RELEASE(sparse, dense, request);
    return dense ? (double)(after_sparse - at_start) / (double)(bytes_sent(self) - after_sparse)
                 : 0;
}

static void seeded_gradients(test_rank *self) {
    static const int64_t widths[] = {1, 2, 3, 8, 17, 32, 129};
    for (int i = 0; i < 48; i++) {
        uint64_t state = mix((uint64_t)i, (uint64_t)self->ranks);
        sparse_plan plan = {.seed = state % 100000,
                            .dtype = GW_FLOAT64 + i % 4,
                            .spread = (row_spread)(i / 4 % SPREADS)};
        plan.reduction = random_below(&state, 3) ? GW_MEAN : GW_SUM;
        plan.width = widths[random_below(&state, COUNT(widths))];
        const int64_t tallest = (6000 / plan.width) >> 2 * random_below(&state, 4);
        plan.height = 1 + random_below(&state, tallest + 1);
        plan.most_rows = 1 + (2 * plan.height >> random_below(&state, 6));
        check_plan(self, plan);
    }
    check_plan(self, (sparse_plan){7, GW_FLOAT64, GW_MEAN, DISTINCT, 1500, 64, 700});
}

RANK_TEST(sparse_reductions_match_the_reference_and_dense_ones, EVERY_SIZE) {
    half_means_neither_overflow_nor_vanish(self);
    seeded_gradients(self);
}

/* Across hosts the dense reduction, which is the measure here, shares its traffic out otherwise. */
RANK_TEST(sparse_traffic_follows_the_rows_touched, .ranks = {4}, .one_host = true) {
    for (gw_dtype dtype = GW_FLOAT32; dtype <= GW_FLOAT16; dtype++)
        for (int64_t width = 1; width <= 32; width *= 32) {
            const double ratio = check_plan(
                self, (sparse_plan){1, dtype, GW_MEAN, EVERY_ROW, 65536 / width, width, 0});
            EXPECT_NEAR(ratio, 1, 0.25);
        }
    const double few =
        check_plan(self, (sparse_plan){2, GW_FLOAT32, GW_MEAN, DISTINCT, 8192, 32, 64});
    EXPECT_NEAR(few, 0, 0.05);
}

RANK_TEST(reductions_of_one_sparse_tensor_may_queue_up, .ranks = {2}) {
    gw_tensor *table = sparse_of(GW_FLOAT32, 9, INTS(self->rank), VALUES(1));
    gw_request *requests[20];
    for (int i = 0; i < COUNT(requests); i++) {
        OK(gw_all_reduce(self->world, table, GW_SUM, GW_STREAM_NONE, &requests[i]));
        usleep(50); /* so that some start while an earlier one is ending */
    }
    for (int i = 0; i < COUNT(requests); i++) {
        OK(gw_request_wait(requests[i], GW_UNTIL_DONE));
        RELEASE(requests[i]);
    }
    EXPECT_ROWS(table, INTS(0, 1), VALUES(1 << 19, 1 << 19));
    OK(gw_tensor_wrap_rows(table, INTS(9), (float[]){1}));
    FAILS(gw_all_reduce(self->world, table, GW_SUM, GW_STREAM_NONE, NULL), GW_ERROR_ARGUMENT,
          "index 9");
    RELEASE(table);
}
