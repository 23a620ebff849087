/*
 * Sparse all-reduce across hosts. Each rail takes a range of the table. Its rank in each node
 * merges the node's rows into the sum so far, and hands that on unrounded, a piece at a time. So a
 * row crosses each link once, however many ranks have it, and the bits are those of one host. The
 * last node's rails then have the result, which an all-gather spreads.
 */
#include "core/collective/host/host.h"
#include "core/collective/row_routing.h"

static const char purpose[] = "sparse rows";
enum { MOST_PIECES = 256 };

typedef struct {
    gwi_routing routing;
    gwi_sparse_workspace *work;
    gw_dtype wide;
    size_t row_bytes;        /* in that type */
    int first, ranks, place; /* of this node, and this rank's place in it */
    size_t pieces;           /* on each rail */
    int64_t *splits;
    gwi_rows *held; /* by place: each local rank's rows on this rank's rail. Scratch follows. */
    size_t summed;  /* rows of the result, in the last node */
} chain;

/* Scaled here, since the sum so far must not be scaled again. The products round as in a sum. */
static gw_status merge_own_rows(const chain *self, double scale, gwi_rows *own) {
    const gw_context *context = self->routing.group->context;
    const gwi_merge *local = &self->work->local;
    GWI_TRY(gwi_block_reserve(&self->work->merged, local->count + 1, self->row_bytes, purpose));
    void *values = self->work->merged.data;
    gwi_merge_sum(local, context->kernels, context->pool, self->routing.dtype, self->wide,
                  self->routing.width, 1, values);
    context->kernels->reduce(
        &(gwi_reduce_job){self->wide, GW_SUM, scale, 1, 1, (const void *const *)&values, &values},
        0, scale == 1 ? 0 : local->count * self->routing.width);
    *own = (gwi_rows){local->count, local->indices, values};
    return GW_OK;
}

static gwi_rows rows_between(const chain *self, gwi_rows rows, size_t first_piece, size_t pieces) {
    const size_t begin = gwi_indices_below(rows.indices, rows.count, self->splits[first_piece]),
                 end = gwi_indices_below(rows.indices, rows.count,
                                         self->splits[first_piece + pieces]);
    return (gwi_rows){end - begin, rows.indices + begin,
                      (const char *)rows.values + begin * self->row_bytes};
}

/* Rows travel as three messages. */
enum { COUNT, INDICES, VALUES, MESSAGES };

static gwi_iovec message_of(const chain *self, const gwi_rows *rows, int which) {
    return which == COUNT     ? gwi_iovec_of(&rows->count, sizeof rows->count)
           : which == INDICES ? gwi_iovec_of(rows->indices, rows->count * sizeof(int64_t))
                              : gwi_iovec_of(rows->values, rows->count * self->row_bytes);
}

/* Gives `count` sets of rows, whose lengths are known, memory in `block`. */
static gw_status make_room(const chain *self, gwi_block *block, gwi_rows *sets, int count) {
    size_t total = 1;
    for (int i = 0; i < count; i++)
        total += sets[i].count;
    GWI_TRY(gwi_block_reserve(block, total, sizeof(int64_t) + self->row_bytes, purpose));
    char *indices = block->data, *values = indices + total * sizeof(int64_t);
    for (gwi_rows *each = sets; each < sets + count; each++) {
        each->indices = gwi_carve(&indices, each->count * sizeof(int64_t));
        each->values = gwi_carve(&values, each->count * self->row_bytes);
    }
    return GW_OK;
}

static gw_status share_in_node(chain *self, gwi_rows own) {
    gw_group *group = self->routing.group;
    const int rails = group->topology.rails;
    memset(self->held, 0, (size_t)self->ranks * sizeof *self->held);
    gwi_rows *given = self->held + self->ranks;
    for (int rail = 0; rail < rails; rail++)
        given[rail] = rows_between(self, own, (size_t)rail * self->pieces, self->pieces);
    for (int which = 0; which < MESSAGES; which++) {
        for (int place = 0; place < self->ranks; place++) {
            if (place != self->place && place < rails)
                group->team->sends[self->first + place] = message_of(self, &given[place], which);
            if (place != self->place && self->place < rails)
                group->team->receives[self->first + place] =
                    message_of(self, &self->held[place], which);
        }
        GWI_TRY(gwi_exchange_iovecs(group));
        if (which == COUNT)
            GWI_TRY(make_room(self, &self->work->values, self->held, self->ranks));
    }
    if (self->place < rails)
        self->held[self->place] = given[self->place];
    return GW_OK;
}

/* From the node before this one with a `distance` of -1, or to the next with 1. */
static gw_status pass(const chain *self, int distance, gwi_rows *rows) {
    gw_group *group = self->routing.group;
    const int rank = gwi_rank_ahead(&group->topology, distance, self->place);
    for (int which = 0; which < MESSAGES; which++) {
        (distance < 0 ? group->team->receives : group->team->sends)[rank] =
            message_of(self, rows, which);
        GWI_TRY(gwi_exchange_iovecs(group));
        if (which == COUNT && distance < 0)
            GWI_TRY(make_room(self, &self->work->partial, rows, 1));
    }
    return GW_OK;
}

