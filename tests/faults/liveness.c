/* Ranks that die, stall, abort or leave: the others get an error that names the cause. */
#include "tests/support/model.h"
#include "tests/support/suite.h"
#include "tests/support/trial.h"

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const trial_plan large = {ALL_REDUCE, GW_FLOAT32, GW_MEAN, 1 << 20, .seed = 1};

/* Rank 2 dies with a reduction under way. The others may finish that one, but not the next. */
static void lose_a_rank_in(test_rank *self, trial_plan plan) {
    trial work;
    gw_request *request = NULL;
    trial_run(self->context, self->world, plan);
    trial_prepare(&work, self->context, self->world, plan);
    rank_meet(self);
    if (self->rank == 2) {
        OK(trial_start(&work, &request));
        gw_request_wait(request, 0.0005);
        rank_kill(2);
    }
    gw_status status = trial_start(&work, NULL);
    if (status == GW_OK) {
        trial_check(&work);
        trial_prepare(&work, self->context, self->world, plan);
        status = trial_start(&work, NULL);
    }
    FAILS(status, GW_ERROR_PEER, "rank 2");
    trial_free(&work);
    FAILS(gw_barrier(self->world, NULL), GW_ERROR_PEER, "rank 2");
    FAILS(gw_context_close(self->context), GW_ERROR_PEER, "rank 2");
}

RANK_TEST(a_rank_killed_inside_a_reduction_is_named, .ranks = {3, 7}, .ucx_shm_ranks = 3) {
    lose_a_rank_in(self, large);
}

RANK_TEST(a_rank_killed_while_peers_read_its_memory_is_named, .ranks = {3}) {
    trial_plan plan = large;
    plan.memory = MEMORY_SHARED;
    lose_a_rank_in(self, plan);
}

/* Rank 0 has all that it needs of rank 2, and waits only for rank 1, which stays silent. */
RANK_TEST(a_dead_rank_is_named_while_waiting_for_another, .ranks = {3}, .timeout = 30) {
    gw_request *request = NULL;
    OK(gw_barrier(self->world, NULL));
    if (self->rank != 1) {
        OK(gw_barrier(self->world, &request));
        RETURNS(gw_request_wait(request, 0.2), GW_PENDING);
    }
    rank_meet(self);
    if (self->rank == 2)
        rank_kill(2);
    if (self->rank == 0)
        FAILS(gw_request_wait(request, GW_UNTIL_DONE), GW_ERROR_PEER, "rank 2 died");
    else
        rank_await_exit(0);
    RELEASE(request);
}

RANK_TEST(a_rank_that_left_is_named_beside_one_that_died, .ranks = {3}) {
    OK(gw_barrier(self->world, NULL));
    if (self->rank == 1)
        return;
    rank_await_exit(1);
    if (self->rank == 0)
        _exit(0);
    rank_await_exit(0);
    FAILS(gw_barrier(self->world, NULL), GW_ERROR_PEER, "rank 0", "rank 1");
}

/* On another host, the child keeps the connections open, and only the heartbeat tells. */
RANK_TEST(the_others_outlive_rank_0_and_its_forked_child, .ranks = {3}, .ucx_shm_ranks = 3,
          .placements = {"011"}, .unjoined = true) {
    self->options.heartbeat = 2;
    rank_join(self);
    gw_group *survivors = NULL;
    OK(gw_group_split(self->world, self->rank == 0 ? -1 : 0, 0, &survivors));
    test_model model = model_create(
        self->world, NULL,
        PARAMETERS({"table", GW_FLOAT32, GW_SPARSE, 10, 1}, {"bias", GW_FLOAT32, GW_DENSE, 4, 0}));
    rank_meet(self);
    if (self->rank == 0) {
        /* Like a data loader's worker, the child holds on to whatever it inherited. */
        if (fork() == 0) {
            alarm(JOB_SECONDS);
            rank_await_exit(1);
            rank_await_exit(2);
            _exit(0);
        }
        rank_kill(0);
    }
    FAILS(model_finish(&model), GW_ERROR_PEER, "rank 0");
    model_free(&model);
    trial_run(self->context, survivors, large);
    RELEASE(survivors);
}

/* UCX's shared memory has one queue to each reader, which a killed sender can block for all. */
RANK_TEST(ucx_maps_no_shared_queue_unless_asked_to, .ranks = {2}, .unjoined = true) {
    rank_join(self);
    OK(gw_barrier(self->world, NULL));
    FILE *maps = fopen("/proc/self/maps", "re");
    EXPECT(maps);
    for (char line[1024]; fgets(line, sizeof line, maps);)
        EXPECT_THAT(!strstr(line, "/SYSV") && !strstr(line, "ucx_shm"), "%s", line);
    (void)fclose(maps);
}

/* The root of a broadcast has nothing to wait for, so it may be gone before its data is read. */
RANK_TEST(a_rank_may_exit_right_after_its_last_collective, .ranks = {2, 4}, .ucx_shm_ranks = 3) {
    trial work;
    trial_run(self->context, self->world, large);
    trial_prepare(&work, self->context, self->world,
                  (trial_plan){BROADCAST, GW_FLOAT32, .count = 300007, .seed = 0});
    OK(trial_start(&work, NULL));
    if (self->rank == 0)
        _exit(0);
    trial_check(&work);
    rank_await_exit(0);
    rank_meet(self); /* a failed barrier would also fail the broadcast of a rank still in it */
    FAILS(gw_barrier(self->world, NULL), GW_ERROR_PEER, "rank 0");
}

