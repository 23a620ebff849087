/* Whatever stops a save, the folder holds one whole checkpoint. */
#include "tests/checkpoint/calls.h"
#include "tests/checkpoint/numbered.h"
#include "tests/support/tensors.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <regex.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

static void expect_same_message(test_rank *self) {
    uint64_t digest = 0, all[MOST_RANKS];
    for (const char *c = gw_last_error(); *c; c++)
        digest = mix(digest, (uint64_t)*c);
    rank_exchange(self, &digest, sizeof digest, all);
    EXPECT(all[0] == digest);
}

RANK_TEST(a_save_syncs_before_it_renames_and_before_it_removes, .ranks = {1}, .shm_only = true) {
    const test_path parent = folder_create(self), folder = path_in(&parent, "new");
    state s = state_create(self->world);
    static const char *const wanted[] = {"^FCRCW+SW+SFRF$", "^CRCW+SW+SFRFU$"};
    for (int i = 0; i < COUNT(wanted); i++) {
        calls_watch(-1, NULL);
        OK(save_number(&s, &folder, i));
        calls_stop();
        regex_t order;
        EXPECT(regcomp(&order, wanted[i], REG_EXTENDED | REG_NOSUB) == 0);
        EXPECT_THAT(regexec(&order, calls_log(), 0, NULL, 0) == 0, "the calls are %s", calls_log());
        regfree(&order);
    }
    state_free(&s);
    folder_remove(self, &parent);
}

/* What one rank saw of a save in which its disk filled up. */
typedef struct {
    bool struck, renamed, finished;
} outcome;

static bool save_on_a_full_disk(test_rank *self, const test_path *folder, int victim, long doomed) {
    state s = state_create(self->world);
    OK(save_number(&s, folder, 1));
    EXPECT_EQUAL(folder_find(folder, "*", NULL), 3);
    calls_watch(self->rank == victim ? doomed : -1, NULL);
    const gw_status status = save_number(&s, folder, 2);
    outcome all[MOST_RANKS], mine = {.struck = calls_stop()};
    const char *rename = calls_commit();
    const long passed = self->rank == victim ? doomed : LONG_MAX;
    mine.renamed = rename && rename - calls_log() < passed;
    mine.finished = mine.renamed && rename + 1 - calls_log() < passed;
    rank_exchange(self, &mine, sizeof mine, all);
    if (all[0].finished) {
        OK(status);
    } else {
        FAILS(status, GW_ERROR_SYSTEM, victim ? "rank 1" : "rank 0", "No space left", folder->text);
        expect_same_message(self);
    }
    /* After a rename that may not be on the disk, either checkpoint could come back. */
    EXPECT_EQUAL(folder_find(folder, "*", NULL), all[0].renamed && !all[0].finished ? 5 : 3);
    EXPECT_EQUAL(load_number(self->world, folder), all[0].renamed ? 2 : 1);
    state_free(&s);
    return all[victim].struck;
}

RANK_TEST(a_full_disk_at_any_call_leaves_a_whole_checkpoint, .ranks = {2}, .shm_only = true) {
    const test_path folder = folder_create(self);
    for (int victim = 0; victim < 2; victim++) {
        long doomed = 0;
        do
            expect_note("the disk of rank %d is full from call %ld", victim, doomed);
        while (save_on_a_full_disk(self, &folder, victim, doomed++));
        EXPECT(doomed > 5);
    }
    folder_remove(self, &folder);
}

static test_path shared_folder; /* of a test and the jobs that it runs */

static void save_and_die(test_rank *self) {
    gw_group *alone;
    OK(gw_group_split(self->world, self->rank, 0, &alone));
    state s = state_create(self->world);
    OK(save_number(&s, &shared_folder, 1));
    EXPECT_EQUAL(folder_find(&shared_folder, "*", NULL), 3); /* the last job's litter is gone */
    calls_watch(self->rank == kill_plan->victim ? kill_plan->doomed : -1, kill_victim);
    const gw_status status = save_number(&s, &shared_folder, 2);
    calls_stop();
    RETURNS(status, kill_plan->killed ? GW_ERROR_PEER : GW_OK);
    EXPECT_EQUAL(load_number(alone, &shared_folder),
                 kill_plan->killed && !kill_plan->renamed ? 1 : 2);
    state_free(&s);
    RELEASE(alone);
}

TEST(a_kill_at_any_call_leaves_a_whole_checkpoint) {
    shared_folder = folder_create(NULL);
    kill_at_each_call(save_and_die);
    folder_remove(NULL, &shared_folder);
}

