/*
 * Sending terms to the owners of scattered sums. In a round, each rank's header lists the terms
 * that it holds, and those of all ranks are reduce-scattered, with zeros from a rank that lacks
 * one. So ranks need not have the same gradients, and one with none left serves the others' rounds.
 * One round is under way at a time, beside the backward pass.
 */
#include "core/reducer/accumulator.h"

#include "core/collective/collective.h"
#include "core/device/batch.h"
#include "core/device/block.h"
#include "core/device/pinned.h"
#include "core/reducer/accumulate.h"

enum { MOST_OFFERS = 1024, ALIGNMENT = 128 };
static const char purpose[] = "reducing fully sharded gradients";

typedef struct {
    uint32_t entry, clears;
} offer;

/* Follows the header. */
typedef struct {
    uint32_t stage, count;
    offer offers[MOST_OFFERS];
} round_header;

_Static_assert(sizeof(gwi_header) + sizeof(round_header) + sizeof(gwi_text) <= GWI_SMALLEST_FRAME,
               "a round's header must fit a frame");

/* One entry's part in the round that is under way. */
typedef struct {
    gw_tensor *term; /* this rank's, or null */
    uint32_t own_clears, clears;
    bool is_chosen, is_first;
    size_t offset; /* in the scratch, or SIZE_MAX if its average goes straight to the sum */

    /* Kept between rounds, once a 16-bit sum has had a second term. */
    gwi_storage *master;
    bool has_master;
} slot;

typedef struct gwi_rounds {
    round_header own;
    gwi_text label;
    gw_request *request;
    gwi_event *ready; /* behind the terms */

    slot *slots;      /* by entry */
    uint32_t *chosen; /* the entries that any rank has offered, in one order on all */
    size_t chosen_count, scratch_bytes;
    gwi_pass_stage least_stage;
    gwi_operand *operands;
    gwi_device_block scratch;
    gwi_block zeros;       /* on the host, a term that this rank lacks */
    gwi_pinned *downloads; /* of the scratch, if offloaded */
} gwi_rounds;

typedef struct {
    gwi_collective collective;
    gw_accumulator *accumulator; /* which waits for it before it is destroyed */
} round_work;

static bool offloads(const gw_accumulator *self) {
    return self->sharding && self->sharding->offloads;
}

gw_status gwi_rounds_create(gw_accumulator *self) {
    const size_t count = (size_t)self->count;
    gwi_rounds *rounds = self->rounds = gwi_allocate(1, sizeof *rounds, purpose);
    if (!rounds)
        return GW_ERROR_MEMORY;
    rounds->slots = gwi_allocate(count, sizeof *rounds->slots, purpose);
    rounds->chosen = gwi_allocate(count, sizeof *rounds->chosen, purpose);
    rounds->operands = gwi_allocate(count, sizeof *rounds->operands, purpose);
    if (!rounds->slots || !rounds->chosen || !rounds->operands)
        return GW_ERROR_MEMORY;
    return self->device ? self->device->ops->event_create(self->device->index, &rounds->ready)
                        : GW_OK;
}

/* ---- The collective ---- */

static size_t pack(gwi_collective *collective, int rank, void *payload) {
    (void)rank;
    const round_header *own = &((round_work *)collective)->accumulator->rounds->own;
    return gwi_copy(payload, own, offsetof(round_header, offers) + own->count * sizeof(offer));
}

static gw_status unpack(gwi_collective *collective) {
    const gw_accumulator *self = ((round_work *)collective)->accumulator;
    const gw_group *group = self->group;
    gwi_rounds *rounds = self->rounds;
    rounds->least_stage = GWI_FINISHING;
    for (int rank = 0; rank < group->size; rank++) {
        const round_header *theirs =
            rank == group->rank ? &rounds->own : (const void *)group->team->peers[rank].payload;
        rounds->least_stage = GWI_MIN(rounds->least_stage, (gwi_pass_stage)theirs->stage);
        for (const offer *each = theirs->offers; each < theirs->offers + theirs->count; each++) {
            slot *wanted = &rounds->slots[each->entry];
            /* The sum has been cleared since that term. A finish says if anything is lost. */
            if (each->clears + UINT64_C(1) < self->filled[each->entry])
                continue;
            wanted->clears =
                wanted->is_chosen ? GWI_MAX(wanted->clears, each->clears) : each->clears;
            if (!wanted->is_chosen)
                rounds->chosen[rounds->chosen_count++] = each->entry;
            wanted->is_chosen = true;
        }
    }
    return GW_OK;
}

