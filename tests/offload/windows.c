/* The reducer on a GPU. */
#include "tests/offload/support.h"

#include <unistd.h>

#define VECTOR(name, length)                                                                       \
    { name, GW_FLOAT32, GW_DENSE, length, 0 }
#define TABLE(name, height)                                                                        \
    { name, GW_FLOAT32, GW_SPARSE, height, 1 }

static gw_tensor *value_on_gpu(double value) {
    return gpu_constant(GW_FLOAT32, 1, 0, value);
}

static void the_callers_handles_get_the_averages(test_rank *self) {
    test_model model =
        gpu_model(self->world, 0, PARAMETERS(TABLE("read", 4), VECTOR("a", 1), TABLE("unread", 4)));
    model_add_reducer(&model, 1 << 20);
    gw_tensor *gradients[] = {gpu_take(self->rank
                                           ? sparse_of(GW_FLOAT32, 4, INTS(3), VALUES(6))
                                           : sparse_of(GW_FLOAT32, 4, INTS(3, 0), VALUES(4, 2)),
                                       0),
                              value_on_gpu(self->rank ? 6 : 2)};
    OK(gw_reducer_submit(model.reducer, 2, NULL, gradients, GW_STREAM_NONE));
    OK(model_finish(&model));
    EXPECT_GPU_ROWS(gradients[0], INTS(0, 3), VALUES(1, 5));
    EXPECT_GPU_DENSE(gradients[1], VALUES(4));
    EXPECT(!model_gradient(&model, 2));
    RELEASE(gradients[0], gradients[1]);
    model_free(&model);
}

/* The second window must not see what the first left in the buckets. */
static void a_gradient_that_a_rank_lacks_counts_as_zero(test_rank *self) {
    test_model model =
        gpu_model(self->world, 0, PARAMETERS(VECTOR("a", 1), VECTOR("unused", 1), VECTOR("b", 1)));
    model_add_reducer(&model, 1 << 20);
    for (int window = 0; window < 2; window++) {
        gw_tensor *a = value_on_gpu(self->rank ? 6 : 2), *b = value_on_gpu(4);
        OK(model_submit(&model, 0, a));
        if (self->rank == 0)
            OK(model_submit(&model, 2, b));
        OK(model_finish(&model));
        gw_tensor *average = model_gradient(&model, 2);
        EXPECT_GPU_DENSE(a, VALUES(4));
        EXPECT_GPU_DENSE(average, VALUES(2));
        EXPECT(!model_gradient(&model, 1));
        RELEASE(a, b, average);
    }
    model_free(&model);
}

static void a_rank_without_data_joins(test_rank *self, gw_divisor divisor, double wanted) {
    test_model model = gpu_model(self->world, 0, PARAMETERS(VECTOR("a", 1), TABLE("table", 4)));
    gw_reducer_options options = reducer_defaults();
    options.divisor = divisor;
    OK(gw_reducer_create(model.parameters, &options, &model.reducer));
    gw_tensor *given[] = {value_on_gpu(4),
                          gpu_take(sparse_of(GW_FLOAT32, 4, INTS(1), VALUES(4)), 0)};
    if (self->rank)
        OK(gw_reducer_submit(model.reducer, 2, NULL, given, GW_STREAM_NONE));
    OK((self->rank ? gw_reducer_finish : gw_reducer_join)(model.reducer, GW_STREAM_NONE, NULL));
    gw_tensor *dense = model_gradient(&model, 0), *sparse = model_gradient(&model, 1);
    EXPECT_GPU_DENSE(dense, VALUES(wanted));
    EXPECT_GPU_ROWS(sparse, INTS(1), VALUES(wanted));
    RELEASE(given[0], given[1], dense, sparse);
    model_free(&model);
}

static void a_gradient_may_be_computed_in_its_buffer(test_rank *self) {
    test_model model = gpu_model(self->world, 0, PARAMETERS(VECTOR("a", 3), VECTOR("b", 3)));
    model_add_reducer(&model, 1 << 20);
    const gwi_stream stream = gpu_stream(0);
    gw_tensor *buffer, *values = host_constant(GW_FLOAT32, 3, 0, self->rank ? 6 : 2);
    OK(gw_reducer_buffer(model.reducer, 0, &buffer));
    EXPECT_GPU_ALL(buffer, 0, 0);
    FAILS(model_submit(&model, 1, buffer), GW_ERROR_ARGUMENT, "\"b\"",
          "another parameter's buffer");
    gpu_write_late(stream, buffer, values);
    OK(gw_reducer_submit(model.reducer, 1, NULL, NULL, stream.handle));
    OK(model_finish(&model));
    EXPECT_GPU_ALL(buffer, 4, 0);
    RELEASE(buffer, values);
    model_free(&model);
}

