/* Survivors form a smaller group in the same processes. */
#include "tests/checkpoint/files.h"
#include "tests/checkpoint/trainer.h"
#include "tests/faults/members.h"
#include "tests/support/trial.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

static const trial_plan work = {ALL_REDUCE, GW_FLOAT32, GW_MEAN, 70001, .memory = MEMORY_SHARED};

static uint32_t everyone(const test_rank *self) {
    return (1U << self->ranks) - 1;
}

static gw_group *shrink_to(test_rank *self, gw_group *group, uint32_t members) {
    gw_group *survivors = NULL;
    OK(gw_group_shrink(group, &survivors));
    EXPECT_EQUAL(members_of(survivors), members);
    trial_run(self->context, survivors, work);
    return survivors;
}

/* The last two ranks must share a host: across hosts, one of two is no majority. */
RANK_TEST(survivors_outlive_one_lowest_rank_after_another, .one_host = true, .ranks = {2, 4},
          .ucx_shm_ranks = 3, .placements = {"011", "01122"}) {
    gw_group *group = rank_new_group(self);
    for (int victim = 0; victim < self->ranks - 1; victim++) {
        char name[32];
        (void)snprintf(name, sizeof name, "rank %d died", victim);
        rank_meet(self);
        if (self->rank == victim)
            rank_kill(victim);
        FAILS(gw_barrier(group, NULL), GW_ERROR_PEER, name);
        gw_group *survivors =
            shrink_to(self, group, everyone(self) >> (victim + 1) << (victim + 1));
        FAILS(gw_barrier(group, NULL), GW_ERROR_PEER, name);
        RELEASE(group);
        group = survivors;
    }
    RELEASE(group);
}

RANK_TEST(survivors_resume_training_to_the_bit, .ranks = {3}, .placements = {"011"}) {
    const test_recipe sharded = {GW_ADAMW, GW_BFLOAT16, .shard = true, .scaled = true};
    const test_path folder = folder_create(self);
    test_trainer trainer = trainer_create(self->world, sharded);
    trainer_run(&trainer, 3);
    OK(gw_checkpoint_save(trainer.checkpoint, folder.text));
    trainer_run(&trainer, 1);
    rank_meet(self);
    if (self->rank == 0)
        rank_kill(0);
    FAILS(gw_reducer_finish(trainer.reducer, GW_STREAM_NONE, NULL), GW_ERROR_PEER, "rank 0");
    gw_group *survivors = shrink_to(self, self->world, 6);
    trainer_free(&trainer);

    test_trainer resumed = trainer_create(survivors, sharded);
    test_trainer unbroken = trainer_create(survivors, sharded);
    OK(gw_checkpoint_load(resumed.checkpoint, folder.text));
    trainer_run(&resumed, 4);
    trainer_run(&unbroken, 7);
    EXPECT(trainer_digest(&resumed) == trainer_digest(&unbroken));
    trainer_free(&resumed);
    trainer_free(&unbroken);
    RELEASE(survivors);
    rank_meet(self);
    if (self->rank == 1)
        folder_remove(NULL, &folder);
}

static void *die_soon(void *user) {
    const test_rank *self = user;
    usleep((useconds_t)(mix(7, (uint64_t)self->rank) % (self->wire == WIRE_SHM ? 3000 : 20000)));
    rank_kill(self->rank);
    return NULL;
}

/* Ranks shrink again and again while the odd ones die, and then compare what they went through. */
RANK_TEST(ranks_may_die_while_the_others_shrink, .ranks = {5, 9}) {
    const uint32_t even = everyone(self) & 0x55555555;
    gw_group *group = rank_new_group(self);
    pthread_t thread;
    uint64_t history = 0, histories[MOST_RANKS];
    rank_meet(self);
    if (self->rank % 2)
        EXPECT(pthread_create(&thread, NULL, die_soon, self) == 0);
    while (members_of(group) != even) {
        gw_group *survivors = NULL;
        OK(gw_group_shrink(group, &survivors));
        RELEASE(group);
        group = survivors;
        EXPECT_EQUAL(members_of(group) & even, even);
        history = mix(history, members_of(group));
    }
    trial_run(self->context, group, work);
    rank_exchange(self, &history, sizeof history, histories);
    EXPECT(history == histories[0]);
    RELEASE(group);
}