static bool gives_term(const slot *each) {
    return each->term && each->own_clears == each->clears;
}

static gw_status make_room(gw_accumulator *self, gwi_stream stream) {
    gwi_rounds *rounds = self->rounds;
    size_t bytes = 0, zeros = 0;
    for (size_t at = 0; at < rounds->chosen_count; at++) {
        const uint32_t number = rounds->chosen[at];
        const gw_tensor *sum = self->entries[number].sum;
        slot *each = &rounds->slots[number];
        each->is_first = self->filled[number] != each->clears + UINT64_C(1);
        self->filled[number] = each->clears + UINT64_C(1);
        each->has_master &= !each->is_first;
        each->offset = each->is_first && !offloads(self) ? SIZE_MAX : bytes;
        if (each->offset != SIZE_MAX)
            bytes += gwi_round_up(gwi_tensor_bytes(sum), ALIGNMENT);
        if (!self->device && !gives_term(each))
            zeros = GWI_MAX(zeros,
                            self->entries[number].shards.elements * gwi_dtype_size(sum->dtype) + 1);
    }
    rounds->scratch_bytes = bytes;
    if (zeros > rounds->zeros.bytes) {
        gwi_block_free(&rounds->zeros);
        GWI_TRY(gwi_block_allocate(&rounds->zeros, zeros, purpose));
    }
    if (offloads(self) && (!rounds->downloads || rounds->downloads->bytes <= bytes)) {
        gwi_pinned_free(rounds->downloads, gwi_group_deadline(self->group));
        rounds->downloads = NULL;
        GWI_TRY(gwi_pinned_take(self->device, bytes + 1, purpose, &rounds->downloads));
    }
    return gwi_device_block_grow(&rounds->scratch, self->device, stream, bytes + 1, 0, purpose);
}

static gw_status reduce_scatter(const gw_accumulator *self, gw_dtype dtype) {
    const gwi_rounds *rounds = self->rounds;
    gwi_op op = {.kind = GWI_REDUCE_SCATTER,
                 .device = self->device,
                 .operands = rounds->operands,
                 .arithmetic = {dtype, GW_SUM, 1.0 / self->group->size, self->list->wire_dtype}};
    for (size_t at = 0; at < rounds->chosen_count; at++) {
        const gwi_sum_entry *entry = &self->entries[rounds->chosen[at]];
        const slot *each = &rounds->slots[rounds->chosen[at]];
        if (entry->sum->dtype == dtype)
            rounds->operands[op.count++] = (gwi_operand){
                gives_term(each) ? each->term->data : rounds->zeros.data, gwi_dtype_size(dtype),
                entry->shards,
                .own = each->offset == SIZE_MAX ? entry->sum->data
                                                : rounds->scratch.data + each->offset};
    }
    op.may_have_holes = self->device;
    return op.count ? gwi_op_run(self->group, &op) : GW_OK;
}

/* A 16-bit sum is the rounded copy of a float32 one. */
static gw_status add_narrow(const gw_accumulator *self, const gw_tensor *sum, slot *each,
                            const char *average, gwi_stream stream) {
    const size_t bytes = sum->elements * sizeof(float);
    if (!each->master)
        GWI_TRY(gwi_device_storage(sum->device, stream, bytes, purpose, &each->master));
    /* An earlier master could happen to round to this sum. */
    gwi_batch zeros;
    gwi_batch_start(&zeros, sum->device, stream);
    gwi_batch_copy(&zeros, each->master->data, NULL, each->has_master ? 0 : bytes);
    GWI_TRY(gwi_batch_finish(&zeros));
    each->has_master = true;
    return gwi_accumulate(
        self->group->context, sum->device, stream,
        &(gwi_accumulation){sum->dtype, sum->elements, average, sum->data, each->master->data});
}

