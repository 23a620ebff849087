/*
 * Dense gradients lie side by side in buckets; each sparse one is a bucket of its own. A bucket is
 * one collective, whose header says which of its gradients this rank has. Buckets start in one
 * fixed order, in a group of their own, so neither the order in which gradients arrive nor the
 * caller's own collectives can put ranks out of step. Through NCCL, see launches.c.
 */
#pragma once

#include "core/collective/collective.h"
#include "core/device/block.h"
#include "core/parameters/parameters.h"

extern const gwi_kind gwi_reducer_kind;

typedef struct gwi_bucket gwi_bucket;

typedef enum { GWI_NOT_REDUCED, GWI_ALL_REDUCED, GWI_SCATTERED } gwi_reduction_kind;

/* What launches.c keeps for a dense gradient that goes through NCCL. */
typedef struct {
    gwi_reduction_kind planned; /* for this window, alike on all ranks */
    gwi_reduction_kind last;    /* what the last window turned out to need */
    gwi_reduction_kind now;     /* in the launch that is being made */
    bool expected;              /* gw_reducer_expect() has named it */
    bool was_sent; /* its bucket's launch read its buffer, and did not take zeros in its place */
    bool stale;    /* its buffer has changed since it was expected or launched */
    char *shard;   /* where its average lies until the window ends, if scattered */
    gwi_device_block saved; /* what its buffer held, while zeros take that place */
} gwi_entry_launch;

/* One parameter's gradient in its bucket. */
typedef struct gwi_bucket_entry {
    gwi_bucket *bucket;            /* null if the reducer leaves it out */
    struct gwi_bucket_entry *next; /* in its bucket, by ascending offset */
    size_t offset;                 /* in its arena, in bytes */
    /* Dense: its place in the arena. Sparse: takes the result, if the caller gave no handle. */
    gw_tensor *buffer;
    gw_tensor *submitted;             /* the caller's handle, which gets the result */
    gwi_device_block indices, values; /* sparse: the rows accumulated so far */
    size_t rows;
    gwi_storage *master; /* dense and 16-bit: its sum in float32, from the first that is needed */
    gwi_host_copy host_copy;
    bool given, final;
    bool has_master; /* which holds this window's sum */
    bool used;       /* by any rank, in the window being or last reduced */
    bool sharded;    /* on all ranks, in that window */
    gwi_shard_spec shards;
    gwi_entry_launch launch;
    uint64_t call; /* the last that named it, to catch a repeated index */
} gwi_bucket_entry;

struct gwi_bucket {
    gwi_collective collective;
    gw_reducer *reducer;
    gw_dtype dtype;
    gw_layout layout;
    const gwi_device *device; /* null on the host */
    gwi_event *packed;        /* on a device: behind what the caller gave it */
    gwi_bucket_entry *first, *last;
    size_t bytes;
    int count, missing; /* entries, and those not yet final */
    int active;         /* the ranks that have data, once its headers have arrived */
    bool is_launched;   /* through NCCL, in this window */
    bool has_holes;     /* some rank lacks a gradient that another has */
    bool shared;        /* ranks can read each other's */
};

/* Where a submitted gradient will take its average, and whose it is. */
typedef struct {
    const void *target;
    int32_t index;
} gwi_claim;

struct gw_reducer {
    gwi_object object;
    gw_parameters *list;
    gw_group *group; /* whose queue runs the buckets */
    gw_reducer_options options;
    int count, bucket_count;
    gwi_bucket_entry *entries;
    gwi_bucket *buckets;
    gwi_bucket **order;    /* those for the queue, then NCCL's dense ones, then its sparse ones */
    int queued, dense_end; /* where the first two kinds end */
    gwi_storage *arena;    /* of the buckets on the host */
    struct gwi_reducer_device *device; /* null if there are no others */
    gwi_operand *operands;             /* scratch, for the bucket that is running */
    gwi_claim *claims;                 /* an open hash table, with room for twice the entries */
    bool has_claims;

    int started; /* buckets of this window, in the queue */
    atomic_bool finishing;
    bool joined; /* this rank has no data in this window */
    int active;
    uint64_t calls;
};

/* Local parameters among `indices` are left out. */
gw_status gwi_reducer_create(gw_parameters *list, const gw_reducer_options *options, int32_t count,
                             const int32_t *indices, gw_reducer **reducer);
gw_status gwi_reducer_buffer(gw_reducer *reducer, int32_t index, gw_tensor **buffer);

/* Fails if the reducer leaves a parameter out. */
gw_status gwi_reducer_require_bucket(const gw_reducer *reducer, int32_t index);

/* Accumulates gradients, or with `final` submits them. */
gw_status gwi_reducer_give(gw_reducer *reducer, int32_t count, const int32_t *indices,
                           gw_tensor *const *gradients, bool final, gw_stream stream);
gw_status gwi_reducer_expect(gw_reducer *reducer, int32_t count, const int32_t *indices,
                             bool is_last, gw_stream stream);
gw_status gwi_reducer_finish(gw_reducer *reducer, bool joined, gw_stream stream,
                             gw_request **request);
gw_status gwi_reducer_clear(gw_reducer *reducer);

/* Checks that `count` indices all name parameters of the reducer. */
gw_status gwi_reducer_check_indices(const gw_reducer *reducer, int32_t count,
                                    const int32_t *indices);

/* Refuses a gradient that is another parameter's too. With `final`, it is then this one's. */
gw_status gwi_claims_check(gw_reducer *reducer, int32_t index, const gw_tensor *gradient,
                           bool final);
/* Keeps only the claims of the gradients that the entries hold. */
void gwi_claims_reset(gw_reducer *reducer);

gwi_storage *gwi_bucket_arena(const gwi_bucket *bucket);
/* Readies a bucket's collective for this window. */
gwi_work *gwi_bucket_prepare(gwi_bucket *bucket, gw_group *group);
/* An operand for each run of neighbouring entries that are `chosen`. Returns their number. */
size_t gwi_bucket_list_runs(const gwi_bucket *bucket, bool (*chosen)(const gwi_bucket_entry *entry),
                            gwi_operand *operands);

#define GWI_EACH_ENTRY(bucket, entry)                                                              \
    for (gwi_bucket_entry *entry = (bucket)->first; (entry); (entry) = (entry)->next)

static inline const gwi_parameter *gwi_entry_parameter(const gwi_bucket_entry *entry) {
    const gw_reducer *reducer = entry->bucket->reducer;
    return &reducer->list->items[entry - reducer->entries];
}

/* A tied gradient is summed over its stages next, which takes all of it. */
static inline bool gwi_entry_wants_shard(const gwi_bucket_entry *entry) {
    return gwi_entry_parameter(entry)->sharders && !gwi_entry_parameter(entry)->holders;
}

/* What each rank's gradient is multiplied by, if `active` ranks have data. */
double gwi_reducer_scale(const gw_reducer *reducer, int active);

/* The gradients of one call to accumulate or submit. */
typedef struct {
    gw_reducer *reducer;
    int32_t count;
    const int32_t *indices;
    gw_tensor *const *gradients; /* null, or a null one, means that it is in its buffer already */
    bool final;
} gwi_submission;

/* Adds checked gradients to their entries. A failure changes nothing, or else fails the group. */
gw_status gwi_sums_add(const gwi_submission *call, gw_stream stream);