RANK_TEST(a_folder_that_one_rank_lacks_is_the_same_error_on_all, .ranks = {2}) {
    const test_path folder = folder_create(self), elsewhere = folder_create(self),
                    missing = path_in(&elsewhere, "no/such");
    state s = state_create(self->world);
    OK(save_number(&s, &folder, 1));
    for (int victim = 0; victim < 2; victim++) {
        const test_path *own = self->rank == victim ? &missing : &folder;
        FAILS(save_number(&s, own, 2), GW_ERROR_SYSTEM, "no/such", "No such file");
        expect_same_message(self);
        FAILS(gw_checkpoint_load(s.checkpoint, own->text), GW_ERROR_SYSTEM, "no/such");
        expect_same_message(self);
    }
    FAILS(save_number(&s, self->rank ? &elsewhere : &folder, 2), GW_ERROR_MISMATCH, "one folder");
    EXPECT_EQUAL(folder_find(&folder, "*", NULL), 3);
    EXPECT_EQUAL(load_number(self->world, &folder), 1);
    state_free(&s);
    folder_remove(self, &folder);
    folder_remove(self, &elsewhere);
}

RANK_TEST(other_files_are_left_alone_and_no_lock_is_needed, .ranks = {1}, .shm_only = true) {
    static const char *const names[] = {"manifest.json",
                                        "model.safetensors",
                                        "gradwire-notes.draft",
                                        "gradwire-0123456789abcdef-0000.safetensors.bak",
                                        "gradwire-0123456789ABCDEF-0000.safetensors",
                                        "gradwire-0123456789abcdef-4096.safetensors",
                                        "gradwire-1-0.safetensors"};
    const test_path folder = folder_create(self);
    for (int i = 0; i < COUNT(names); i++) {
        const test_path file = path_in(&folder, names[i]);
        file_write(&file, "x", 1);
    }
    state s = state_create(self->world);
    OK(save_number(&s, &folder, 1));
    OK(save_number(&s, &folder, 2));
    const int lock = open(folder.text, O_RDONLY);
    EXPECT(flock(lock, LOCK_EX | LOCK_NB) == 0);
    OK(save_number(&s, &folder, 3));
    close(lock);
    EXPECT_EQUAL(folder_find(&folder, "*", NULL), COUNT(names) + 2);
    EXPECT_EQUAL(load_number(self->world, &folder), 3);
    state_free(&s);
    folder_remove(self, &folder);
}

static const test_path *watched;
static state *saver;

static void expect_one_checkpoint(void) {
    if (!calls_commit() && strchr(calls_log(), 'W'))
        EXPECT(folder_find(watched, "*.safetensors", NULL) <= 2); /* the old and the new */
}

static void exit_now(void) {
    rank_kill(0);
}

static void die_in_mid_write(test_rank *self) {
    state s = state_create(self->world);
    calls_watch(4, exit_now);
    (void)save_number(&s, watched, 9);
}

static void save_beside_litter(test_rank *self) {
    state s = state_create(self->world);
    calls_watch(kill_plan->doomed, expect_one_checkpoint);
    OK(save_number(&s, watched, 1));
    kill_plan->killed = calls_stop();
    state_free(&s);
}

TEST(what_a_killed_save_left_is_gone_before_the_next_writes) {
    kill_plan_reset();
    shared_folder = folder_create(NULL);
    watched = &shared_folder;
    /* The first killed save finds no checkpoint in the folder. */
    for (kill_plan->doomed = 5; kill_plan->doomed < 11; kill_plan->doomed++) {
        EXPECT(!job_run(&(test_job){.body = die_in_mid_write, .ranks = 1}));
        EXPECT_EQUAL(folder_find(watched, "*", NULL), kill_plan->killed ? 4 : 2);
        const char *report = job_run(&(test_job){.body = save_beside_litter, .ranks = 1});
        EXPECT_THAT(!report && kill_plan->killed, "call %ld: %s", kill_plan->doomed, report);
    }
    folder_remove(NULL, watched);
}

RANK_TEST(a_manifest_that_cannot_be_read_keeps_its_files_until_it_is_replaced, .ranks = {1},
          .shm_only = true) {
    const test_path folder = folder_create(self), manifest = path_in(&folder, MANIFEST);
    state s = state_create(self->world);
    OK(save_number(&s, &folder, 1));
    file_write(&manifest, "{", 1);
    calls_watch(3, NULL);
    FAILS(save_number(&s, &folder, 2), GW_ERROR_SYSTEM, "No space left");
    calls_stop();
    EXPECT_EQUAL(folder_find(&folder, "*.safetensors", NULL), 1);
    OK(save_number(&s, &folder, 3));
    EXPECT_EQUAL(folder_find(&folder, "*", NULL), 2);
    state_free(&s);
    folder_remove(self, &folder);
}

RANK_TEST(a_rename_that_happens_but_reports_failure_commits, .ranks = {1}, .shm_only = true) {
    const test_path folder = folder_create(self);
    state s = state_create(self->world);
    OK(save_number(&s, &folder, 1));
    calls_misreport_renames();
    OK(save_number(&s, &folder, 2));
    EXPECT_EQUAL(load_number(self->world, &folder), 2);
    state_free(&s);
    folder_remove(self, &folder);
}