/* The first pass's stream is late, and its gradients are released before it has read them. */
static void passes_in_different_streams_add_up(test_rank *self) {
    test_model model = gpu_model(self->world, 0, PARAMETERS(VECTOR("a", 1), TABLE("table", 4)));
    model_add_reducer(&model, 1);
    const gwi_stream streams[] = {gpu_stream(0), gpu_stream(0), gpu_stream(0)};
    gw_tensor *gradients[COUNT(streams)][2];
    for (int pass = 0; pass < COUNT(streams); pass++) {
        gradients[pass][0] = value_on_gpu(pass + 1);
        gradients[pass][1] = gpu_take(sparse_of(GW_FLOAT32, 4, INTS(3, pass), VALUES(1, 2)), 0);
    }
    gpu_delay(streams[0], 0.02);
    for (int pass = 0; pass < COUNT(streams); pass++) {
        OK(gw_reducer_accumulate(model.reducer, 2, NULL, gradients[pass], streams[pass].handle));
        RELEASE(gradients[pass][0], gradients[pass][1]);
    }
    OK(gw_reducer_finish(model.reducer, streams[1].handle, NULL));
    gw_tensor *dense = model_gradient(&model, 0), *sparse = model_gradient(&model, 1);
    EXPECT_GPU_DENSE(dense, VALUES(6));
    EXPECT_GPU_ROWS(sparse, INTS(0, 1, 2, 3), VALUES(2, 2, 2, 3));
    RELEASE(dense, sparse);
    model_free(&model);
}

RANK_TEST(windows_on_a_gpu_give_their_known_averages, .ranks = {2}) {
    the_callers_handles_get_the_averages(self);
    a_gradient_that_a_rank_lacks_counts_as_zero(self);
    a_rank_without_data_joins(self, GW_DIVIDE_BY_RANKS, 2);
    a_rank_without_data_joins(self, GW_DIVIDE_BY_ACTIVE, 4);
    a_gradient_may_be_computed_in_its_buffer(self);
    passes_in_different_streams_add_up(self);
}

RANK_TEST(a_bucket_is_reduced_while_the_backward_pass_goes_on, .ranks = {2}, .shm_only = true) {
    if (!gpu_is_simulated("hold a stream still"))
        return;
    test_model model = gpu_model(self->world, 0, PARAMETERS(VECTOR("first", 1), VECTOR("last", 1)));
    model_add_reducer(&model, 1);
    const gwi_stream stream = gpu_stream(0);
    gw_tensor *first = value_on_gpu(self->rank), *last = value_on_gpu(self->rank ? 6 : 2);
    test_gate before_last, before_first;
    gw_request *request;
    gate_close(&before_last, stream, JOB_SECONDS);
    OK(gw_reducer_submit(model.reducer, 1, (int32_t[]){1}, &last, stream.handle));
    gate_close(&before_first, stream, JOB_SECONDS);
    OK(gw_reducer_submit(model.reducer, 1, (int32_t[]){0}, &first, stream.handle));
    OK(gw_reducer_finish(model.reducer, stream.handle, &request));

    /* The host is far ahead, and the device now gets as far as the last layer's gradient. */
    EXPECT(sem_post(&before_last.opened) == 0);
    while (!gpu_holds_only(last, 4))
        usleep(1000);
    RETURNS(gw_request_wait(request, 0), GW_PENDING);
    gate_open(&before_first);
    OK(gw_request_wait(request, GW_UNTIL_DONE));
    EXPECT_GPU_DENSE(first, VALUES(0.5));
    RELEASE(first, last, request);
    model_free(&model);
}

