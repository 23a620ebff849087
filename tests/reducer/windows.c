/* The reducer on small gradients whose averages are known. */
#include "tests/support/model.h"
#include "tests/support/suite.h"

#define VECTOR(name)                                                                               \
    { name, GW_FLOAT32, GW_DENSE, 1, 0 }
#define TABLE(name, height)                                                                        \
    { name, GW_FLOAT32, GW_SPARSE, height, 1 }

static gw_tensor *scalar(double value) {
    return vector_of(GW_FLOAT32, VALUES(value));
}

/* Submits a gradient that the test has no more use for. */
static void give(test_model *model, int index, gw_tensor *gradient) {
    OK(model_submit(model, index, gradient));
    RELEASE(gradient);
}

static void accumulate(test_model *model, int index, gw_tensor *gradient) {
    OK(model_accumulate(model, index, gradient));
    RELEASE(gradient);
}

#define EXPECT_GRADIENT(model, index, value) EXPECT_AT(expect_gradient, model, index, value)
static void expect_gradient(test_model *model, int index, double value) {
    gw_tensor *gradient = NULL;
    expect_status("gradient", gw_parameters_gradient(model->parameters, index, &gradient), GW_OK,
                  0);
    expect_equal("the gradient", tensor_get(gradient, 0), value);
    RELEASE(gradient);
}

static void averages_reach_the_callers_handles(test_rank *self) {
    test_model model = model_create(self->world, NULL, PARAMETERS(TABLE("table", 4), VECTOR("b")));
    gw_tensor *gradients[] = {self->rank ? sparse_of(GW_FLOAT32, 4, INTS(3), VALUES(6))
                                         : sparse_of(GW_FLOAT32, 4, INTS(0, 3), VALUES(2, 4)),
                              scalar(self->rank ? 3 : 1)};
    const void *memory = tensor_data(gradients[1]);
    OK(gw_reducer_submit(model.reducer, 2, NULL, gradients, GW_STREAM_NONE));
    OK(model_finish(&model));
    EXPECT_ROWS(gradients[0], INTS(0, 3), VALUES(1, 5));
    EXPECT_DENSE(gradients[1], VALUES(2));
    EXPECT(tensor_data(gradients[1]) == memory);
    RELEASE(gradients[0], gradients[1]);
    model_free(&model);
}

static void absent_empty_and_zero_differ(test_rank *self) {
    test_model model =
        model_create(self->world, NULL,
                     PARAMETERS(VECTOR("a"), VECTOR("b"), VECTOR("never"), TABLE("some", 4),
                                TABLE("empty", 4), TABLE("unread", 4)));
    uint8_t used[6];
    /* Twice, so that what one window leaves in the buckets would show in the next. */
    for (int window = 0; window < 2; window++) {
        give(&model, 0, scalar(self->rank ? 6 : 2));
        if (self->rank == 0) {
            give(&model, 1, scalar(4));
            give(&model, 4, sparse_of(GW_FLOAT32, 4, NONE, NONE));
        } else {
            give(&model, 3, sparse_of(GW_FLOAT32, 4, INTS(1), VALUES(2)));
        }
        OK(model_finish(&model));
        EXPECT_GRADIENT(&model, 0, 4);
        EXPECT_GRADIENT(&model, 1, 2);
        gw_tensor *some = model_gradient(&model, 3), *empty = model_gradient(&model, 4);
        EXPECT_ROWS(some, INTS(1), VALUES(1));
        EXPECT_ROWS(empty, NONE, NONE);
        EXPECT(!model_gradient(&model, 2) && !model_gradient(&model, 5));
        OK(gw_reducer_used(model.reducer, 6, used));
        EXPECT_BITS(GW_UINT8, used, ((uint8_t[]){1, 1, 0, 1, 1, 0}), 6);
        RELEASE(some, empty);
    }
    OK(model_finish(&model));
    for (int i = 0; i < model.count; i++)
        EXPECT(!model_gradient(&model, i));
    model_free(&model);
}

