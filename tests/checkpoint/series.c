/* Numbered checkpoints: which are kept, and which is the latest. */
#include "tests/checkpoint/calls.h"
#include "tests/checkpoint/numbered.h"
#include "tests/support/tensors.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static test_path parent;

static test_path step_path(int64_t number) {
    char name[32];
    (void)snprintf(name, sizeof name, "step-%ld", (long)number);
    return path_in(&parent, name);
}

static gw_status save_step(state *s, int number, int keep, bool in_background) {
    gw_request *request = NULL;
    state_fill(s, number);
    gw_status status = gw_checkpoint_save_numbered(s->checkpoint, parent.text, number, keep,
                                                   in_background ? &request : NULL);
    if (request)
        status = gw_request_wait(request, GW_UNTIL_DONE);
    RELEASE(request);
    return status;
}

static int load_step(gw_group *group, int64_t number) {
    const test_path folder = step_path(number);
    return load_number(group, &folder);
}

static int64_t latest(gw_group *group) {
    int64_t number = -2;
    OK(gw_checkpoint_find_latest(group, parent.text, &number));
    return number;
}

/* These are whole, and `parent` has nothing else. */
static void expect_steps(test_rank *self, int count, const int64_t *numbers) {
    EXPECT_EQUAL(folder_find(&parent, "*", NULL), count);
    for (int i = 0; i < count; i++)
        EXPECT_EQUAL(load_step(self->world, numbers[i]), numbers[i]);
}

/* The third rank has nothing to write. */
RANK_TEST(parents_are_made_and_the_last_few_are_kept, .ranks = {3}) {
    const test_path root = folder_create(self);
    state s = state_create(self->world);
    for (int way = 0; way < 2; way++) {
        parent = path_in(&root, way ? "a/b/" : "c//d/e");
        EXPECT_EQUAL(latest(self->world), -1);
        OK(save_step(&s, 0, 2, way));
        EXPECT_EQUAL(latest(self->world), 0);
        OK(save_step(&s, 9, 2, way));
        OK(save_step(&s, 10, 2, way));
        expect_steps(self, INTS(9, 10));
        OK(save_step(&s, 10, 2, way));
        OK(save_step(&s, 100, 0, way));
        OK(save_step(&s, 20, 0, way));
        expect_steps(self, INTS(9, 10, 20, 100));
        OK(save_step(&s, 30, 2, way));
        expect_steps(self, INTS(20, 30, 100));
        EXPECT_EQUAL(latest(self->world), 100);
        OK(save_step(&s, 101, 1, way));
        expect_steps(self, INTS(101));
    }
    state_free(&s);
    folder_remove(self, &root);
}

RANK_TEST(bad_numbers_and_parents_are_refused, .ranks = {2}, .shm_only = true) {
    const test_path root = parent = folder_create(self);
    state s = state_create(self->world);
    FAILS(save_step(&s, -1, 1, false), GW_ERROR_ARGUMENT, "number is -1");
    FAILS(save_step(&s, 1, -self->rank, false), GW_ERROR_ARGUMENT, "keep is -1");
    FAILS(gw_checkpoint_save_numbered(s.checkpoint, "", 1, 1, NULL), GW_ERROR_ARGUMENT, "parent");
    EXPECT_EQUAL(folder_find(&root, "*", NULL), 0);
    OK(gw_checkpoint_save_numbered(s.checkpoint, root.text, INT64_MAX, 1, NULL));
    EXPECT(latest(self->world) == INT64_MAX);
    const test_path last = step_path(INT64_MAX);
    parent = path_in(&last, MANIFEST);
    FAILS(save_step(&s, 1, 1, true), GW_ERROR_SYSTEM, parent.text, "Not a directory");
    FAILS(gw_checkpoint_find_latest(self->world, parent.text, &(int64_t){0}), GW_ERROR_SYSTEM,
          parent.text, "Not a directory");
    state_free(&s);
    folder_remove(self, &root);
}