/* Adds the averages that lie in `scratch`, which is where the sums are, to those. */
static gw_status add_averages(const gw_accumulator *self, const char *scratch, gwi_stream stream) {
    const gwi_rounds *rounds = self->rounds;
    gwi_batch batch;
    gwi_batch_start(&batch, self->device, stream);
    for (size_t at = 0; at < rounds->chosen_count; at++) {
        gw_tensor *sum = self->entries[rounds->chosen[at]].sum;
        slot *each = &rounds->slots[rounds->chosen[at]];
        if (each->offset == SIZE_MAX || !sum->elements)
            continue;
        const void *terms[] = {sum->data, scratch + each->offset};
        if (each->is_first)
            memcpy(sum->data, terms[1], gwi_tensor_bytes(sum));
        else if (gwi_dtype_widened(sum->dtype) != sum->dtype)
            GWI_TRY(add_narrow(self, sum, each, terms[1], stream));
        else if (sum->device)
            gwi_batch_add(&batch, sum->dtype, sum->data, terms[1], sum->elements);
        else
            self->group->context->kernels->reduce(
                &(gwi_reduce_job){sum->dtype, GW_SUM, 1, 2, 1, terms, (void *[]){sum->data}}, 0,
                sum->elements);
    }
    return gwi_batch_finish(&batch);
}

static gw_status reduce(gw_accumulator *self, gwi_stream stream) {
    static const gw_dtype dtypes[] = {GW_FLOAT64, GW_FLOAT32, GW_FLOAT16, GW_BFLOAT16};
    const gwi_rounds *rounds = self->rounds;
    GWI_TRY(make_room(self, stream));
    for (size_t i = 0; i < sizeof dtypes / sizeof *dtypes; i++)
        GWI_TRY(reduce_scatter(self, dtypes[i]));
    if (!offloads(self))
        return add_averages(self, rounds->scratch.data, stream);
    return rounds->scratch_bytes
               ? self->device->ops->copy(stream, rounds->downloads->data, rounds->scratch.data,
                                         rounds->scratch_bytes)
               : GW_OK;
}

static gw_status run(gwi_collective *collective) {
    gw_accumulator *self = ((round_work *)collective)->accumulator;
    if (!self->rounds->chosen_count)
        return GW_OK;
    gwi_stream stream = {0};
    GWI_TRY(gwi_ops_begin(self->group, self->device, self->rounds->ready, &stream));
    gw_status status = reduce(self, stream);
    if (status == GW_OK && self->device)
        status = gwi_ops_completion(self->group, &collective->work.completion);
    return gwi_ops_end(self->group, self->device, status);
}

/* ---- The caller's side ---- */

static gw_status await(const gw_accumulator *self, gw_stream stream) {
    const gwi_rounds *rounds = self->rounds;
    if (offloads(self)) {
        GWI_TRY(gwi_request_wait(rounds->request, GW_UNTIL_DONE));
        return rounds->chosen_count ? add_averages(self, rounds->downloads->data, (gwi_stream){0})
                                    : GW_OK;
    }
    GWI_TRY(gwi_request_wait_stream(rounds->request, stream));
    /* Terms in the library's own memory are freed in the default stream. */
    return stream > 0 ? gwi_request_wait_stream(rounds->request, 0) : GW_OK;
}

