/* Large messages between GPUs, in every order in which programs send, receive and wait. */
#include "tests/gpu/waits/support.h"

#include <unistd.h>

enum { LENGTH = 140000 };

typedef struct {
    gw_message *message;
    gw_request *request;
    double value; /* that a receive expects, or 0 */
} transfer;

static transfer start_send(const test_way *way, gw_channel *channel, double value) {
    transfer made = {MESSAGE({way_constant(way, LENGTH, value), 0}), NULL, 0};
    OK(gw_channel_send(channel, made.message, way->stream.handle, &made.request));
    return made;
}

static transfer start_receive(gw_channel *channel, double value) {
    transfer made = {message_of(NONE), NULL, value};
    OK(RECEIVE(channel, made.message, NULL, &made.request));
    return made;
}

static void finish(transfer done) {
    OK(WAIT(done.request));
    if (done.value != 0)
        EXPECT_GPU_ALL(entry_of(done.message, 0).tensor, done.value, 0);
    RELEASE(done.request, done.message);
}

RANK_TEST(both_ends_may_load_a_kernel_while_their_messages_are_under_way, .ranks = {2}) {
    test_way way;
    if (!double_open(self, &way))
        return;
    gw_channel *channel = channel_to(way.group, !self->rank, "both ways", NULL);
    for (int round = 1; round <= 6; round++) {
        const transfer sent = start_send(&way, channel, round + 10 * self->rank);
        gpu_controls()->synchronize_with_lock();
        const transfer received = start_receive(channel, round + 10 * !self->rank);
        gpu_controls()->synchronize_with_lock();
        finish(round % 2 ? sent : received);
        gpu_controls()->synchronize_with_lock();
        finish(round % 2 ? received : sent);
    }
    EXPECT_EQUAL(nccl_controls()->opened, 1);
    EXPECT_EQUAL(nccl_controls()->on_library_threads, 0);
    RELEASE(channel, way.group);
}

RANK_TEST(opposite_transfers_go_in_one_group_call, .ranks = {2}, .shm_only = true) {
    test_way way;
    if (!double_open(self, &way))
        return;
    gw_channel *channel = channel_to(way.group, !self->rank, "both ways", NULL);
    const transfer received = start_receive(channel, 1 + !self->rank),
                   sent = start_send(&way, channel, 1 + self->rank);
    rank_meet(self);
    usleep(200000); /* for each header to be read */
    finish(received);
    finish(sent);
    EXPECT(nccl_controls()->kernels == 1 && nccl_controls()->sends_with_receives == 1);
    RELEASE(channel, way.group);
}

static void overtake_with_a_collective(const test_way *way) {
    const int rank = way->self->rank;
    gw_channel *channel = channel_to(way->group, !rank, "first", NULL);
    gw_tensor *sum = way_constant(way, 5, 1);
    /* Either end may be the one that goes on to the collective first. */
    for (int early = 0; early < 2; early++) {
        const transfer own = rank ? start_receive(channel, 7) : start_send(way, channel, 7);
        if (rank != early)
            OK(WAIT(own.request));
        OK(gw_all_reduce(way->group, sum, GW_SUM, GW_STREAM_NONE, NULL));
        finish(own);
    }
    EXPECT_GPU_ALL(sum, 4, 0);
    RELEASE(sum, channel);
}

RANK_TEST(a_transfer_moves_while_its_caller_waits_for_something_else, .ranks = {2}) {
    each_way(self, overtake_with_a_collective);
}

static void only_poll(const test_way *way) {
    gw_channel *channel = channel_to(way->group, !way->self->rank, "polled", NULL);
    const transfer own = way->self->rank ? start_receive(channel, 7) : start_send(way, channel, 7);
    while (gw_request_wait(own.request, 0) == GW_PENDING)
        usleep(50);
    finish(own);
    RELEASE(channel);
}

