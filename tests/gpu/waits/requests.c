/* Collectives are launched within their calls, and streams can wait for them. */
#include "tests/gpu/waits/support.h"

#include <math.h>
#include <stdlib.h>

enum { SUMS = 4 };

static void expect_all_launched(const test_way *way, gw_group *const groups[2]) {
    gw_tensor *sums[SUMS], *copies[SUMS];
    const gwi_stream reader = gpu_stream(way->card);
    for (int i = 0; i < SUMS; i++) {
        sums[i] = way_constant(way, 100, i + 1);
        copies[i] = way_constant(way, 100, 0);
        OK(gw_all_reduce(groups[i % 2], copies[i], GW_SUM, GW_STREAM_NONE, NULL));
    }
    test_gate computing;
    gate_close(&computing, way->stream, JOB_SECONDS / 4.0);
    const int64_t kernels = nccl_controls()->kernels, waits = gpu_controls()->counts().host_waits;
    for (int i = 0; i < SUMS; i++) {
        gw_request *request;
        OK(gw_all_reduce(groups[i % 2], sums[i], GW_SUM, way->stream.handle, &request));
        RETURNS(gw_request_wait(request, 0), GW_PENDING);
        OK(gw_request_wait_stream(request, reader.handle));
        gpu_queue_copy(reader, copies[i], sums[i]);
        RELEASE(request);
    }
    EXPECT_EQUAL(nccl_controls()->kernels - kernels, SUMS);
    EXPECT_EQUAL(gpu_controls()->counts().host_waits, waits);
    EXPECT_EQUAL(nccl_controls()->on_library_threads, 0);
    gate_open(&computing);
    gpu_finish(reader);
    for (int i = 0; i < SUMS; i++) {
        EXPECT_GPU_ALL(copies[i], way->self->ranks * (i + 1), 0);
        RELEASE(sums[i], copies[i]);
    }
}

RANK_TEST(all_reduces_behind_a_long_computation_are_all_in_the_stream, .ranks = {2, 3}) {
    test_way way;
    if (!double_open(self, &way))
        return;
    expect_all_launched(&way, (gw_group *[]){way.group, way.group});
    RELEASE(way.group);
}

RANK_TEST(two_groups_on_one_card_launch_in_program_order, .ranks = {3}, .shm_only = true) {
    test_way way;
    if (!double_open(self, &way))
        return;
    gw_group *other = rank_new_group(self);
    expect_all_launched(&way, (gw_group *[]){way.group, other});
    RELEASE(way.group, other);
}

RANK_TEST(nccl_may_be_told_not_to_block, .ranks = {2}, .shm_only = true) {
    test_way way;
    setenv("NCCL_COMM_BLOCKING", "0", 1);
    if (!double_open(self, &way))
        return;
    expect_all_launched(&way, (gw_group *[]){way.group, way.group});
    RELEASE(way.group);
}

RANK_TEST(opposite_orders_are_an_error_that_names_what_the_other_rank_does, .ranks = {2},
          .shm_only = true, .timeout = 0.5) {
    test_way way;
    if (!double_open(self, &way))
        return;
    gw_group *groups[] = {way.group, rank_new_group(self)};
    gw_tensor *sum = way_constant(&way, 1, 1);
    for (int i = 0; i < 2; i++)
        OK(gw_all_reduce(groups[i], sum, GW_SUM, GW_STREAM_NONE, NULL));
    gw_request *request;
    OK(gw_all_reduce(groups[self->rank], sum, GW_SUM, GW_STREAM_NONE, &request));
    FAILS(gw_request_wait_stream(request, 0), GW_ERROR_TIMEOUT, "to reach collective",
          "all_reduce on a GPU");
    EXPECT_EQUAL(nccl_controls()->kernels, 2);
    rank_meet(self);
    RELEASE(request, sum, groups[0], groups[1]);
}

RANK_TEST(a_launch_that_waits_to_connect_meets_the_deadline, .ranks = {2}, .shm_only = true,
          .timeout = 0.5) {
    test_way way;
    if (!double_open(self, &way))
        return;
    gw_tensor *sum = way_constant(&way, 1, 1);
    nccl_controls()->stall_connecting = true;
    FAILS(gw_all_reduce(way.group, sum, GW_SUM, GW_STREAM_NONE, NULL), GW_ERROR_TIMEOUT,
          "for NCCL");
    rank_meet(self);
    RELEASE(sum, way.group);
}

