/*
 * Gathering scattered units into a small pool of buffers. A dropped unit stays in its buffer until
 * another needs that, so the last layers of a forward pass are still there for the backward pass.
 * What is kept and prefetched depends only on the order of the calls, so all ranks decide alike.
 */
#include "core/parameters/sharding.h"

#include "core/base/hash.h"
#include "core/collective/collective.h"
#include "core/tensor/rearrange.h"

/* Enough for an outer unit, an inner one and a prefetch. More are made only while they are held. */
enum { MOST_IDLE = 3 };
static const char purpose[] = "gathered weights";

typedef struct gwi_unit_buffer {
    gwi_storage *storage;
    gwi_storage *lease; /* which callers' tensors hold; requests hold `storage` */
    size_t bytes;
    gwi_unit *unit;      /* whose weights it holds, or null */
    bool is_spoilt;      /* they are out of date once it is dropped */
    gw_request *request; /* of its last gather */
    gwi_event *dropped;  /* behind the last work that used it */
    TAILQ_ENTRY(gwi_unit_buffer) listed;
} buffer;

/* The library's own stream must wait for no rank, so the default one stands in for none. */
static gwi_stream stream_of(const gw_sharding *self, gw_stream callers) {
    return gwi_device_stream(self->device, callers == GW_STREAM_NONE ? 0 : callers);
}

static bool is_idle(const buffer *each) {
    return !each->unit || !each->unit->is_gathered;
}

static void vacate(buffer *each) {
    if (each->unit)
        each->unit->buffer = NULL;
    each->unit = NULL;
    each->is_spoilt = false;
}

static void make_newest(gw_sharding *self, buffer *each) {
    TAILQ_REMOVE(&self->buffers, each, listed);
    TAILQ_INSERT_TAIL(&self->buffers, each, listed);
}

/* A device frees it in the default stream, which must not overtake its last use. */
static void free_memory(const gw_sharding *self, buffer *each) {
    if (self->device && each->dropped)
        (void)self->device->ops->wait(gwi_default_stream(self->device), each->dropped);
    gwi_release(each->lease);
    gwi_release(each->storage);
    each->lease = each->storage = NULL;
}

static void free_buffer(gw_sharding *self, buffer *each) {
    TAILQ_REMOVE(&self->buffers, each, listed);
    vacate(each);
    gwi_release(each->request);
    free_memory(self, each);
    gwi_event_destroy(self->device, &each->dropped);
    free(each);
}

void gwi_sharding_free_buffers(gw_sharding *self) {
    for (buffer *each = TAILQ_FIRST(&self->buffers), *next; each; each = next) {
        next = TAILQ_NEXT(each, listed);
        free_buffer(self, each);
    }
}

/* The smallest that has room, or else the largest; of equal ones, the oldest. */
static buffer *choose(const gw_sharding *self, size_t bytes) {
    buffer *best = NULL, *each;
    TAILQ_FOREACH(each, &self->buffers, listed) {
        if (!is_idle(each) || (each->unit && each->unit - self->units == self->ahead))
            continue;
        if (!best || (best->bytes < bytes ? each->bytes > best->bytes
                                          : each->bytes >= bytes && each->bytes < best->bytes))
            best = each;
    }
    return best;
}

static gw_status add_buffer(gw_sharding *self, buffer **added) {
    buffer *made = *added = gwi_allocate(1, sizeof *made, purpose);
    if (!made)
        return GW_ERROR_MEMORY;
    TAILQ_INSERT_TAIL(&self->buffers, made, listed);
    return self->device ? gwi_device_mark(self->device, self->device->own_stream, &made->dropped)
                        : GW_OK;
}

/* Gives a unit a buffer that work in `stream` may write to. */
static gw_status take_buffer(gw_sharding *self, gwi_unit *unit, gwi_stream stream) {
    buffer *taken = choose(self, unit->bytes);
    if (!taken)
        GWI_TRY(add_buffer(self, &taken));
    vacate(taken);
    make_newest(self, taken);
    if (taken->request)
        GWI_TRY(gwi_request_wait_stream(taken->request, stream.handle));
    gwi_release(taken->request);
    taken->request = NULL;
    /* Memory that a caller still views is left to it. */
    if (!taken->lease || taken->bytes < unit->bytes || !gwi_object_is_unique(taken->lease)) {
        free_memory(self, taken);
        taken->bytes = GWI_MAX(taken->bytes, unit->bytes);
        GWI_TRY(
            gwi_device_storage(self->device, stream, taken->bytes + 1, purpose, &taken->storage));
        GWI_TRY(gwi_storage_adopt(gwi_release, taken->storage, &taken->lease));
        gwi_retain(taken->storage);
    }
    taken->unit = unit;
    unit->buffer = taken;
    return self->device ? self->device->ops->wait(stream, taken->dropped) : GW_OK;
}