RANK_TEST(a_file_system_that_cannot_rename_is_refused_before_any_write, .ranks = {2},
          .shm_only = true) {
    static const int causes[] = {ENOSYS, EOPNOTSUPP, EPERM, EXDEV};
    const test_path folder = folder_create(self), fresh = path_in(&folder, "new");
    state s = state_create(self->world);
    OK(save_number(&s, &folder, 1));
    for (int i = 0; i < 2 * COUNT(causes); i++) {
        const test_path *target = i % 2 ? &fresh : &folder;
        calls_refuse_renames(causes[i / 2]);
        calls_watch(-1, NULL);
        FAILS(save_number(&s, target, 2), GW_ERROR_UNSUPPORTED, target->text, "cannot rename");
        calls_stop();
        EXPECT(!strchr(calls_log(), 'W'));
        EXPECT_EQUAL(folder_find(&folder, "*", NULL), 3);
    }
    EXPECT_EQUAL(load_number(self->world, &folder), 1);
    state_free(&s);
    folder_remove(self, &folder);
}

static void change_a_tensor(void) {
    tensor_fill(saver->halves[1], 5);
}

RANK_TEST(a_tensor_that_changes_in_mid_save_spoils_nothing, .ranks = {1}, .shm_only = true) {
    const test_path folder = folder_create(self);
    state s = state_create(self->world);
    saver = &s;
    OK(save_number(&s, &folder, 1));
    calls_watch(3, change_a_tensor);
    FAILS(save_number(&s, &folder, 2), GW_ERROR_STATE, "\"b\" changed");
    calls_stop();
    EXPECT_EQUAL(load_number(self->world, &folder), 1);
    state_free(&s);
    folder_remove(self, &folder);
}

RANK_TEST(a_tensor_that_changes_before_it_is_copied_spoils_nothing, .ranks = {1},
          .shm_only = true) {
    const test_path folder = folder_create(self);
    state s = state_create(self->world);
    saver = &s;
    int refusals = 0;
    bool has_changed = true;
    for (long call = 0; has_changed; call++) {
        gw_request *request;
        OK(save_number(&s, &folder, 1));
        state_fill(&s, 2);
        calls_watch_looks(call, change_a_tensor);
        OK(gw_checkpoint_save_in_background(s.checkpoint, folder.text, &request));
        has_changed = calls_stop();
        if (gw_request_wait(request, GW_UNTIL_DONE) != GW_OK) {
            FAILS(gw_request_wait(request, GW_UNTIL_DONE), GW_ERROR_STATE, "a tensor changed");
            EXPECT_EQUAL(load_number(self->world, &folder), 1);
            refusals++;
        }
        OK(gw_checkpoint_load(s.checkpoint, folder.text));
        RELEASE(request);
    }
    EXPECT(refusals > 0);
    state_free(&s);
    folder_remove(self, &folder);
}

RANK_TEST(ranks_in_different_folders_are_told_which, .ranks = {3}) {
    const test_path parent = folder_create(self), first = path_in(&parent, "first"),
                    second = path_in(&parent, "second"), link = path_in(&parent, "link");
    const test_path *own = self->rank == 2 ? &second : &first;
    state s = state_create(self->world);
    FAILS(save_number(&s, own, 1), GW_ERROR_MISMATCH, "rank 2", first.text, second.text);
    EXPECT_EQUAL(folder_find(&parent, "*", NULL), 0);
    OK(save_number(&s, &first, 1));
    OK(save_number(&s, &second, 2));
    FAILS(gw_checkpoint_load(s.checkpoint, own->text), GW_ERROR_MISMATCH, "rank 2", first.text,
          second.text);
    expect_same_message(self);
    FAILS(gw_checkpoint_load(s.checkpoint, self->rank ? parent.text : first.text),
          GW_ERROR_MISMATCH, "rank 1", first.text);
    gw_checkpoint_reader *readers[2];
    OK(gw_checkpoint_reader_create(self->world, first.text, &readers[0]));
    OK(gw_checkpoint_reader_create(self->world, second.text, &readers[1]));
    FAILS(gw_checkpoint_read(s.checkpoint, readers[self->rank % 2]), GW_ERROR_MISMATCH, first.text,
          second.text);
    EXPECT_EQUAL(state_number(&s), 2);

    EXPECT(self->rank || symlink("first", link.text) == 0);
    OK(save_number(&s, self->rank ? &link : &first, 3));
    EXPECT_EQUAL(load_number(self->world, self->rank == 1 ? &link : &first), 3);
    RELEASE(readers[0], readers[1]);
    state_free(&s);
    folder_remove(self, &parent);
}

RANK_TEST(a_save_by_one_rank_alone_is_named_and_touches_nothing, .ranks = {2}) {
    const test_path parent = folder_create(self), folder = path_in(&parent, "new");
    gw_group *group = rank_new_group(self);
    state s = state_create(group);
    FAILS(self->rank ? gw_barrier(group, NULL) : save_number(&s, &folder, 1), GW_ERROR_MISMATCH,
          "rank 0 calls checkpoint_save");
    EXPECT_EQUAL(folder_find(&parent, "*", NULL), 0);
    state_free(&s);
    RELEASE(group);
    folder_remove(self, &parent);
}
