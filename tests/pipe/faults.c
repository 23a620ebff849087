/* Peers that leave, die, stall, abort or send the wrong thing. */
#include "tests/pipe/support.h"

#include <unistd.h>

/* A failed receive leaves its message empty. */
static gw_status receive_nothing(gw_channel *channel, gw_message *forward) {
    gw_message *got = message_of(NONE);
    const gw_status status = RECEIVE(channel, got, forward, NULL);
    int32_t count = -1;
    EXPECT(gw_message_count(got, &count) == GW_OK && count == 0);
    gw_release(got);
    return status;
}

static gw_status send_bytes(gw_channel *channel, int64_t bytes) {
    gw_message *message = bytes_message(0, bytes);
    const gw_status status = SEND(channel, message, NULL);
    gw_release(message);
    return status;
}

RANK_TEST(a_completed_send_outlives_its_sender, TWO_RANKS) {
    gw_channel *channel = channel_to(self->world, !self->rank, "last words", NULL);
    if (self->rank == 0) {
        send_one(channel, bytes_message(1, 10));
        send_one(channel, bytes_message(2, 200000));
        _exit(0);
    }
    rank_await_exit(0);
    expect_next(channel, bytes_message(1, 10));
    expect_next(channel, bytes_message(2, 200000));
    FAILS(receive_nothing(channel, NULL), GW_ERROR_PEER, "\"last words\"", "rank 0");
    RELEASE(channel);
}

RANK_TEST(a_dead_peer_is_named, TWO_RANKS) {
    gw_channel *in = channel_to(self->world, !self->rank, "in", NULL),
               *out = channel_to(self->world, !self->rank, "out", NULL);
    gw_message *large = bytes_message(1, 16 << 20);
    gw_request *request = NULL;
    OK(SEND(self->rank ? in : out, large, &request));
    rank_meet(self);
    if (self->rank == 1)
        rank_kill(1);
    rank_await_exit(1);
    FAILS(receive_nothing(in, NULL), GW_ERROR_PEER, "\"in\"", "rank 1");
    FAILS(WAIT(request), GW_ERROR_PEER, "\"out\"", "rank 1");
    gw_channel *late = channel_to(self->world, 1, "late", NULL);
    FAILS(send_bytes(late, 1), GW_ERROR_PEER, "rank 1");
    RELEASE(request, large, in, out, late);
}

RANK_TEST(only_waiting_counts_toward_the_deadline, .ranks = {2}, .timeout = 1) {
    gw_channel *ahead = channel_to(self->world, !self->rank, "ahead", NULL);
    gw_channel *lonely = channel_to(self->world, !self->rank, self->rank ? "typo" : "name", NULL);
    gw_message *message = self->rank ? message_of(NONE) : bytes_message(1, 10),
               *wanted = bytes_message(1, 10);
    gw_request *request = NULL;
    if (self->rank == 1) {
        OK(RECEIVE(ahead, message, NULL, &request));
        RETURNS(gw_request_wait(request, 0), GW_PENDING);
        FAILS(receive_nothing(lonely, NULL), GW_ERROR_TIMEOUT, "\"typo\"", "rank 0 to send");
        RETURNS(gw_request_wait(request, 0.1), GW_PENDING);
    } else {
        /* Many short waits add up. */
        OK(SEND(lonely, message, &request));
        while (gw_request_wait(request, 0.01) == GW_PENDING) {
        }
        FAILS(WAIT(request), GW_ERROR_TIMEOUT, "\"name\"", "rank 1 to open");
        RELEASE(request);
    }
    rank_meet(self);
    if (self->rank == 0)
        OK(SEND(ahead, message, &request));
    OK(WAIT(request));
    expect_message(message, wanted);
    RELEASE(request, message, wanted, ahead, lonely);
}

/* Ranks 0 and 1 have the channel, and any of the three aborts the group. */
RANK_TEST(aborting_the_group_ends_its_channels, .ranks = {3}) {
    for (int aborter = 0; aborter < 3; aborter++) {
        gw_group *group = rank_new_group(self);
        gw_channel *channel =
            self->rank < 2 ? channel_to(group, !self->rank, "doomed", NULL) : NULL;
        gw_message *got = message_of(NONE);
        gw_request *request = NULL;
        if (channel)
            OK(RECEIVE(channel, got, NULL, &request));
        rank_meet(self);
        if (self->rank == aborter)
            OK(gw_group_abort(group, "no more data"));
        if (channel) {
            FAILS(WAIT(request), GW_ERROR_ABORTED, "no more data");
            FAILS(send_bytes(channel, 1), GW_ERROR_ABORTED, "no more data");
        }
        rank_meet(self);
        RELEASE(request, got, channel, group);
    }
}

