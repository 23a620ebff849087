#include "core/base/thread_pool.h"

#include "core/base/eventcount.h"
#include "core/base/memory.h"
#include "core/base/object.h"

/* Long enough to bridge the passes of one step, short enough not to compete with the model. */
static const double SPIN_SECONDS = 30e-6;

struct gwi_thread_pool {
    atomic_flag busy;
    gwi_task task;
    void *user;
    size_t count;
    atomic_long unclaimed; /* tasks nobody has taken; a claim makes the fields above safe to read */
    atomic_long unfinished;
    atomic_bool stopping;
    gwi_eventcount work, done;
    int wanted, started;
    pthread_t threads[];
};

static void run_tasks(gwi_thread_pool *pool) {
    long left = pool->unclaimed;
    while (left > 0) {
        if (!atomic_compare_exchange_weak(&pool->unclaimed, &left, left - 1))
            continue;
        pool->task(pool->user, pool->count - (size_t)left);
        if (--pool->unfinished == 0)
            gwi_eventcount_notify(&pool->done);
        left = pool->unclaimed;
    }
}

static bool has_work(gwi_thread_pool *pool) {
    return pool->unclaimed > 0 || pool->stopping;
}

static bool is_done(gwi_thread_pool *pool) {
    return pool->unfinished == 0;
}

static void await(gwi_thread_pool *pool, gwi_eventcount *eventcount,
                  bool (*condition)(gwi_thread_pool *)) {
    const double spin_until = gwi_now() + SPIN_SECONDS;
    while (!condition(pool)) {
        if (gwi_now() < spin_until) {
            gwi_relax();
            continue;
        }
        const uint32_t ticket = gwi_eventcount_prepare(eventcount);
        if (!condition(pool))
            gwi_eventcount_wait(eventcount, ticket, -1);
    }
}

static void serve(void *user) {
    gwi_thread_pool *pool = user;
    while (!pool->stopping) {
        run_tasks(pool);
        await(pool, &pool->work, has_work);
    }
}

gw_status gwi_thread_pool_create(int threads, gwi_thread_pool **pool) {
    gwi_thread_pool *made =
        gwi_allocate(1, sizeof *made + (size_t)threads * sizeof(pthread_t), "the thread pool");
    if (!made)
        return GW_ERROR_MEMORY;
    made->wanted = threads - 1;
    *pool = made;
    return GW_OK;
}

void gwi_thread_pool_destroy(gwi_thread_pool *pool) {
    if (!pool)
        return;
    pool->stopping = true;
    gwi_eventcount_notify(&pool->work);
    for (int i = 0; i < pool->started; i++)
        pthread_join(pool->threads[i], NULL);
    free(pool);
}

int gwi_thread_pool_size(const gwi_thread_pool *pool) {
    return pool->wanted + 1;
}

void gwi_thread_pool_run(gwi_thread_pool *pool, size_t count, gwi_task task, void *user) {
    if (count < 2 || !pool->wanted || atomic_flag_test_and_set(&pool->busy)) {
        for (size_t i = 0; i < count; i++)
            task(user, i);
        return;
    }
    /* Results do not depend on the thread count, so a thread that cannot start is done without. */
    while (pool->started < pool->wanted &&
           gwi_thread_start(&pool->threads[pool->started], "gw-pool", serve, pool) == GW_OK)
        pool->started++;
    pool->task = task;
    pool->user = user;
    pool->count = count;
    pool->unfinished = (long)count;
    pool->unclaimed = (long)count;
    gwi_eventcount_notify(&pool->work);
    run_tasks(pool);
    await(pool, &pool->done, is_done);
    atomic_flag_clear(&pool->busy);
}