/* The last node appends its piece to `indices` and `summed`. Any other's stays until the next. */
static gw_status sum_piece(chain *self, size_t piece) {
    const gwi_topology *topology = &self->routing.group->topology;
    const gw_context *context = self->routing.group->context;
    gwi_sparse_workspace *work = self->work;
    gwi_rows *terms = self->held + self->ranks;
    terms[0] = (gwi_rows){0};
    if (topology->node)
        GWI_TRY(pass(self, -1, terms));
    for (int place = 0; place < self->ranks; place++)
        terms[1 + place] = rows_between(self, self->held[place], piece, 1);
    GWI_TRY(gwi_merge_plan(&work->owned, terms, 1 + self->ranks, self->row_bytes,
                           self->routing.table_rows));
    const bool is_last = topology->node == topology->nodes - 1;
    const gw_dtype dtype = is_last ? self->routing.dtype : self->wide;
    const size_t bytes = gwi_routing_row_bytes(&self->routing, dtype), kept = self->summed,
                 count = work->owned.count;
    GWI_TRY(gwi_block_grow(&work->summed, kept + count + 1, bytes, kept * bytes, purpose));
    gwi_merge_sum(&work->owned, context->kernels, context->pool, self->wide, dtype,
                  self->routing.width, 1, (char *)work->summed.data + kept * bytes);
    if (!is_last)
        return pass(self, 1, &(gwi_rows){count, work->owned.indices, work->summed.data});
    GWI_TRY(gwi_block_grow(&work->indices, kept + count + 1, sizeof(int64_t),
                           kept * sizeof(int64_t), purpose));
    gwi_copy((int64_t *)work->indices.data + kept, work->owned.indices, count * sizeof(int64_t));
    self->summed += count;
    return GW_OK;
}

static gw_status spread(chain *self, gw_tensor *result) {
    gw_group *group = self->routing.group;
    size_t first, total, *bounds = group->team->bounds;
    self->routing.replicated = false;
    GWI_TRY(gwi_routing_from_owners(&self->routing, self->summed, &first, &total));
    for (int rank = 0; rank < group->size; rank++)
        bounds[rank] = self->routing.incoming[rank].first;
    bounds[group->size] = total;
    const size_t bytes = gwi_routing_row_bytes(&self->routing, self->routing.dtype);
    gwi_storage *storage;
    gwi_rows rows;
    GWI_TRY(gwi_sparse_result_take(group, total, bytes, &rows, &storage));
    const gwi_operand operands[] = {
        {(char *)rows.indices,
         sizeof(int64_t),
         {.elements = total},
         bounds,
         .own = self->work->indices.data},
        {(char *)rows.values, bytes, {.elements = total}, bounds, .own = self->work->summed.data}};
    GWI_TRY(gwi_all_gather_in_place(
        group, &(gwi_op){.kind = GWI_ALL_GATHER, .operands = operands, .count = 2}));
    gwi_tensor_assign_rows(result, rows, storage, storage);
    return GW_OK;
}

gw_status gwi_sparse_chain_reduce(gw_group *group, const gwi_op *op) {
    const gwi_topology *topology = &group->topology;
    chain self = {gwi_routing_of(group, op->result), &group->team->sparse,
                  gwi_dtype_widened(op->result->dtype), .first = topology->starts[topology->node],
                  .ranks = gwi_node_size(topology, topology->node)};
    gwi_merge *local = &self.work->local;
    self.place = group->rank - self.first;
    self.row_bytes = gwi_routing_row_bytes(&self.routing, self.wide);
    GWI_TRY(gwi_merge_plan(local, op->parts, op->part_count,
                           gwi_routing_row_bytes(&self.routing, self.routing.dtype),
                           self.routing.table_rows));
    GWI_TRY(gwi_routing_sample(&self.routing, local->indices, local->count, false));
    /* A piece has about a frame of each rank's rows. */
    const size_t rails = (size_t)topology->rails, frames = self.routing.total_rows /
                                                           (size_t)group->size * self.row_bytes /
                                                           group->frame_bytes;
    self.pieces = GWI_MAX(GWI_MIN(frames, MOST_PIECES) / rails, 1);
    GWI_TRY(gwi_block_reserve(&self.work->encoded, 2 * (size_t)self.ranks + 1 + rails * self.pieces,
                              sizeof(gwi_rows), purpose));
    self.held = self.work->encoded.data;
    self.splits = (int64_t *)(self.held + 2 * (size_t)self.ranks + 1);
    gwi_routing_split(&self.routing, rails * self.pieces, self.splits);

    gwi_rows own;
    GWI_TRY(merge_own_rows(&self, op->arithmetic.scale, &own));
    GWI_TRY(share_in_node(&self, own));
    for (size_t piece = 0; self.place < topology->rails && piece < self.pieces; piece++)
        GWI_TRY(sum_piece(&self, (size_t)self.place * self.pieces + piece));
    return spread(&self, op->result);
}