static void a_window_sums_its_passes(test_rank *self) {
    test_model model = model_create(self->world, NULL,
                                    PARAMETERS(VECTOR("all"), VECTOR("early"), TABLE("table", 9)));
    accumulate(&model, 0, scalar(1000));
    accumulate(&model, 2, sparse_of(GW_FLOAT32, 9, INTS(8), VALUES(1000)));
    OK(gw_reducer_clear(model.reducer));

    gw_tensor *rows = sparse_of(GW_FLOAT32, 9, NONE, NONE);
    int64_t indices[2] = {0, 5};
    float values[2];
    for (int pass = 1; pass <= 3; pass++) {
        accumulate(&model, 0, scalar(pass));
        indices[0] = pass;
        values[0] = values[1] = (float)pass;
        OK(gw_tensor_wrap_rows(rows, 2, indices, values));
        OK(model_accumulate(&model, 2, rows));
    }
    if (self->rank == 0)
        accumulate(&model, 1, scalar(8));
    give(&model, 0, scalar(4));
    OK(model_submit(&model, 2, rows));
    OK(model_finish(&model));
    EXPECT_GRADIENT(&model, 0, 10);
    EXPECT_GRADIENT(&model, 1, 4);
    EXPECT_ROWS(rows, INTS(1, 2, 3, 5), VALUES(1, 2, 6, 9));
    RELEASE(rows);
    model_free(&model);
}

/* Rank 0 has two batches and rank 1 has three. */
static void a_rank_that_runs_out_joins(test_rank *self, gw_divisor divisor, double full,
                                       double last) {
    gw_reducer_options options = reducer_defaults();
    options.divisor = divisor;
    options.require_all = 1;
    test_model model = model_create(self->world, &options, PARAMETERS(VECTOR("w"), TABLE("t", 3)));
    for (int batch = 0; batch < 4; batch++) {
        expect_note("divisor %d, batch %d", divisor, batch);
        if (batch < 2 + self->rank) {
            give(&model, 0, scalar(4));
            give(&model, 1, sparse_of(GW_FLOAT32, 3, INTS(2), VALUES(4)));
            OK(model_finish(&model));
        } else {
            OK(gw_reducer_join(model.reducer, GW_STREAM_NONE, NULL));
        }
        int32_t active = -1;
        OK(gw_reducer_active(model.reducer, &active));
        EXPECT_EQUAL(active, batch < 2 ? 2 : 3 - batch);
        for (int i = 0; i < model.count; i++)
            if (active)
                EXPECT_GRADIENT(&model, i, batch < 2 ? full : last);
            else
                EXPECT(!model_gradient(&model, i));
    }
    model_free(&model);
}

static void permuted_strides_are_kept(test_rank *self) {
    float weights[6] = {0}, gradient[6] = {0, 1, 2, 3, 4, 5};
    const int64_t strides[] = {1, 2};
    gw_tensor *kernel, *same, *buffer, *row_major = tensor_zeros(GW_FLOAT32, INTS(2, 3));
    OK(gw_tensor_wrap(weights, GW_FLOAT32, INTS(2, 3), strides, NULL, &kernel));
    OK(gw_tensor_wrap(gradient, GW_FLOAT32, INTS(2, 3), strides, NULL, &same));
    test_model model = model_declare(self->world, NONE);
    OK(gw_parameters_add(model.parameters, "kernel", kernel, GW_DENSE, NULL));
    OK(gw_parameters_commit(model.parameters));
    OK(gw_reducer_create(model.parameters, NULL, &model.reducer));
    OK(gw_reducer_buffer(model.reducer, 0, &buffer));
    EXPECT_BITS(GW_INT64, tensor_info(buffer).strides, strides, 2);
    FAILS(model_submit(&model, 0, row_major), GW_ERROR_ARGUMENT, "kernel", "strides");
    tensor_fill(buffer, 10);
    OK(model_submit(&model, 0, self->rank ? NULL : same));
    OK(model_finish(&model));
    EXPECT_DENSE(self->rank ? buffer : same, VALUES(5, 5.5, 6, 6.5, 7, 7.5));
    RELEASE(kernel, same, buffer, row_major);
    model_free(&model);
}

