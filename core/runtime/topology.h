/*
 * Where a group's ranks are. Consecutive ranks that share memory form a **node**. Data crosses the
 * network on **rails**: rail r joins the r-th rank of every node, and rail 0 has their **leaders**.
 * There are as many as the smallest node has ranks.
 *
 * Along a rail, nodes gather in the rounds of Bruck's algorithm: in each, a node sends what it has
 * to GWI_RADIX - 1 nodes ahead of it, at distances that grow by that factor from round to round.
 */
#pragma once

#include "core/base/error.h"

#include <stdbool.h>

enum { GWI_RADIX = 4 };

typedef struct {
    int nodes, node; /* how many there are, and which is this rank's */
    int rails, largest_node;
    int *starts;  /* node n has the ranks from starts[n] up to starts[n + 1] */
    bool is_flat; /* so few ranks are on other nodes that each rank may talk to all */
} gwi_topology;

/* Of the node `distance` ahead of this rank's, in a ring. It may be negative. */
static inline int gwi_node_ahead(const gwi_topology *self, int distance) {
    return (self->node + self->nodes + distance) % self->nodes;
}

static inline int gwi_node_size(const gwi_topology *self, int node) {
    return self->starts[node + 1] - self->starts[node];
}

/* The rank of that node on a rail. */
static inline int gwi_rank_ahead(const gwi_topology *self, int distance, int rail) {
    return self->starts[gwi_node_ahead(self, distance)] + rail;
}

// NOLINTBEGIN(bugprone-macro-parentheses): these declare their second or last argument
#define GWI_EACH_LOCAL(topology, rank)                                                             \
    for (int rank = (topology)->starts[(topology)->node];                                          \
         (rank) < (topology)->starts[(topology)->node + 1]; (rank)++)
/* Before a round, a node has the data of `reach` nodes: its own, and that of those behind it. */
#define GWI_EACH_ROUND(topology, reach)                                                            \
    for (int reach = 1; (reach) < (topology)->nodes; (reach) *= GWI_RADIX)
#define GWI_EACH_DISTANCE(topology, reach, distance)                                               \
    for (int distance = (reach);                                                                   \
         (distance) < (topology)->nodes && (distance) < GWI_RADIX * (reach);                       \
         (distance) += (reach))
// NOLINTEND(bugprone-macro-parentheses)

/* How many nodes' data goes over that distance: less in the last round, so that none comes twice.
 */
static inline int gwi_nodes_sent(const gwi_topology *self, int reach, int distance) {
    return reach < self->nodes - distance ? reach : self->nodes - distance;
}