static void a_released_channel_fails_its_peer(test_rank *self) {
    gw_channel *channel = channel_to(self->world, !self->rank, "released", NULL);
    rank_meet(self);
    if (self->rank == 0)
        FAILS(send_bytes(channel, 8 << 20), GW_ERROR_PEER, "rank 1 released");
    RELEASE(channel);
}

static void expect_bad_reply(test_rank *self, gw_message *reply, const char *words) {
    gw_channel *channel = channel_to(self->world, !self->rank, "reply", NULL);
    gw_message *forward = MESSAGE({vector_of(GW_INT32, VALUES(1)), 0},
                                  {vector_of(GW_FLOAT32, VALUES(1, 2)), GW_NEEDS_GRADIENT});
    if (self->rank == 1)
        OK(SEND(channel, reply, NULL));
    rank_meet(self);
    FAILS(receive_nothing(channel, forward), GW_ERROR_MISMATCH, "\"reply\"", words);
    RELEASE(channel, forward, reply);
}

static void a_message_past_the_limit_is_refused(test_rank *self) {
    gw_channel_options options;
    gw_channel *channel = NULL;
    OK(gw_channel_options_init(&options, sizeof options));
    options.max_message_bytes = 1000;
    OK(gw_channel_create(self->world, !self->rank, "limited", &options, &channel));
    (self->rank ? expect_next : send_one)(channel, bytes_message(1, 1000));
    FAILS(self->rank ? receive_nothing(channel, NULL) : send_bytes(channel, 8 << 20),
          GW_ERROR_MISMATCH, "8388608 bytes", "max_message_bytes is 1000");
    RELEASE(channel);
}

RANK_TEST(both_ends_learn_why_a_channel_failed, .ranks = {2}) {
    a_released_channel_fails_its_peer(self);
    expect_bad_reply(self, MESSAGE({NULL, 0}), "has 1 entries");
    expect_bad_reply(self, MESSAGE({vector_of(GW_INT32, VALUES(1)), 0}, {NULL, 0}),
                     "entry 0 needs no gradient");
    expect_bad_reply(self, MESSAGE({NULL, 0}, {vector_of(GW_FLOAT32, VALUES(1)), 0}),
                     "entry 1 is float32 [2]");
    a_message_past_the_limit_is_refused(self);
    OK(gw_barrier(self->world, NULL));
}

/* Ranks 0 and 1 send to ranks 2 and 3, and every rank learns of the mismatch. */
static void expect_bad_split(test_rank *self, gw_group *partition, int64_t length,
                             gw_entry_flags flags, const char *words) {
    gw_channel *channel = channel_to(self->world, self->rank ^ 2, "split", partition);
    if (self->rank < 2)
        send_one(channel, MESSAGE({patterned(1, GW_FLOAT32, 1, &length), flags}));
    rank_meet(self);
    FAILS(receive_nothing(channel, NULL), GW_ERROR_MISMATCH, words);
    rank_meet(self);
    RELEASE(channel);
}

RANK_TEST(ranks_of_a_partition_must_agree, .ranks = {4}) {
    gw_group *partition = NULL;
    gw_channel *channel = NULL;
    OK(gw_group_split(self->world, self->rank / 2, 0, &partition));
    gw_channel_options options = {sizeof options, 1000, partition, -1};
    FAILS(gw_channel_create(self->world, self->rank % 2 ? 9 : self->rank ^ 2, "split", &options,
                            &channel),
          GW_ERROR_ARGUMENT, "peer is 9");
    expect_bad_split(self, partition, 100 + self->rank, GW_PARTITIONED,
                     "disagree on the partitioned");
    expect_bad_split(self, partition, 100, self->rank ? GW_PARTITIONED : 0,
                     "disagree on the partitioned");
    expect_bad_split(self, self->rank < 2 ? partition : NULL, 100, GW_PARTITIONED, "slice 0 of 1");
    RELEASE(partition);
}