static gwi_operand operand_of(const gw_sharding *self, const gwi_sharded_tensor *tensor) {
    char *memory =
        self->is_single_copy ? self->single.view : self->units[tensor->unit].buffer->storage->data;
    return (gwi_operand){memory + tensor->offset, gwi_dtype_size(tensor->form->dtype),
                         tensor->shards, .own = tensor->shard};
}

/* Offloaded shards go up in a stream of their own, and are then gathered in place. */
static gw_status upload(gw_sharding *self, gwi_operand *operands, int count, gwi_stream *stream) {
    const gwi_device_ops *ops = self->device->ops;
    const int rank = self->owners->rank;
    GWI_TRY(gwi_device_order(self->device, *stream, self->uploads));
    *stream = self->uploads;
    for (gwi_operand *each = operands; each < operands + count; each++) {
        if (gwi_operand_shard_bytes(each, rank))
            GWI_TRY(ops->copy(*stream, gwi_operand_place(each, rank), each->own,
                              gwi_operand_shard_bytes(each, rank)));
        each->own = NULL;
    }
    return GW_OK;
}

/* The header also names the unit that is `needed` now, since that is where ranks part ways. */
static gw_status start(gw_sharding *self, int number, int needed, gw_stream callers) {
    gwi_unit *unit = &self->units[number];
    gwi_stream stream = stream_of(self, callers);
    GWI_TRY(take_buffer(self, unit, stream));
    gwi_operand *operands = self->operands.data;
    for (int i = 0; i < unit->count; i++)
        operands[i] = operand_of(self, &self->tensors[unit->first + i]);
    if (unit->is_table)
        operands->data += unit->bytes / 2;
    if (self->offloads)
        GWI_TRY(upload(self, operands, unit->count, &stream));
    gwi_call call;
    gwi_call_init(&call, self->owners, "gather", 0, 0,
                  &(gwi_op){.kind = GWI_ALL_GATHER,
                            .device = self->device,
                            .operands = operands,
                            .count = (size_t)unit->count});
    gwi_text label = gwi_text_of("gather for \"%.160s\"", self->units[needed].name);
    if (number != needed)
        gwi_text_add(&label, " (prefetching \"%.160s\")", unit->name);
    call.collective.label = &label;
    call.collective.header.digest =
        gwi_hash_number(gwi_hash_number(self->digest, (uint64_t)number), (uint64_t)needed);
    return gwi_call_submit(&call, stream.handle, unit->buffer->storage, self->storage,
                           &unit->buffer->request);
}

static int *successor(gwi_unit *unit, int before) {
    for (unsigned i = 0; i < GWI_MIN(unit->successor_count, GWI_SUCCESSORS); i++)
        if (unit->successors[i].before == before)
            return &unit->successors[i].after;
    const unsigned oldest = unit->successor_count++ % GWI_SUCCESSORS;
    unit->successors[oldest].before = before;
    unit->successors[oldest].after = -1;
    return &unit->successors[oldest].after;
}

/* Learns that unit `number` comes now, and returns the one that is likely to come next, or -1. */
static int predict(gw_sharding *self, int number) {
    if (number == self->last)
        return -1;
    if (self->last >= 0)
        *successor(&self->units[self->last], self->before_last) = number;
    self->before_last = self->last;
    self->last = number;
    return *successor(&self->units[number], self->before_last);
}

/* A whole table may be huge, so it is never prefetched or kept. */
static gw_status gather_table(gw_sharding *self, int number, gw_stream callers) {
    gwi_unit *unit = &self->units[number];
    const gwi_sharded_tensor *table = &self->tensors[unit->first];
    GWI_TRY(start(self, number, number, callers));
    unit->is_gathered = true;
    GWI_TRY(gwi_request_wait_stream(unit->buffer->request, callers));
    gwi_rearrange_job job = gwi_table_shard_job(self, table, unit->buffer->storage->data);
    job.array = unit->buffer->storage->data + unit->bytes / 2;
    job.begin = 0;
    job.end = job.count;
    job.into_array = false;
    const gwi_stream stream = stream_of(self, callers);
    GWI_TRY(gwi_rearrange(self->device, stream, &job));
    return callers == GW_STREAM_NONE
               ? gwi_device_drain(self->device, stream, gwi_group_deadline(self->owners))
               : GW_OK;
}