RANK_TEST(links_and_what_others_wrote_are_never_removed, .ranks = {1}, .shm_only = true) {
    static const char *const others[] = {
        "best",    "step-01", "step-+2", "step- 3",
        "step--4", "step-5x", "step-",   "step-99999999999999999999"};
    parent = folder_create(self);
    state s = state_create(self->world);
    for (int i = 0; i < COUNT(others); i++) {
        const test_path folder = path_in(&parent, others[i]);
        OK(save_number(&s, &folder, i));
    }
    const test_path link = step_path(1), file = step_path(2), empty = step_path(3),
                    shared = step_path(4), notes = path_in(&shared, "notes"),
                    foreign = step_path(5), weights = path_in(&foreign, "model.safetensors"),
                    unreadable = step_path(6), manifest = path_in(&unreadable, MANIFEST);
    file_write(&file, "x", 1);
    EXPECT(mkdir(empty.text, 0700) == 0 && mkdir(foreign.text, 0700) == 0);
    file_write(&weights, "x", 1);
    EXPECT_EQUAL(latest(self->world), -1);
    EXPECT(symlink("best", link.text) == 0);
    EXPECT_EQUAL(latest(self->world), 1);
    OK(save_step(&s, 4, 0, false));
    file_write(&notes, "x", 1);
    OK(save_step(&s, 6, 0, false));
    file_write(&manifest, "{", 1);

    OK(save_step(&s, 7, 1, false));
    EXPECT_EQUAL(folder_find(&parent, "*", NULL), COUNT(others) + 7);
    for (int i = 0; i < COUNT(others); i++) {
        const test_path folder = path_in(&parent, others[i]);
        EXPECT_EQUAL(load_number(self->world, &folder), i);
    }
    EXPECT_EQUAL(load_number(self->world, &link), 0);
    EXPECT(folder_find(&shared, "*", NULL) == 1 && access(notes.text, F_OK) == 0);
    EXPECT_EQUAL(folder_find(&foreign, "*", NULL), 1);
    EXPECT_EQUAL(folder_find(&unreadable, "*", NULL), 2);
    state_free(&s);
    folder_remove(self, &parent);
}

RANK_TEST(a_link_does_not_count_as_one_of_those_kept, .ranks = {1}, .shm_only = true) {
    parent = folder_create(self);
    state s = state_create(self->world);
    const test_path second = step_path(2), fourth = step_path(4);
    OK(save_step(&s, 1, 2, false));
    EXPECT(symlink("step-1", second.text) == 0);
    OK(save_step(&s, 3, 2, false));
    EXPECT_EQUAL(load_step(self->world, 1), 1);

    /* The new one lies in a folder with a lower number. */
    EXPECT(symlink("step-3", fourth.text) == 0);
    OK(save_step(&s, 4, 1, false));
    EXPECT_EQUAL(load_step(self->world, 4), 4);
    state_free(&s);
    folder_remove(self, &parent);
}

/* Cuts a file of a checkpoint down to `bytes`, or with -1 removes it. */
static void damage(test_rank *self, int number, const char *pattern, off_t bytes) {
    const test_path folder = step_path(number);
    test_path file;
    rank_meet(self);
    if (self->rank == 0) {
        EXPECT(folder_find(&folder, pattern, &file));
        EXPECT((bytes < 0 ? unlink(file.text) : truncate(file.text, bytes)) == 0);
    }
    rank_meet(self);
}

RANK_TEST(the_latest_is_found_past_those_that_are_not_whole, .ranks = {2}, .shm_only = true) {
    const test_path own = folder_create(NULL), log = path_in(&own, "log");
    parent = folder_create(self);
    stderr_to(&log);
    state s = state_create(self->world);
    for (int number = 1; number <= 5; number++)
        OK(save_step(&s, number, 0, false));
    damage(self, 5, MANIFEST, 100);
    FAILS(gw_checkpoint_find_latest(self->world, parent.text, &(int64_t){0}), GW_ERROR_CORRUPT,
          "step-5/" MANIFEST);
    damage(self, 5, MANIFEST, -1);
    EXPECT_EQUAL(latest(self->world), 4);
    damage(self, 4, "*-0001.safetensors", 4000);
    EXPECT_EQUAL(latest(self->world), 3);
    damage(self, 3, "*-0000.safetensors", -1);
    EXPECT_EQUAL(latest(self->world), 2);
    char *said = file_read(&log, &(size_t){0});
    EXPECT_THAT(self->rank ? !*said : strstr(said, "step-4, which lacks") && strstr(said, "step-3"),
                "it said: %s", said);
    free(said);

    /* Neither do they count as kept. */
    OK(save_step(&s, 6, 2, false));
    EXPECT_EQUAL(load_step(self->world, 2), 2);
    EXPECT_EQUAL(folder_find(&parent, "step-[15]", NULL), 0);
    damage(self, 6, "*.safetensors", 0);
    damage(self, 2, "*.safetensors", 0);
    FAILS(gw_checkpoint_find_latest(self->world, parent.text, &(int64_t){0}), GW_ERROR_CORRUPT,
          parent.text, "all of its data");
    OK(save_step(&s, 7, 1, false));
    expect_steps(self, INTS(7));
    state_free(&s);
    folder_remove(NULL, &own);
    folder_remove(self, &parent);
}

