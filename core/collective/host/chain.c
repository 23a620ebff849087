/*
 * Reductions across hosts. The nodes form a chain. Each adds its own values, through shared memory,
 * to the sum so far and hands that on unrounded. The last rounds it, and results come back the same
 * way. So the bits are those of one host, and the data crosses a link once in each direction.
 *
 * All ranks' shards, in rank order, are cut into chunks of a frame, which take the rails in turn.
 * Three stages follow each other through the chunks. None waits for a later one but for room, and
 * results have lanes of their own. So the earliest chunk that is not done can always go on.
 */
#include "core/collective/host/host.h"
#include "core/collective/host/poller.h"

enum { SMALLEST_CHUNK = 32 << 10, CHUNKS_PER_RAIL = 4 };
/* Each would round the sum so far, and a sum of 256 like terms no longer grows in bfloat16. */
enum { MOST_NARROWING_NODES = 8 };

/* How far a stage is: its next chunk, and the data there. */
typedef struct {
    size_t chunk;
    gwi_iovec data;
} stage;

typedef struct {
    gwi_poller poller;
    const gwi_op *op;
    gw_dtype partial_dtype, result_dtype;
    size_t elements, chunk_elements, chunks;
    int first, previous, next; /* of this node, and this rank's neighbours on its rail or -1 */
    stage sharing, summing, returning;
    char *finished; /* in the last node: the chunk that has been summed, until it is on its way */
    bool has_finished;
    char *wide; /* with a wire type: the sum so far */
} chain;

gw_dtype gwi_chain_dtype(const gw_group *group, const gwi_op *op, bool of_results) {
    const gwi_arithmetic how = op->arithmetic;
    if (gwi_op_is_narrowed(group, op) &&
        (of_results || group->topology.nodes <= MOST_NARROWING_NODES))
        return how.wire_dtype;
    return of_results || how.reduction != GW_SUM ? how.dtype : gwi_dtype_widened(how.dtype);
}

static gwi_interval interval_of(const chain *self, size_t chunk) {
    const size_t begin = chunk * self->chunk_elements;
    return (gwi_interval){begin, GWI_MIN(begin + self->chunk_elements, self->elements)};
}

static size_t data_bytes(const chain *self, size_t chunk) {
    return gwi_length(interval_of(self, chunk)) * self->op->operands->element_bytes;
}

static int carrier_of(const chain *self, size_t chunk) {
    return self->first + (int)(chunk % (size_t)self->poller.group->topology.rails);
}

/* Between float32 and the wire type. */
static void convert(const chain *self, void *target, const void *source, size_t count,
                    bool widens) {
    const gwi_partial_sum_job job = {{self->result_dtype, GW_SUM, 1, widens, 1, &source, &target},
                                     widens ? NULL : source,
                                     !widens};
    self->poller.group->context->kernels->sum_on(&job, 0, count);
}

/* ---- Sharing: each rank gives a chunk's carrier its values ---- */

static bool share(chain *self) {
    stage *own = &self->sharing;
    const int carrier = carrier_of(self, own->chunk);
    if (carrier != self->poller.group->rank)
        return gwi_poller_send(&self->poller, carrier, GWI_MAIN, &own->data,
                               data_bytes(self, own->chunk));
    gwi_iovec_skip(&own->data, data_bytes(self, own->chunk));
    return true;
}

/* ---- Summing, on the carrier ---- */

/* Adds the node's values, at the team's `sources`, to `partial` unless that is null. */
static void add_node(const chain *self, const void *partial, void *target, size_t count) {
    gw_group *group = self->poller.group;
    const gwi_arithmetic how = self->op->arithmetic;
    gwi_reduce_job job = {how.dtype, how.reduction,
                          how.scale, gwi_node_size(&group->topology, group->topology.node),
                          1,         group->team->sources + self->first,
                          &target};
    if (how.reduction == GW_SUM && gwi_dtype_is_float(how.dtype)) {
        group->context->kernels->sum_on(&(gwi_partial_sum_job){job, partial, self->next < 0}, 0,
                                        count);
        return;
    }
    /* Nothing else is scaled or rounded, so the result so far is one more source. */
    if (partial) {
        group->team->sources[self->first - 1] = partial;
        job.sources--;
        job.source_count++;
    }
    group->context->kernels->reduce(&job, 0, count);
}

