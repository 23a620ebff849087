/* Every task runs once, on the pool's threads or on those that a caller supplies. */
#include "core/base/thread_pool.h"
#include "tests/support/suite.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

enum { THREADS = 3, MOST_TASKS = 40 };
typedef enum { ON_THREADS, LEAVES_ALL, LAST_ONLY, DECLINES, MANNERS } manner;

static int calls;

typedef struct {
    gw_worker_fn work;
    void *loop;
    int32_t number;
    pthread_t thread;
} worker;

static void *run_worker(void *user) {
    const worker *self = user;
    self->work(self->loop, self->number);
    return NULL;
}

static int32_t parallel_for(void *user, int32_t count, gw_worker_fn work, void *loop) {
    const manner how = *(manner *)user;
    worker workers[THREADS];
    calls++;
    EXPECT_EQUAL(count, THREADS);
    for (int i = 0; i < THREADS && how == ON_THREADS; i++) {
        workers[i] = (worker){.work = work, .loop = loop, .number = i};
        EXPECT(pthread_create(&workers[i].thread, NULL, run_worker, &workers[i]) == 0);
    }
    for (int i = 0; i < THREADS && how == ON_THREADS; i++)
        pthread_join(workers[i].thread, NULL);
    if (how == LAST_ONLY)
        work(loop, THREADS - 1);
    return how == DECLINES;
}

typedef struct {
    atomic_int runs[MOST_TASKS], order[MOST_TASKS], next;
} record;

static void note(void *user, size_t task) {
    record *self = user;
    self->runs[task]++;
    self->order[self->next++] = (int)task;
}

static void run_all_counts(gwi_thread_pool *pool) {
    for (int count = 0; count <= MOST_TASKS; count++) {
        record seen = {0};
        gwi_thread_pool_run(pool, (size_t)count, note, &seen);
        for (int i = 0; i < MOST_TASKS; i++)
            EXPECT_EQUAL(seen.runs[i], i < count);
    }
}

TEST(every_task_runs_once_whatever_the_caller_does) {
    gwi_thread_pool *pool;
    OK(gwi_thread_pool_create(THREADS, &pool));
    for (manner how = ON_THREADS; how < MANNERS; how++) {
        calls = 0;
        OK(gw_set_parallel_for(parallel_for, &how));
        run_all_counts(pool);
        OK(gw_set_parallel_for(NULL, NULL));
        run_all_counts(pool);
        EXPECT_EQUAL(calls, MOST_TASKS - 1); /* a single task needs no other thread */
    }
    gwi_thread_pool_destroy(pool);
}

TEST(a_worker_starts_with_its_own_run_of_tasks) {
    gwi_thread_pool *pool;
    OK(gwi_thread_pool_create(THREADS, &pool));
    manner how = LAST_ONLY;
    OK(gw_set_parallel_for(parallel_for, &how));
    record seen = {0};
    gwi_thread_pool_run(pool, 6, note, &seen);
    OK(gw_set_parallel_for(NULL, NULL));
    const int expected[] = {4, 5, 1, 0, 3, 2};
    for (int i = 0; i < COUNT(expected); i++)
        EXPECT_EQUAL(seen.order[i], expected[i]);
    gwi_thread_pool_destroy(pool);
}

TEST(a_child_does_not_use_its_parents_threads) {
    manner how = LEAVES_ALL;
    calls = 0;
    OK(gw_set_parallel_for(parallel_for, &how));
    const pid_t child = fork();
    if (child == 0) {
        gwi_thread_pool *pool;
        OK(gwi_thread_pool_create(THREADS, &pool));
        run_all_counts(pool);
        _exit(calls);
    }
    OK(gw_set_parallel_for(NULL, NULL));
    int status;
    EXPECT(waitpid(child, &status, 0) == child && status == 0);
}
