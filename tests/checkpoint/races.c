/* Saves and loads of one folder by different jobs, stopped at every system call in turn. */
#include "tests/checkpoint/calls.h"
#include "tests/checkpoint/numbered.h"
#include "tests/support/tensors.h"

#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

static test_path folder;

static gw_group *alone(test_rank *self) {
    gw_group *group;
    OK(gw_group_split(self->world, self->rank, 0, &group));
    return group;
}

/* A save on a thread of its own, which runs only while the test waits for it. */
typedef struct {
    state state;
    int number;
    long stop_at;
    pthread_t thread;
    sem_t may_run, has_stopped;
    bool stopped, had_begun; /* whether it reached that call, and had made its draft by then */
    gw_status status;
} job;

static _Thread_local job *own;

static void stop(void) {
    const char *creation = strchr(calls_log(), 'C');
    own->had_begun = creation && creation[1];
    own->stopped = true;
    sem_post(&own->has_stopped);
    sem_wait(&own->may_run);
}

static void *run(void *argument) {
    own = argument;
    calls_watch_looks(own->stop_at, stop);
    own->status = save_number(&own->state, &folder, own->number);
    if (own->status != GW_OK)
        FAILS(own->status, GW_ERROR_STATE, "another save", folder.text);
    if (!calls_stop())
        sem_post(&own->has_stopped);
    return NULL;
}

static void job_start(job *self, long stop_at) {
    self->stop_at = stop_at;
    self->stopped = false;
    self->had_begun = true;
    EXPECT(sem_init(&self->may_run, 0, 0) == 0 && sem_init(&self->has_stopped, 0, 0) == 0);
    EXPECT(pthread_create(&self->thread, NULL, run, self) == 0);
    sem_wait(&self->has_stopped);
}

static void job_finish(job *self) {
    sem_post(&self->may_run);
    pthread_join(self->thread, NULL);
}

static int number_now(const state *looker) {
    OK(gw_checkpoint_load(looker->checkpoint, folder.text));
    return state_number(looker);
}

static void interleave(state *looker, job *older, long older_stop, job *newer, long newer_stop) {
    expect_note("the saves stop at calls %ld and %ld", older_stop, newer_stop);
    OK(save_number(looker, &folder, 0));
    EXPECT_EQUAL(folder_find(&folder, "*", NULL), 2);
    job_start(older, older_stop);
    job_start(newer, newer_stop);
    (void)number_now(looker);
    job_finish(older);
    const int between = number_now(looker);
    EXPECT(older->status == GW_OK ? between != 0 : between != older->number);
    job_finish(newer);
    const job *last = number_now(looker) == older->number ? older : newer;
    EXPECT(last->status == GW_OK && state_number(looker) == last->number);
    if (older->had_begun)
        EXPECT(last == newer);
}

RANK_TEST(two_saves_in_any_interleaving_leave_one_whole_and_the_later_wins, .ranks = {1},
          .shm_only = true) {
    folder = folder_create(self);
    gw_group *groups[] = {alone(self), alone(self)};
    state looker = state_create(self->world);
    job older = {state_create(groups[0]), .number = 1},
        newer = {state_create(groups[1]), .number = 2};
    long older_stop = 0;
    do {
        long newer_stop = 0;
        do
            interleave(&looker, &older, older_stop, &newer, newer_stop++);
        while (newer.stopped);
        older_stop++;
    } while (older.stopped);
    EXPECT(older_stop > 20);
    state_free(&looker);
    state_free(&older.state);
    state_free(&newer.state);
    RELEASE(groups[0], groups[1]);
    folder_remove(self, &folder);
}

static state other_job;
static int held_file;

static void save_other_job(void) {
    OK(save_number(&other_job, &folder, 3));
}

static void hold_and_save_other_job(void) {
    test_path file;
    EXPECT_EQUAL(folder_find(&folder, "*.safetensors", &file), 1);
    held_file = open(file.text, O_RDONLY);
    struct stat facts;
    EXPECT(fstat(held_file, &facts) == 0 && facts.st_size > 0);
    save_other_job();
    EXPECT(fstat(held_file, &facts) == 0 && facts.st_size == 0);
    close(held_file);
}

