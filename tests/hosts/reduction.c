/* Reductions across hosts give the bits of one host, and send no more than they must. */
#include "tests/support/suite.h"
#include "tests/support/tensors.h"
#include "tests/support/trial.h"

#include <stdlib.h>

/* Equal teams, unequal ones, a team of one, and hosts that come round twice. */
RANK_TEST(any_placement_gives_the_references_bits,
          .placements = {"0011", "0000111", "00011122", "0000122", "00011000111"}) {
    uint64_t seed = (uint64_t)self->ranks;
    for (gw_dtype dtype = GW_FLOAT64; dtype <= GW_BOOL; dtype++)
        for (gw_reduction reduction = GW_SUM; reduction <= GW_MAX; reduction++) {
            const bool real = dtype_is_float(dtype);
            if (real ? reduction == GW_SUM : reduction != (dtype % 2 ? GW_MAX : GW_SUM))
                continue;
            /* A few chunks, of which the last is ragged. */
            const int64_t count = (900000 + random_below(&seed, 900000)) /
                                  (int64_t)dtype_bytes(real ? GW_FLOAT32 : dtype);
            trial_plan plan = trial_random(seed, 0);
            plan.dtype = dtype;
            plan.reduction = reduction;
            plan.operation = random_below(&seed, 3) ? ALL_REDUCE : REDUCE_SCATTER;
            plan.count = plan.operation == ALL_REDUCE ? count : 2 * count / self->ranks;
            trial_run(self->context, self->world, plan);
        }
}

enum { ELEMENTS = 1 << 20 };

/* How many copies of the data this rank's host sends into the network. */
static double copies_sent(test_rank *self, trial_plan plan) {
    rank_meet(self);
    const int64_t before = network_bytes_sent();
    rank_meet(self);
    trial_run(self->context, self->world, plan);
    rank_meet(self);
    return (double)(network_bytes_sent() - before) / (double)(ELEMENTS * dtype_bytes(plan.dtype));
}

/* With each slice sent straight to its owner, these would be 4, 4 and 2 copies. */
RANK_TEST(a_host_sends_one_sum_for_all_its_ranks, .placements = {"00001111"}) {
    const bool is_first = self->host_of[self->rank] == 0;
    EXPECT_NEAR(copies_sent(self, (trial_plan){ALL_REDUCE, GW_FLOAT32, GW_MEAN, .count = ELEMENTS}),
                1, 0.25);
    EXPECT_NEAR(
        copies_sent(self, (trial_plan){ALL_REDUCE, GW_BFLOAT16, GW_MEAN, .count = ELEMENTS}),
        is_first ? 2 : 1, 0.25);
    EXPECT_NEAR(
        copies_sent(self, (trial_plan){REDUCE_SCATTER, GW_FLOAT32, GW_SUM, .count = ELEMENTS / 8}),
        is_first ? 1 : 0.5, 0.25);
}

RANK_TEST(gathered_bytes_come_to_a_host_once, .placements = {"00001111", "000111222333"}) {
    const trial_plan gather = {ALL_GATHER, GW_FLOAT32, .count = ELEMENTS / self->ranks};
    EXPECT_NEAR(copies_sent(self, gather), 1 - 1.0 / self->hosts, 0.15);
    EXPECT(copies_sent(self, (trial_plan){BROADCAST, GW_FLOAT32, .count = ELEMENTS}) < 1.15);
}

RANK_TEST(a_row_crosses_once_however_many_ranks_have_it, .placements = {"00001111"}) {
    enum { ROWS = ELEMENTS / 64 };
    int64_t *indices = test_allocate(ROWS, sizeof *indices);
    double *values = test_allocate(ELEMENTS, sizeof *values);
    for (int64_t at = 0; at < ELEMENTS; at++) {
        indices[at / 64] = at / 64 * 100;
        values[at] = (double)(at % 1000 + self->rank);
    }
    gw_tensor *rows = sparse_of(GW_FLOAT32, 100LL * ROWS, ROWS, indices, ELEMENTS, values);
    rank_meet(self);
    const int64_t before = network_bytes_sent();
    rank_meet(self);
    OK(gw_all_reduce(self->world, rows, GW_MEAN, GW_STREAM_NONE, NULL));
    rank_meet(self);
    EXPECT_NEAR((double)(network_bytes_sent() - before) / (4 * ELEMENTS), 1, 0.25);
    for (int64_t at = 0; at < ELEMENTS; at++)
        values[at] = (double)(at % 1000) + 3.5;
    EXPECT_ROWS(rows, ROWS, indices, ELEMENTS, values);
    RELEASE(rows);
    free(indices);
    free(values);
}

/* An all-reduce cannot do with less than 2 (n - 1) / n copies a rank, on average. */
RANK_TEST(bytes_sent_by_a_rank_stay_flat_up_to_32_ranks, .ranks = {32}, .shm_only = true,
          .placements = {"00000000111111112222222233333333"}) {
    for (int size = 2; size <= self->ranks; size *= 2) {
        gw_group *group = NULL;
        const bool takes_part = self->rank % (self->ranks / size) == 0;
        OK(gw_group_split(self->world, takes_part ? 0 : -1, 0, &group));
        const int64_t before = rank_counters(self).bytes_sent;
        if (!takes_part)
            continue;
        trial_run(self->context, group,
                  (trial_plan){ALL_REDUCE, GW_FLOAT32, GW_MEAN, .count = ELEMENTS / 2});
        const double copies = (double)(rank_counters(self).bytes_sent - before) / (2 * ELEMENTS);
        EXPECT_THAT(copies >= 1 && copies < 2.01, "%g copies among %d ranks", copies, size);
        RELEASE(group);
    }
}