RANK_TEST(an_index_out_of_range_fails_the_window_by_name, .ranks = {2}, .shm_only = true) {
    test_model model = gpu_model(self->world, 0, PARAMETERS(TABLE("words", 4)));
    model_add_reducer(&model, 1);
    gw_tensor *rows = gpu_take(sparse_of(GW_FLOAT32, 4, INTS(self->rank ? 77 : 1), VALUES(1)), 0);
    OK(model_submit(&model, 0, rows));
    FAILS(model_finish(&model), GW_ERROR_ARGUMENT, "\"words\"", "77");
    RELEASE(rows);
    model_free(&model);
}

/* Each rank's slices are more than the scratch for them holds. */
RANK_TEST(large_slices_are_scattered_and_gathered_in_rounds, .ranks = {2}, .shm_only = true) {
    enum { LENGTH = (17 << 20) / 8 + 3 };
    test_model model =
        gpu_model(self->world, 0, PARAMETERS({"wide", GW_FLOAT64, GW_DENSE, LENGTH, 0}));
    model_add_reducer(&model, 1);
    gw_optimizer_options options = offloaded_options();
    options.shard = 1;
    gw_rule_options rule = rule_of(GW_SGD, 1);
    rule.maximize = 1;
    gw_optimizer *optimizer = optimizer_of(&model, options, rule, 1, NULL);
    gw_tensor *values = tensor_zeros(GW_FLOAT64, INTS(LENGTH)), *buffer;
    double *data = tensor_data(values);
    for (int i = 0; i < LENGTH; i++)
        data[i] = self->rank ? 3.0 * i : -i;
    OK(gw_reducer_buffer(model.reducer, 0, &buffer));
    OK(gw_tensor_copy(values, buffer, GW_STREAM_NONE));
    OK(model_submit(&model, 0, NULL));
    OK(model_finish(&model));
    OK(optimizer_step(optimizer));
    OK(gw_tensor_copy(model.weights[0], values, GW_STREAM_NONE));
    for (int i = 0; i < LENGTH; i++)
        EXPECT_EQUAL(data[i], i);
    RELEASE(values, buffer, optimizer);
    model_free(&model);
}

/* A rank without data has no forward pass that would keep the two in order. */
RANK_TEST(a_window_does_not_overtake_the_last_step, .ranks = {2}, .shm_only = true) {
    test_model model = gpu_model(self->world, 0, PARAMETERS(VECTOR("a", 1)));
    model_add_reducer(&model, 1);
    gw_optimizer *optimizer =
        optimizer_of(&model, optimizer_defaults(), rule_of(GW_SGD, 1), 1, NULL);
    const gwi_stream stepping = gpu_stream(0), reducing = gpu_stream(0);
    gw_tensor *gradients[] = {value_on_gpu(2), value_on_gpu(20), value_on_gpu(200)};
    for (int step = 0; step < COUNT(gradients); step++) {
        if (self->rank)
            OK(gw_reducer_accumulate(model.reducer, 1, NULL, &gradients[step], reducing.handle));
        OK((self->rank ? gw_reducer_finish : gw_reducer_join)(model.reducer, reducing.handle,
                                                              NULL));
        gpu_delay(stepping, 0.05);
        OK(gw_optimizer_step(optimizer, stepping.handle, NULL));
    }
    gpu_finish(stepping);
    EXPECT_GPU_DENSE(model.weights[0], VALUES(-111));
    RELEASE(gradients[0], gradients[1], gradients[2], optimizer);
    model_free(&model);
}

RANK_TEST(a_lost_rank_fails_the_window_and_all_can_be_released, .ranks = {3}, .shm_only = true) {
    test_model model = gpu_model(self->world, 0, PARAMETERS(VECTOR("a", 5000), VECTOR("b", 5000)));
    model_add_reducer(&model, 1);
    gw_optimizer *optimizer =
        optimizer_of(&model, offloaded_options(), rule_of(GW_SGD, 1), 2, NULL);
    gw_tensor *gradient = gpu_constant(GW_FLOAT32, 5000, 0, 3 * self->rank);
    OK(model_submit(&model, 1, gradient));
    while (!gpu_holds_only(gradient, 3))
        usleep(1000);
    rank_meet(self);
    if (self->rank == 2)
        rank_kill(2);
    FAILS(model_finish(&model), GW_ERROR_PEER, "rank 2");
    RETURNS(optimizer_step(optimizer), GW_ERROR_STATE);
    EXPECT_GPU_ALL(model.weights[1], 0, 0);
    RELEASE(gradient, optimizer);
    model_free(&model);
}