static void refused_gradients_are_named_and_change_nothing(test_rank *self) {
    gw_reducer_options options = reducer_defaults();
    options.require_all = 1;
    options.bucket_bytes = 1;
    test_model model =
        model_create(self->world, &options, PARAMETERS(VECTOR("first"), VECTOR("second")));
    gw_tensor *good = scalar(2), *longer = vector_of(GW_FLOAT32, VALUES(1, 2)), *out = NULL;
    gw_tensor *doubles = vector_of(GW_FLOAT64, VALUES(1));
    gw_tensor *sparse = sparse_of(GW_FLOAT32, 1, NONE, NONE), *pair[] = {good, longer};
    FAILS(model_submit(&model, 0, doubles), GW_ERROR_ARGUMENT, "first", "float64");
    FAILS(model_submit(&model, 0, sparse), GW_ERROR_ARGUMENT, "first", "sparse");
    FAILS(model_submit(&model, 2, good), GW_ERROR_ARGUMENT, "2");
    FAILS(model_submit(&model, -1, good), GW_ERROR_ARGUMENT, "-1");
    FAILS(gw_reducer_buffer(model.reducer, 7, &out), GW_ERROR_ARGUMENT, "7");
    FAILS(gw_reducer_accumulate(model.reducer, 2, NULL, pair, GW_STREAM_NONE), GW_ERROR_ARGUMENT,
          "second");
    FAILS(gw_reducer_submit(model.reducer, 2, NULL, pair, GW_STREAM_NONE), GW_ERROR_ARGUMENT,
          "second");
    pair[1] = good;
    EXPECT(gw_reducer_submit(model.reducer, 2, (int32_t[]){0, 0}, pair, GW_STREAM_NONE) != GW_OK);

    give(&model, 1, scalar(self->rank));
    FAILS(model_submit(&model, 1, good), GW_ERROR_STATE, "second");
    FAILS(model_accumulate(&model, 1, good), GW_ERROR_STATE, "second");
    FAILS(gw_reducer_clear(model.reducer), GW_ERROR_STATE, "bucket");
    FAILS(gw_reducer_join(model.reducer, GW_STREAM_NONE, NULL), GW_ERROR_STATE, "window");
    FAILS(model_finish(&model), GW_ERROR_STATE, "first");
    OK(model_submit(&model, 0, good));
    OK(model_finish(&model));
    EXPECT_GRADIENT(&model, 0, 2);
    EXPECT_GRADIENT(&model, 1, 0.5);
    RELEASE(good, longer, doubles, sparse);
    model_free(&model);
}

RANK_TEST(windows_give_their_known_averages, .ranks = {2}, .ucx_shm_ranks = 2) {
    averages_reach_the_callers_handles(self);
    absent_empty_and_zero_differ(self);
    a_window_sums_its_passes(self);
    a_rank_that_runs_out_joins(self, GW_DIVIDE_BY_RANKS, 4, 2);
    a_rank_that_runs_out_joins(self, GW_DIVIDE_BY_ACTIVE, 4, 4);
    a_rank_that_runs_out_joins(self, GW_DIVIDE_BY_ONE, 8, 4);
    permuted_strides_are_kept(self);
    refused_gradients_are_named_and_change_nothing(self);
}

RANK_TEST(one_sparse_tensor_cannot_take_two_averages, .ranks = {2}, .shm_only = true) {
    test_model model = model_create(self->world, NULL, PARAMETERS(TABLE("a", 4), TABLE("b", 4)));
    gw_tensor *rows = sparse_of(GW_FLOAT32, 4, INTS(3), VALUES(self->rank ? 6 : 2));
    FAILS(gw_reducer_submit(model.reducer, 2, NULL, (gw_tensor *[]){rows, rows}, GW_STREAM_NONE),
          GW_ERROR_ARGUMENT, "\"a\" and \"b\"");
    OK(model_submit(&model, 1, rows));
    FAILS(model_submit(&model, 0, rows), GW_ERROR_ARGUMENT, "\"b\" and \"a\"");
    OK(model_finish(&model));
    EXPECT_ROWS(rows, INTS(3), VALUES(4));
    RELEASE(rows);
    model_free(&model);
}