static gw_status gather(gw_sharding *self, int number, gw_stream stream) {
    gwi_unit *unit = &self->units[number];
    if (unit->is_table)
        return gather_table(self, number, stream);
    if (!unit->buffer)
        GWI_TRY(start(self, number, number, stream));
    unit->is_gathered = true;
    const int next = predict(self, number);
    if (next >= 0) {
        self->ahead = next;
        if (!self->units[next].buffer)
            GWI_TRY(start(self, next, number, stream));
    } else if (self->ahead == number) {
        self->ahead = -1;
    }
    return gwi_request_wait_stream(unit->buffer->request, stream);
}

gw_status gwi_sharding_gather(gw_sharding *self, int32_t unit, gw_stream stream) {
    GWI_TRY(gwi_sharding_check(self, "unit", unit, self->unit_count));
    if (self->is_single_copy || self->units[unit].is_gathered || !self->units[unit].count)
        return GW_OK;
    GWI_TRY(gwi_group_status(self->owners));
    const gw_status status = gather(self, unit, stream);
    if (status == GW_OK)
        return GW_OK;
    self->units[unit].is_gathered = false;
    return gwi_group_fail(self->owners, status);
}

static void free_surplus(gw_sharding *self) {
    int idle = 0;
    buffer *each, *oldest = NULL;
    TAILQ_FOREACH(each, &self->buffers, listed)
    if (is_idle(each) && !idle++)
        oldest = each;
    if (idle > MOST_IDLE)
        free_buffer(self, oldest);
}

gw_status gwi_sharding_drop(gw_sharding *self, int32_t unit, gw_stream stream) {
    GWI_TRY(gwi_sharding_check(self, "unit", unit, self->unit_count));
    if (!self->units[unit].is_gathered)
        return GW_OK;
    buffer *used = self->units[unit].buffer;
    if (self->device)
        GWI_TRY(self->device->ops->record(stream_of(self, stream), used->dropped));
    self->units[unit].is_gathered = false;
    if (used->is_spoilt)
        vacate(used);
    make_newest(self, used);
    if (self->units[unit].is_table)
        free_buffer(self, used);
    free_surplus(self);
    return GW_OK;
}

gw_status gwi_sharding_operand(const gw_sharding *self, int32_t tensor, gwi_operand *operand) {
    GWI_TRY(gwi_sharding_check(self, "tensor", tensor, self->tensor_count));
    const gwi_unit *unit = &self->units[self->tensors[tensor].unit];
    if (!self->is_single_copy && !unit->is_gathered)
        return GWI_FAIL(GW_ERROR_STATE, "unit \"%s\" is not gathered: call gw_sharding_gather()",
                        unit->name);
    *operand = operand_of(self, &self->tensors[tensor]);
    return GW_OK;
}

gw_status gwi_sharding_weights(gw_sharding *self, int32_t tensor, gw_tensor **weights) {
    gwi_operand operand;
    GWI_TRY(gwi_sharding_operand(self, tensor, &operand));
    const gwi_sharded_tensor *wanted = &self->tensors[tensor];
    GWI_SCOPED_RELEASE gwi_storage *storage = NULL;
    if (self->is_single_copy) {
        GWI_TRY(gwi_storage_adopt(gwi_release, self, &storage));
        gwi_retain(self);
    } else {
        storage = gwi_retain(self->units[wanted->unit].buffer->lease);
    }
    GWI_TRY(
        gwi_tensor_view_like(wanted->form, wanted->form->dtype, operand.data, storage, weights));
    (*weights)->device = self->device;
    return GW_OK;
}

void gwi_sharding_spoil(gw_sharding *self, int unit) {
    self->units[unit].buffer->is_spoilt = true;
}

gw_status gwi_sharding_settle(gw_sharding *self, gw_stream stream) {
    self->last = self->before_last = self->ahead = -1;
    const gwi_unit *gathered = NULL;
    buffer *each;
    TAILQ_FOREACH(each, &self->buffers, listed) {
        if (!is_idle(each)) {
            gathered = each->unit;
            each->is_spoilt = true;
            continue;
        }
        vacate(each);
        if (each->request)
            GWI_TRY(
                gwi_request_wait_stream(each->request, self->offloads ? GW_STREAM_NONE : stream));
        gwi_release(each->request);
        each->request = NULL;
    }
    return gathered ? GWI_FAIL(GW_ERROR_STATE,
                               "unit \"%s\" is still gathered, and would keep its old weights: "
                               "call gw_sharding_drop() first",
                               gathered->name)
                    : GW_OK;
}
