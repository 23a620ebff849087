/* Whatever stops a save, the folder holds one whole checkpoint. */
#include "tests/checkpoint/calls.h"
#include "tests/checkpoint/files.h"
#include "tests/support/tensors.h"

#include <fcntl.h>
#include <limits.h>
#include <regex.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

enum { ELEMENTS = 1000 };

/* Two tensors, so that each of two ranks writes one, filled with the number of their save. */
typedef struct {
    gw_tensor *halves[2];
    gw_checkpoint *checkpoint;
} state;

static state state_create(gw_group *group) {
    state made = {0};
    OK(gw_checkpoint_create(group, &made.checkpoint));
    for (int i = 0; i < 2; i++) {
        made.halves[i] = tensor_zeros(GW_FLOAT32, INTS(ELEMENTS));
        OK(gw_checkpoint_add_tensor(made.checkpoint, i ? "b" : "a", made.halves[i]));
    }
    return made;
}

static void state_free(state *s) {
    RELEASE(s->checkpoint, s->halves[0], s->halves[1]);
}

static gw_status save_number(state *s, const test_path *folder, int number) {
    tensor_fill(s->halves[0], number);
    tensor_fill(s->halves[1], number);
    return gw_checkpoint_save(s->checkpoint, folder->text);
}

static int load_number(gw_group *group, const test_path *folder) {
    state s = state_create(group);
    OK(gw_checkpoint_load(s.checkpoint, folder->text));
    const int number = (int)tensor_get(s.halves[0], 0);
    for (int i = 0; i < 2 * ELEMENTS; i++)
        EXPECT_EQUAL(tensor_get(s.halves[i % 2], i / 2), number);
    state_free(&s);
    return number;
}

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
    static const char *const wanted[] = {"^FCW+SCW+SFRF$", "^CW+SCW+SFRFU$"};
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
    const char *rename = strchr(calls_log(), 'R');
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

/* Shared by a test and the jobs that it runs. */
static struct {
    test_path folder;
    int victim;
    long doomed;
    bool killed, renamed;
} * plot;

static void die(void) {
    const char *log = calls_log(), *rename = strchr(log, 'R');
    plot->renamed = rename && rename[1];
    plot->killed = true;
    rank_kill(plot->victim);
}

static void save_and_die(test_rank *self) {
    gw_group *alone;
    OK(gw_group_split(self->world, self->rank, 0, &alone));
    state s = state_create(self->world);
    OK(save_number(&s, &plot->folder, 1));
    EXPECT_EQUAL(folder_find(&plot->folder, "*", NULL), 3); /* the last job's litter is gone */
    calls_watch(self->rank == plot->victim ? plot->doomed : -1, die);
    const gw_status status = save_number(&s, &plot->folder, 2);
    calls_stop();
    RETURNS(status, plot->killed ? GW_ERROR_PEER : GW_OK);
    EXPECT_EQUAL(load_number(alone, &plot->folder), plot->killed && !plot->renamed ? 1 : 2);
    state_free(&s);
    RELEASE(alone);
}

TEST(a_kill_at_any_call_leaves_a_whole_checkpoint) {
    plot = mmap(NULL, sizeof *plot, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    EXPECT(plot != MAP_FAILED);
    plot->folder = folder_create(NULL);
    for (plot->victim = 0; plot->victim < 2; plot->victim++) {
        plot->killed = true;
        for (plot->doomed = 0; plot->killed; plot->doomed++) {
            plot->killed = false;
            const char *report = job_run(&(test_job){.body = save_and_die, .ranks = 2});
            EXPECT_THAT(!report, "rank %d killed at call %ld: %s", plot->victim, plot->doomed,
                        report);
        }
        EXPECT(plot->doomed > 5);
    }
    folder_remove(NULL, &plot->folder);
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

RANK_TEST(other_files_and_other_saves_are_left_alone, .ranks = {1}, .shm_only = true) {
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
    const int other_save = open(folder.text, O_RDONLY);
    EXPECT(flock(other_save, LOCK_EX | LOCK_NB) == 0);
    FAILS(save_number(&s, &folder, 3), GW_ERROR_STATE, "another save");
    close(other_save);
    EXPECT_EQUAL(folder_find(&folder, "*", NULL), COUNT(names) + 2);
    EXPECT_EQUAL(load_number(self->world, &folder), 2);
    state_free(&s);
    folder_remove(self, &folder);
}
