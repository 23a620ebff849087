/* A rank that dies or stalls inside NCCL is an error on the others, and leaves no kernel waiting.
 */
#include "tests/gpu/transport/ways.h"

enum { VICTIM = 1 };

static gw_status reduce(const test_way *way) {
    gw_tensor *tensor = gpu_take(vector_of(GW_FLOAT32, VALUES(1, 2)), way->card);
    const gw_status status = gw_all_reduce(way->group, tensor, GW_SUM, GW_STREAM_NONE, NULL);
    RELEASE(tensor);
    return status;
}

static bool open_double(test_rank *self, test_way *way) {
    return gpu_is_simulated("sabotage NCCL") && way_open(self, true, way);
}

/* Freeing pinned memory waits for every stream. */
static void expect_idle_device(const test_way *way) {
    void *memory;
    OK(gpu_ops()->allocate_pinned(way->card, 1, "a test", &memory));
    gpu_ops()->free_pinned(way->card, memory);
}

static void leave(const test_way *way) {
    expect_idle_device(way);
    rank_meet(way->self);
    RELEASE(way->group);
    EXPECT_EQUAL(nccl_controls()->aborted, nccl_controls()->opened);
}

static void die(void) {
    rank_kill(VICTIM);
}

RANK_TEST(a_rank_killed_inside_nccl_is_named_and_the_rest_go_on, .ranks = {3}, .shm_only = true) {
    test_way way;
    if (!open_double(self, &way))
        return;
    OK(reduce(&way));
    if (self->rank == VICTIM)
        nccl_controls()->before_kernel = die;
    FAILS(reduce(&way), GW_ERROR_PEER, "rank 1 died");
    FAILS(reduce(&way), GW_ERROR_PEER, "rank 1 died");
    test_way survivors = way;
    OK(gw_group_shrink(way.group, &survivors.group));
    gw_tensor *tensor = gpu_take(vector_of(GW_FLOAT32, VALUES(self->rank + 1)), way.card);
    OK(gw_all_reduce(survivors.group, tensor, GW_MEAN, GW_STREAM_NONE, NULL));
    EXPECT_GPU_DENSE(tensor, VALUES(2));
    RELEASE(tensor, survivors.group);
    leave(&way);
}

RANK_TEST(a_rank_that_stalls_inside_nccl_meets_the_deadline, .ranks = {2}, .shm_only = true,
          .timeout = 1) {
    for (int opening = 0; opening < 2; opening++) {
        test_way way;
        if (!open_double(self, &way))
            return;
        *(opening ? &nccl_controls()->stall_opening : &nccl_controls()->stall_kernels) =
            self->rank == VICTIM;
        FAILS(reduce(&way), GW_ERROR_TIMEOUT, "waited 1 s for NCCL");
        leave(&way);
    }
}

RANK_TEST(the_deadline_holds_while_a_thread_has_the_drivers_lock, .ranks = {2}, .shm_only = true,
          .timeout = 1) {
    test_way way;
    if (!open_double(self, &way))
        return;
    nccl_controls()->stall_kernels = true;
    gw_tensor *tensor = gpu_take(vector_of(GW_FLOAT32, VALUES(1)), way.card);
    gw_request *request = NULL;
    OK(gw_all_reduce(way.group, tensor, GW_SUM, GW_STREAM_NONE, &request));
    while (!nccl_controls()->kernels)
        RETURNS(gw_request_wait(request, 0.001), GW_PENDING);
    gpu_controls()->synchronize_with_lock();
    FAILS(WAIT(request), GW_ERROR_TIMEOUT, "waited 1 s for NCCL");
    RELEASE(request, tensor);
    leave(&way);
}

RANK_TEST(an_error_of_nccl_reaches_every_rank, .ranks = {2}, .shm_only = true) {
    test_way way;
    if (!open_double(self, &way))
        return;
    nccl_controls()->fail_kernels = self->rank == VICTIM;
    FAILS(reduce(&way), GW_ERROR_PEER, "NCCL failed", "the test cut a link");
    leave(&way);
}

