/* The trials of tests/optimizer, with the reducer on a GPU and the optimizer offloaded. */
#include "tests/offload/support.h"
#include "tests/optimizer/trials.h"

/* The jobs divide a round among them, so that each rule, type and layout comes once. */
static int ranks_for(int number) {
    return number % 4 == 1 ? 2 : number % 8 == 3 ? 3 : 1;
}

static void run_offloaded(test_rank *self, int card) {
    const gw_stream streams[] = {gpu_stream(card).handle, GW_STREAM_NONE, 0};
    for (int number = 0; number < ROUND_OF_TRIALS; number++) {
        if (ranks_for(number) != self->ranks)
            continue;
        expect_note("trial %d", number);
        trial t = draw_trial(number, self->ranks);
        /* Some fill several chunks, and some leave a tensor on the host. */
        if (number % 5 == 0 && t.plans[0].layout == GW_DENSE)
            t.plans[0].height = 400000 / t.plans[0].width / (int64_t)dtype_bytes(t.plans[0].dtype);
        variant ways[2];
        for (int shard = 0; shard < 2; shard++)
            ways[shard] = (variant){.shard = shard,
                                    .offload = true,
                                    .stream = streams[number % COUNT(streams)],
                                    .placed = {true, true, number % 11 > 2},
                                    .place = gpu_take,
                                    .fetch = host_copy_of,
                                    .card = card};
        run_trial(self, &t, self->ranks > 1 ? 2 : 1, ways);
    }
}

RANK_TEST(ranks_that_share_a_gpu_get_the_bits_of_the_host, .ranks = {1, 3}, .shm_only = true) {
    run_offloaded(self, 0);
}

/* Through NCCL, whose order of summing does not matter for two ranks and these values. */
RANK_TEST(ranks_with_a_gpu_each_get_the_bits_of_the_host, .ranks = {2}, .shm_only = true) {
    if (gpu_has_cards(self->ranks))
        run_offloaded(self, self->rank);
}
