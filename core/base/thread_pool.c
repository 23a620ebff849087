#include "core/base/thread_pool.h"

#include "core/base/eventcount.h"
#include "core/base/memory.h"
#include "core/base/object.h"

/* Long enough to bridge the passes of one step, short enough not to compete with the model. */
static const double SPIN_SECONDS = 30e-6;

typedef struct {
    /* Its tasks that nobody has taken: the first in the high half, and their end in the low. */
    _Alignas(GWI_CACHE_LINE) _Atomic uint64_t tasks;
    gwi_thread_pool *pool;
    pthread_t thread;
    uint64_t seen; /* the last loop that its thread joined */
} worker;

struct gwi_thread_pool {
    gwi_block memory;
    atomic_flag busy;
    gwi_task task; /* taking a task makes this and `user` safe to read */
    void *user;
    _Atomic uint64_t loops;
    atomic_size_t unfinished;
    atomic_bool stopping;
    gwi_eventcount work, done;
    int size, started;
    worker workers[]; /* the first is the caller */
};

static _Thread_local struct {
    gw_parallel_for_fn function;
    void *user;
} callers_threads;

/* A child has none of its parent's other threads, and GNU OpenMP would wait for them for ever. */
static void forget_callers_threads(void) {
    callers_threads.function = NULL;
}

static void watch_forks(void) {
    pthread_atfork(NULL, NULL, forget_callers_threads);
}

void gwi_parallel_for_set(gw_parallel_for_fn parallel_for, void *user) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    callers_threads.function = parallel_for;
    callers_threads.user = user;
}

/* The owner takes its first task and the others its last, so that each goes on where it was. */
static bool take_task(worker *from, bool is_owner, size_t *task) {
    for (uint64_t left = from->tasks; left >> 32 < (uint32_t)left;) {
        *task = is_owner ? left >> 32 : (uint32_t)left - 1;
        if (atomic_compare_exchange_weak(&from->tasks, &left,
                                         is_owner ? left + (1ULL << 32) : left - 1))
            return true;
    }
    return false;
}

static void run_tasks(void *loop, int32_t number) {
    gwi_thread_pool *pool = loop;
    size_t done = 0;
    for (int i = 0; i < pool->size; i++) {
        worker *from = &pool->workers[((uint32_t)number + (uint32_t)i) % (uint32_t)pool->size];
        for (size_t task; take_task(from, i == 0, &task); done++)
            pool->task(pool->user, task);
    }
    if (done && atomic_fetch_sub(&pool->unfinished, done) == done)
        gwi_eventcount_notify(&pool->done);
}

static bool has_work(const worker *self) {
    return self->pool->loops != self->seen || self->pool->stopping;
}

static bool is_done(const worker *self) {
    return self->pool->unfinished == 0;
}

static void await(const worker *self, gwi_eventcount *eventcount,
                  bool (*condition)(const worker *)) {
    const double spin_until = gwi_now() + SPIN_SECONDS;
    while (!condition(self)) {
        if (gwi_now() < spin_until) {
            gwi_relax();
            continue;
        }
        const uint32_t ticket = gwi_eventcount_prepare(eventcount);
        if (!condition(self))
            gwi_eventcount_wait(eventcount, ticket, -1);
    }
}

static void serve(void *user) {
    worker *self = user;
    gwi_thread_pool *pool = self->pool;
    while (!pool->stopping) {
        self->seen = pool->loops;
        run_tasks(pool, (int32_t)(self - pool->workers));
        await(self, &pool->work, has_work);
    }
}

gw_status gwi_thread_pool_create(int threads, gwi_thread_pool **pool) {
    gwi_block memory;
    GWI_TRY(gwi_block_allocate(&memory, sizeof **pool + (size_t)threads * sizeof(worker),
                               "the thread pool"));
    gwi_thread_pool *made = memory.data;
    made->memory = memory;
    made->size = threads;
    made->started = 1;
    for (int i = 0; i < threads; i++)
        made->workers[i].pool = made;
    *pool = made;
    return GW_OK;
}

void gwi_thread_pool_destroy(gwi_thread_pool *pool) {
    if (!pool)
        return;
    pool->stopping = true;
    gwi_eventcount_notify(&pool->work);
    for (int i = 1; i < pool->started; i++)
        pthread_join(pool->workers[i].thread, NULL);
    gwi_block memory = pool->memory;
    gwi_block_free(&memory);
}

int gwi_thread_pool_size(const gwi_thread_pool *pool) {
    return pool->size;
}

/* Results do not depend on the thread count, so a thread that cannot start is done without. */
static void wake_own_threads(gwi_thread_pool *pool) {
    while (pool->started < pool->size &&
           gwi_thread_start(&pool->workers[pool->started].thread, "gw-pool", serve,
                            &pool->workers[pool->started]) == GW_OK)
        pool->started++;
    pool->loops++;
    gwi_eventcount_notify(&pool->work);
}

void gwi_thread_pool_run(gwi_thread_pool *pool, size_t count, gwi_task task, void *user) {
    if (count < 2 || count > UINT32_MAX || pool->size == 1 ||
        atomic_flag_test_and_set(&pool->busy)) {
        for (size_t i = 0; i < count; i++)
            task(user, i);
        return;
    }
    pool->task = task;
    pool->user = user;
    pool->unfinished = count;
    const size_t size = (size_t)pool->size;
    for (size_t i = 0; i < size; i++)
        pool->workers[i].tasks =
            (uint64_t)gwi_divide_up(count * i, size) << 32 | gwi_divide_up(count * (i + 1), size);
    if (!callers_threads.function ||
        callers_threads.function(callers_threads.user, pool->size, run_tasks, pool) != 0)
        wake_own_threads(pool);
    run_tasks(pool, 0);
    await(pool->workers, &pool->done, is_done);
    atomic_flag_clear(&pool->busy);
}