RANK_TEST(all_ranks_may_exit_without_closing, .ranks = {3, 7}, .ucx_shm_ranks = 4) {
    trial_run(self->context, self->world, (trial_plan){ALL_REDUCE, GW_INT8, GW_SUM, .count = 9});
    _exit(0);
}

/* The others have given up on this barrier. Over UCX, word of that may still be on its way. */
static gw_status arrive_too_late(test_rank *self, gw_group *group) {
    rank_meet(self);
    const gw_status status = gw_barrier(group, NULL);
    return status == GW_OK && self->wire != WIRE_SHM ? gw_barrier(group, NULL) : status;
}

static gw_status give_up_waiting(test_rank *self, gw_group *group) {
    const gw_status status = gw_barrier(group, NULL);
    rank_meet(self);
    return status;
}

/* A barrier that the last rank reaches only after the others have left it. */
static gw_status missed_barrier(test_rank *self, gw_group *group) {
    return (self->rank == self->ranks - 1 ? arrive_too_late : give_up_waiting)(self, group);
}

static void *abort_group(void *group) {
    usleep(20000); /* usually the caller is asleep in its wait by now; either order must work */
    OK(gw_group_abort(group, "disk %s full"));
    return NULL;
}

static void abort_ends_a_wait_on_another_thread(test_rank *self) {
    gw_group *group = rank_new_group(self);
    pthread_t thread;
    rank_meet(self);
    if (self->rank == 0)
        EXPECT(pthread_create(&thread, NULL, abort_group, group) == 0);
    FAILS(missed_barrier(self, group), GW_ERROR_ABORTED, "rank 0", "disk %s full");
    if (self->rank == 0)
        pthread_join(thread, NULL);

    OK(gw_group_abort(group, "a second cause"));
    rank_meet(self);
    gw_group *part = NULL;
    FAILS(gw_group_split(group, 0, 0, &part), GW_ERROR_ABORTED, "disk %s full");
    FAILS(gw_group_close(group), GW_ERROR_ABORTED, "disk %s full");
    RELEASE(group);
}

static void abort_fails_queued_work_and_reducers(test_rank *self) {
    gw_group *group = rank_new_group(self);
    test_model model = model_create(group, NULL, PARAMETERS({"bias", GW_FLOAT32, GW_DENSE, 4, 0}));
    trial trials[3];
    gw_request *requests[COUNT(trials)];
    const int started = self->rank == 1 ? 0 : COUNT(trials);
    for (int i = 0; i < started; i++) {
        trial_prepare(&trials[i], self->context, group, large);
        OK(trial_start(&trials[i], &requests[i]));
    }
    rank_meet(self);
    if (self->rank == 1)
        OK(gw_group_abort(group, NULL));
    FAILS(model_finish(&model), GW_ERROR_ABORTED, "rank 1");
    for (int i = 0; i < started; i++) {
        FAILS(gw_request_wait(requests[i], GW_UNTIL_DONE), GW_ERROR_ABORTED, "rank 1");
        trial_free(&trials[i]);
        RELEASE(requests[i]);
    }
    model_free(&model);
    RELEASE(group);
}

static void a_released_group_fails_those_who_need_it(test_rank *self) {
    gw_group *group = rank_new_group(self);
    trial_run(self->context, group, large);
    if (self->rank != 1)
        FAILS(gw_barrier(group, NULL), GW_ERROR_PEER, "rank 1");
    RELEASE(group);
}

static void close_finishes_work_and_refuses_more(test_rank *self) {
    gw_group *group = rank_new_group(self);
    trial work;
    gw_request *request = NULL;
    trial_prepare(&work, self->context, group, large);
    OK(trial_start(&work, &request));
    OK(gw_group_close(group));
    OK(gw_request_wait(request, 0));
    trial_check(&work);
    FAILS(gw_barrier(group, NULL), GW_ERROR_STATE, "closed");
    RELEASE(request, group);
}

static void aborting_the_context_fails_every_group(test_rank *self) {
    gw_group *group = rank_new_group(self);
    rank_meet(self);
    if (self->rank == 1)
        OK(gw_context_abort(self->context, "out of patience"));
    FAILS(gw_barrier(group, NULL), GW_ERROR_ABORTED, "rank 1", "out of patience");
    FAILS(gw_barrier(self->world, NULL), GW_ERROR_ABORTED, "rank 1", "out of patience");
    RELEASE(group);
}

RANK_TEST(groups_end_by_abort_release_or_close, .ranks = {2, 3, 7}, .ucx_shm_ranks = 3) {
    abort_ends_a_wait_on_another_thread(self);
    abort_fails_queued_work_and_reducers(self);
    a_released_group_fails_those_who_need_it(self);
    close_finishes_work_and_refuses_more(self);
    aborting_the_context_fails_every_group(self);
}

/* Nothing tells its peers that a process has stopped: only the deadline ends their wait. */
RANK_TEST(a_stopped_rank_is_named_at_the_deadline, .ranks = {3}, .timeout = 2) {
    trial work;
    trial_prepare(&work, self->context, self->world, large);
    rank_meet(self);
    if (self->rank == 2)
        (void)raise(SIGSTOP);
    FAILS(trial_start(&work, NULL), GW_ERROR_TIMEOUT, "rank 2");
    FAILS(gw_barrier(self->world, NULL), GW_ERROR_TIMEOUT, "rank 2");
    trial_free(&work);
    rank_leave(self);
    if (self->rank == 0) {
        rank_await_exit(1);
        rank_kill(2);
    }
}

RANK_TEST(a_rank_that_arrives_after_the_deadline_learns_of_it, .ranks = {2}, .timeout = 1.5) {
    FAILS(missed_barrier(self, self->world), GW_ERROR_TIMEOUT, "rank 1");
}
