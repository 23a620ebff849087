/*
 * A team is what a group keeps for its collectives, from the first one on. Only the collective that
 * is running touches it.
 */
#pragma once

#include "core/collective/iovec.h"
#include "core/collective/mapping.h"
#include "core/collective/relay.h"
#include "core/tensor/buffer_pool.h"
#include "core/tensor/merge.h"

typedef struct {
    bool has_our_header, is_awaited;
    const char *payload; /* behind its header, once that has arrived */
    gwi_place place;     /* of its operands, if they are shared */
    char *mapped;        /* that place, in this process */
    gwi_mappings mappings;
} gwi_peer;

/* Memory that sparse reductions reuse, so that a steady step allocates nothing. */
typedef struct {
    gwi_merge local, owned;
    gwi_block per_rank, merged, encoded, indices, values, partial, summed;
    gwi_region shared_merged; /* takes the place of `merged` where peers can read it */
    gwi_buffer_pool results;
} gwi_sparse_workspace;

typedef struct gwi_team {
    gwi_object object;
    gw_group *group;
    uint64_t sequence; /* collectives begun */

    /* By rank. All but the first are scratch for an algorithm. */
    gwi_peer *peers;
    const void **sources;
    void **targets;
    gwi_route *routes;
    gwi_iovec *sends, *receives;

    gwi_relay relay;
    /* Each rail's ranks in turn: those of this node, then of the one behind it, and so on. */
    int *by_rail, *rail_starts;
    size_t *bounds; /* scratch, for one more than the ranks */

    gwi_block frames;   /* scratch */
    gwi_block gathered; /* for gwi_group_gather() */
    gwi_sparse_workspace sparse;
    struct gwi_device_comm *comm; /* once it has moved device memory */
} gwi_team;

/* Gives the group its `team`. */
gw_status gwi_team_create(gw_group *group);

/* Once every rank's `place` is set: if all are `shared`, sets each peer's `mapped`. */
gw_status gwi_team_map(gw_group *group, bool *shared);

/* Combines all ranks' `sources` into the first `targets`. */
static inline gwi_reduce_job gwi_team_reduce_job(const gw_group *group, gwi_arithmetic arithmetic,
                                                 int targets) {
    return (gwi_reduce_job){
        arithmetic.dtype, arithmetic.reduction, arithmetic.scale,    group->size,
        targets,          group->team->sources, group->team->targets};
}

/* Takes `bytes` off the front of one allocation that holds several arrays. */
static inline void *gwi_carve(char **memory, size_t bytes) {
    *memory += bytes;
    return *memory - bytes;
}
