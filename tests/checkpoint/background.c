/* A background save holds the state of its call, and its failure is reported exactly once. */
#include "tests/checkpoint/calls.h"
#include "tests/checkpoint/numbered.h"
#include "tests/checkpoint/trainer.h"
#include "tests/support/allocations.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

static test_path folder;
static atomic_bool is_held;

static void stand_still(void) {
    while (is_held)
        usleep(1000);
}

/* The next save writes nothing on this rank until `is_held` is cleared. */
static void hold_next_save(void) {
    is_held = true;
    calls_watch_background(0, stand_still);
}

/* Long enough that a process which did not wait would be gone. */
static void dawdle(void) {
    usleep(100000);
}

static gw_request *start_saving(state *s, int number) {
    gw_request *request;
    state_fill(s, number);
    OK(gw_checkpoint_save_in_background(s->checkpoint, folder.text, &request));
    state_fill(s, -1);
    return request;
}

RANK_TEST(training_goes_on_before_a_byte_is_written, .ranks = {3}) {
    folder = folder_create(self);
    for (int shard = 0; shard < 2; shard++) {
        const test_recipe recipe = {GW_ADAMW, GW_BFLOAT16, .shard = shard, .scaled = true};
        test_trainer trainer = trainer_create(self->world, recipe),
                     unsaved = trainer_create(self->world, recipe);
        trainer_run(&trainer, 3);
        trainer_run(&unsaved, 3);
        const uint64_t at_the_call = trainer_digest(&unsaved);
        gw_request *request;
        hold_next_save();
        OK(gw_checkpoint_set_value(trainer.checkpoint, "epoch", "then"));
        OK(gw_checkpoint_save_in_background(trainer.checkpoint, folder.text, &request));
        OK(gw_checkpoint_set_value(trainer.checkpoint, "epoch", "now"));
        trainer_run(&trainer, 2);
        is_held = false;
        trainer_run(&trainer, 2);
        trainer_run(&unsaved, 4);
        EXPECT(trainer_digest(&trainer) == trainer_digest(&unsaved));
        trainer_free(&trainer);
        OK(gw_request_wait(request, GW_UNTIL_DONE));
        EXPECT(calls_stop_background() || self->rank);

        const char *epoch;
        OK(gw_checkpoint_load(unsaved.checkpoint, folder.text));
        EXPECT(trainer_digest(&unsaved) == at_the_call);
        OK(gw_checkpoint_get_value(unsaved.checkpoint, "epoch", &epoch));
        EXPECT(strcmp(epoch, "then") == 0);
        trainer_free(&unsaved);
        RELEASE(request);
    }
    folder_remove(self, &folder);
}

static int32_t interrupt(void *user) {
    return user == NULL;
}

RANK_TEST(a_wait_that_times_out_or_is_interrupted_leaves_the_save_running, .ranks = {2}) {
    folder = folder_create(self);
    state s = state_create(self->world);
    OK(save_number(&s, &folder, 1));
    if (self->rank == 1)
        hold_next_save();
    gw_request *request = start_saving(&s, 2);
    RETURNS(gw_request_wait(request, 0), GW_PENDING);
    RETURNS(gw_request_wait(request, 0.01), GW_PENDING);
    OK(gw_set_interrupt(interrupt, NULL));
    RETURNS(gw_request_wait(request, GW_UNTIL_DONE), GW_ERROR_ABORTED);
    OK(gw_set_interrupt(NULL, NULL));
    OK(gw_barrier(self->world, NULL));
    is_held = false;
    while (gw_request_wait(request, 0.001) == GW_PENDING) {
    }
    OK(gw_request_wait(request, 0));
    OK(gw_request_wait_stream(request, GW_STREAM_NONE));
    EXPECT_EQUAL(load_number(self->world, &folder), 2);
    RELEASE(request);
    state_free(&s);
    folder_remove(self, &folder);
}

static long allocations_of_a_save(gw_checkpoint *checkpoint) {
    gw_request *request;
    allocations_watch(-1);
    OK(gw_checkpoint_save_in_background(checkpoint, folder.text, &request));
    OK(gw_request_wait(request, GW_UNTIL_DONE));
    RELEASE(request);
    return allocations_made();
}

