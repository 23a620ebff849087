/*
 * Dense buckets through NCCL. The caller's thread launches each once it is full, with no header
 * check and so with no wait for any rank. That is safe because all ranks follow one plan, which
 * they agreed on when the last window ended: it reduces what the last two windows reduced.
 *
 * At the end of the window the ranks tell each other which gradients they had. What the plan left
 * out or got wrong is launched then, as all is in the first window. Nothing that the plan does
 * loses a value.
 *
 * A rank that lacks a planned gradient launches that bucket later than the others. As under torch's
 * DDP, NCCL launches of the caller's own in between are then in another order on that rank.
 */
#include "core/base/trace.h"
#include "core/device/batch.h"
#include "core/reducer/device.h"

/* Each rank's votes on a gradient are counted in one sum. */
static const uint64_t GIVEN = 1, WANTS_WHOLE = 1 << 20, STALE = UINT64_C(1) << 40;
_Static_assert(GW_MAX_RANKS < 1 << 20, "a count must fit its field");

static uint64_t count_of(uint64_t votes, uint64_t field) {
    return votes / field % (1 << 20);
}

/* The statement after it runs for each entry of NCCL's dense buckets. */
#define EACH_LAUNCHED(reducer, entry)                                                              \
    for (int at_ = (reducer)->queued; at_ < (reducer)->dense_end; at_++)                           \
        GWI_EACH_ENTRY ((reducer)->order[at_], entry)

static char *shard_in_buffer(const gwi_bucket_entry *entry, size_t *elements) {
    const gwi_interval shard = gwi_shard_of(&entry->shards, entry->bucket->reducer->group->rank);
    *elements = gwi_length(shard);
    return entry->buffer->data + shard.begin * gwi_dtype_size(entry->bucket->dtype);
}

static size_t shard_bytes(const gwi_bucket_entry *entry) {
    size_t elements;
    (void)shard_in_buffer(entry, &elements);
    return elements * gwi_dtype_size(entry->bucket->dtype);
}

/* ---- One bucket ------------------------------------------------------------------------------ */

static bool is_reduced(const gwi_bucket_entry *entry) {
    return entry->launch.now != GWI_NOT_REDUCED;
}

static bool is_all_reduced(const gwi_bucket_entry *entry) {
    return entry->launch.now == GWI_ALL_REDUCED;
}

/* Its buffer may hold what the caller keeps for a later window, if no other rank uses it either. */
static gw_status make_zeros(gwi_batch *batch, gwi_bucket_entry *entry) {
    const size_t bytes = gwi_tensor_bytes(entry->buffer);
    gwi_device_block *saved = &entry->launch.saved;
    if (!entry->bucket->is_launched && !entry->bucket->reducer->joined && bytes) {
        GWI_TRY(gwi_device_block_grow(saved, batch->device, batch->stream, bytes, 0,
                                      "an unused gradient"));
        GWI_TRY(batch->device->ops->copy(batch->stream, saved->data, entry->buffer->data, bytes));
    }
    gwi_batch_copy(batch, entry->buffer->data, NULL, bytes);
    return GW_OK;
}

static gw_status all_reduce(const gwi_bucket *bucket, gwi_op op, gwi_stream stream) {
    gwi_reducer_device *self = bucket->reducer->device;
    gwi_batch batch;
    gwi_batch_start(&batch, self->device, stream);
    GWI_EACH_ENTRY (bucket, entry)
        if (is_all_reduced(entry) && !entry->given)
            GWI_TRY(make_zeros(&batch, entry));
    GWI_TRY(gwi_batch_finish(&batch));
    op.kind = GWI_ALL_REDUCE;
    op.count = gwi_bucket_list_runs(bucket, is_all_reduced, self->operands.data);
    return op.count ? gwi_op_run(self->group, &op) : GW_OK;
}

