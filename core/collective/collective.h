/*
 * Every collective starts with each rank sending a header to each other one, and no data is touched
 * until all headers agree. Small collectives carry their data behind the header and are then done,
 * in one hop. Larger ones go on to run().
 */
#ifndef GWI_COLLECTIVE_COLLECTIVE_H
#define GWI_COLLECTIVE_COLLECTIVE_H

#include "core/runtime/request.h"
#include "core/runtime/wait.h"
#include "core/tensor/tensor.h"

/* Must be equal on all ranks. It has no padding, so that bytes can be compared. */
typedef struct {
    char name[32];
    uint64_t sequence;
    uint64_t count;           /* elements */
    uint64_t digest;          /* of whatever else must agree */
    int32_t root;             /* or -1 */
    int16_t dtype, reduction; /* or 0 */
} gwi_header;

typedef struct gwi_collective gwi_collective;

/* Any of these may be null. With no `run`, `unpack` finishes the collective. */
typedef struct {
    /* Writes what goes behind the header to one rank, and returns its size. */
    size_t (*pack)(gwi_collective *collective, int rank, void *payload);
    /* Reads the other members' payloads. Must not block. */
    gw_status (*unpack)(gwi_collective *collective);
    gw_status (*run)(gwi_collective *collective);
} gwi_algorithm;

/* So many of a collective's per-rank counts go behind its payload, to explain a mismatch. */
enum { GWI_SHOWN_COUNTS = 32 };

/* The first member of each collective's own struct. */
struct gwi_collective {
    gwi_work work;
    gw_group *group;
    const gwi_algorithm *algorithm;
    gwi_header header;
    /* Null unless the digest is of per-rank counts. It is then 0 if they are all equal. */
    int64_t (*count_of)(const gwi_collective *collective, int rank);
    int stage;
    double since;
    double waiting_since, looked_at; /* for the counters: when somebody first and last waited */
    int laggard;                     /* the job's rank that was last seen missing from it */
};

void gwi_collective_init(gwi_collective *collective, gw_group *group,
                         const gwi_algorithm *algorithm, const char *name, gw_dtype dtype,
                         size_t count);

/* As gwi_request_submit(), keeping the group and up to two more objects alive. */
gw_status gwi_collective_submit(gwi_collective *collective, size_t bytes, void *first, void *second,
                                gw_request **request);

/* Whether `bytes` for each other rank should travel behind the header. */
bool gwi_fits_header(const gw_group *group, size_t bytes);

/* The other ranks, starting after this one, so that not all turn to the same rank at once. */
#define GWI_EACH_PEER(group, peer)                                                                 \
    for (int peer = ((group)->rank + 1) % (group)->size; (peer) != (group)->rank;                  \
         (peer) = ((peer) + 1) % (group)->size)

/* ---- Steps for run() ---- */

/* Moves and clears every other member's `send` and `receive`, all at once. */
gw_status gwi_exchange(gw_group *group);
/* Gathers `bytes` from each rank into `all`, which holds this rank's already. */
gw_status gwi_exchange_equal(gw_group *group, void *all, size_t bytes);
/* Returns once all ranks have reached it, none of them having failed. */
gw_status gwi_fence(gw_group *group);
gw_status gwi_broadcast_bytes(gw_group *group, char *data, size_t bytes, int root);

/* The place of `data` within `storage`, which may be null. */
gwi_place gwi_place_of(const gw_group *group, const gwi_storage *storage, const void *data);
/* The same for memory whose storage is not known, which the caller keeps alive. */
gwi_place gwi_place_find(const gw_group *group, const void *data, size_t bytes);
/* Sets every other member's `mapped` from its `place`. */
gw_status gwi_map_places(gw_group *group);

/* Cuts `count` elements into one slice a rank, at cache lines, in the group's `bounds`. */
void gwi_slice_evenly(gw_group *group, size_t count, gw_dtype dtype);

typedef struct {
    gw_dtype dtype;
    gw_reduction reduction; /* not GW_MEAN */
    double scale;
} gwi_arithmetic;

/*
 * Where a reduction's data lies. Once all members have a `place`, set this rank's and call
 * gwi_reduce_connect(). If it says `direct`, ranks read and write each other's memory, and the
 * reduction ends only with a gwi_fence().
 */
gw_status gwi_reduce_connect(gw_group *group, bool *direct);
/*
 * Reduces the slices of `input` that `bounds` gives, shifted by `first` elements. This rank's goes
 * to `output`; if that is null, all of them replace `input` on every rank.
 */
gw_status gwi_reduce_slices(gw_group *group, gwi_arithmetic arithmetic, bool direct, char *input,
                            size_t first, char *output);

/* Reduces the rows of `parts` across ranks, into new storage for `result`. */
gw_status gwi_reduce_sparse(gw_group *group, const gwi_rows *parts, int part_count, double scale,
                            gw_tensor *result);

/* ---- Whole collectives ---- */

gw_status gwi_all_reduce(gw_group *group, gw_tensor *tensor, gw_reduction reduction,
                         gw_stream stream, gw_request **request);
gw_status gwi_reduce_scatter(gw_group *group, gw_tensor *input, gw_tensor *output,
                             gw_reduction reduction, const int64_t *counts, gw_stream stream,
                             gw_request **request);
gw_status gwi_all_gather(gw_group *group, gw_tensor *input, gw_tensor *output,
                         const int64_t *counts, gw_stream stream, gw_request **request);
gw_status gwi_all_to_all(gw_group *group, gw_tensor *input, gw_tensor *output,
                         const int64_t *input_counts, const int64_t *output_counts,
                         gw_stream stream, gw_request **request);
gw_status gwi_broadcast(gw_group *group, gw_tensor *tensor, int root, gw_stream stream,
                        gw_request **request);
gw_status gwi_barrier(gw_group *group, gw_request **request);
/* `flags` may be null. */
gw_status gwi_named_barrier(gw_group *group, const char *name, gw_tensor *flags,
                            gw_request **request);

/* A blocking all-gather for the library's own use. `all` is valid until the group's next one. */
gw_status gwi_group_gather(gw_group *group, const char *name, const void *mine, size_t bytes,
                           const void **all);
/* Succeeds only if `status` is GW_OK on every rank. The group stays usable. */
gw_status gwi_group_agree(gw_group *group, const char *name, gw_status status);

gw_status gwi_check_root(const gw_group *group, int root);

#endif
