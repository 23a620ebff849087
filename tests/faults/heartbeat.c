/* Ranks that fall silent on another host, and what a passed deadline says of the absent. */
#include "tests/support/suite.h"
#include "tests/support/tensors.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

/* No test here could pass by the deadline instead: its status would differ. */
static void join_with_heartbeat(test_rank *self) {
    setenv("GRADWIRE_HEARTBEAT", "1.5", 1);
    rank_join(self);
}

/* No connection is open yet, so this also shows that opening one does not block. */
RANK_TEST(a_rank_that_is_cut_off_is_named, .placements = {"001"}, .unjoined = true) {
    join_with_heartbeat(self);
    rank_meet(self);
    EXPECT(self->rank != 2 || network_cut(1));
    rank_meet(self);
    FAILS(gw_barrier(self->world, NULL), GW_ERROR_PEER, self->rank == 2 ? "rank 0" : "rank 2",
          "cut off", "1.5 s");
}

RANK_TEST(a_slow_rank_is_not_dead_but_a_stopped_one_is, .placements = {"01"}, .unjoined = true) {
    join_with_heartbeat(self);
    gw_channel *channel = NULL;
    gw_message *message = NULL;
    OK(gw_channel_create(self->world, !self->rank, "news", NULL, &channel));
    OK(gw_message_create(&message));
    if (self->rank == 1)
        usleep(2500000);
    OK(gw_barrier(self->world, NULL));
    rank_meet(self);
    if (self->rank == 1)
        (void)raise(SIGSTOP);
    FAILS(gw_channel_receive(channel, message, NULL, GW_STREAM_NONE, NULL), GW_ERROR_PEER, "news",
          "rank 1 died, was stopped");
    rank_kill(1);
    RELEASE(channel, message);
}

static long wake_ups(void) {
    struct rusage usage;
    EXPECT(getrusage(RUSAGE_SELF, &usage) == 0);
    return usage.ru_nvcsw + usage.ru_nivcsw;
}

RANK_TEST(an_idle_context_sleeps, .ranks = {2}, .shm_only = true, .placements = {"001"},
          .unjoined = true) {
    join_with_heartbeat(self);
    gw_request *request = NULL;
    OK(gw_barrier(self->world, &request));
    OK(gw_request_wait(request, GW_UNTIL_DONE));
    rank_meet(self);
    usleep(100000);
    const long before = wake_ups();
    usleep(600000);
    const long during = wake_ups() - before;
    EXPECT_THAT(during < 25, "its threads ran %ld times", during);
    rank_meet(self);
    RELEASE(request);
}

/* Rank 0 waits for all. Rank 1 has wandered off, and rank 2 waits for it somewhere else. */
RANK_TEST(a_deadline_says_what_the_absent_were_doing, .ranks = {3}, .shm_only = true,
          .placements = {"012"}, .unjoined = true) {
    self->options.heartbeat = 4;
    self->options.timeout = self->rank == 0 ? 2 : self->options.timeout;
    rank_join(self);
    gw_tensor *tensor = tensor_zeros(GW_BFLOAT16, INTS(17));
    gw_channel *channel = NULL;
    gw_message *message = NULL;
    OK(gw_all_reduce(self->world, tensor, GW_SUM, GW_STREAM_NONE, NULL));
    rank_meet(self);
    if (self->rank == 0)
        FAILS(gw_barrier(self->world, NULL), GW_ERROR_TIMEOUT, "for rank 1, rank 2 to reach",
              "rank 1 last began all_reduce of 17 bfloat16",
              "rank 2 was waiting for rank 1 in channel \"labels\"");
    if (self->rank == 2) {
        OK(gw_message_create(&message));
        OK(gw_channel_create(self->world, 1, "labels", NULL, &channel));
        FAILS(gw_channel_receive(channel, message, NULL, GW_STREAM_NONE, NULL), GW_ERROR_TIMEOUT,
              "rank 1 last began all_reduce");
    }
    rank_meet(self);
    RELEASE(tensor, channel, message);
}

/* Each rank waits for the next, but the last for nobody. Rank 0 is first to give up. */
RANK_TEST(a_deadline_follows_a_chain_of_waits_to_its_end, .ranks = {5}, .shm_only = true,
          .placements = {"00112"}, .unjoined = true) {
    self->options.heartbeat = 4;
    self->options.timeout = self->rank == 0 ? 2 : self->options.timeout;
    rank_join(self);
    gw_channel *channel = NULL;
    gw_message *message = NULL;
    OK(gw_message_create(&message));
    if (self->rank < 4)
        OK(gw_channel_create(self->world, self->rank + 1, "loss", NULL, &channel));
    rank_meet(self);
    const gw_status status =
        channel ? gw_channel_receive(channel, message, NULL, GW_STREAM_NONE, NULL) : GW_OK;
    if (self->rank == 0) {
        FAILS(status, GW_ERROR_TIMEOUT, "rank 1 was waiting for rank 2",
              "and rank 2 for rank 3, and rank 3 for rank 4");
        OK(gw_context_abort(self->context, NULL));
    }
    rank_meet(self);
    RELEASE(channel, message);
}

TEST(a_wrong_heartbeat_is_refused) {
    gw_context *context = NULL;
    gw_context_options options;
    OK(gw_context_options_init(&options, sizeof options));
    options.heartbeat = -1;
    FAILS(gw_context_create(&options, &context), GW_ERROR_ARGUMENT, "heartbeat is -1");
    setenv("GRADWIRE_HEARTBEAT", "soon", 1);
    FAILS(gw_context_create(NULL, &context), GW_ERROR_ARGUMENT, "GRADWIRE_HEARTBEAT", "soon");
}