/* Out of place, so the buffers keep this rank's own sums until the window ends. */
static gw_status reduce_scatter(const gwi_bucket *bucket, gwi_op op) {
    gwi_reducer_device *self = bucket->reducer->device;
    gwi_operand *operands = self->operands.data;
    op.kind = GWI_REDUCE_SCATTER;
    op.may_have_holes = true;
    self->shards_used = gwi_round_up(self->shards_used, GWI_CACHE_LINE);
    GWI_EACH_ENTRY (bucket, entry) {
        gwi_entry_launch *launch = &entry->launch;
        if (launch->now != GWI_SCATTERED)
            continue;
        launch->was_sent = entry->given || (launch->expected && !bucket->is_launched);
        launch->shard = self->shards.data + self->shards_used;
        self->shards_used += shard_bytes(entry);
        operands[op.count++] = (gwi_operand){launch->was_sent ? entry->buffer->data : NULL,
                                             gwi_dtype_size(bucket->dtype), .shards = entry->shards,
                                             .own = launch->shard};
    }
    return op.count ? gwi_op_run(self->group, &op) : GW_OK;
}

/* Does to each entry what its `now` says. */
static gw_status launch(gwi_bucket *bucket, int active) {
    const gw_reducer *reducer = bucket->reducer;
    gwi_reducer_device *self = reducer->device;
    bool has_work = false;
    GWI_EACH_ENTRY (bucket, entry)
        has_work |= is_reduced(entry);
    if (!has_work)
        return GW_OK;
    GWI_TRY(
        gwi_block_reserve(&self->operands, (size_t)bucket->count, sizeof(gwi_operand), "a bucket"));
    const gwi_op op = {.device = self->device,
                       .operands = self->operands.data,
                       .arithmetic = {bucket->dtype, GW_SUM, gwi_reducer_scale(reducer, active),
                                      reducer->list->wire_dtype}};
    const double since = self->group->context->tracing ? gwi_now() : 0;
    gwi_stream stream;
    GWI_TRY(gwi_ops_begin(self->group, self->device, self->tail, &stream));
    GWI_TRY(reduce_scatter(bucket, op));
    GWI_TRY(all_reduce(bucket, op, stream));
    gwi_count(&self->group->context->collectives, 1);
    if (since != 0)
        gwi_trace_span(gwi_trace_thread_row(), "the reducer's bucket", since, "queued");
    return gwi_host_copies_fill(bucket, stream, is_reduced);
}

/* Call before a round of launches, once every `now` is set. */
static gw_status make_room_for_shards(gw_reducer *reducer) {
    gwi_reducer_device *self = reducer->device;
    size_t bytes = (size_t)reducer->bucket_count * GWI_CACHE_LINE;
    EACH_LAUNCHED (reducer, entry)
        bytes += entry->launch.now == GWI_SCATTERED ? shard_bytes(entry) : 0;
    self->shards_used = 0;
    gwi_stream stream;
    GWI_TRY(gwi_ops_begin(self->group, self->device, NULL, &stream));
    return gwi_device_block_grow(&self->shards, self->device, stream, bytes, 0, "gradient shards");
}

/* ---- By the plan ----------------------------------------------------------------------------- */

void gwi_launches_note_given(gwi_bucket_entry *entry, bool was_added) {
    gwi_entry_launch *launch = &entry->launch;
    launch->stale |= launch->expected
                         ? was_added
                         : entry->bucket->is_launched && launch->planned == GWI_SCATTERED;
}

static bool is_ready(const gwi_bucket *bucket) {
    const bool expects_no_more = bucket->reducer->device->expects_no_more;
    GWI_EACH_ENTRY (bucket, entry) {
        const gwi_entry_launch *launch = &entry->launch;
        const bool is_due =
            launch->planned == GWI_SCATTERED && (launch->expected || expects_no_more);
        if (launch->planned != GWI_NOT_REDUCED && !entry->final && !is_due)
            return false;
    }
    return true;
}

static gw_status follow_plan(gw_reducer *reducer, bool to_the_end) {
    gwi_reducer_device *self = reducer->device;
    for (; self->launched < reducer->dense_end; self->launched++) {
        gwi_bucket *bucket = reducer->order[self->launched];
        if (!to_the_end && !is_ready(bucket))
            break;
        if (self->launched == reducer->queued)
            GWI_TRY(make_room_for_shards(reducer));
        GWI_TRY(launch(bucket, reducer->group->size));
        bucket->is_launched = true;
    }
    return GW_OK;
}

