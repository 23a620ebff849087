#include "tests/optimizer/trials.h"

RANK_TEST(every_combination_follows_the_model_sharded_or_not, .ranks = {1, 2, 3, 4}) {
    /* Each transport takes one turn through the rules, types and layouts. */
    for (int turn = 0; turn < ROUND_OF_TRIALS; turn++) {
        const int number = turn + (self->wire == WIRE_SHM ? 0 : ROUND_OF_TRIALS);
        expect_note("trial %d", number);
        const trial t = draw_trial(number, self->ranks);
        run_trial(self, &t, VARIANTS({.shard = true, .stream = GW_STREAM_NONE}));
    }
}
