/*
 * A sum of float32 with a wire type. NCCL would round such a sum at every rank, so it only carries
 * the values, and our kernel adds them. A rail's rank sums its node's values for the ranks that
 * take that rail, and sends each its part, narrowed. Each rank then sums what the nodes sent it.
 */
#include "core/collective/device/comm.h"

#include "core/device/batch.h"

typedef struct {
    gwi_device_comm *comm;
    const gwi_op *op;
    size_t count;     /* elements in a rank's part */
    int place;        /* of this rank in its node */
    float *wide;      /* a part for each rank, in the order of the team's `by_rail` */
    uint16_t *narrow; /* the same in rank order */
    char *inbox;
    gwi_batch batch;
} reduction;

static gwi_interval rail_of(const reduction *self, int place) {
    const gw_group *group = self->comm->group;
    const int *starts = group->team->rail_starts;
    return place < group->topology.rails
               ? (gwi_interval){(size_t)starts[place], (size_t)starts[place + 1]}
               : (gwi_interval){0};
}

static gw_status pack(reduction *self) {
    const gw_group *group = self->comm->group;
    for (int i = 0; i < group->size; i++) {
        gwi_iovec *shards = &self->comm->packing[group->team->by_rail[i]];
        for (size_t done = 0, length; done < self->count && shards->left; done += length) {
            char *data;
            length =
                gwi_iovec_take(shards, (self->count - done) * sizeof(float), &data) / sizeof(float);
            gwi_batch_scale(&self->batch, GW_FLOAT32, self->op->arithmetic.scale,
                            self->wide + (size_t)i * self->count + done, data, length);
        }
    }
    return gwi_batch_finish(&self->batch);
}

/* Moves the team's `routes`, and sums its `sources`. */
static gw_status sum(const reduction *self, gw_dtype dtype, int terms, void *target, size_t count) {
    gwi_device_comm *comm = self->comm;
    gwi_team *team = comm->group->team;
    GWI_TRY(gwi_comm_exchange(comm, team->routes));
    const gwi_reduce_job job = {dtype, GW_SUM, 1, terms, 1, team->sources, &target};
    return count ? comm->device->ops->reduce(comm->stream, &job, count) : GW_OK;
}

static gwi_route *cleared_routes(const gw_group *group) {
    return memset(group->team->routes, 0, (size_t)group->size * sizeof(gwi_route));
}

static gw_status sum_in_node(reduction *self) {
    const gw_group *group = self->comm->group;
    const gwi_interval own = rail_of(self, self->place);
    const size_t bytes = self->count * sizeof(float);
    float *target = self->wide + own.begin * self->count;
    gwi_route *routes = cleared_routes(group);
    int place = 0;
    GWI_EACH_LOCAL (&group->topology, rank) {
        const gwi_interval theirs = rail_of(self, place);
        char *room = self->inbox + (size_t)place * gwi_length(own) * bytes;
        routes[rank] = (gwi_route){(char *)self->wide + theirs.begin * bytes, room,
                                   gwi_length(theirs) * bytes, gwi_length(own) * bytes};
        group->team->sources[place++] = rank == group->rank ? (char *)target : room;
    }
    GWI_TRY(sum(self, GW_FLOAT32, place, target, gwi_length(own) * self->count));
    for (size_t i = own.begin; i < own.end; i++)
        gwi_batch_convert(&self->batch, self->op->arithmetic.wire_dtype,
                          self->narrow + (size_t)group->team->by_rail[i] * self->count, GW_FLOAT32,
                          self->wide + i * self->count, self->count);
    return gwi_batch_finish(&self->batch);
}

static gw_status sum_across_nodes(const reduction *self) {
    const gw_group *group = self->comm->group;
    const gwi_topology *topology = &group->topology;
    const gwi_interval own = rail_of(self, self->place);
    const size_t bytes = self->count * sizeof *self->narrow;
    char *target = (char *)self->narrow + (size_t)group->rank * bytes;
    gwi_route *routes = cleared_routes(group);
    for (size_t i = own.begin; i < own.end; i++) {
        const int owner = group->team->by_rail[i];
        routes[owner] =
            (gwi_route){(char *)self->narrow + (size_t)owner * bytes, .send_bytes = bytes};
    }
    for (int node = 0; node < topology->nodes; node++) {
        const int carrier = topology->starts[node] + self->place % topology->rails;
        routes[carrier].receive = self->inbox + (size_t)node * bytes;
        routes[carrier].receive_bytes = bytes;
        group->team->sources[node] = carrier == group->rank ? target : routes[carrier].receive;
    }
    return sum(self, self->op->arithmetic.wire_dtype, topology->nodes, target, self->count);
}

static void unpack(reduction *self, int rank) {
    gwi_iovec *shards = &self->comm->unpacking[rank];
    for (size_t done = 0, length; done < self->count && shards->left; done += length) {
        char *data;
        length =
            gwi_iovec_take(shards, (self->count - done) * sizeof(float), &data) / sizeof(float);
        gwi_batch_convert(&self->batch, GW_FLOAT32, data, self->op->arithmetic.wire_dtype,
                          self->narrow + (size_t)rank * self->count + done, length);
    }
}

gw_status gwi_comm_reduce_narrowed(gwi_device_comm *comm, const gwi_op *op, size_t room) {
    const gw_group *group = comm->group;
    const gwi_topology *topology = &group->topology;
    reduction self = {comm, op, room / sizeof(float),
                      .place = group->rank - topology->starts[topology->node]};
    const size_t all = (size_t)group->size * self.count,
                 local = (size_t)gwi_node_size(topology, topology->node) *
                         gwi_length(rail_of(&self, self.place));
    char *memory;
    GWI_TRY(gwi_comm_reserve(comm, GWI_SCRATCH_COALESCED,
                             all * (sizeof *self.wide + sizeof *self.narrow), &memory));
    GWI_TRY(gwi_comm_reserve(comm, GWI_SCRATCH_PIECES,
                             GWI_MAX(local, (size_t)topology->nodes) * room, &self.inbox));
    self.wide = (float *)memory;
    self.narrow = (uint16_t *)(self.wide + all);
    gwi_batch_start(&self.batch, comm->device, comm->stream);
    GWI_TRY(pack(&self));
    GWI_TRY(sum_in_node(&self));
    GWI_TRY(sum_across_nodes(&self));
    const gwi_operand parts = gwi_operand_of(group, self.narrow, all, sizeof *self.narrow);
    if (op->kind == GWI_ALL_REDUCE)
        GWI_TRY(gwi_comm_all_gather(
            comm, &(gwi_op){.kind = GWI_ALL_GATHER, .operands = &parts, .count = 1}));
    for (int rank = 0; rank < group->size; rank++)
        if (op->kind == GWI_ALL_REDUCE || rank == group->rank)
            unpack(&self, rank);
    return gwi_batch_finish(&self.batch);
}
