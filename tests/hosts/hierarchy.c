/* Jobs in which most pairs of ranks never connect. */
#include "tests/support/suite.h"
#include "tests/support/tensors.h"
#include "tests/support/trial.h"

#include <stdio.h>

#define EIGHT_BY_FOUR "00001111222233334444555566667777"
/* Two rounds between leaders, and ranks that carry no rail. */
#define UNEVEN "000112233344555"

RANK_TEST(every_collective_gives_the_references_bits,
          .placements = {UNEVEN, "00000122", "0101202"}) {
    for (uint64_t seed = 0; seed < 60; seed++)
        trial_run(self->context, self->world, trial_random(seed, seed % 3 ? 300 : 100000));
}

RANK_TEST(messages_and_connections_follow_the_logarithm_of_the_hosts,
          .placements = {EIGHT_BY_FOUR}) {
    /* A leader has 3 local ranks, and hosts at distances 1, 2, 3 and 4. */
    const bool leads = self->rank % 4 == 0;
    const int64_t before = rank_counters(self).messages_sent;
    OK(gw_barrier(self->world, NULL));
    EXPECT_EQUAL(rank_counters(self).messages_sent - before, leads ? 3 + 4 : 1);
    for (trial_operation each = 0; each <= BROADCAST; each++)
        if (each != ALL_TO_ALL)
            trial_run(self->context, self->world,
                      (trial_plan){each, GW_FLOAT32, GW_SUM, .count = 20000});
    const int64_t connections = rank_counters(self).connections;
    EXPECT_THAT(connections > 0 && connections <= 7, "%d of 28", (int)connections);
}

RANK_TEST(a_mismatch_names_both_ranks_on_every_rank, .placements = {UNEVEN}) {
    for (int odd = 1; odd < self->ranks; odd += 4) {
        gw_group *group = rank_new_group(self);
        gw_tensor *tensor = tensor_zeros(GW_FLOAT32, INTS(self->rank == odd ? 6 : 800000));
        char name[24];
        (void)snprintf(name, sizeof name, "rank %d", odd);
        FAILS(gw_all_reduce(group, tensor, GW_SUM, GW_STREAM_NONE, NULL), GW_ERROR_MISMATCH, name,
              " 6 ", " 800000 ");
        RELEASE(tensor, group);
    }
}

RANK_TEST(a_timeout_names_the_absent_rank_and_not_its_leader, .placements = {UNEVEN},
          .timeout = 4) {
    OK(gw_barrier(self->world, NULL));
    if (self->rank != 9)
        FAILS(gw_barrier(self->world, NULL), GW_ERROR_TIMEOUT, "for rank 9 to reach");
    rank_meet(self);
}

static void lose(test_rank *self, int victim, const char *name) {
    trial work;
    gw_status status = GW_OK;
    for (int round = 0; status == GW_OK; round++) {
        trial_prepare(
            &work, self->context, self->world,
            (trial_plan){round % 2 ? ALL_GATHER : ALL_REDUCE, GW_FLOAT32, GW_SUM, .count = 100000});
        gw_request *request = NULL;
        status = trial_start(&work, &request);
        if (self->rank == victim && round == 2 && gw_request_wait(request, 0.005) != GW_ERROR_PEER)
            rank_kill(victim);
        if (status == GW_OK)
            status = gw_request_wait(request, GW_UNTIL_DONE);
        RELEASE(request);
        (status == GW_OK ? trial_check : trial_free)(&work);
    }
    FAILS(status, GW_ERROR_PEER, name);
}

RANK_TEST(all_learn_of_a_leaders_death, .placements = {UNEVEN}) {
    lose(self, 7, "rank 7");
}

RANK_TEST(all_learn_of_the_death_of_a_rank_that_only_its_host_knows, .placements = {UNEVEN}) {
    lose(self, 9, "rank 9");
}

RANK_TEST(a_death_is_reported_while_its_leader_is_in_no_call, .placements = {"001122"},
          .timeout = 8) {
    OK(gw_barrier(self->world, NULL));
    rank_meet(self);
    if (self->rank == 3)
        rank_kill(3);
    if (self->rank != 2)
        FAILS(gw_barrier(self->world, NULL), GW_ERROR_PEER, "rank 3");
    rank_meet(self);
}

RANK_TEST(ranks_that_have_left_do_not_count_against_a_shrink, .placements = {"0111222"}) {
    OK(gw_barrier(self->world, NULL));
    if (self->rank)
        return;
    for (int rank = 1; rank < self->ranks; rank++)
        rank_await_exit(rank);
    gw_group *survivors = NULL;
    OK(gw_group_shrink(self->world, &survivors));
    RELEASE(survivors);
}

/* The reply to rank 1 is more than its lane holds. */
RANK_TEST(a_leader_finishes_before_its_ranks_wait,
          .placements = {"00000000000000000000000000000001"}) {
    gw_tensor *tensor = tensor_zeros(GW_FLOAT32, INTS(760));
    tensor_fill(tensor, self->rank);
    gw_request *request = NULL;
    OK(gw_all_reduce(self->world, tensor, GW_SUM, GW_STREAM_NONE, &request));
    if (self->rank == 0)
        OK(gw_request_wait(request, GW_UNTIL_DONE));
    rank_meet(self);
    OK(gw_request_wait(request, GW_UNTIL_DONE));
    EXPECT_NEAR(tensor_get(tensor, 759), 31 * 16, 0);
    RELEASE(request, tensor);
}