RANK_TEST(the_context_keeps_one_staging_area_and_lets_it_grow, .ranks = {1}, .shm_only = true) {
    enum { BYTES = 5 << 20 };
    folder = folder_create(self);
    state s = state_create(self->world);
    gw_tensor *large = tensor_zeros(GW_UINT8, INTS(BYTES));
    (void)allocations_of_a_save(s.checkpoint);
    const long live = allocations_live();
    (void)allocations_of_a_save(s.checkpoint);
    EXPECT_EQUAL(allocations_live(), live);

    OK(gw_checkpoint_add_tensor(s.checkpoint, "large", large));
    long made[3];
    for (int i = 0; i < COUNT(made); i++) {
        memset(tensor_data(large), i + 1, BYTES);
        made[i] = allocations_of_a_save(s.checkpoint);
        memset(tensor_data(large), 0, BYTES);
        OK(gw_checkpoint_load(s.checkpoint, folder.text));
        const char *bytes = tensor_data(large);
        EXPECT(bytes[0] == i + 1 && memcmp(bytes, bytes + 1, BYTES - 1) == 0);
    }
    EXPECT_EQUAL(made[1], made[0] - 1);
    EXPECT_EQUAL(made[2], made[1]);
    RELEASE(large);
    state_free(&s);
    folder_remove(self, &folder);
}

typedef enum { WAIT, SAVE, BACKGROUND_SAVE, LOAD, FIND, NEXT_CALLS } next_call;

static gw_status call_next(test_rank *self, state *s, gw_request *request, next_call call) {
    gw_request *other = NULL;
    return call == WAIT   ? gw_request_wait(request, GW_UNTIL_DONE)
           : call == SAVE ? save_number(s, &folder, 3)
           : call == LOAD ? gw_checkpoint_load(s->checkpoint, folder.text)
           : call == FIND ? gw_checkpoint_find_latest(self->world, folder.text, &(int64_t){0})
                          : gw_checkpoint_save_in_background(s->checkpoint, folder.text, &other);
}

/* The job also fails if a rank reports one again at its exit. */
RANK_TEST(a_full_disk_on_one_rank_fails_the_wait_or_else_the_next_call_on_all, .ranks = {2}) {
    folder = folder_create(self);
    state s = state_create(self->world);
    OK(save_number(&s, &folder, 1));
    for (int turn = 0; turn < 4 * NEXT_CALLS; turn++) {
        const int victim = turn % 2, waiter = turn / 2 % 2 ? 0 : -1;
        const next_call call = turn / 4;
        expect_note("rank %d fails, rank %d waits, then call %d", victim, waiter, call);
        calls_watch_background(self->rank == victim ? 2 : -1, NULL);
        gw_request *request = start_saving(&s, 2);
        if (self->rank == waiter)
            RETURNS(gw_request_wait(request, GW_UNTIL_DONE), GW_ERROR_SYSTEM);
        OK(gw_barrier(self->world, NULL));
        FAILS(call_next(self, &s, request, call), GW_ERROR_SYSTEM, "background save", folder.text,
              victim ? "rank 1" : "rank 0", "No space left");
        EXPECT_EQUAL(state_number(&s), call == SAVE ? 3 : -1);
        EXPECT_EQUAL(load_number(self->world, &folder), 1);
        EXPECT_EQUAL(folder_find(&folder, "*", NULL), 3);
        RETURNS(gw_request_wait(request, 0), GW_ERROR_SYSTEM);
        RELEASE(request);
    }
    state_free(&s);
    folder_remove(self, &folder);
}

RANK_TEST(a_failed_save_is_still_reported_after_its_group_has_failed, .ranks = {2},
          .shm_only = true) {
    folder = folder_create(self);
    gw_group *group = rank_new_group(self);
    state s = state_create(group);
    calls_watch_background(0, NULL);
    RELEASE(start_saving(&s, 1));
    rank_meet(self);
    OK(gw_group_abort(group, "enough"));
    FAILS(save_number(&s, &folder, 2), GW_ERROR_ABORTED, "enough");
    FAILS(gw_checkpoint_load(s.checkpoint, folder.text), GW_ERROR_SYSTEM, "background save",
          "No space left");
    FAILS(gw_checkpoint_load(s.checkpoint, folder.text), GW_ERROR_ABORTED, "enough");
    state_free(&s);
    RELEASE(group);
    folder_remove(self, &folder);
}

