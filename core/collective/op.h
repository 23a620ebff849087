/*
 * The descriptor of a collective operation: what it does, and to which memory. The public calls,
 * the reducer, the optimizer and checkpoints all describe their traffic so, and leave the choice of
 * an algorithm to select.c.
 */
#pragma once

#include "core/collective/shard_spec.h"
#include "core/runtime/wait.h"
#include "transport/route.h"

/* The other ranks, starting after this one, so that not all turn to the same rank at once. */
#define GWI_EACH_PEER(group, peer)                                                                 \
    for (int peer = ((group)->rank + 1) % (group)->size; (peer) != (group)->rank;                  \
         (peer) = ((peer) + 1) % (group)->size)

/* An array that an operation reads or writes, and which rank owns which of its elements. */
typedef struct {
    char *data;
    size_t element_bytes;
    gwi_shard_spec shards;
    const size_t *bounds; /* if set, rank r owns elements bounds[r] up to bounds[r + 1] instead */
    const int64_t *rows;  /* if set, an all-gather moves only these granules, which ascend */
    size_t row_count;
    char *own; /* if set, an all-gather reads this rank's shard here, and a reduce-scatter writes it
                */
} gwi_operand;

typedef enum {
    GWI_ALL_REDUCE,
    GWI_REDUCE_SCATTER,
    GWI_ALL_GATHER,
    GWI_BROADCAST,
    GWI_ALL_TO_ALL,   /* from the first operand's shards to the second's */
    GWI_SEND_RECEIVE, /* of each two operands, the first to rank `to` and the second from `from` */
    GWI_SPARSE_ALL_REDUCE
} gwi_op_kind;

typedef struct {
    gw_dtype dtype;
    gw_reduction reduction; /* not GW_MEAN, which is a scaled sum */
    double scale;
    gw_dtype wire_dtype; /* unless 0, a sum of float32 crosses between hosts in this type */
} gwi_arithmetic;

/* The first four kinds work in place on any number of operands, which share frames and launches. */
typedef struct {
    gwi_op_kind kind;
    const gwi_device *device; /* that holds the operands, or null for the host */
    const gwi_operand *operands;
    size_t count;      /* on a device, the same on all ranks */
    size_t host_count; /* with a `device`, the first `host_count` operands are on the host */
    int root;          /* of a broadcast */
    int to, from;      /* -1 for nobody */

    gwi_arithmetic arithmetic;
    /* In a reduce-scatter on a device: an operand that has an `own` may be null, for zeros. */
    bool may_have_holes;
    /* If set, all ranks' operands are in shared memory, at the same offsets as ours from here. */
    const char *shared;
    bool written_since_header; /* some rank wrote them after the header check: wait for it */

    /*
     * May be set for an all-gather on the host, to make this rank's shards while they travel. It
     * returns once `bytes` of operand `operand`, and all operands before it, are written. In the
     * last call `operand` is `count`. It may use the other ranks' memory, through host/fused.h.
     */
    void (*produce)(void *user, size_t operand, size_t bytes);
    void *user;

    /* A sparse all-reduce sums the rows of all `parts` of all ranks into new rows for `result`. */
    const gwi_rows *parts;
    int part_count;
    gw_tensor *result;
} gwi_op;

/* Whether a reduction uses its wire type. */
static inline bool gwi_op_is_narrowed(const gw_group *group, const gwi_op *op) {
    const gwi_arithmetic how = op->arithmetic;
    return how.wire_dtype && how.dtype == GW_FLOAT32 && how.reduction == GW_SUM &&
           group->topology.nodes > 1;
}

/* An array whose shards are as even as whole cache lines allow. */
gwi_operand gwi_operand_of(const gw_group *group, void *data, size_t elements,
                           size_t element_bytes);

static inline size_t gwi_operand_bytes(const gwi_operand *operand) {
    return operand->shards.elements * operand->element_bytes;
}

static inline gwi_interval gwi_operand_shard(const gwi_operand *operand, int rank) {
    return operand->bounds ? (gwi_interval){operand->bounds[rank], operand->bounds[rank + 1]}
                           : gwi_shard_of(&operand->shards, rank);
}

/* Where an operand's shard of `rank` lies within it. Null if it has no memory. */
static inline char *gwi_operand_place(const gwi_operand *operand, int rank) {
    return operand->data
               ? operand->data + gwi_operand_shard(operand, rank).begin * operand->element_bytes
               : NULL;
}

static inline size_t gwi_operand_shard_bytes(const gwi_operand *operand, int rank) {
    return gwi_length(gwi_operand_shard(operand, rank)) * operand->element_bytes;
}

/* Which of the operand's `rows` a rank owns. */
gwi_interval gwi_operand_rows(const gwi_operand *operand, int rank);
/* The length of the longest shard, in elements. */
size_t gwi_operand_longest(const gwi_operand *operand, int ranks);

/*
 * What this rank sends to `rank` and receives from it, if each sends straight to each. Its route to
 * itself is a local copy. A reduction combines what all routes receive, and does not store each.
 * The operation must have one operand, or the two that its kind takes.
 */
gwi_route gwi_op_route(const gw_group *group, const gwi_op *op, int rank);

/* ---- select.c ---- */

/* Whether the data is small enough to travel behind the header, which `trailer` bytes also do. */
bool gwi_op_is_eager(const gw_group *group, const gwi_op *op, size_t trailer);
/* Whether it is cheapest for each rank to send all of `bytes` to each other one. */
bool gwi_is_small(const gw_group *group, size_t bytes);

/*
 * Runs an operation inside a collective whose headers have agreed. On a device it only queues work,
 * and must lie between the next two calls.
 */
gw_status gwi_op_run(gw_group *group, const gwi_op *op);

/* ---- device/comm.c. With a null `device` the first two do nothing. ---- */

/*
 * Gives the stream that operations go to, and holds it back until `ready`, unless that is null. A
 * group's first call opens its communicator, and must lie in a collective.
 */
gw_status gwi_ops_begin(gw_group *group, const gwi_device *device, gwi_event *ready,
                        gwi_stream *stream);
/*
 * Takes their `status`, and waits only if that is a failure. It then fails the group and aborts the
 * stream's work, so that the device has let go of the caller's memory.
 */
gw_status gwi_ops_end(gw_group *group, const gwi_device *device, gw_status status);

/* Two ways to follow all that is in that stream by now, which the ranks must have agreed on. */
gw_status gwi_ops_completion(gw_group *group, gwi_completion *completion);
gw_status gwi_ops_hold_back(gw_group *group, gwi_stream stream);

/* If so, operations wait for no rank, but only a caller's thread may run them. */
bool gwi_ops_use_nccl(const gw_group *group);
gwi_launch_mark gwi_ops_last_launch(const gw_group *group);