/* This rank's own values lie in spans. */
static void add_spans(chain *self, const char *partial, char *target, size_t count) {
    gw_group *group = self->poller.group;
    const size_t size = self->op->operands->element_bytes;
    const size_t in_size = self->wide ? size : gwi_dtype_size(self->partial_dtype),
                 out_size = self->next < 0 ? size : in_size;
    for (size_t done = 0, length; done < count; done += length) {
        char *own;
        length = gwi_iovec_take(&self->summing.data, (count - done) * size, &own) / size;
        group->team->sources[group->rank] = own;
        add_node(self, partial ? partial + done * in_size : NULL, target + done * out_size, length);
        GWI_EACH_LOCAL (&group->topology, rank)
            group->team->sources[rank] = (const char *)group->team->sources[rank] + length * size;
    }
}

static bool sum(chain *self) {
    gwi_poller *poller = &self->poller;
    gw_group *group = poller->group;
    const size_t chunk = self->summing.chunk, count = gwi_length(interval_of(self, chunk)),
                 bytes = data_bytes(self, chunk),
                 partial_bytes = count * gwi_dtype_size(self->partial_dtype);
    if (carrier_of(self, chunk) != group->rank) {
        gwi_iovec_skip(&self->summing.data, bytes);
        return true;
    }
    const char *partial = NULL;
    char *target = self->has_finished ? NULL : self->finished;
    if (self->next >= 0)
        target = gwi_poller_reserve(poller, self->next, GWI_MAIN);
    if (!target || (self->previous >= 0 &&
                    !(partial = gwi_poller_peek(poller, self->previous, GWI_MAIN, partial_bytes))))
        return false;
    GWI_EACH_LOCAL (&group->topology, rank)
        if (rank != group->rank &&
            !(group->team->sources[rank] = gwi_poller_peek(poller, rank, GWI_MAIN, bytes)))
            return false;

    const bool is_narrow = self->wide && self->partial_dtype == self->result_dtype,
               widens = is_narrow && partial, narrows = is_narrow || (self->wide && self->next < 0);
    if (widens)
        convert(self, self->wide, partial, count, true);
    add_spans(self, widens ? self->wide : partial, narrows ? self->wide : target, count);
    if (narrows)
        convert(self, target, self->wide, count, false);

    GWI_EACH_LOCAL (&group->topology, rank)
        if (rank != group->rank)
            gwi_poller_consume(poller, rank, GWI_MAIN, bytes);
    if (self->previous >= 0)
        gwi_poller_consume(poller, self->previous, GWI_MAIN, partial_bytes);
    if (self->next >= 0)
        gwi_poller_commit(poller, self->next, GWI_MAIN, partial_bytes);
    self->has_finished = self->next < 0;
    return true;
}

/* ---- Returning: a carrier passes results back along its rail, and to its node ---- */

/* The bytes of a chunk's results that the ranks from `first` up to `end` need. */
static gwi_interval wanted_by(const chain *self, int first, int end) {
    const gwi_interval chunk = interval_of(self, self->returning.chunk);
    const size_t *bounds = self->poller.group->team->bounds,
                 size = gwi_dtype_size(self->result_dtype);
    const bool to_all = self->op->kind == GWI_ALL_REDUCE;
    const size_t begin = to_all ? chunk.begin : GWI_MAX(chunk.begin, bounds[first]),
                 stop = to_all ? chunk.end : GWI_MIN(chunk.end, bounds[end]);
    return begin < stop ? (gwi_interval){(begin - chunk.begin) * size, (stop - chunk.begin) * size}
                        : (gwi_interval){0};
}

static void keep(chain *self, const char *results, size_t bytes) {
    if (!self->wide) {
        gwi_iovec_unpack(&self->returning.data, results, bytes);
        return;
    }
    const size_t size = gwi_dtype_size(self->result_dtype);
    for (size_t done = 0, length; done < bytes / size; done += length) {
        char *own;
        length =
            gwi_iovec_take(&self->returning.data, (bytes / size - done) * sizeof(float), &own) /
            sizeof(float);
        convert(self, own, results + done * size, length, true);
    }
}

/* With null `results` it only finds out whether there is room. */
static bool offer(chain *self, int rank, gwi_interval part, const char *results) {
    gwi_iovec iovec = gwi_iovec_of(results ? results + part.begin : NULL, gwi_length(part));
    return results ? gwi_poller_send(&self->poller, rank, GWI_RESULTS, &iovec, iovec.left)
                   : !iovec.left || gwi_poller_reserve(&self->poller, rank, GWI_RESULTS);
}

