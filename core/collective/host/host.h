/* The algorithms for host memory. Each runs inside a collective whose headers have agreed. */
#pragma once

#include "core/collective/team.h"

/* ---- exchange.c: moving bytes ---- */

/* The size of an iovec's next frame. */
static inline size_t gwi_next_frame(const gw_group *group, const gwi_iovec *iovec) {
    return GWI_MIN(iovec->left, group->frame_bytes);
}

/* Moves the team's `sends` and `receives` of all peers at once. Every algorithm leaves them empty.
 */
gw_status gwi_exchange_iovecs(gw_group *group);
/* The same for a route to each peer. */
gw_status gwi_exchange(gw_group *group, const gwi_route *routes);
/* The same for up to a frame each, which all ranks must take part in. It connects no new pairs. */
gw_status gwi_exchange_small(gw_group *group, const gwi_route *routes);
/* Gathers up to a frame from each rank into `all`, which holds this rank's already. */
gw_status gwi_exchange_equal(gw_group *group, void *all, size_t bytes);
/* Returns once all ranks have reached it, none of them having failed. */
gw_status gwi_fence(gw_group *group);

/* Each rank sends straight to each other one, by gwi_op_route(). */
gw_status gwi_pairwise(gw_group *group, const gwi_op *op);
/* Each rank passes a frame on while it receives the next, and so sends the data only once. */
gw_status gwi_ring_broadcast(gw_group *group, const gwi_op *op);

/* ---- all_gather.c ---- */

gw_status gwi_all_gather_in_place(gw_group *group, const gwi_op *op);

/* ---- reduce.c: all-reduce and reduce-scatter, in which each rank sums its own shard ---- */

/* Straight from and to the other ranks' memory. */
gw_status gwi_direct_reduce(gw_group *group, const gwi_op *op);
/* Through the lanes, a frame at a time. */
gw_status gwi_pipelined_reduce(gw_group *group, const gwi_op *op);

/* ---- chain.c: the same two across hosts, summed from node to node ---- */

gw_status gwi_chain_reduce(gw_group *group, const gwi_op *op);
/* The type in which the sum so far crosses to the next node, and in which the result comes back. */
gw_dtype gwi_chain_dtype(const gw_group *group, const gwi_op *op, bool of_results);

/* ---- sparse.c and sparse_chain.c: the same two ways for a sparse all-reduce ---- */

gw_status gwi_sparse_all_reduce(gw_group *group, const gwi_op *op);
gw_status gwi_sparse_chain_reduce(gw_group *group, const gwi_op *op);
/* Memory for `count` rows of a result. It is the team's, until it is assigned to that. */
gw_status gwi_sparse_result_take(gw_group *group, size_t count, size_t row_bytes, gwi_rows *rows,
                                 gwi_storage **storage);