/* Lets go of the last round's terms, whose memory `stream` may then use again. */
static gw_status retire(gw_accumulator *self, gw_stream stream) {
    gwi_rounds *rounds = self->rounds;
    const gw_status status = rounds->request ? await(self, stream) : GW_OK;
    gwi_release(rounds->request);
    rounds->request = NULL;
    for (; rounds->chosen_count; rounds->chosen_count--)
        rounds->slots[rounds->chosen[rounds->chosen_count - 1]].is_chosen = false;
    for (; rounds->own.count; rounds->own.count--) {
        slot *sent = &rounds->slots[rounds->own.offers[rounds->own.count - 1].entry];
        gwi_release(sent->term);
        sent->term = NULL;
    }
    return status;
}

/* Takes the oldest term of each entry that has one. */
static void choose_offers(gw_accumulator *self, gwi_pass_stage stage) {
    static const char *const stages[] = {"in a backward pass", "at the end of a backward pass",
                                         "before a step"};
    gwi_rounds *rounds = self->rounds;
    gwi_term *term = TAILQ_FIRST(&self->terms);
    rounds->label = gwi_text_of("reduce_scatter %s", stages[stage]);
    if (term)
        gwi_text_add(&rounds->label, ", of \"%.200s\"", gwi_sum_parameter(self, term->entry)->name);
    for (gwi_term *next; term && rounds->own.count < MOST_OFFERS; term = next) {
        next = TAILQ_NEXT(term, listed);
        const uint32_t number = (uint32_t)(term->entry - self->entries);
        slot *each = &rounds->slots[number];
        if (each->term)
            continue;
        each->own_clears = (uint32_t)(term->turn / GWI_ONE_CLEAR);
        each->term = gwi_term_take(self, term);
        rounds->own.offers[rounds->own.count++] = (offer){number, each->own_clears};
    }
    rounds->own.stage = TAILQ_EMPTY(&self->terms) ? stage : GWI_IN_PASS;
}

static gw_status start(gw_accumulator *self, gwi_pass_stage stage, gw_stream stream) {
    static const gwi_phases phases = {pack, unpack, run};
    gwi_rounds *rounds = self->rounds;
    choose_offers(self, stage);
    if (self->device)
        GWI_TRY(self->device->ops->record(gwi_device_stream(self->device, stream), rounds->ready));
    round_work work = {.accumulator = self};
    gwi_collective_init(&work.collective, self->group, &phases, "reduce_scatter", 0, 0);
    work.collective.header.digest = self->digest;
    work.collective.label = &rounds->label;
    work.collective.work.on_caller = self->device && gwi_ops_use_nccl(self->group);
    return gwi_collective_submit(&work.collective, sizeof work, NULL, NULL, &rounds->request);
}

static gw_status run_rounds(gw_accumulator *self, gwi_pass_stage stage, gw_stream stream) {
    GWI_TRY(retire(self, stream));
    do {
        GWI_TRY(start(self, stage, stream));
        if (stage == GWI_IN_PASS)
            return GW_OK;
        GWI_TRY(retire(self, stream));
    } while (self->rounds->least_stage < stage);
    return GW_OK;
}

gw_status gwi_rounds_run(gw_accumulator *self, gwi_pass_stage stage, gw_stream stream) {
    const gw_status status = run_rounds(self, stage, stream);
    return status == GW_OK ? GW_OK : gwi_group_fail(self->group, status);
}

void gwi_rounds_free(gw_accumulator *self) {
    gwi_rounds *rounds = self->rounds;
    if (!rounds)
        return;
    gwi_error message;
    gwi_error_save(&message, GW_OK);
    (void)retire(self, GW_STREAM_NONE);
    (void)gwi_error_raise(&message);
    for (int i = 0; rounds->slots && i < self->count; i++)
        gwi_release(rounds->slots[i].master);
    gwi_device_block_free(&rounds->scratch, self->device, gwi_default_stream(self->device));
    if (rounds->downloads)
        gwi_pinned_free(rounds->downloads, gwi_device_deadline(self->device));
    gwi_event_destroy(self->device, &rounds->ready);
    gwi_block_free(&rounds->zeros);
    free(rounds->operands);
    free(rounds->chosen);
    free(rounds->slots);
    free(rounds);
}