static bool uses_nccl(const gw_reducer *reducer) {
    return reducer->queued < reducer->bucket_count;
}

gw_status gwi_launches_advance(gw_reducer *reducer) {
    const gwi_reducer_device *self = reducer->device;
    return uses_nccl(reducer) ? gwi_ops_end(self->group, self->device, follow_plan(reducer, false))
                              : GW_OK;
}

bool gwi_launches_have_begun(const gw_reducer *reducer) {
    EACH_LAUNCHED (reducer, entry)
        if (entry->bucket->is_launched && is_reduced(entry) && entry->final)
            return true;
    return false;
}

/* ---- The end of a window --------------------------------------------------------------------- */

/* The last sum counts the ranks that have data. */
static gw_status vote(gw_reducer *reducer, const uint64_t **sums) {
    gwi_reducer_device *self = reducer->device;
    size_t count = 0;
    GWI_TRY(
        gwi_block_reserve(&self->votes, (size_t)reducer->count + 1, sizeof(uint64_t), "a window"));
    uint64_t *votes = self->votes.data;
    EACH_LAUNCHED (reducer, entry) {
        const gwi_entry_launch *launch = &entry->launch;
        const gwi_shard_spec *shards = &gwi_entry_parameter(entry)->shards;
        const bool was_scattered = launch->planned == GWI_SCATTERED,
                   is_wrong = was_scattered && (launch->was_sent != entry->given ||
                                                shards->granule != entry->shards.granule);
        votes[count++] = entry->given * GIVEN + !gwi_entry_wants_shard(entry) * WANTS_WHOLE +
                         (is_wrong || launch->stale) * STALE;
    }
    votes[count] = !reducer->joined;
    const gwi_operand operand = gwi_operand_of(self->group, votes, count + 1, sizeof *votes);
    const gwi_op op = {.kind = GWI_ALL_REDUCE,
                       .operands = &operand,
                       .count = 1,
                       .arithmetic = {GW_UINT64, GW_SUM, .scale = 1}};
    GWI_TRY(gwi_call_run(self->group, "the end of the reducer's window", &op, GW_STREAM_NONE));
    self->active = (int)votes[count];
    *sums = votes;
    return GW_OK;
}

static gwi_reduction_kind kind_needed(uint64_t votes) {
    if (!count_of(votes, GIVEN))
        return GWI_NOT_REDUCED;
    return count_of(votes, WANTS_WHOLE) ? GWI_ALL_REDUCED : GWI_SCATTERED;
}

/* Puts the average of the last launch where it belongs, times `scale`. */
static void keep_result(gwi_batch *batch, gwi_bucket_entry *entry, double scale) {
    size_t elements = entry->buffer->elements;
    entry->sharded = entry->launch.now == GWI_SCATTERED;
    char *target = entry->sharded ? shard_in_buffer(entry, &elements) : entry->buffer->data;
    gwi_batch_scale(batch, entry->bucket->dtype, scale, target,
                    entry->sharded ? entry->launch.shard : target, elements);
}