RANK_TEST(both_ends_may_only_poll, .ranks = {2}, .shm_only = true) {
    each_way(self, only_poll);
}

/* The receiver's offer must not outlast its wait, or the sender would stop to accept it. */
RANK_TEST(a_caller_may_give_up_waiting_and_go_on_to_a_collective, .ranks = {2}) {
    test_way way;
    if (!double_open(self, &way))
        return;
    gw_channel *channel = channel_to(way.group, !self->rank, "left", NULL);
    gw_tensor *sum = way_constant(&way, 5, 1);
    OK(gw_all_reduce(way.group, sum, GW_SUM, GW_STREAM_NONE, NULL));
    transfer own = {0};
    if (self->rank == 0)
        own = start_send(&way, channel, 7);
    rank_meet(self);
    if (self->rank == 1) {
        own = start_receive(channel, 7);
        for (int slice = 0; slice < 6; slice++)
            RETURNS(gw_request_wait(own.request, 0.02), GW_PENDING);
    }
    rank_meet(self);
    usleep(100000 * (unsigned)self->rank);
    OK(gw_all_reduce(way.group, sum, GW_SUM, GW_STREAM_NONE, NULL));
    EXPECT_GPU_ALL(sum, 4, 0);
    finish(own);
    RELEASE(sum, channel, way.group);
}

/* Each rank trades with both neighbours, and starts and waits in an order of its own. */
static void trade_round_a_ring(const test_way *way) {
    const int rank = way->self->rank, ranks = way->self->ranks;
    const int peers[] = {(rank + 1) % ranks, (rank + ranks - 1) % ranks};
    gw_channel *channels[] = {channel_to(way->group, peers[0], "ring", NULL),
                              channel_to(way->group, peers[1], "ring", NULL)};
    gw_tensor *sum = way_constant(way, 5, 1);
    uint64_t random = (uint64_t)rank + 1;
    for (int round = 1; round <= 12; round++) {
        transfer transfers[4];
        const int first = (int)random_below(&random, 4),
                  stride = 1 + 2 * (int)random_below(&random, 2);
        for (int turn = 0; turn < 4; turn++) {
            const int at = (first + stride * turn) % 4, side = at / 2;
            transfers[turn] = at % 2 ? start_send(way, channels[side], 100 * round + rank)
                                     : start_receive(channels[side], 100 * round + peers[side]);
        }
        const int waited_first = (int)random_below(&random, 4),
                  before_sum = (int)random_below(&random, 5);
        for (int turn = 0; turn <= 4; turn++) {
            if (turn == before_sum)
                OK(gw_all_reduce(way->group, sum, GW_MAX, GW_STREAM_NONE, NULL));
            if (way->nccl && gpu_controls() && random_below(&random, 3) == 0)
                gpu_controls()->synchronize_with_lock();
            if (turn < 4)
                finish(transfers[(waited_first + turn) % 4]);
        }
    }
    rank_meet(way->self);
    RELEASE(sum, channels[0], channels[1]);
}

RANK_TEST(a_ring_may_send_receive_and_wait_in_any_order, .ranks = {3, 4}) {
    each_way(self, trade_round_a_ring);
}

RANK_TEST(a_sender_that_never_waits_is_named, .ranks = {2}, .shm_only = true, .timeout = 0.5) {
    test_way way;
    if (!double_open(self, &way))
        return;
    gw_channel *channel = channel_to(way.group, !self->rank, "left alone", NULL);
    transfer own = {0};
    if (self->rank == 0)
        own = start_send(&way, channel, 1);
    rank_meet(self);
    if (self->rank == 1) {
        own = start_receive(channel, 1);
        FAILS(WAIT(own.request), GW_ERROR_TIMEOUT, "for rank 0 to wait for its transfer");
    }
    rank_meet(self);
    FAILS(WAIT(own.request), GW_ERROR_TIMEOUT, "for rank 0 to wait for its transfer");
    RELEASE(own.request, own.message, channel, way.group);
}
