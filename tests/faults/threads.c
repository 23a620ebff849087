/* The library's threads and the caller's, all at once. CI also runs this under ThreadSanitizer. */
#include "tests/faults/workload.h"
#include "tests/support/suite.h"
#include "tests/support/trial.h"

#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

typedef struct {
    test_rank *rank;
    int64_t collectives; /* after so many, or as many looks, rank 0 aborts */
} watcher;

static void *watch_then_abort(void *user) {
    const watcher *self = user;
    gw_counters counters = {.size = sizeof counters};
    for (int looks = 0; looks < 200 && counters.collectives < self->collectives; looks++) {
        OK(gw_context_counters(self->rank->context, &counters));
        usleep(1000);
    }
    if (self->rank->rank == 0)
        OK(gw_context_abort(self->rank->context, "time is up"));
    return NULL;
}

static void abort_amid(test_rank *self, workload_kind kind, uint64_t seed) {
    expect_note("kind %d, seed %d", kind, (int)seed);
    self->options.threads = 2;
    rank_join(self);
    test_workload work = workload_create(self, kind, seed, NULL);
    watcher watching = {self, 60};
    pthread_t thread;
    rank_meet(self);
    EXPECT(pthread_create(&thread, NULL, watch_then_abort, &watching) == 0);
    FAILS(workload_run(&work), GW_ERROR_ABORTED, "time is up");
    pthread_join(thread, NULL);
    gw_group *again = NULL;
    OK(gw_group_shrink(self->world, &again));
    trial_run(self->context, again, trial_random(seed, 1000));
    workload_free(&work);
    RELEASE(again);
    rank_leave(self);
}

RANK_TEST(another_thread_aborts_any_work, .ranks = {2}, .shm_only = true, .placements = {"001"},
          .unjoined = true) {
    /* Layers that are large enough for the pool. */
    uint64_t seed = 0;
    while (workload_length(seed) < 200000)
        seed++;
    abort_amid(self, COLLECTIVES, seed);
    abort_amid(self, STEPS, seed);
    abort_amid(self, MESSAGES, seed);
}

static void *reduce_in_group(void *group) {
    for (uint64_t seed = 0; seed < 12; seed++) {
        trial_plan plan = trial_random(seed, 100000);
        plan.memory = MEMORY_OWNED;
        trial_run(NULL, group, plan);
    }
    return NULL;
}

RANK_TEST(threads_share_a_context_and_its_trace, .ranks = {2}, .unjoined = true) {
    char path[] = "/tmp/gradwire-trace-XXXXXX";
    EXPECT(close(mkstemp(path)) == 0);
    setenv("GRADWIRE_TRACE", path, 1);
    self->options.threads = 2;
    rank_join(self);
    unlink(path);
    gw_group *groups[] = {rank_new_group(self), rank_new_group(self)};
    pthread_t threads[COUNT(groups)];
    for (int i = 0; i < COUNT(groups); i++)
        EXPECT(pthread_create(&threads[i], NULL, reduce_in_group, groups[i]) == 0);
    for (int i = 0; i < COUNT(groups); i++)
        pthread_join(threads[i], NULL);
    RELEASE(groups[0], groups[1]);
}
