/* A rank of the fault test. It works until an error, checks every success, and then recovers. */
#include "tests/checkpoint/files.h"
#include "tests/faults/chaos.h"
#include "tests/faults/members.h"
#include "tests/faults/workload.h"
#include "tests/support/trial.h"

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { NAP_MICROSECONDS = 20000 };

static void *strike(void *user) {
    const test_rank *self = user;
    usleep((useconds_t)chaos->microseconds);
    chaos->victim_process = getpid();
    chaos->struck = true;
    if (chaos->fault == KILL)
        rank_kill(self->rank);
    else if (chaos->fault == STOP)
        kill(getpid(), SIGSTOP);
    else
        EXPECT(network_cut(self->host_of[self->rank]));
    return NULL;
}

static uint32_t own_side(const test_rank *self) {
    return chaos->lost >> self->rank & 1 ? chaos->lost : ((1U << self->ranks) - 1) & ~chaos->lost;
}

static bool names_a_lost_rank(const char *message) {
    for (const char *at = message; (at = strstr(at, "rank ")); at++)
        if (at[5] >= '0' && at[5] <= '9' && chaos->lost >> (at[5] - '0') & 1)
            return true;
    return false;
}

static void judge_error(const test_rank *self, gw_status status) {
    const bool survives = own_side(self) != chaos->lost, names = names_a_lost_rank(gw_last_error());
    /* A rank that hears first of another's shrinking is aborted. */
    const bool is_fitting = status == GW_ERROR_PEER ||
                            (status == GW_ERROR_ABORTED && chaos->fault != KILL) ||
                            (status == GW_ERROR_TIMEOUT && chaos->job.timeout > 0);
    EXPECT_THAT(chaos->struck && is_fitting && (names || chaos->fault != KILL), "%s %s: %s",
                chaos->struck ? "then came" : "before the fault came", gw_status_name(status),
                gw_last_error());
    if (survives && names)
        chaos->blamed = true;
}

static bool has_neighbour(const test_rank *self, int rank) {
    int count = 0;
    for (int other = 0; other < self->ranks; other++)
        count += self->host_of[other] == self->host_of[rank];
    return count > 1;
}

/* A death is certain if it was seen on its host. Other losses leave it to the larger side. */
static bool should_recover(const test_rank *self) {
    if (chaos->fault == KILL && has_neighbour(self, chaos->victim))
        return true;
    const int lead = 2 * __builtin_popcount(own_side(self)) - self->ranks;
    return lead > 0 || (lead == 0 && own_side(self) & 1);
}

static void resume_from_checkpoint(test_rank *self, gw_group *survivors, int64_t last_saved) {
    test_descent descent =
        descent_create(self->context, survivors, workload_length(chaos->seed), true);
    OK(gw_checkpoint_load(descent.checkpoint, CHAOS_FOLDER));
    EXPECT(descent_steps(&descent) == last_saved || descent_steps(&descent) == last_saved + 1);
    OK(descent_step(&descent));
    descent_check(&descent);
    OK(gw_checkpoint_save(descent.checkpoint, CHAOS_FOLDER));
    const test_path folder = {CHAOS_FOLDER};
    EXPECT(folder_find(&folder, "*", NULL) <= 1 + descent.ranks);
    descent_free(&descent);
}

static void recover(test_rank *self, test_workload *work) {
    gw_group *survivors = NULL;
    const gw_status status = gw_group_shrink(self->world, &survivors);
    const bool has_slept = chaos->fault == STOP && self->rank == chaos->victim;
    if (!should_recover(self) || (has_slept && status != GW_OK)) {
        FAILS(status, GW_ERROR_PEER, "majority");
        return;
    }
    OK(status);
    chaos->recovered |= 1U << self->rank;
    EXPECT_EQUAL(members_of(survivors), own_side(self));
    trial_run(self->context, survivors, trial_random(chaos->seed, 50000));
    if (chaos->phase == SAVE || chaos->phase == BACKGROUND_SAVE)
        resume_from_checkpoint(self, survivors, work->last_saved);
    RELEASE(survivors);
}

static void await_finished(uint32_t ranks) {
    while ((chaos->finished & ranks) != ranks)
        usleep(NAP_MICROSECONDS);
}

/* Ranks stay until all are done, since an exit would tell the others more than the fault did. */
static void finish(const test_rank *self) {
    const uint32_t all = (1U << self->ranks) - 1, survivors = all & ~chaos->lost;
    chaos->finished |= 1U << self->rank;
    await_finished(survivors);
    if (chaos->fault == STOP && self->rank == __builtin_ctz(survivors)) {
        if (!chaos->wakes)
            rank_kill(chaos->victim);
        for (; chaos->wakes && chaos->finished != all; usleep(NAP_MICROSECONDS))
            EXPECT(chaos->victim_process > 0 && kill(chaos->victim_process, SIGCONT) == 0);
    }
    if (chaos->wakes || chaos->fault == CUT)
        await_finished(all);
}

static void join_until_refused(test_rank *self) {
    gw_status status = GW_OK;
    while (status == GW_OK) {
        status = STATUS_OF(gw_context_create(&self->options, &self->context));
        if (status == GW_OK)
            OK(gw_context_world(self->context, &self->world));
        if (status == GW_OK)
            status = STATUS_OF(gw_barrier(self->world, NULL));
        EXPECT_THAT(status == GW_OK ||
                        (chaos->struck && (status == GW_ERROR_PEER || status == GW_ERROR_TIMEOUT)),
                    "%s: %s", gw_status_name(status), gw_last_error());
        rank_leave(self);
    }
}

void chaos_rank(test_rank *self) {
    static const workload_kind kinds[] = {[COLLECTIVE] = COLLECTIVES,
                                          [STEP] = STEPS,
                                          [MESSAGE] = MESSAGES,
                                          [SAVE] = SAVES,
                                          [BACKGROUND_SAVE] = BACKGROUND_SAVES};
    test_workload work = {0};
    self->options.heartbeat = 2;
    if (chaos->phase != START_UP) {
        rank_join(self);
        work = workload_create(self, kinds[chaos->phase], chaos->seed, CHAOS_FOLDER);
    }
    rank_meet(self);
    pthread_t striker;
    if (self->rank == chaos->victim)
        EXPECT(pthread_create(&striker, NULL, strike, self) == 0);
    if (chaos->phase == START_UP) {
        join_until_refused(self);
    } else {
        judge_error(self, workload_run(&work));
        recover(self, &work);
        workload_free(&work);
    }
    if (self->rank == chaos->victim)
        pthread_join(striker, NULL);
    finish(self);
}
