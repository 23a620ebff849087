/* Splitting groups, and using several at once. */
#include "tests/support/heaps.h"
#include "tests/support/suite.h"
#include "tests/support/tensors.h"
#include "tests/support/trial.h"

#include <pthread.h>
#include <string.h>
#include <unistd.h>

/* The group holds the world's ranks first, first + step, and so on, in that order. */
static void expect_members(test_rank *self, gw_group *group, int first, int step) {
    double members[MOST_RANKS];
    int32_t count = 0, rank = -1, ranks = -1;
    for (int member = first; member >= 0 && member < self->ranks; member += step)
        members[count++] = member;
    OK(gw_group_rank(group, &rank));
    OK(gw_group_size(group, &ranks));
    EXPECT_EQUAL(rank, (double)(self->rank - first) / step);
    EXPECT_EQUAL(ranks, count);
    gw_tensor *own = vector_of(GW_INT32, VALUES(self->rank));
    gw_tensor *all = tensor_zeros(GW_INT32, INTS(ranks));
    OK(gw_all_gather(group, own, all, NONE, GW_STREAM_NONE, NULL));
    EXPECT_DENSE(all, count, members);
    RELEASE(own, all);
    for (uint64_t seed = 0; seed < 6; seed++)
        trial_run(self->context, group, trial_random(mix(seed, (uint64_t)first), 50000));
}

static gw_group *split(gw_group *group, int color, int key) {
    gw_group *part = group;
    OK(gw_group_split(group, color, key, &part));
    return part;
}

static void colors_and_keys_choose_the_members(test_rank *self) {
    gw_group *reversed = split(self->world, INT32_MAX, -self->rank);
    expect_members(self, reversed, self->ranks - 1, -1);

    gw_group *half = split(self->world, self->rank % 2, 0);
    expect_members(self, half, self->rank % 2, 2);
    gw_group *quarter = split(half, self->rank / 2 % 2, 0);
    RELEASE(half);
    expect_members(self, quarter, self->rank % 4, 4);

    gw_group *rest = split(self->world, self->rank == 0 ? -1 : 5, 0);
    EXPECT_EQUAL(rest == NULL, self->rank == 0);
    if (rest)
        expect_members(self, rest, 1, 1);
    EXPECT(split(self->world, -7, 0) == NULL);

    /* By now ranks have been in different numbers of groups. */
    gw_group *again = split(reversed, 0, self->rank);
    expect_members(self, again, 0, 1);
    RELEASE(reversed, quarter, rest, again);
}

static void groups_do_not_wait_for_each_other(test_rank *self) {
    gw_group *groups[] = {rank_new_group(self), rank_new_group(self)};
    trial trials[2];
    gw_request *requests[2];
    for (int turn = 0; turn < 2; turn++) {
        const int i = (turn + self->rank) % 2;
        trial_prepare(&trials[i], self->context, groups[i],
                      (trial_plan){ALL_REDUCE, GW_FLOAT32, GW_SUM, 500009, .seed = (uint64_t)i});
        OK(trial_start(&trials[i], &requests[i]));
    }
    for (int turn = 0; turn < 2; turn++) {
        const int i = (turn + self->rank) % 2;
        OK(gw_request_wait(requests[i], GW_UNTIL_DONE));
        trial_check(&trials[i]);
        RELEASE(requests[i], groups[i]);
    }
}

typedef struct {
    gw_context *context;
    gw_group *group;
    uint64_t seed;
    pthread_t thread;
} worker;

static void *work(void *user) {
    const worker *own = user;
    gw_group *inner = split(own->group, 0, 0);
    for (uint64_t i = 0; i < 20; i++)
        trial_run(own->context, i % 2 ? inner : own->group, trial_random(own->seed + i, 50000));
    RELEASE(inner, own->group);
    return NULL;
}

static void threads_each_use_a_group(test_rank *self) {
    worker workers[3];
    for (int i = 0; i < COUNT(workers); i++) {
        workers[i] = (worker){self->context, split(self->world, i ? 0 : self->rank % 2, 0),
                              .seed = 100 * (uint64_t)i};
        EXPECT(pthread_create(&workers[i].thread, NULL, work, &workers[i]) == 0);
    }
    for (int i = 0; i < COUNT(workers); i++)
        pthread_join(workers[i].thread, NULL);
}

static void groups_can_come_and_go(test_rank *self) {
    for (uint64_t i = 0; i < 30; i++) {
        gw_group *group = rank_new_group(self);
        trial_run(self->context, group, trial_random(i, 300));
        RELEASE(group);
    }
}

RANK_TEST(split_groups_work_alone_and_together, EVERY_SIZE) {
    colors_and_keys_choose_the_members(self);
    groups_do_not_wait_for_each_other(self);
    threads_each_use_a_group(self);
    groups_can_come_and_go(self);
}

/* What the heaps of all local ranks occupy, once all have come this far. */
static int64_t shared_bytes(test_rank *self) {
    rank_meet(self);
    const int64_t bytes = heaps_find().total_bytes;
    rank_meet(self);
    EXPECT(bytes > 0);
    return bytes;
}

RANK_TEST(released_groups_leave_no_shared_memory_behind, .ranks = {3}, .shm_only = true) {
    int64_t before = 0;
    for (int round = 0; round < 60; round++) {
        if (round == 10)
            before = shared_bytes(self);
        gw_group *group = rank_new_group(self);
        OK(gw_barrier(group, NULL));
        RELEASE(group);
    }
    EXPECT_EQUAL(shared_bytes(self), before);
}
