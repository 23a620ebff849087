/* The algorithms for host memory. Each runs inside a collective whose headers have agreed. */
#pragma once

#include "core/collective/team.h"

/* ---- exchange.c: moving bytes ---- */

/* Each waits for the lane, and moves the iovec's next frame unless it is at its end. */
gw_status gwi_send_frame(gw_group *group, int rank, gwi_iovec *iovec);
gw_status gwi_receive_frame(gw_group *group, int rank, gwi_iovec *iovec);

/* Moves the team's `sends` and `receives` of all peers at once. */
gw_status gwi_exchange_iovecs(gw_group *group);
/* The same for a route to each peer. */
gw_status gwi_exchange(gw_group *group, const gwi_route *routes);
/* Gathers `bytes` from each rank into `all`, which holds this rank's already. */
gw_status gwi_exchange_equal(gw_group *group, void *all, size_t bytes);
/* Returns once all ranks have reached it, none of them having failed. */
gw_status gwi_fence(gw_group *group);

/* Each rank sends straight to each other one, by gwi_op_route(). */
gw_status gwi_pairwise(gw_group *group, const gwi_op *op);
gw_status gwi_all_gather_in_place(gw_group *group, const gwi_op *op);
/* Each rank passes a frame on while it receives the next, and so sends the data only once. */
gw_status gwi_ring_broadcast(gw_group *group, const gwi_op *op);

/* ---- reduce.c: all-reduce and reduce-scatter, in which each rank sums its own shard ---- */

/* Straight from and to the other ranks' memory. */
gw_status gwi_direct_reduce(gw_group *group, const gwi_op *op);
/* Through the lanes, a frame at a time. */
gw_status gwi_pipelined_reduce(gw_group *group, const gwi_op *op);

/* ---- sparse.c ---- */

gw_status gwi_sparse_all_reduce(gw_group *group, const gwi_op *op);