RANK_TEST(a_save_outlives_a_failure_of_the_training, .ranks = {2}) {
    folder = folder_create(self);
    gw_group *group = rank_new_group(self);
    state s = state_create(group);
    hold_next_save();
    RELEASE(start_saving(&s, 1));
    rank_meet(self);
    OK(gw_group_abort(group, "enough"));
    is_held = false;
    EXPECT_EQUAL(load_number(self->world, &folder), 1);
    state_free(&s);
    RELEASE(group);
    folder_remove(self, &folder);
}

RANK_TEST(ranks_that_save_in_different_ways_are_told_so, .ranks = {2}) {
    folder = folder_create(self);
    state s = state_create(self->world);
    gw_request *request = NULL;
    FAILS(self->rank ? gw_checkpoint_save_in_background(s.checkpoint, folder.text, &request)
                     : save_number(&s, &folder, 1),
          GW_ERROR_MISMATCH, "that blocks", "in the background");
    FAILS(
        gw_checkpoint_save_numbered(s.checkpoint, folder.text, 1, 0, self->rank ? NULL : &request),
        GW_ERROR_MISMATCH, "that blocks", "in the background");
    FAILS(gw_checkpoint_save_numbered(s.checkpoint, folder.text, 1, 2 + self->rank, &request),
          GW_ERROR_MISMATCH, "keeps 2", "keeps 3");
    FAILS(gw_checkpoint_save_numbered(s.checkpoint, folder.text, 7 + self->rank, 0, &request),
          GW_ERROR_MISMATCH, "has 7", "has 8");
    EXPECT(!request);
    EXPECT_EQUAL(folder_find(&folder, "*", NULL), 0);
    OK(save_number(&s, &folder, 1));
    state_free(&s);
    folder_remove(self, &folder);
}

/* Runs `body` in a child that then exits with 0. Gives its status, and its output for free(). */
static int run_in_child(test_rank *self, void (*body)(test_rank *self), char **output) {
    const test_path own = folder_create(NULL), log = path_in(&own, "log");
    const pid_t child = fork();
    if (child == 0) {
        EXPECT(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0);
        stderr_to(&log);
#ifdef __SANITIZE_ADDRESS__
        __lsan_disable(); /* it may exit with a context open, some of whose memory UCX hides */
#endif
        body(self);
        exit(EXIT_SUCCESS);
    }
    int status;
    EXPECT(child > 0 && waitpid(child, &status, 0) == child && WIFEXITED(status));
    *output = file_read(&log, &(size_t){0});
    folder_remove(NULL, &own);
    return WEXITSTATUS(status);
}

static void expect_quiet_child(test_rank *self, void (*body)(test_rank *self)) {
    char *output;
    const int status = run_in_child(self, body, &output);
    EXPECT_THAT(status == 0 && !strstr(output, "gradwire"), "status %d: %s", status, output);
    free(output);
}

static state leaver;
static gw_request *left;

static void save_slowly(test_rank *self) {
    rank_join(self);
    leaver = state_create(self->world);
    calls_watch_background(self->rank ? 0 : -1, dawdle);
    left = start_saving(&leaver, 1);
}

static void save_slowly_and_release(test_rank *self) {
    save_slowly(self);
    RELEASE(left);
    state_free(&leaver);
    rank_leave(self);
}

/* Its transport starts after the process's first save, and must still stop after its last. */
static void save_alone_and_then_slowly(test_rank *self) {
    test_rank lone = *self;
    lone.options.transport = GW_TRANSPORT_SHM;
    lone.options.rank = lone.options.ranks = -1;
    lone.options.job = NULL;
    rank_join(&lone);
    const test_path own = folder_create(NULL);
    state s = state_create(lone.world);
    OK(gw_checkpoint_save_in_background(s.checkpoint, own.text, &left));
    OK(gw_request_wait(left, GW_UNTIL_DONE));
    RELEASE(left);
    state_free(&s);
    rank_leave(&lone);
    folder_remove(NULL, &own);
    save_slowly(self);
}

