/* The threads that kernels run on. */
#pragma once

#include "core/base/error.h"

#include <stddef.h>

typedef struct gwi_thread_pool gwi_thread_pool;
typedef void (*gwi_task)(void *user, size_t index);

/* `threads` counts the caller's. The others start on first use. */
gw_status gwi_thread_pool_create(int threads, gwi_thread_pool **pool);
void gwi_thread_pool_destroy(gwi_thread_pool *pool);
int gwi_thread_pool_size(const gwi_thread_pool *pool);

/* See gw_set_parallel_for(). */
void gwi_parallel_for_set(gw_parallel_for_fn parallel_for, void *user);

/*
 * Runs task(user, 0) to task(user, count - 1), on any threads in any order, and returns when all
 * are done. The caller takes part, and runs them all if the pool is busy.
 *
 * Each thread has an equal run of consecutive tasks, and takes others' only when it has done those.
 * So in a loop that repeats, memory stays in the cache and on the NUMA node of the thread that
 * touched it first.
 */
void gwi_thread_pool_run(gwi_thread_pool *pool, size_t count, gwi_task task, void *user);