RANK_TEST(a_stream_that_an_abort_sets_free_finds_nan, .ranks = {2}, .shm_only = true,
          .timeout = 0.5) {
    test_way way;
    if (!double_open(self, &way))
        return;
    gw_tensor *sum = way_constant(&way, 3000, 1);
    gw_request *request;
    nccl_controls()->stall_kernels = self->rank == 1;
    OK(gw_all_reduce(way.group, sum, GW_SUM, GW_STREAM_NONE, &request));
    OK(gw_request_wait_stream(request, way.stream.handle));
    gpu_finish(way.stream);
    gw_tensor *found = host_copy_of(sum);
    EXPECT(isnan(tensor_get(found, 0)) && isnan(tensor_get(found, 2999)));
    FAILS(gw_request_wait_stream(request, way.stream.handle), GW_ERROR_TIMEOUT, "for NCCL");
    RELEASE(found, request, sum, way.group);
}

/* It launches nothing, so NCCL's last launch says nothing about it. */
RANK_TEST(a_collective_with_only_a_local_copy_keeps_its_input, .ranks = {2}, .shm_only = true) {
    test_way way;
    if (!double_open(self, &way))
        return;
    gw_tensor *input = way_constant(&way, 9, 1), *output = way_constant(&way, 9, 0);
    const int64_t counts[] = {9 * !self->rank, 9 * self->rank};
    gw_request *request;
    gpu_delay(way.stream, 0.3);
    OK(gw_all_to_all(way.group, input, output, 2, counts, counts, way.stream.handle, &request));
    RELEASE(request, input);
    gpu_controls()->synchronize_with_lock();
    EXPECT_GPU_ALL(output, 1, 0);
    RELEASE(output, way.group);
}

static void count_release(void *calls) {
    ++*(int *)calls;
}

RANK_TEST(a_released_request_keeps_its_tensor_until_the_device_is_done, .ranks = {2},
          .shm_only = true) {
    test_way way;
    if (!double_open(self, &way))
        return;
    int releases = 0;
    gw_tensor *memory = way_constant(&way, 9, 1), *view;
    const gw_wrap_options options = {sizeof options, GW_DEVICE_CUDA, way.card, 0,
                                     count_release,  &releases};
    OK(gw_tensor_wrap(tensor_data(memory), GW_FLOAT32, INTS(9), NULL, &options, &view));
    test_gate gate;
    gw_request *request;
    gate_close(&gate, way.stream, JOB_SECONDS / 4.0);
    OK(gw_all_reduce(way.group, view, GW_SUM, way.stream.handle, &request));
    OK(gw_request_wait_stream(request, way.stream.handle));
    RELEASE(request, view);
    OK(gw_barrier(way.group, NULL));
    EXPECT_EQUAL(releases, 0);
    gate_open(&gate);
    OK(gw_barrier(way.group, NULL));
    EXPECT_EQUAL(releases, 1);
    RELEASE(memory, way.group);
}

RANK_TEST(closing_a_context_waits_for_its_launches, .ranks = {2}, .shm_only = true) {
    test_way way;
    if (!double_open(self, &way))
        return;
    gw_tensor *sum = way_constant(&way, 9, 1);
    gw_request *request;
    OK(gw_all_reduce(way.group, sum, GW_SUM, GW_STREAM_NONE, NULL));
    gpu_delay(way.stream, 0.2);
    OK(gw_all_reduce(way.group, sum, GW_SUM, way.stream.handle, &request));
    OK(gw_context_close(self->context));
    EXPECT_GPU_ALL(sum, 4, 0);
    RELEASE(request, sum, way.group);
}

RANK_TEST(a_stream_can_wait_for_a_step_or_for_its_tensor, .ranks = {1}, .shm_only = true) {
    test_way way;
    EXPECT(way_open(self, false, &way));
    test_model model = way_model(&way, NULL, false, 1, (int64_t[]){9});
    gw_optimizer *optimizer =
        optimizer_of(&model, optimizer_defaults(), rule_of(GW_SGD, 1), 1, NULL);
    gw_tensor *gradient = way_constant(&way, 9, 1), *copy = way_constant(&way, 9, 0);
    const gwi_stream reader = gpu_stream(way.card);
    OK(model_submit(&model, 0, gradient));
    OK(model_finish(&model));
    for (int step = 1; step <= 2; step++) {
        gw_request *request;
        gpu_delay(way.stream, 0.05);
        OK(gw_optimizer_step(optimizer, way.stream.handle, step == 1 ? &request : NULL));
        if (step == 2)
            OK(gw_tensor_ready(model.weights[0], &request));
        OK(gw_request_wait_stream(request, reader.handle));
        gpu_queue_copy(reader, copy, model.weights[0]);
        gpu_finish(reader);
        EXPECT_GPU_ALL(copy, -step, 0);
        RELEASE(request);
    }
    RELEASE(optimizer, gradient, copy, way.group);
    model_free(&model);
}