static int load_alone(void) {
    gw_context *context;
    gw_group *group;
    OK(gw_context_create(NULL, &context));
    OK(gw_context_world(context, &group));
    const int number = load_number(group, &folder);
    RELEASE(group, context);
    return number;
}

RANK_TEST(a_process_that_exits_at_once_leaves_a_whole_checkpoint, .ranks = {2}, .unjoined = true,
          .one_host = true) {
    void (*const bodies[])(test_rank *) = {save_slowly, save_slowly_and_release,
                                           save_alone_and_then_slowly};
    for (int i = 0; i < COUNT(bodies); i++) {
        expect_note("way %d", i);
        folder = folder_create(self);
        expect_quiet_child(self, bodies[i]);
        EXPECT_EQUAL(load_alone(), 1);
        folder_remove(self, &folder);
    }
}

static void save_on_a_full_disk(test_rank *self) {
    rank_join(self);
    leaver = state_create(self->world);
    OK(save_number(&leaver, &folder, 1));
    calls_watch_background(self->rank ? 2 : -1, NULL);
    left = start_saving(&leaver, 2);
}

RANK_TEST(a_failure_that_nobody_asked_about_fails_the_exit, .ranks = {2}, .unjoined = true,
          .one_host = true) {
    folder = folder_create(self);
    char *output;
    EXPECT_EQUAL(run_in_child(self, save_on_a_full_disk, &output), 1);
    EXPECT_THAT(strstr(output, "gradwire: the background save") && strstr(output, folder.text) &&
                    strstr(output, "No space left") && strchr(output, '\n')[1] == '\0',
                "it said: %s", output);
    free(output);
    EXPECT_EQUAL(load_alone(), 1);
    folder_remove(self, &folder);
}

static void only_exit(test_rank *self) {
    (void)self;
    FAILS(gw_request_wait(left, 0), GW_ERROR_STATE, "fork");
}

RANK_TEST(a_forked_child_neither_waits_for_a_save_nor_reports_it, .ranks = {1}, .shm_only = true) {
    folder = folder_create(self);
    state s = state_create(self->world);
    hold_next_save();
    left = start_saving(&s, 1);
    expect_quiet_child(self, only_exit);
    is_held = false;
    OK(gw_request_wait(left, GW_UNTIL_DONE));
    RELEASE(left);

    calls_watch_background(0, NULL);
    left = start_saving(&s, 2);
    expect_quiet_child(self, only_exit);
    FAILS(gw_request_wait(left, GW_UNTIL_DONE), GW_ERROR_SYSTEM, "No space left");
    EXPECT_EQUAL(load_number(self->world, &folder), 1);
    RELEASE(left);
    state_free(&s);
    folder_remove(self, &folder);
}

static void save_and_die(test_rank *self) {
    gw_group *alone;
    OK(gw_group_split(self->world, self->rank, 0, &alone));
    state s = state_create(self->world);
    OK(save_number(&s, &folder, 1));
    EXPECT_EQUAL(folder_find(&folder, "*", NULL), 3); /* the last job's litter is gone */
    state_fill(&s, 2);
    calls_watch_background(self->rank == kill_plan->victim ? kill_plan->doomed : -1, kill_victim);
    gw_request *request = NULL;
    gw_status status = gw_checkpoint_save_in_background(s.checkpoint, folder.text, &request);
    if (status == GW_OK)
        status = gw_request_wait(request, GW_UNTIL_DONE);
    RETURNS(status, kill_plan->killed ? GW_ERROR_PEER : GW_OK);
    EXPECT_EQUAL(load_number(alone, &folder), kill_plan->killed && !kill_plan->renamed ? 1 : 2);
    state_free(&s);
    RELEASE(request, alone);
}

TEST(a_kill_at_any_call_of_the_thread_leaves_a_whole_checkpoint) {
    folder = folder_create(NULL);
    kill_at_each_call(save_and_die);
    folder_remove(NULL, &folder);
}
