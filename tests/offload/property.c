/* The trials of tests/optimizer, with the reducer on a GPU and the optimizer offloaded. */
#include "tests/offload/support.h"
#include "tests/optimizer/trials.h"

static void run_offloaded(test_rank *self, int card, int first, int stride) {
    const gw_stream streams[] = {gpu_flow(card).stream, GW_STREAM_NONE, 0};
    for (int number = first; number < ROUND_OF_TRIALS; number += stride) {
        expect_note("trial %d", number);
        trial t = draw_trial(number, self->ranks);
        /* Some fill several chunks, and some leave a tensor on the host. */
        if (number % 5 == 0 && t.plans[0].layout == GW_DENSE)
            t.plans[0].height = 400000 / t.plans[0].width / (int64_t)dtype_bytes(t.plans[0].dtype);
        const variant plain = {.offload = true,
                               .stream = streams[number % COUNT(streams)],
                               .placed = {true, number % 11 > 2, true},
                               .place = gpu_take,
                               .fetch = host_copy_of,
                               .card = card};
        const variant both[] = {plain,
                                {.shard = true,
                                 .offload = true,
                                 .stream = plain.stream,
                                 .placed = {true, true, number % 11 > 1},
                                 .place = gpu_take,
                                 .fetch = host_copy_of,
                                 .card = card}};
        run_trial(self, &t, self->ranks > 1 ? 2 : 1, both);
    }
}

/* One rank takes every rule, type and layout, and the larger jobs divide them once more. */
RANK_TEST(ranks_that_share_a_gpu_get_the_bits_of_the_host, .ranks = {1, 2, 3}, .shm_only = true) {
    run_offloaded(self, 0, self->ranks / 3, self->ranks > 1 ? 2 : 1);
}
