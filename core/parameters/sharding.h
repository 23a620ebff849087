/*
 * A model's fully sharded weights, in units. They lie in one of two ways. On the CPUs of one host
 * there is a single copy that all ranks map: see sharded_weights.h. Anywhere else they are
 * "scattered": each rank keeps its shard of each tensor, and gather.c makes a unit whole in a
 * buffer for as long as it is needed.
 *
 * A table's shards are interleaved rows. A single copy has it in the natural order all the same.
 */
#pragma once

#include "core/base/arena.h"
#include "core/collective/op.h"
#include "core/parameters/sharded_weights.h"
#include "core/tensor/buffer_pool.h"
#include "core/tensor/merge.h"

#include <sys/queue.h>

extern const gwi_kind gwi_sharding_kind;

typedef struct {
    gw_tensor *form; /* its type, shape and strides, and the place of its shards; no memory */
    int unit;
    size_t offset; /* in the single copy, or else in its unit's buffer */
    gwi_shard_spec shards;
    char *shard;            /* this rank's, if scattered */
    gwi_interleaving order; /* set for a table */
} gwi_sharded_tensor;

static inline bool gwi_is_table(const gwi_sharded_tensor *tensor) {
    return tensor->order.ranks;
}

enum { GWI_SUCCESSORS = 4 };

typedef struct {
    char *name;
    int first, count; /* its tensors */
    size_t bytes;     /* when gathered */
    bool is_gathered, is_table;
    struct gwi_unit_buffer *buffer; /* that holds its weights or soon will, even after a drop */
    /* Which unit came after it, by the one that came before: that tells forward from backward. */
    struct {
        int before, after;
    } successors[GWI_SUCCESSORS];
    unsigned successor_count;
} gwi_unit;

struct gw_sharding {
    gwi_object object;
    gw_group *group;
    gw_group *owners;   /* those of `group` that hold this rank's copy between them */
    gw_group *replicas; /* those that hold this rank's shard in each copy; null if there is one */
    const gwi_device *device; /* of gathered weights */
    bool offloads, is_single_copy, is_committed;

    gwi_unit *units;
    gwi_sharded_tensor *tensors;
    int unit_count, tensor_count;
    gwi_block unit_memory, tensor_memory;
    uint64_t digest; /* of all that was added, and then of which sharding it is */

    gwi_sharded_weights single;
    gwi_storage *storage; /* of the scattered shards */

    TAILQ_HEAD(, gwi_unit_buffer) buffers; /* the one that was used longest ago is first */
    int last, before_last, ahead;          /* the units last gathered and last prefetched, or -1 */
    gwi_stream uploads;                    /* of offloaded shards */
    gwi_block operands;

    /* Scratch on the host, for the collective calls of tables. */
    gwi_buffer_pool row_buffers;
    gwi_arena arena;
    gwi_merge merge;

    /* The first of a step's look-ups to fail on this rank alone, until the others have heard. */
    atomic_bool has_lookup_failure;
    gwi_error lookup_failure;
};

/*
 * How scattered weights or gradients are cut. An optimizer must follow it, so it falls on the
 * blocks of the norm and, unless that is too uneven, on rows. `dealt` counts the granules so far.
 */
gwi_shard_spec gwi_scattered_shards(const gw_tensor *form, int ranks, size_t *dealt);

gw_status gwi_sharding_create(gw_group *group, const gw_sharding_options *options,
                              gw_sharding **sharding);
gw_status gwi_sharding_add_unit(gw_sharding *self, const char *name, int32_t *unit);
gw_status gwi_sharding_add_tensor(gw_sharding *self, gw_tensor *form, int32_t *tensor);
gw_status gwi_sharding_add_table(gw_sharding *self, const char *name, gw_tensor *form,
                                 int32_t *unit, int32_t *table);
gw_status gwi_sharding_commit(gw_sharding *self);
/* Fails unless it is committed and has that `number` among `count`. `what` is such as "unit". */
gw_status gwi_sharding_check(const gw_sharding *self, const char *what, int32_t number, int count);
/* Whether `group` has the sharding's ranks, in the same order. */
bool gwi_sharding_has_ranks_of(const gw_sharding *self, const gw_group *group);

/* ---- gather.c ---- */

gw_status gwi_sharding_gather(gw_sharding *self, int32_t unit, gw_stream stream);
gw_status gwi_sharding_drop(gw_sharding *self, int32_t unit, gw_stream stream);
gw_status gwi_sharding_weights(gw_sharding *self, int32_t tensor, gw_tensor **weights);
/* A tensor as a whole, and with `own` as its shard. Fails if it is scattered and not gathered. */
gw_status gwi_sharding_operand(const gw_sharding *self, int32_t tensor, gwi_operand *operand);
/* The unit's buffer has been written to, so it must not serve another gather. */
void gwi_sharding_spoil(gw_sharding *self, int unit);
/*
 * Before the shards change, behind `stream`: forgets the buffers' contents, and lets prefetches
 * end. Fails if a unit is still gathered.
 */
gw_status gwi_sharding_settle(gw_sharding *self, gw_stream stream);
void gwi_sharding_free_buffers(gw_sharding *self);

/* ---- tables.c ---- */

/* Fails unless tensor `table` is one. */
gw_status gwi_sharding_check_table(const gw_sharding *self, int32_t table);
gw_status gwi_sharding_own_rows(const gw_sharding *self, int32_t table, gw_tensor **ids);
gw_status gwi_sharding_write_rows(gw_sharding *self, int32_t table, int64_t first,
                                  const gw_tensor *values, int root, gw_stream stream);
/* A job that copies this rank's rows into its scattered shard, from all the table's at `rows`. */
gwi_rearrange_job gwi_table_shard_job(const gw_sharding *self, const gwi_sharded_tensor *table,
                                      void *rows);

static inline size_t gwi_table_place(const gwi_sharded_tensor *table, int rank) {
    return (size_t)(rank + table->shards.ranks - table->shards.first) % table->order.ranks;
}

static inline size_t gwi_table_row_bytes(const gwi_sharded_tensor *table, gw_dtype dtype) {
    return table->order.width * gwi_dtype_size(dtype);
}

/* ---- writes.c ---- */

gw_status gwi_sharding_commit_writes(gw_sharding *self, int32_t count, const int32_t *tensors,
                                     int root, gw_stream stream);