/* Keeps what the plan got right, undoes the rest, and sets each `now` to what is still needed. */
static gw_status settle_plan(gw_reducer *reducer, const uint64_t *votes, gwi_stream stream) {
    gwi_reducer_device *self = reducer->device;
    /* The plan took it that all ranks have data. */
    const double scale = gwi_reducer_scale(reducer, GWI_MAX(self->active, 1)) /
                         gwi_reducer_scale(reducer, reducer->group->size);
    gwi_batch batch;
    gwi_batch_start(&batch, self->device, stream);
    EACH_LAUNCHED (reducer, entry) {
        gwi_entry_launch *launch = &entry->launch;
        const gwi_reduction_kind needed = kind_needed(*votes);
        const bool is_stale = count_of(*votes++, STALE);
        entry->used = needed != GWI_NOT_REDUCED;
        const bool is_right =
            entry->used && (is_all_reduced(entry) || (launch->now == needed && !is_stale));
        if (is_right)
            keep_result(&batch, entry, scale);
        else if (launch->saved.data)
            gwi_batch_scale(&batch, entry->bucket->dtype, 1, entry->buffer->data,
                            launch->saved.data, entry->buffer->elements);
        launch->now = is_right ? GWI_NOT_REDUCED : needed;
        entry->shards = gwi_entry_parameter(entry)->shards;

        const gwi_reduction_kind predicted = is_stale ? GWI_NOT_REDUCED : needed;
        launch->planned =
            predicted == launch->last || !self->has_ended_a_window ? predicted : GWI_NOT_REDUCED;
        launch->last = predicted;
    }
    return gwi_batch_finish(&batch);
}

static gw_status launch_rest(gw_reducer *reducer, gwi_stream stream) {
    gwi_reducer_device *self = reducer->device;
    bool has_rest = false;
    EACH_LAUNCHED (reducer, entry)
        has_rest |= is_reduced(entry);
    if (!has_rest)
        return GW_OK;
    GWI_TRY(make_room_for_shards(reducer));
    for (int at = reducer->queued; at < reducer->dense_end; at++)
        GWI_TRY(launch(reducer->order[at], self->active));
    gwi_batch batch;
    gwi_batch_start(&batch, self->device, stream);
    EACH_LAUNCHED (reducer, entry)
        if (is_reduced(entry))
            keep_result(&batch, entry, 1);
    return gwi_batch_finish(&batch);
}

/* Copies averages to the caller's own tensors, and starts the next window. */
static gw_status hand_back(gw_reducer *reducer, gwi_stream stream) {
    gwi_reducer_device *self = reducer->device;
    gwi_batch batch;
    gwi_batch_start(&batch, self->device, stream);
    EACH_LAUNCHED (reducer, entry) {
        gwi_entry_launch *launch = &entry->launch;
        if (entry->submitted && !entry->sharded)
            gwi_batch_copy(&batch, entry->submitted->data, entry->buffer->data,
                           gwi_tensor_bytes(entry->buffer));
        gwi_device_block_free(&launch->saved, self->device, stream);
        *launch = (gwi_entry_launch){launch->planned, launch->last, .now = launch->planned};
        entry->bucket->is_launched = false;
    }
    self->launched = reducer->queued;
    self->expects_no_more = false;
    self->has_ended_a_window = true;
    return gwi_batch_finish(&batch);
}

static gw_status finish(gw_reducer *reducer) {
    gwi_reducer_device *self = reducer->device;
    const uint64_t *votes;
    gwi_stream stream;
    /* First, since another rank's GPU may be waiting for these while its host waits for that GPU.
     */
    GWI_TRY(follow_plan(reducer, true));
    GWI_TRY(vote(reducer, &votes));
    GWI_TRY(gwi_ops_begin(self->group, self->device, self->tail, &stream));
    /* A download and its fingerprint must see the same values. */
    GWI_TRY(gwi_host_copies_join(reducer, stream, false));
    GWI_TRY(settle_plan(reducer, votes, stream));
    GWI_TRY(launch_rest(reducer, stream));
    GWI_TRY(hand_back(reducer, stream));
    /* Their sizes must be known on the host, so each sparse table is a collective of its own. */
    for (int at = reducer->dense_end; at < reducer->bucket_count; at++) {
        gwi_work *work = gwi_bucket_prepare(reducer->order[at], self->group);
        work->on_caller = true;
        GWI_TRY(gwi_request_submit(&self->group->queue, work, 0, (gwi_held){0}, NULL));
    }
    return GW_OK;
}

gw_status gwi_launches_finish(gw_reducer *reducer) {
    const gwi_reducer_device *self = reducer->device;
    return uses_nccl(reducer) ? gwi_ops_end(self->group, self->device, finish(reducer)) : GW_OK;
}
