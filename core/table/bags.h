/*
 * Lists of rows to combine. The host makes them, with the rows' addresses, for the kernel of
 * whichever processor holds a sharding's tables.
 */
#pragma once

#include "core/parameters/sharding.h"

/* Where the arithmetic of one call runs. */
typedef struct {
    gw_sharding *sharding;
    gwi_arena *arena; /* for all that the host needs until the call ends */
    gwi_stream stream;
    bool waits; /* for the device at the end, since the caller has named no stream */
} gwi_table_call;

/* A collective call takes the sharding's `arena`. Any other brings its own, to be thread safe. */
gwi_table_call gwi_table_call_begin(gw_sharding *sharding, gwi_arena *arena, gw_stream stream);
/* Call it before releasing storage that the call's stream has used. */
gw_status gwi_table_call_release(const gwi_table_call *call);
/* Does that too, and resets the arena. Takes and returns the call's status. */
gw_status gwi_table_call_end(const gwi_table_call *call, gw_status status);
/* Memory beside the tables, which is not zeroed. Not thread safe. */
gw_status gwi_table_storage(const gwi_table_call *call, size_t bytes, gwi_storage **storage);

static inline size_t gwi_table_rows_bytes(const gwi_sharded_tensor *table, gw_dtype dtype,
                                          size_t count) {
    return count * (sizeof(int64_t) + gwi_table_row_bytes(table, dtype)) + GWI_CACHE_LINE;
}

/* Lays out `count` sparse rows with these indices in so much storage, and leaves their values. */
gw_status gwi_table_rows_at(const gwi_table_call *call, const gwi_storage *storage,
                            const int64_t *indices, size_t count, gwi_rows *rows);

/* The arrays are those of gwi_row_sum_job. */
typedef struct {
    size_t count, length; /* bags and entries so far */
    const void **rows;
    double *scales;
    void **outputs;
    uint32_t *starts;
    size_t bytes; /* of all four, which lie end to end */
} gwi_bags;

typedef struct {
    size_t count, length; /* at most */
    bool has_scales, has_outputs;
} gwi_bags_room;

size_t gwi_bags_bytes(gwi_bags_room room);
/* An empty list, in that many bytes. */
gwi_bags gwi_bags_at(gwi_bags_room room, char *memory);
gw_status gwi_bags_create(gwi_arena *arena, gwi_bags_room room, gwi_bags *bags);

static inline void gwi_bags_add(gwi_bags *bags, const void *row, double scale) {
    if (bags->scales)
        bags->scales[bags->length] = scale;
    bags->rows[bags->length++] = row;
}

/* Ends a bag. */
static inline void gwi_bags_close(gwi_bags *bags, void *output) {
    if (bags->outputs)
        bags->outputs[bags->count] = output;
    bags->starts[++bags->count] = (uint32_t)bags->length;
}

/* A job for rows of `table`, with a scale of 1. */
gwi_bag_job gwi_bag_job_of(gwi_bag_kind kind, const gwi_sharded_tensor *table, gw_dtype input,
                           gw_dtype output);
/* Points a job at the lists, or at their copy at `memory`. */
void gwi_bags_locate(const gwi_bags *bags, const void *memory, gwi_row_sum_job *job);
/* On a device it waits for the stream, sends the lists, and queues the kernel. */
gw_status gwi_bags_run(const gwi_table_call *call, const gwi_bags *bags, gwi_bag_job job);
