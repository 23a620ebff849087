/* A process's part in a job. */
#ifndef GWI_CONTEXT_H
#define GWI_CONTEXT_H

#include "core/base/object.h"
#include "core/base/pool.h"
#include "kernels/kernels.h"
#include "transport/link.h"
#include "transport/shm/segments.h"

extern const gwi_kind gwi_context_kind;

enum { GWI_DEFAULT_TIMEOUT = 600 };

struct gw_context {
    gwi_object object;
    gwi_link link;
    const gwi_kernels *kernels;
    gwi_pool *pool;
    int threads;
    bool crowded; /* more ranks than cores, so waits must yield at once */
    bool tracing;
    double timeout, heartbeat;
    gwi_activity_cell *activity;
    gw_group *world;      /* counts its references here */
    pthread_mutex_t lock; /* for the list of groups and their failures */
    gw_group *groups;
    _Atomic uint64_t failures;      /* of its groups */
    gwi_segments segments;          /* for shared storage */
    _Atomic size_t unchecked_bytes; /* taken from those since the cgroup's limit was last read */
    _Atomic int64_t bytes_sent, bytes_received, collectives, skipped_steps;
    _Atomic int64_t *nanoseconds_waited; /* for each rank of the job to reach collectives */
};

gw_status gwi_context_create(const gw_context_options *options, gw_context **context);

gw_counters gwi_context_counters(const gw_context *context);

/* GRADWIRE_THREADS, else a fair share of the cores. */
gw_status gwi_threads_default(int local_ranks, int core_sharers, int *threads);

static inline void gwi_count(_Atomic int64_t *counter, size_t amount) {
    atomic_fetch_add_explicit(counter, (int64_t)amount, memory_order_relaxed);
}

#endif
