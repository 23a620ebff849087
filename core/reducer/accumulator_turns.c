/*
 * Adding terms to a single copy of the sums. Ranks take turns, by pass and then by rank, and each
 * shows the others how far it has got. A term whose turn has not come is held.
 */
#include "core/reducer/accumulator.h"

#include "core/runtime/wait.h"

/* In elements. The next rank can start on a large term as soon as its first chunks are added. */
enum { CHUNK = 64 << 10, CHUNKS_PER_THREAD = 4 };
static const double STANDSTILL_SECONDS = 2;

static void wake_others(const gw_accumulator *self) {
    const gw_group *group = self->group;
    for (int rank = 0; rank < group->size; rank++)
        if (rank != group->rank)
            gwi_eventcount_notify(
                &gwi_heap_header(&group->context->link.heaps[group->members[rank].job_rank])
                     ->eventcount);
}

/*
 * How many of a term's `chunks` may be added by now: those that the lower ranks have added in this
 * pass, once the higher ones are past all earlier passes. If not all, `awaited` is a rank to blame.
 */
static size_t chunks_in_turn(const gw_accumulator *self, const gwi_term *term, size_t chunks,
                             int *awaited) {
    for (int rank = 0; rank < self->group->size && chunks; rank++) {
        const gwi_position theirs = *gwi_position_of(self, rank, term->entry);
        if (theirs < term->turn || (rank < self->group->rank && theirs - term->turn < chunks)) {
            chunks = theirs < term->turn ? 0 : theirs - term->turn;
            if (rank != self->group->rank)
                *awaited = rank;
        }
    }
    return chunks;
}

typedef struct {
    const gw_group *group;
    const gwi_term *term;
    size_t first;
} batch;

static void add_chunk(void *user, size_t task) {
    const batch *self = user;
    const gwi_kernels *kernels = self->group->context->kernels;
    const gw_tensor *gradient = self->term->gradient, *sum = self->term->entry->sum;
    const size_t begin = (self->first + task) * CHUNK,
                 count = GWI_MIN(CHUNK, gradient->elements - begin);
    if (!count)
        return;
    const void *source = gradient->data + begin * gwi_dtype_size(gradient->dtype);
    void *target = sum->data + begin * gwi_dtype_size(sum->dtype);
    const double scale = 1.0 / self->group->size;
    /* The first term need not read the sum, and another core reads it next. */
    if (self->term->is_first)
        kernels->sum_rows(&(gwi_row_sum_job){gradient->dtype, sum->dtype, scale, count, &source,
                                             (const uint32_t[]){0, 1}, target, .nontemporal = true},
                          0, 1);
    else
        kernels->sum_on(
            &(gwi_partial_sum_job){
                {gradient->dtype, GW_SUM, scale, 1, 1, &source, &target}, target, false},
            0, count);
}

/* The turn of the next term of the same parameter, which may not have come yet. */
static gwi_position turn_after(const gwi_term *term) {
    for (const gwi_term *later = term;
         term->entry->held > 1 && (later = TAILQ_NEXT(later, listed));)
        if (later->entry == term->entry)
            return later->turn;
    return term->entry->turn;
}

/* Adds what it may of a term, and releases it once that is all. Returns whether it added any. */
static bool advance(gw_accumulator *self, gwi_term *term, int *awaited) {
    const gw_group *group = self->group;
    _Atomic gwi_position *position = gwi_position_of(self, group->rank, term->entry);
    const size_t chunks = GWI_MAX(gwi_divide_up(term->gradient->elements, CHUNK), 1);
    const size_t allowed = chunks_in_turn(self, term, chunks, awaited);
    size_t done = *position - term->turn;
    if (!allowed || allowed == done)
        return false;
    if (!done) {
        const uint64_t filled = term->turn / GWI_ONE_CLEAR + 1;
        term->is_first =
            atomic_exchange(&self->filled[term->entry - self->entries], filled) != filled;
    }
    while (done < allowed) {
        const size_t count =
            GWI_MIN(allowed - done, (size_t)group->context->threads * CHUNKS_PER_THREAD);
        gwi_thread_pool_run(group->context->pool, count, add_chunk, &(batch){group, term, done});
        done += count;
        *position = done < chunks ? term->turn + done : turn_after(term);
        wake_others(self);
    }
    if (done == chunks)
        gwi_release(gwi_term_take(self, term));
    return true;
}

static bool is_in_collective(const gw_group *group, int rank) {
    gwi_lane *lane = group->members[rank].lane;
    size_t bytes;
    return lane->ops->peek(lane, &bytes) != NULL;
}

static gw_status take(gw_accumulator *self, size_t most_bytes, gwi_patience patience,
                      gwi_waited *waited) {
    gw_group *group = self->group;
    wake_others(self); /* which may be waiting for a turn that has just been set */
    for (gwi_wait wait = {0};;) {
        int awaited = -1;
        for (gwi_term *term = TAILQ_FIRST(&self->terms), *next; term; term = next) {
            next = TAILQ_NEXT(term, listed);
            if (advance(self, term, &awaited)) {
                wait = (gwi_wait){0};
                self->has_given_up = false;
            }
        }
        self->has_given_up |= wait.since != 0 && gwi_now() - wait.since > STANDSTILL_SECONDS;
        if (self->held_bytes <= most_bytes ||
            (patience == GWI_WHILE_MOVING && self->has_given_up) ||
            (patience != GWI_UNTIL_ADDED && is_in_collective(group, awaited)))
            return GW_OK;
        const gw_status status = gwi_member_check_deadline(
            group, awaited, patience == GWI_WHILE_MOVING ? 0 : wait.since);
        if (status != GW_OK)
            return gwi_group_fail(group, status);
        const double paused_at = gwi_now();
        gwi_wait_pause(&wait, group, GWI_SPIN_CALLER, GWI_WATCH_SECONDS);
        gwi_waited_add(group->context, waited, paused_at, gwi_now());
        waited->rank = group->members[awaited].job_rank;
    }
}

gw_status gwi_turns_take(gw_accumulator *self, size_t most_bytes, gwi_patience patience) {
    gw_context *context = self->group->context;
    const double since = context->tracing ? gwi_now() : 0;
    gwi_waited waited = {0};
    const gw_status status = take(self, most_bytes, patience, &waited);
    gwi_waited_count(context, waited);
    if (context->tracing && waited.seconds > 0)
        gwi_trace_waiting_span(gwi_trace_thread_row(), "adding gradients in turn", since,
                               status == GW_OK ? NULL : gwi_error_message(), waited);
    return status;
}
