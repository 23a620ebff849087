/* Ranks learn who shares their host, and reach the others through the network alone. */
#include "tests/support/suite.h"
#include "tests/support/trial.h"

#include <string.h>

RANK_TEST(ranks_know_their_hosts, .placements = {"01", "0010", "21011"}) {
    gw_context_info info = {.size = sizeof info};
    OK(gw_context_describe(self->context, &info));
    int before = 0, neighbours = 0;
    for (int rank = 0; rank < self->ranks; rank++) {
        const bool near = self->host_of[rank] == self->host_of[self->rank];
        neighbours += near;
        before += near && rank < self->rank;
    }
    EXPECT_EQUAL(info.hosts, self->hosts);
    EXPECT_EQUAL(info.local_ranks, neighbours);
    EXPECT_EQUAL(info.local_rank, before);
    EXPECT(strcmp(info.transport, self->hosts == self->ranks ? "ucx" : "shm+ucx") == 0);
    trial_run(self->context, self->world, (trial_plan){ALL_GATHER, GW_INT32, .count = 5});
}

RANK_TEST(data_for_another_host_crosses_the_network, .placements = {"01"}) {
    enum { BYTES = 1 << 20 };
    const int64_t before = network_bytes_sent();
    trial_run(self->context, self->world,
              (trial_plan){ALL_GATHER, GW_UINT8, .count = BYTES, .memory = MEMORY_SHARED});
    rank_meet(self);
    EXPECT(network_bytes_sent() - before >= BYTES);
}

RANK_TEST(a_host_that_is_cut_off_is_waited_for_until_it_is_back, .placements = {"01"}) {
    OK(gw_barrier(self->world, NULL));
    rank_meet(self);
    EXPECT(self->rank != 0 || network_cut(1));
    rank_meet(self);
    gw_request *request = NULL;
    OK(gw_barrier(self->world, &request));
    RETURNS(gw_request_wait(request, 0.1), GW_PENDING);
    rank_meet(self);
    EXPECT(self->rank != 0 || network_mend(1));
    OK(gw_request_wait(request, JOB_SECONDS));
    OK(gw_release(request));
}

RANK_TEST(shared_memory_alone_is_refused_across_hosts, .placements = {"001"}, .unjoined = true) {
    self->options.transport = GW_TRANSPORT_SHM;
    FAILS(gw_context_create(&self->options, &self->context), GW_ERROR_UNAVAILABLE, "shm",
          "different hosts");
}