RANK_TEST(aborting_a_group_ends_its_kernels_even_if_nccl_hangs, .ranks = {2}, .shm_only = true) {
    test_way way;
    if (!open_double(self, &way))
        return;
    nccl_controls()->stall_kernels = nccl_controls()->hang_abort = self->rank == VICTIM;
    gw_tensor *tensor = gpu_take(vector_of(GW_FLOAT32, VALUES(1)), way.card);
    gw_request *request = NULL;
    OK(gw_all_reduce(way.group, tensor, GW_SUM, GW_STREAM_NONE, &request));
    while (!nccl_controls()->kernels)
        RETURNS(gw_request_wait(request, 0.001), GW_PENDING);
    rank_meet(self);
    if (self->rank == 0)
        OK(gw_group_abort(way.group, "enough"));
    FAILS(WAIT(request), GW_ERROR_ABORTED, "enough");
    RELEASE(request, tensor);
    leave(&way);
}

/* Fails each device allocation of one rank in turn, until a call needs no more. */
RANK_TEST(running_out_of_device_memory_is_every_ranks_error, .ranks = {2}, .shm_only = true) {
    for (int nccl = 0; nccl < 2 && gpu_is_simulated("fail an allocation"); nccl++) {
        gw_status status = GW_ERROR_MEMORY;
        for (int nth = 1; status != GW_OK; nth++) {
            test_way way;
            EXPECT(way_open(self, nccl, &way));
            gw_tensor *rows = gpu_take(sparse_of(GW_FLOAT16, 9, INTS(3), VALUES(1)), way.card);
            gpu_controls()->fail_allocation(self->rank == VICTIM ? nth : 0);
            status = gw_all_reduce(way.group, rows, GW_SUM, GW_STREAM_NONE, NULL);
            gpu_controls()->fail_allocation(0);
            if (status == GW_OK) {
                EXPECT_GPU_ROWS(rows, INTS(3), VALUES(2));
                status = gw_barrier(way.group, NULL);
            }
            if (status != GW_OK || nth == 1)
                FAILS(status, GW_ERROR_MEMORY, "rank 1");
            RELEASE(rows);
            leave(&way);
        }
    }
}

static void exchange_a_large_message(const test_way *way, gw_status wanted, const char *words) {
    const bool sends = way->self->rank == 0;
    gw_channel *channel = channel_to(way->group, sends, "large", NULL);
    gw_message *message = MESSAGE({gpu_take(tensor_zeros(GW_UINT8, INTS(1 << 20)), way->card), 0});
    FAILS(sends ? SEND(channel, message, NULL) : RECEIVE(channel, message, NULL, NULL), wanted,
          words);
    expect_idle_device(way);
    rank_meet(way->self);
    RELEASE(channel, message);
    leave(way);
}

RANK_TEST(a_channel_fails_when_its_peer_dies_inside_nccl, .ranks = {2}, .shm_only = true) {
    test_way way;
    if (!open_double(self, &way))
        return;
    if (self->rank == VICTIM)
        nccl_controls()->before_kernel = die;
    exchange_a_large_message(&way, GW_ERROR_PEER, "rank 1 died");
}

RANK_TEST(a_channel_fails_when_its_peer_stalls_inside_nccl, .ranks = {2}, .shm_only = true,
          .timeout = 1) {
    test_way way;
    if (!open_double(self, &way))
        return;
    nccl_controls()->stall_kernels = self->rank == VICTIM;
    exchange_a_large_message(&way, GW_ERROR_TIMEOUT, "waited 1 s");
}

static int32_t interrupt_at_once(void *calls) {
    return ++*(int *)calls;
}

RANK_TEST(an_interrupt_ends_a_wait_for_a_stalled_kernel, .ranks = {2}, .shm_only = true) {
    test_way way;
    if (!gpu_is_simulated("stall NCCL") || !way_open(self, true, &way))
        return;
    gw_tensor *sum = gpu_take(vector_of(GW_FLOAT32, VALUES(1)), way.card);
    OK(gw_all_reduce(way.group, sum, GW_SUM, way.stream.handle, NULL));
    nccl_controls()->stall_kernels = self->rank == 1;
    int calls = 0;
    rank_meet(self);
    OK(gw_set_interrupt(self->rank == 0 ? interrupt_at_once : NULL, &calls));
    FAILS(gw_all_reduce(way.group, sum, GW_SUM, way.stream.handle, NULL), GW_ERROR_ABORTED,
          "rank 0 aborted: interrupted");
    OK(gw_set_interrupt(NULL, NULL));
    RELEASE(sum, way.group);
}
