/* Whole training runs with a reducer, against the model in double precision and the host's bits. */
#include "tests/optimizer/trials.h"

#include "tests/gpu/gpu.h"

/* Ranks share one card, so that the sums across them have the host's bits too. */
RANK_TEST(every_combination_follows_the_model_sharded_or_not, .ranks = {1, 2, 3},
          .shm_only = true) {
    const gw_stream stream = gpu_stream(0).handle;
    for (int number = 0; number < ROUND_OF_TRIALS; number++) {
        expect_note("trial %d", number);
        const trial t = draw_trial(number, self->ranks);
        const variant how = {.shard = self->ranks > 1 && number % 3,
                             .stream = number % 5 ? stream : GW_STREAM_NONE,
                             .placed = {true, number % 4 != 1, true},
                             .place = gpu_take,
                             .fetch = host_copy_of};
        run_trial(self, &t, 1, &how);
    }
}
