/*
 * Dense gradients lie side by side in buckets; each sparse one is a bucket of its own. A bucket is
 * one collective, whose header says which of its gradients this rank has. Buckets start in one
 * fixed order, in a group of their own, so neither the order in which gradients arrive nor the
 * caller's own collectives can put ranks out of step.
 */
#ifndef GWI_REDUCER_REDUCER_H
#define GWI_REDUCER_REDUCER_H

#include "core/collective/collective.h"
#include "core/collective/iovec.h"
#include "core/device/block.h"
#include "core/parameters/parameters.h"
#include "core/reducer/accumulate.h"

extern const gwi_kind gwi_reducer_kind;

typedef struct gwi_bucket gwi_bucket;

/* A parameter, as the reducer sees it. */
typedef struct gwi_slot {
    gwi_bucket *bucket;    /* null if the reducer leaves it out */
    struct gwi_slot *next; /* in its bucket, by ascending offset */
    size_t offset;         /* in its arena, in bytes */
    gw_tensor
        *own; /* dense: its place in the arena; sparse: the result, if the caller gave no handle */
    gw_tensor *submitted;                           /* the caller's handle, which gets the result */
    gwi_block indices, values;                      /* sparse: the rows accumulated so far */
    gwi_device_block device_indices, device_values; /* the same on a device */
    size_t rows;
    gwi_storage *master; /* dense and 16-bit: its sum in float32, from the first that is needed */
    gwi_mirror mirror;
    bool given, final;
    bool has_master; /* which holds this window's sum */
    bool used;       /* by any rank, in the window being or last reduced */
    bool sharded;    /* on all ranks, in that window */
    bool chained;    /* its slices went through a chain of hosts, in that window */
    gwi_shard_spec shards;
    uint64_t call; /* the last that named it, to catch a repeated index */
} gwi_slot;

static inline size_t gwi_slot_row_bytes(const gwi_slot *slot) {
    return gwi_tensor_row_width(slot->own) * gwi_dtype_size(slot->own->dtype);
}

struct gwi_bucket {
    gwi_collective collective;
    gw_reducer *reducer;
    gw_dtype dtype;
    gw_layout layout;
    const gwi_device *device; /* null on the host */
    gwi_event *packed;        /* on a device: behind what the caller gave it */
    gwi_slot *first, *last;
    size_t bytes;
    int count, missing; /* slots, and those not yet final */
    bool has_holes;     /* some rank lacks a gradient that another has */
    bool direct;        /* ranks can read each other's */
};

/* Where a submitted gradient will take its average, and whose it is. */
typedef struct {
    const void *target;
    int32_t index;
} gwi_claim;

struct gw_reducer {
    gwi_object object;
    gw_parameters *list;
    gw_group *group;
    gw_reducer_options options;
    int count, bucket_count;
    gwi_slot *slots;
    gwi_bucket *buckets;
    gwi_bucket **order;
    gwi_storage *arena;              /* of the buckets on the host */
    struct gwi_on_device *on_device; /* null if there are no others */
    gwi_byte_run *runs;              /* scratch: one for each rank */
    gwi_claim *claims;               /* an open hash table, with room for twice the slots */
    bool has_claims;

    int started; /* buckets of this window */
    atomic_bool finishing;
    bool joined; /* this rank has no data in this window */
    int active;
    uint64_t calls;
};

/* Whether a gradient that is given now is added through the slot's `master`. */
static inline bool gwi_slot_sums_in_float32(const gwi_slot *slot, const gw_tensor *gradient) {
    return slot->given && gradient->layout == GW_DENSE && gradient->data != slot->own->data &&
           gwi_dtype_widened(gradient->dtype) != gradient->dtype &&
           !slot->bucket->reducer->options.accumulate_in_16_bits;
}

static inline gwi_accumulation gwi_slot_accumulation(const gwi_slot *slot,
                                                     const gw_tensor *gradient) {
    return (gwi_accumulation){gradient->dtype, gradient->elements, gradient->data, slot->own->data,
                              slot->master->data};
}

/* Local parameters among `indices` are left out. */
gw_status gwi_reducer_create(gw_parameters *list, const gw_reducer_options *options, int32_t count,
                             const int32_t *indices, gw_reducer **reducer);
gw_status gwi_reducer_buffer(gw_reducer *reducer, int32_t index, gw_tensor **buffer);

/* Fails if the reducer leaves a parameter out. */
gw_status gwi_reducer_require_bucket(const gw_reducer *reducer, int32_t index);

/* Accumulates gradients, or with `final` submits them. */
gw_status gwi_reducer_give(gw_reducer *reducer, int32_t count, const int32_t *indices,
                           gw_tensor *const *gradients, bool final, gw_stream stream);
gw_status gwi_reducer_finish(gw_reducer *reducer, bool joined, gw_stream stream,
                             gw_request **request);
gw_status gwi_reducer_clear(gw_reducer *reducer);

/* Checks that `count` indices all name parameters of the reducer. */
gw_status gwi_reducer_check_indices(const gw_reducer *reducer, int32_t count,
                                    const int32_t *indices);

/* Refuses a gradient that is another parameter's too. With `final`, it is then this one's. */
gw_status gwi_claims_check(gw_reducer *reducer, int32_t index, const gw_tensor *gradient,
                           bool final);
/* Keeps only the claims of the gradients that the slots hold. */
void gwi_claims_reset(gw_reducer *reducer);

gwi_storage *gwi_bucket_arena(const gwi_bucket *bucket);
/* Readies a bucket's collective for this window. */
gwi_work *gwi_bucket_prepare(gwi_bucket *bucket);

/* What each rank's gradient is multiplied by, once a bucket of the window has met. */
double gwi_reducer_scale(const gw_reducer *reducer);

/* Neighbours in a bucket that every rank needs the whole average of. */
typedef struct {
    const gwi_slot *rest; /* starts as the bucket's first */
    size_t offset, elements;
} gwi_stretch;

bool gwi_stretch_next(gwi_stretch *stretch);

/* Sets the reducer's `runs` to each rank's slices of a bucket's sharded gradients. */
void gwi_bucket_open_runs(const gwi_bucket *bucket);
/* Leaves each rank with the average of its own slices of a bucket's sharded gradients. */
gw_status gwi_bucket_scatter(const gwi_bucket *bucket, double scale);

#endif