RANK_TEST(one_dense_tensor_cannot_take_two_averages, .ranks = {2}, .shm_only = true) {
    test_model model = model_create(
        self->world, NULL,
        PARAMETERS({"a", GW_FLOAT32, GW_DENSE, 1, 0}, {"b", GW_FLOAT32, GW_DENSE, 1, 0}));
    gw_tensor *value = vector_of(GW_FLOAT32, VALUES(self->rank ? 6 : 2)), *alias;
    OK(gw_tensor_wrap(tensor_data(value), GW_FLOAT32, INTS(1), NULL, NULL, &alias));
    gw_tensor *const both[] = {value, value};
    for (int attempt = 0; attempt < 5; attempt++)
        FAILS(gw_reducer_submit(model.reducer, 2, NULL, both, GW_STREAM_NONE), GW_ERROR_ARGUMENT,
              "\"a\" and \"b\"", "same dense tensor");
    OK(gw_reducer_accumulate(model.reducer, 2, NULL, both, GW_STREAM_NONE));
    OK(model_submit(&model, 1, value));
    FAILS(model_submit(&model, 0, value), GW_ERROR_ARGUMENT, "\"b\" and \"a\"");
    FAILS(model_accumulate(&model, 0, alias), GW_ERROR_ARGUMENT, "\"b\" and \"a\"");
    OK(model_finish(&model));
    EXPECT_DENSE(value, VALUES(8));
    OK(model_submit(&model, 0, value));
    OK(model_finish(&model));
    RELEASE(value, alias);
    model_free(&model);
}

RANK_TEST(sixteen_bit_gradients_add_up_in_float32_unless_asked, .ranks = {1, 2}) {
    for (int asked = 0; asked < 2; asked++) {
        gw_reducer_options options = reducer_defaults();
        options.accumulate_in_16_bits = asked;
        test_model model =
            model_create(self->world, &options, PARAMETERS({"w", GW_BFLOAT16, GW_DENSE, 1, 0}));
        /* 1 + 2^-8 rounds to 1, and what was left of it must not reach the next window. */
        for (int window = 0; window < 3; window++) {
            const int passes = window < 2 ? 1 : 32;
            accumulate(&model, 0, vector_of(GW_BFLOAT16, VALUES(1)));
            for (int pass = 0; pass < passes; pass++)
                accumulate(&model, 0, vector_of(GW_BFLOAT16, VALUES(0x1p-8)));
            OK(model_finish(&model));
            EXPECT_GRADIENT(&model, 0, asked || passes == 1 ? 1 : 1.125);
        }
        model_free(&model);
    }
}

RANK_TEST(a_reducer_may_leave_parameters_out, .ranks = {2}) {
    test_model model =
        model_declare(self->world, PARAMETERS(VECTOR("a"), VECTOR("b"), VECTOR("c")));
    OK(gw_parameters_commit(model.parameters));
    FAILS(gw_reducer_create_for(model.parameters, NULL, 1, (int32_t[]){self->rank}, &model.reducer),
          GW_ERROR_MISMATCH, "the reducer");
    FAILS(gw_reducer_create_for(model.parameters, NULL, 2, (int32_t[]){1, 1}, &model.reducer),
          GW_ERROR_ARGUMENT, "\"b\" is listed twice");
    OK(gw_reducer_create_for(model.parameters, NULL, 2, (int32_t[]){2, 0}, &model.reducer));
    gw_tensor *own = scalar(7);
    FAILS(model_submit(&model, 1, own), GW_ERROR_ARGUMENT, "\"b\" is not among");
    OK(gw_parameters_set_gradients(model.parameters, 1, (int32_t[]){1}, &own));
    give(&model, 0, scalar(1 + 2 * self->rank));
    give(&model, 2, scalar(10 * self->rank));
    OK(model_finish(&model));
    EXPECT_GRADIENT(&model, 0, 2);
    EXPECT_GRADIENT(&model, 1, 7);
    EXPECT_GRADIENT(&model, 2, 5);
    RELEASE(own);
    model_free(&model);
}
