/* The library's threads and the caller's, all at once. CI also runs this under ThreadSanitizer. */
#include "tests/checkpoint/files.h"
#include "tests/faults/workload.h"
#include "tests/support/model.h"
#include "tests/support/suite.h"
#include "tests/support/trial.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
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
    const test_path folder = folder_create(self);
    test_workload work = workload_create(self, kind, seed, folder.text);
    watcher watching = {self, rank_counters(self).collectives + 60};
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
    folder_remove(self, &folder);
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
    abort_amid(self, BACKGROUND_SAVES, seed);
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

typedef struct {
    atomic_bool begun, ended;
} slow_deletion;

static void delete_slowly(void *user) {
    slow_deletion *deletion = user;
    deletion->begun = true;
    usleep(100000);
    deletion->ended = true;
}

static void *finalize(void *handle) {
    OK(gw_release(handle));
    return NULL;
}

RANK_TEST(a_call_waits_for_a_release_on_another_thread, .ranks = {1}, .shm_only = true) {
    test_model model = model_create(
        self->world, NULL,
        PARAMETERS({"a", GW_FLOAT32, GW_DENSE, 1, 0}, {"b", GW_FLOAT32, GW_DENSE, 1, 0}));
    slow_deletion deletion = {0};
    gw_wrap_options options;
    OK(gw_wrap_options_init(&options, sizeof options));
    options.deleter = delete_slowly;
    options.deleter_user = &deletion;
    gw_tensor *gradient = NULL;
    float value = 1;
    OK(gw_tensor_wrap(&value, GW_FLOAT32, INTS(1), NULL, &options, &gradient));
    OK(model_submit(&model, 0, gradient));
    RELEASE(gradient);

    pthread_t thread;
    EXPECT(pthread_create(&thread, NULL, finalize, model.reducer) == 0);
    while (!deletion.begun)
        usleep(1000);
    OK(gw_reducer_create(model.parameters, NULL, &model.reducer));
    EXPECT(deletion.ended);
    pthread_join(thread, NULL);
    model_free(&model);
}

/* Each release reads the list's entries, which move as it grows. */
RANK_TEST(another_thread_releases_optimizers_of_a_growing_list, .ranks = {2}, .shm_only = true) {
    test_model model =
        model_create(self->world, NULL, PARAMETERS({"first", GW_FLOAT32, GW_DENSE, 64, 0}));
    gw_optimizer_options options;
    gw_rule_options rule;
    OK(gw_optimizer_options_init(&options, sizeof options));
    OK(gw_rule_options_init(&rule, sizeof rule, GW_SGD));
    options.shard = 1;
    for (int round = 0; round < 20; round++) {
        gw_optimizer *optimizer = NULL;
        OK(gw_optimizer_create(model.parameters, &options, &optimizer));
        OK(gw_optimizer_add_group(optimizer, &rule, 1, NULL, NULL));
        pthread_t thread;
        EXPECT(pthread_create(&thread, NULL, finalize, optimizer) == 0);
        for (int i = 0; i < 20; i++) {
            char name[32];
            snprintf(name, sizeof name, "%d.%d", round, i);
            gw_tensor *weights = tensor_zeros(GW_FLOAT32, INTS(1));
            OK(gw_parameters_add(model.parameters, name, weights, GW_DENSE, NULL));
            RELEASE(weights);
        }
        OK(gw_parameters_commit(model.parameters));
        pthread_join(thread, NULL);
    }
    /* With no sharded optimizer left, every rank gets the whole average. */
    gw_tensor *gradient = tensor_zeros(GW_FLOAT32, INTS(64));
    tensor_fill(gradient, 1 + 2 * self->rank);
    OK(model_submit(&model, 0, gradient));
    OK(model_finish(&model));
    EXPECT_EQUAL(tensor_get(gradient, 0), 2);
    EXPECT_EQUAL(tensor_get(gradient, 63), 2);
    RELEASE(gradient);
    model_free(&model);
}