RANK_TEST(a_stopped_save_does_not_keep_its_space, .ranks = {1}, .shm_only = true) {
    folder = folder_create(self);
    gw_group *group = alone(self);
    other_job = state_create(group);
    state s = state_create(self->world);
    calls_watch(5, hold_and_save_other_job);
    FAILS(save_number(&s, &folder, 2), GW_ERROR_STATE, "another save");
    EXPECT(calls_stop());
    EXPECT_EQUAL(load_number(group, &folder), 3);
    state_free(&s);
    state_free(&other_job);
    RELEASE(group);
    folder_remove(self, &folder);
}

/* Whether any rank reached the call that was doomed. */
static bool any_stopped(test_rank *self) {
    bool stopped[MOST_RANKS];
    rank_exchange(self, &(bool){calls_stop()}, sizeof(bool), stopped);
    return stopped[0] || stopped[1];
}

static void with_other_job(test_rank *self, bool (*attempt)(test_rank *self, state *s, long stop)) {
    folder = folder_create(self);
    gw_group *group = alone(self);
    other_job = state_create(group);
    state s = state_create(self->world);
    for (int victim = 0; victim < self->ranks; victim++) {
        long stop_at = -1;
        do {
            expect_note("rank %d stops at call %ld", victim, ++stop_at);
            OK(save_number(&s, &folder, 1));
        } while (attempt(self, &s, self->rank == victim ? stop_at : -1));
        EXPECT(stop_at > 3);
    }
    state_free(&s);
    state_free(&other_job);
    RELEASE(group);
    folder_remove(self, &folder);
}

static bool save_and_stop(test_rank *self, state *s, long stop_at) {
    calls_watch_looks(stop_at, save_other_job);
    const gw_status status = save_number(s, &folder, 2);
    const bool stopped = any_stopped(self);
    if (status != GW_OK) {
        FAILS(status, GW_ERROR_STATE, "another save");
        EXPECT_EQUAL(folder_find(&folder, "*", NULL), 2);
    }
    const int number = number_now(s);
    EXPECT(number == 3 || (number == 2 && status == GW_OK));
    return stopped;
}

RANK_TEST(a_job_that_is_stopped_on_any_rank_neither_blocks_nor_spoils_the_next, .ranks = {2},
          .shm_only = true) {
    with_other_job(self, save_and_stop);
}

static bool load_and_stop(test_rank *self, state *s, long stop_at) {
    tensor_fill(s->halves[0], -1);
    calls_watch_looks(stop_at, save_other_job);
    OK(gw_checkpoint_load(s->checkpoint, folder.text));
    const bool stopped = any_stopped(self);
    int numbers[MOST_RANKS];
    rank_exchange(self, &(int){state_number(s)}, sizeof(int), numbers);
    EXPECT(numbers[0] == numbers[1] && (numbers[0] == 1 || numbers[0] == 3));
    return stopped;
}

RANK_TEST(a_load_beside_a_save_gets_the_old_checkpoint_or_the_new, .ranks = {2}, .shm_only = true) {
    with_other_job(self, load_and_stop);
}

/* Leaves a few descriptors free, all of them in the last quarter, which a reader does not keep. */
static void use_up_descriptors(void) {
    int last = 0;
    while (last < 200)
        last = dup(STDERR_FILENO);
    struct rlimit limit;
    EXPECT(getrlimit(RLIMIT_NOFILE, &limit) == 0);
    limit.rlim_cur = (rlim_t)last + 20;
    EXPECT(setrlimit(RLIMIT_NOFILE, &limit) == 0);
}

RANK_TEST(so_does_one_that_cannot_hold_its_files_open, .ranks = {2}, .shm_only = true) {
    use_up_descriptors();
    with_other_job(self, load_and_stop);
}

RANK_TEST(a_reader_keeps_its_checkpoint_through_later_saves, .ranks = {2}) {
    folder = folder_create(self);
    state s = state_create(self->world);
    for (int scarce = 0; scarce < 2; scarce++) {
        gw_checkpoint_reader *reader;
        OK(save_number(&s, &folder, 1));
        if (scarce)
            use_up_descriptors();
        OK(gw_checkpoint_reader_create(self->world, folder.text, &reader));
        OK(save_number(&s, &folder, 2));
        if (scarce)
            FAILS(gw_checkpoint_read(s.checkpoint, reader), GW_ERROR_STATE, "open it again");
        else
            OK(gw_checkpoint_read(s.checkpoint, reader));
        EXPECT_EQUAL(state_number(&s), 1 + scarce);
        RELEASE(reader);
    }
    state_free(&s);
    folder_remove(self, &folder);
}
