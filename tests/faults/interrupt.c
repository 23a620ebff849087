/* A thread's interrupt callback ends any wait for another rank. */
#include "tests/support/suite.h"
#include "tests/support/tensors.h"

#include <signal.h>
#include <time.h>
#include <unistd.h>

static int calls;

/* Says so only once, so that a wait which drops the answer hangs. */
static int32_t stop_at_third_call(void *user) {
    return ++*(int *)user == 3;
}

static void interrupt_soon(void) {
    calls = 0;
    OK(gw_set_interrupt(stop_at_third_call, &calls));
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static void expect_aborted_everywhere(test_rank *self, gw_group *group) {
    OK(gw_set_interrupt(NULL, NULL));
    rank_meet(self);
    /* Rank 0 did reach its barrier, so a rank that has yet to hear of the abort may pass that. */
    (void)gw_barrier(group, NULL);
    FAILS(gw_barrier(group, NULL), GW_ERROR_ABORTED, "rank 0 aborted: interrupted");
    OK(gw_barrier(self->world, NULL));
    RELEASE(group);
}

RANK_TEST(an_interrupt_aborts_the_group_of_a_collective_that_others_have_not_reached,
          .ranks = {2, 3}) {
    gw_group *group = rank_new_group(self);
    if (self->rank == 0) {
        const double start = now();
        interrupt_soon();
        FAILS(gw_barrier(group, NULL), GW_ERROR_ABORTED, "interrupted");
        EXPECT(calls == 3 && now() - start >= 0.15);
    }
    expect_aborted_everywhere(self, group);
}

static int32_t count_call(void *user) {
    ++*(int *)user;
    return 0;
}

RANK_TEST(a_callback_that_returns_zero_changes_nothing, .ranks = {2}) {
    const double start = now();
    OK(gw_set_interrupt(count_call, &calls));
    if (self->rank == 1)
        usleep(300000);
    for (int i = 0; i < 100; i++)
        OK(gw_barrier(self->world, NULL));
    EXPECT(calls >= (self->rank == 0) && calls <= (now() - start) / 0.05);
}

/* Rank 1 sends its header, and is stopped before rank 0 has sent the one that it waits for. */
static void interrupt_in_mid_transfer(test_rank *self, bool on_queue_thread) {
    gw_group *group = rank_new_group(self);
    gw_tensor *tensor = tensor_zeros(GW_FLOAT32, INTS(1 << 22));
    gw_request *request = NULL;
    pid_t mine = getpid(), all[2];
    EXPECT_EQUAL(rank_exchange(self, &mine, sizeof mine, all), 0);
    if (self->rank == 1) {
        OK(gw_all_reduce(group, tensor, GW_SUM, GW_STREAM_NONE, &request));
        RETURNS(gw_request_wait(request, 0.2), GW_PENDING);
        rank_meet(self);
        FAILS(gw_request_wait(request, GW_UNTIL_DONE), GW_ERROR_ABORTED, "interrupted");
    } else {
        rank_meet(self);
        kill(all[1], SIGSTOP);
        usleep(100000);
        interrupt_soon();
        if (on_queue_thread) {
            OK(gw_all_reduce(group, tensor, GW_SUM, GW_STREAM_NONE, &request));
            usleep(100000);
            FAILS(gw_barrier(group, NULL), GW_ERROR_ABORTED, "interrupted");
        } else {
            FAILS(gw_all_reduce(group, tensor, GW_SUM, GW_STREAM_NONE, NULL), GW_ERROR_ABORTED,
                  "interrupted");
        }
        kill(all[1], SIGCONT);
    }
    RELEASE(tensor, request);
    expect_aborted_everywhere(self, group);
}

RANK_TEST(an_interrupt_ends_a_stalled_transfer, .ranks = {2}) {
    interrupt_in_mid_transfer(self, false);
}

RANK_TEST(an_interrupt_ends_a_wait_behind_the_queues_thread, .ranks = {2}) {
    interrupt_in_mid_transfer(self, true);
}

RANK_TEST(an_interrupt_ends_a_channel_at_both_ends, .ranks = {2}) {
    gw_channel *channel;
    gw_message *message;
    OK(gw_channel_create(self->world, !self->rank, "quiet", NULL, &channel));
    OK(gw_message_create(&message));
    if (self->rank == 0)
        interrupt_soon();
    FAILS(gw_channel_receive(channel, message, NULL, GW_STREAM_NONE, NULL), GW_ERROR_ABORTED,
          "rank 0 aborted: interrupted");
    OK(gw_barrier(self->world, NULL));
    RELEASE(channel, message);
}

RANK_TEST(an_interrupt_ends_a_shrink, .ranks = {2}) {
    gw_group *group = rank_new_group(self), *survivors = NULL;
    rank_meet(self);
    if (self->rank == 0) {
        interrupt_soon();
        FAILS(gw_group_shrink(group, &survivors), GW_ERROR_ABORTED, "interrupted");
        EXPECT(!survivors);
    }
    rank_meet(self);
    RELEASE(group);
}

static int32_t wait_for_request(void *request) {
    RETURNS(gw_request_wait(request, 0), GW_PENDING);
    FAILS(gw_request_wait(request, GW_UNTIL_DONE), GW_ERROR_STATE, "interrupt callback");
    return 1;
}

RANK_TEST(a_callback_cannot_wait, .ranks = {2}, .shm_only = true) {
    gw_group *group = rank_new_group(self);
    gw_request *request = NULL;
    if (self->rank == 0) {
        OK(gw_barrier(group, &request));
        OK(gw_set_interrupt(wait_for_request, request));
        FAILS(gw_request_wait(request, 60), GW_ERROR_ABORTED, "interrupted");
    }
    expect_aborted_everywhere(self, group);
    RELEASE(request);
}

static void note_deleted(void *user) {
    *(bool *)user = true;
}

static bool deleted;

static int32_t release_handle(void *handle) {
    OK(gw_release(handle));
    EXPECT(!deleted);
    return 1;
}

/* A reducer's destructor waits for its buckets, which this very thread may be in the middle of. */
RANK_TEST(what_a_callback_releases_is_destroyed_after_it, .ranks = {2}, .shm_only = true) {
    gw_group *group = rank_new_group(self);
    if (self->rank == 0) {
        float value = 0;
        gw_tensor *tensor;
        gw_wrap_options options;
        OK(gw_wrap_options_init(&options, sizeof options));
        options.deleter = note_deleted;
        options.deleter_user = &deleted;
        OK(gw_tensor_wrap(&value, GW_FLOAT32, 0, NULL, NULL, &options, &tensor));
        OK(gw_set_interrupt(release_handle, tensor));
        FAILS(gw_barrier(group, NULL), GW_ERROR_ABORTED, "interrupted");
        EXPECT(deleted);
    }
    expect_aborted_everywhere(self, group);
}

/* Rank 0 listens, and the others call it again and again. Each in turn tries alone. */
RANK_TEST(an_interrupted_start_up_leaves_nothing_behind, .ranks = {2}, .unjoined = true,
          .placements = {"01"}) {
    for (int rank = 0; rank < self->ranks; rank++) {
        if (rank == self->rank) {
            interrupt_soon();
            FAILS(gw_context_create(&self->options, &self->context), GW_ERROR_ABORTED,
                  "interrupted");
        }
        rank_meet(self);
    }
    rank_join(self);
    OK(gw_barrier(self->world, NULL));
}

RANK_TEST(ranks_that_have_joined_learn_of_an_interrupted_start_up, .ranks = {3}, .unjoined = true) {
    rank_meet(self);
    if (self->rank == 0) {
        interrupt_soon();
        calls = -20; /* time for rank 1 to connect */
    }
    if (self->rank < 2)
        FAILS(gw_context_create(&self->options, &self->context), GW_ERROR_ABORTED,
              "rank 0 dropped out of start-up", "interrupted");
    rank_meet(self);
}
