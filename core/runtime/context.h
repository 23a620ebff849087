/* A process's part in a job. */
#pragma once

#include "core/base/object.h"
#include "core/base/thread_pool.h"
#include "core/base/trace.h"
#include "core/runtime/stall.h"
#include "core/tensor/tensor.h"
#include "kernels/kernels.h"
#include "transport/link.h"
#include "transport/shm/segments.h"

extern const gwi_kind gwi_context_kind;

enum { GWI_DEFAULT_HEARTBEAT = 30 };

struct gw_context {
    gwi_object object;
    gwi_link link;
    const gwi_kernels *kernels;
    gwi_thread_pool *pool;
    int threads;
    bool crowded;              /* more ranks than cores, so waits must yield at once */
    gwi_trace_writer *tracing; /* or null */
    double timeout, heartbeat, stall_notice;
    gwi_stall stall;
    gw_context *next_sibling; /* see siblings.h */
    atomic_bool has_siblings;
    gwi_last_operation_cell *last_operation;
    gw_group *world;      /* counts its references here */
    pthread_mutex_t lock; /* for the list of groups and their failures */
    gw_group *groups;
    struct gwi_progress_thread *progress_thread; /* the channels', from their first request on */
    _Atomic uint64_t failures;                   /* of its groups */
    gwi_segments segments;                       /* for shared storage */
    struct gwi_sharded_weights *sharded_weights; /* a list, under `lock` */
    _Atomic size_t unchecked_bytes; /* taken from those since the cgroup's limit was last read */
    gwi_block staging;              /* of background saves, while none is using it; under `lock` */
    _Atomic int64_t bytes_sent, bytes_received, messages_sent, collectives, skipped_steps;
    _Atomic int64_t *nanoseconds_waited; /* for each rank of the job to reach collectives */
    _Atomic double waited_until;         /* some wait has counted the time up to here */
};

gw_status gwi_context_create(const gw_context_options *options, gw_context **context);

gw_counters gwi_context_counters(const gw_context *context);

/* Zeros that the other ranks of this host can map. Both keep the context alive. */
gw_status gwi_storage_create_shared(gw_context *context, size_t bytes, const char *purpose,
                                    gwi_storage **storage);
gw_status gwi_tensor_create_shared(gw_context *context, gw_dtype dtype, int dimensions,
                                   const int64_t *shape, gw_tensor **tensor);
/* Fails if the host's shared memory, which has just grown by `bytes`, cannot fit its cgroup. */
gw_status gwi_shared_check_cgroup(gw_context *context, size_t bytes, const char *purpose);

/* GRADWIRE_THREADS, else a fair share of the cores. */
gw_status gwi_threads_default(int local_ranks, int core_sharers, int *threads);
/* GRADWIRE_TRANSPORT, if it is set, and the words that it takes. */
gw_status gwi_transport_default(gw_transport *transport);
extern const char *const gwi_transport_names[];

static inline void gwi_count(_Atomic int64_t *counter, size_t amount) {
    atomic_fetch_add_explicit(counter, (int64_t)amount, memory_order_relaxed);
}
