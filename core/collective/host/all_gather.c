/*
 * A rail carries the shards of the ranks that take it, in the rounds of runtime/topology.h. Its
 * ranks then share what they have inside their nodes. So each byte comes to a node once.
 */
#include "core/collective/host/host.h"

typedef struct {
    gw_group *group;
    const gwi_op *op;
    int place; /* of this rank in its node */
} gathering;

static gwi_iovec shards_of(const gathering *self, const int *ranks, int count, int skipped) {
    gwi_iovec iovec = gwi_iovec_of_ranks(self->op, ranks, count, skipped);
    iovec.producer = self->group->rank;
    return iovec;
}

/* What this rank's rail carries of `count` nodes, from the one `behind` this back. */
static gwi_iovec of_nodes(const gathering *self, int behind, int count) {
    const gwi_topology *topology = &self->group->topology;
    const gwi_team *team = self->group->team;
    int bounds[2] = {0};
    for (int each = 0; each < behind + count; each++) {
        const int size = gwi_node_size(topology, gwi_node_ahead(topology, -each));
        bounds[each >= behind] += (size - self->place + topology->rails - 1) / topology->rails;
    }
    return shards_of(self, team->by_rail + team->rail_starts[self->place] + bounds[0], bounds[1],
                     -1);
}

static gwi_iovec of_rail(const gathering *self, int rail, int skipped) {
    const gwi_team *team = self->group->team;
    return shards_of(self, team->by_rail + team->rail_starts[rail],
                     team->rail_starts[rail + 1] - team->rail_starts[rail], skipped);
}

/* In a node that is larger than the smallest, some ranks give their shards to another's rail. */
static gw_status board(const gathering *self) {
    gw_group *group = self->group;
    const gwi_topology *topology = &group->topology;
    const int first = topology->starts[topology->node];
    if (self->place >= topology->rails)
        group->team->sends[first + self->place % topology->rails] =
            shards_of(self, &group->rank, 1, -1);
    GWI_EACH_LOCAL (topology, rank)
        if (rank - first >= topology->rails && (rank - first) % topology->rails == self->place)
            group->team->receives[rank] = gwi_iovec_of_shards(self->op, rank);
    return gwi_exchange_iovecs(group);
}

static gw_status cross(const gathering *self) {
    gw_group *group = self->group;
    const gwi_topology *topology = &group->topology;
    GWI_EACH_ROUND (topology, reach) {
        GWI_EACH_DISTANCE (topology, reach, distance) {
            const int nodes = gwi_nodes_sent(topology, reach, distance);
            group->team->sends[gwi_rank_ahead(topology, distance, self->place)] =
                of_nodes(self, 0, nodes);
            group->team->receives[gwi_rank_ahead(topology, -distance, self->place)] =
                of_nodes(self, distance, nodes);
        }
        GWI_TRY(gwi_exchange_iovecs(group));
    }
    return GW_OK;
}

static gw_status share(const gathering *self) {
    gw_group *group = self->group;
    const gwi_topology *topology = &group->topology;
    GWI_EACH_LOCAL (topology, rank) {
        const int place = rank - topology->starts[topology->node];
        if (rank != group->rank && self->place < topology->rails)
            group->team->sends[rank] = of_rail(self, self->place, rank);
        if (rank != group->rank && place < topology->rails)
            group->team->receives[rank] = of_rail(self, place, group->rank);
    }
    return gwi_exchange_iovecs(group);
}

gw_status gwi_all_gather_in_place(gw_group *group, const gwi_op *op) {
    const gwi_topology *topology = &group->topology;
    const gathering self = {group, op, group->rank - topology->starts[topology->node]};
    for (const gwi_operand *each = op->operands; each < op->operands + op->count; each++)
        if (each->own)
            gwi_copy(gwi_operand_place(each, group->rank), each->own,
                     gwi_operand_shard_bytes(each, group->rank));
    GWI_TRY(board(&self));
    if (self.place < topology->rails)
        GWI_TRY(cross(&self));
    GWI_TRY(share(&self));
    if (!op->produce)
        return GW_OK;
    op->produce(op->user, op->count, 0);
    /* Until all have produced, others may be reading and writing this rank's memory. */
    return group->shares_memory ? gwi_fence(group) : GW_OK;
}