RANK_TEST(shrinking_frees_waiting_ranks_and_keeps_their_order, .ranks = {3}) {
    gw_group *backwards = NULL, *survivors = NULL;
    OK(gw_group_split(self->world, 0, -self->rank, &backwards));
    rank_meet(self);
    if (self->rank == 1) {
        RELEASE(backwards);
        rank_meet(self);
        return;
    }
    OK(gw_group_shrink(backwards, &survivors));
    int32_t rank = -1;
    OK(gw_group_rank(survivors, &rank));
    EXPECT_EQUAL(rank, self->rank == 0);
    if (self->rank == 0)
        FAILS(gw_barrier(survivors, NULL), GW_ERROR_ABORTED, "rank 2 shrank the group");
    gw_group *same = shrink_to(self, survivors, 5), *none = NULL;
    OK(gw_group_close(same));
    FAILS(gw_group_shrink(same, &none), GW_ERROR_STATE, "closed");
    RELEASE(backwards, survivors, same);
    rank_meet(self);
}

static void shrink_or_be_outvoted(test_rank *self, uint32_t winners) {
    gw_group *survivors = NULL;
    if (winners >> self->rank & 1)
        survivors = shrink_to(self, self->world, winners);
    else
        FAILS(gw_group_shrink(self->world, &survivors), GW_ERROR_PEER, "majority");
    RELEASE(survivors);
}

RANK_TEST(only_one_side_of_a_cut_goes_on, .placements = {"011", "0101"}, .unjoined = true) {
    self->options.heartbeat = 1.5;
    rank_join(self);
    OK(gw_barrier(self->world, NULL));
    rank_meet(self);
    EXPECT(self->rank != 0 || network_cut(0));
    rank_meet(self);
    FAILS(gw_barrier(self->world, NULL), GW_ERROR_PEER, "cut off");
    shrink_or_be_outvoted(self, self->ranks == 3 ? 6 : 5);
}

/* Over UCX it still finds the others' first words, which count it in. */
RANK_TEST(a_rank_that_comes_too_late_is_left_out, .ranks = {3}, .timeout = 2) {
    if (self->rank == 0)
        rank_meet(self);
    shrink_or_be_outvoted(self, 6);
    if (self->rank != 0) {
        rank_meet(self);
        rank_await_exit(0);
    }
}

static atomic_bool has_returned;

static void *keep_aborting(void *group) {
    for (; !has_returned; usleep(5000))
        OK(gw_group_abort(group, "enough"));
    return NULL;
}

RANK_TEST(an_abort_ends_shrinking, .ranks = {2}) {
    if (self->rank == 0) {
        pthread_t thread;
        gw_group *survivors = NULL;
        EXPECT(pthread_create(&thread, NULL, keep_aborting, self->world) == 0);
        FAILS(gw_group_shrink(self->world, &survivors), GW_ERROR_ABORTED, "enough");
        has_returned = true;
        pthread_join(thread, NULL);
    }
    rank_meet(self);
}

RANK_TEST(a_shrink_keeps_the_cause_that_a_newer_group_told, .ranks = {2}) {
    /* Many, so that the abort takes long to reach them all. */
    gw_group *groups[100], *again = NULL;
    for (int i = 0; i < COUNT(groups); i++)
        groups[i] = rank_new_group(self);
    rank_meet(self);
    if (self->rank == 0)
        OK(gw_context_abort(self->context, "time is up"));
    FAILS(gw_barrier(groups[COUNT(groups) - 1], NULL), GW_ERROR_ABORTED, "time is up");
    OK(gw_group_shrink(self->world, &again));
    FAILS(gw_barrier(self->world, NULL), GW_ERROR_ABORTED, "time is up");
    for (int i = 0; i < COUNT(groups); i++)
        RELEASE(groups[i]);
    RELEASE(again);
}