static bool pass_on(chain *self, const char *results) {
    const gw_group *group = self->poller.group;
    bool has_room =
        self->previous < 0 || offer(self, self->previous, wanted_by(self, 0, self->first), results);
    GWI_EACH_LOCAL (&group->topology, rank)
        has_room &=
            rank == group->rank || offer(self, rank, wanted_by(self, rank, rank + 1), results);
    return has_room;
}

static bool give_back(chain *self) {
    gwi_poller *poller = &self->poller;
    const gw_group *group = poller->group;
    const int carrier = carrier_of(self, self->returning.chunk);
    const bool carries = carrier == group->rank;
    const gwi_interval own = wanted_by(self, group->rank, group->rank + 1);
    const int source = carries ? self->next : carrier;
    const size_t bytes = gwi_length(
        carries ? wanted_by(self, 0, group->topology.starts[group->topology.node + 1]) : own);
    if (!bytes && source >= 0)
        return true;
    const char *results = source >= 0          ? gwi_poller_peek(poller, source, GWI_RESULTS, bytes)
                          : self->has_finished ? self->finished
                                               : NULL;
    if (!results || (carries && !(pass_on(self, NULL) && pass_on(self, results))))
        return false;
    keep(self, results + (carries ? own.begin : 0), gwi_length(own));
    if (source >= 0)
        gwi_poller_consume(poller, source, GWI_RESULTS, bytes);
    else
        self->has_finished = false;
    return true;
}

static gw_status plan(chain *self) {
    gw_group *group = self->poller.group;
    const gwi_topology *topology = &group->topology;
    const gwi_op *op = self->op;
    const size_t size = op->operands->element_bytes;
    size_t *bounds = group->team->bounds;
    bounds[0] = 0;
    for (int rank = 0; rank < group->size; rank++)
        bounds[rank + 1] = bounds[rank] + gwi_iovec_of_shards(op, rank).left / size;
    self->elements = bounds[group->size];
    const size_t widest = GWI_MAX(size, gwi_dtype_size(self->partial_dtype)),
                 even = self->elements * widest / (size_t)topology->rails / CHUNKS_PER_RAIL;
    self->chunk_elements =
        GWI_MIN(gwi_round_up(GWI_MAX(even, SMALLEST_CHUNK), GWI_PAGE), group->frame_bytes) / widest;
    self->chunks = gwi_divide_up(self->elements, self->chunk_elements);

    self->first = topology->starts[topology->node];
    const int place = group->rank - self->first;
    self->previous = topology->node > 0 ? gwi_rank_ahead(topology, -1, place) : -1;
    self->next = topology->node < topology->nodes - 1 ? gwi_rank_ahead(topology, 1, place) : -1;
    self->sharing.data = self->summing.data = self->returning.data =
        gwi_iovec_of_ranks(op, NULL, group->size, -1);
    if (op->kind != GWI_ALL_REDUCE) {
        self->returning.data = gwi_iovec_of_shards(op, group->rank);
        self->returning.data.is_own = true;
    }
    GWI_TRY(gwi_block_reserve(&group->team->frames, 2, group->frame_bytes, "a reduction"));
    self->finished = group->team->frames.data;
    self->wide = gwi_op_is_narrowed(group, op) ? self->finished + group->frame_bytes : NULL;
    return GW_OK;
}

gw_status gwi_chain_reduce(gw_group *group, const gwi_op *op) {
    chain self = {{.group = group},
                  op,
                  gwi_chain_dtype(group, op, false),
                  .result_dtype = gwi_chain_dtype(group, op, true)};
    GWI_TRY(plan(&self));
    stage *const stages[] = {&self.sharing, &self.summing, &self.returning};
    bool (*const steps[])(chain *) = {share, sum, give_back};
    for (;;) {
        bool any_left = false;
        for (int i = 0; i < 3; i++) {
            /* A chunk for each rail at a time, so that the stages find each other's data in cache.
             */
            for (int turn = 0;
                 turn < group->topology.rails && stages[i]->chunk < self.chunks && steps[i](&self);
                 turn++) {
                stages[i]->chunk++;
                self.poller.has_moved = true;
            }
            any_left |= stages[i]->chunk < self.chunks;
        }
        if (!any_left)
            return self.poller.status;
        GWI_TRY(gwi_poller_pause(&self.poller));
    }
}