RANK_TEST(a_parent_that_cannot_be_listed_does_not_pass_for_empty, .ranks = {2}, .shm_only = true) {
    parent = folder_create(self);
    state s = state_create(self->world);
    OK(save_step(&s, 1, 0, false));
    calls_fail_listings(true);
    FAILS(gw_checkpoint_find_latest(self->world, parent.text, &(int64_t){0}), GW_ERROR_SYSTEM,
          "cannot list", parent.text);
    calls_fail_listings(false);
    state_free(&s);
    folder_remove(self, &parent);
}

RANK_TEST(a_save_that_fails_at_any_call_removes_nothing, .ranks = {2}, .shm_only = true) {
    parent = folder_create(self);
    state s = state_create(self->world);
    int number = 0;
    for (int turn = 0; turn < 4; turn++) {
        const int victim = turn % 2, in_background = turn / 2;
        gw_status status = GW_ERROR_SYSTEM;
        for (long doomed = 0; status != GW_OK; doomed++, number++) {
            expect_note("rank %d is full from call %ld, in turn %d", victim, doomed, turn);
            OK(save_step(&s, ++number, 1, false));
            (in_background ? calls_watch_background
                           : calls_watch)(self->rank == victim ? doomed : -1, NULL);
            status = save_step(&s, number + 1, 1, in_background);
            calls_stop();
            calls_stop_background();
            if (status != GW_OK)
                FAILS(status, GW_ERROR_SYSTEM, "No space left");
            const int kept = status == GW_OK ? number + 1 : number;
            EXPECT_EQUAL(load_step(self->world, kept), kept);
            EXPECT(status != GW_OK || doomed > 3);
        }
    }
    OK(save_step(&s, ++number, 1, false));
    expect_steps(self, INTS(number));
    state_free(&s);
    folder_remove(self, &parent);
}

static void save_and_die(test_rank *self) {
    const int old = 2 * (int)kill_plan->doomed;
    gw_group *alone;
    OK(gw_group_split(self->world, self->rank, 0, &alone));
    state s = state_create(self->world);
    OK(save_step(&s, old, 1, false));
    EXPECT_EQUAL(folder_find(&parent, "*/*", NULL), 3); /* the last job's litter is gone */
    calls_watch(self->rank ? -1 : kill_plan->doomed, kill_victim);
    const gw_status status = save_step(&s, old + 1, 1, false);
    calls_stop();
    RETURNS(status, kill_plan->killed ? GW_ERROR_PEER : GW_OK);
    const int found = old + (!kill_plan->killed || kill_plan->renamed);
    EXPECT_EQUAL(latest(alone), found);
    EXPECT_EQUAL(load_step(alone, found), found);
    /* One that is half removed must not pass for a checkpoint. */
    const test_path older = step_path(old);
    if (folder_find(&older, MANIFEST, NULL))
        EXPECT_EQUAL(load_step(alone, old), old);
    state_free(&s);
    RELEASE(alone);
}

TEST(a_kill_at_any_call_leaves_the_old_one_or_the_new) {
    kill_plan_reset();
    parent = folder_create(NULL);
    for (kill_plan->killed = true; kill_plan->killed; kill_plan->doomed++) {
        kill_plan->killed = false;
        const char *report = job_run(&(test_job){.body = save_and_die, .ranks = 2});
        EXPECT_THAT(!report, "killed at call %ld: %s", kill_plan->doomed, report);
    }
    EXPECT(kill_plan->doomed > 15);
    folder_remove(NULL, &parent);
}

static test_path elsewhere;

static void move_elsewhere(void) {
    EXPECT(chdir(elsewhere.text) == 0);
}

RANK_TEST(a_change_of_directory_in_mid_save_prunes_no_other_series, .ranks = {1},
          .shm_only = true) {
    const test_path home = folder_create(self);
    elsewhere = folder_create(self);
    parent = (test_path){"runs"};
    state s = state_create(self->world);
    move_elsewhere();
    OK(save_step(&s, 1, 1, true));
    EXPECT(chdir(home.text) == 0);
    OK(save_step(&s, 2, 1, true));
    calls_watch_background(0, move_elsewhere);
    OK(save_step(&s, 3, 1, true));
    EXPECT(calls_stop_background());
    expect_steps(self, INTS(1));
    EXPECT(chdir(home.text) == 0);
    expect_steps(self, INTS(3));
    EXPECT(chdir("/") == 0);
    state_free(&s);
    folder_remove(self, &home);
    folder_remove(self, &elsewhere);
}
