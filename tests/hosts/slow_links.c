/* Links with delay, jitter and loss. */
#include "tests/support/suite.h"
#include "tests/support/tensors.h"
#include "tests/support/trial.h"

RANK_TEST(results_are_right_over_a_bad_link, .placements = {"01", "0001122"},
          .link = {.delay = 0.002, .jitter = 0.003, .loss = 0.01}) {
    for (uint64_t seed = 0; seed < 15; seed++)
        trial_run(self->context, self->world, trial_random(seed, 500000));
}

RANK_TEST(a_long_link_gets_a_window_and_gives_it_back, .placements = {"01"},
          .link = {.delay = 0.02}) {
    gw_group *group = rank_new_group(self);
    trial_run(self->context, group, (trial_plan){ALL_REDUCE, GW_FLOAT32, GW_SUM, .count = 100});
    EXPECT_EQUAL(rank_counters(self).window_bytes, 0);
    trial_run(self->context, group, (trial_plan){ALL_REDUCE, GW_FLOAT32, GW_SUM, .count = 8 << 20});
    const int64_t bytes = rank_counters(self).window_bytes;
    EXPECT_THAT(bytes > 0 && bytes <= 256 << 20, "%lld bytes", (long long)bytes);
    OK(gw_group_close(group));
    RELEASE(group);
    for (int i = 0; i < 3; i++)
        OK(gw_barrier(self->world, NULL));
    EXPECT_EQUAL(rank_counters(self).window_bytes, 0);
}
