/* Asynchronous work: many requests at once, waits with limits, and requests nobody waits for. */
#include "tests/support/suite.h"
#include "tests/support/tensors.h"
#include "tests/support/trial.h"

#include <sched.h>

enum { IN_FLIGHT = 40 };

static void start_many(test_rank *self, uint64_t seed, trial *trials, gw_request **requests) {
    for (int i = 0; i < IN_FLIGHT; i++) {
        trial_prepare(&trials[i], self->context, self->world, trial_random(seed + i, 40000));
        OK(trial_start(&trials[i], &requests[i]));
    }
}

static void many_in_flight_are_awaited_in_any_order(test_rank *self) {
    trial trials[IN_FLIGHT];
    gw_request *requests[IN_FLIGHT];
    start_many(self, 1000, trials, requests);
    for (int turn = 0; turn < IN_FLIGHT; turn++) {
        const int i = self->rank % 2 ? IN_FLIGHT - 1 - turn : turn;
        OK(gw_request_wait(requests[i], GW_UNTIL_DONE));
        trial_check(&trials[i]);
        OK(gw_request_wait(requests[i], 0));
        RELEASE(requests[i]);
    }
}

static void released_requests_still_run_in_order(test_rank *self) {
    trial trials[IN_FLIGHT];
    gw_request *requests[IN_FLIGHT];
    start_many(self, 2000, trials, requests);
    release_all(IN_FLIGHT, (void *const *)requests);
    OK(gw_barrier(self->world, NULL));
    for (int i = 0; i < IN_FLIGHT; i++)
        trial_check(&trials[i]);
}

static void polling_is_enough(test_rank *self) {
    for (uint64_t seed = 3000; seed < 3010; seed++) {
        trial work;
        gw_request *request = NULL;
        trial_prepare(&work, self->context, self->world, trial_random(seed, 100000));
        OK(trial_start(&work, &request));
        while (gw_request_wait(request, 0) == GW_PENDING)
            sched_yield();
        OK(gw_request_wait(request, 0));
        trial_check(&work);
        RELEASE(request);
    }
}

static void each_reduction_reads_the_one_before(test_rank *self) {
    gw_tensor *tensor = tensor_zeros(GW_INT64, INTS(30000));
    gw_request *requests[5];
    double wanted = 1;
    tensor_fill(tensor, 1);
    for (int i = 0; i < COUNT(requests); i++) {
        OK(gw_all_reduce(self->world, tensor, GW_SUM, GW_STREAM_NONE, &requests[i]));
        wanted *= self->ranks;
    }
    OK(gw_request_wait(requests[COUNT(requests) - 1], GW_UNTIL_DONE));
    for (int64_t i = 0; i < 30000; i++)
        EXPECT_EQUAL(tensor_get(tensor, i), wanted);
    release_all(COUNT(requests), (void *const *)requests);
    RELEASE(tensor);
}

static void a_late_rank_leaves_work_pending(test_rank *self) {
    const bool late = self->rank == self->ranks - 1;
    gw_tensor *tensor = vector_of(GW_INT32, VALUES(1));
    gw_request *barrier = NULL, *sum = NULL;
    if (late)
        rank_meet(self);
    OK(gw_barrier(self->world, &barrier));
    OK(gw_all_reduce(self->world, tensor, GW_SUM, GW_STREAM_NONE, &sum));
    if (!late) {
        RETURNS(gw_request_wait(barrier, 0), GW_PENDING);
        RETURNS(gw_request_wait(barrier, 0.02), GW_PENDING);
        RETURNS(gw_request_wait(sum, 0.001), GW_PENDING);
        rank_meet(self);
    }
    OK(gw_request_wait(sum, 30));
    OK(gw_request_wait(barrier, 0));
    EXPECT_DENSE(tensor, VALUES(self->ranks));
    RELEASE(barrier, sum, tensor);
}

/* Overlap with computation depends on this: only rank 0 calls the library while the work runs. */
static void work_advances_without_its_caller(test_rank *self) {
    trial work;
    gw_request *request = NULL;
    trial_prepare(&work, self->context, self->world,
                  (trial_plan){ALL_REDUCE, GW_FLOAT32, GW_SUM, 600001, .seed = 4000});
    OK(trial_start(&work, &request));
    if (self->rank == 0)
        OK(gw_request_wait(request, GW_UNTIL_DONE));
    rank_meet(self);
    OK(gw_request_wait(request, GW_UNTIL_DONE));
    trial_check(&work);
    RELEASE(request);
}

static void work_keeps_its_tensor_alive(test_rank *self) {
    gw_tensor *tensor = tensor_zeros(GW_FLOAT32, INTS(700000));
    gw_request *request = NULL;
    ((float *)tensor_data(tensor))[699999] = 1;
    OK(gw_all_reduce(self->world, tensor, GW_SUM, GW_STREAM_NONE, &request));
    if (self->rank != 0)
        RELEASE(tensor, request);
    OK(gw_barrier(self->world, NULL));
    if (self->rank == 0) {
        EXPECT_EQUAL(tensor_get(tensor, 699999), self->ranks);
        RELEASE(tensor, request);
    }
}

RANK_TEST(requests_complete_however_they_are_awaited, EVERY_SIZE) {
    many_in_flight_are_awaited_in_any_order(self);
    released_requests_still_run_in_order(self);
    polling_is_enough(self);
    each_reduction_reads_the_one_before(self);
    a_late_rank_leaves_work_pending(self);
    work_advances_without_its_caller(self);
    work_keeps_its_tensor_alive(self);
}
