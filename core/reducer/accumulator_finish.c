/* Completing an accumulator's sums: agreeing on which there are, and averaging a grid's copies. */
#include "core/reducer/accumulator.h"

#include "core/collective/agree.h"
#include "core/collective/collective.h"
#include "core/device/batch.h"

static const char name[] = "accumulator_finish";

/* What each rank tells the others of each entry. */
typedef struct {
    uint32_t clears;
    bool has_terms, has_new, has_average, unused;
} summary;

/* What all the summaries of one entry come to. Only ranks that have cleared it last count. */
typedef struct {
    bool is_used;
    bool has_new;     /* terms, so a grid's copies differ */
    bool is_own_used; /* this rank's copy has any */
} outcome;

static outcome conclude(gw_accumulator *self, gwi_sum_entry *entry, const summary *all) {
    const gw_group *everyone = self->list->group;
    const size_t stride = (size_t)self->count;
    const summary mine = all[(size_t)everyone->rank * stride];
    uint32_t clears = 0;
    outcome found = {0};
    for (size_t rank = 0; rank < (size_t)everyone->size; rank++)
        clears = GWI_MAX(clears, all[rank * stride].clears);
    for (int rank = 0; rank < everyone->size; rank++) {
        const summary theirs = all[(size_t)rank * stride];
        if (theirs.clears != clears)
            continue;
        found.is_used |= theirs.has_terms;
        found.has_new |= theirs.has_new;
        if (rank / self->group->size == everyone->rank / self->group->size)
            found.is_own_used |= theirs.has_terms || theirs.has_average;
    }
    entry->is_lost |= mine.has_terms && mine.clears < clears;
    if (self->has_tables && (!mine.has_average || mine.clears < clears))
        gwi_tensor_assign_rows(entry->sum, (gwi_rows){0}, NULL, NULL);
    entry->is_in_pass = entry->has_new = false;
    entry->has_average = found.is_used;
    gwi_sum_set_turn(self, entry, 0);
    if (!self->positions || self->group->rank == 0)
        self->filled[entry - self->entries] = found.is_used;
    gwi_parameter *parameter = gwi_sum_parameter(self, entry);
    const gwi_placement whole = self->positions ? GWI_ACCUMULATED : GWI_SHARD_ALONE;
    if (entry->is_lost || found.is_used)
        gwi_parameter_set_reduced(parameter, entry->sum, entry->is_lost ? GWI_PARTIAL : whole, 1,
                                  (gwi_host_copy){0});
    else
        gwi_parameter_set_gradient(parameter, NULL);
    return found;
}

/* Each copy has its own ranks' average. More passes may follow: mean(mean(a) + b) is mean(a + b).
 */
static gw_status average_copies(gw_accumulator *self, const outcome *outcomes, gw_stream callers) {
    gw_group *replicas = self->sharding->replicas;
    const gwi_device *device = self->entries->sum->device;
    const gwi_stream stream = gwi_device_stream(device, callers == GW_STREAM_NONE ? 0 : callers);
    GWI_SCOPED_FREE gwi_operand *operands =
        gwi_allocate((size_t)self->count, sizeof *operands, name);
    if (!operands)
        return GW_ERROR_MEMORY;
    static const gw_dtype dtypes[] = {GW_FLOAT64, GW_FLOAT32, GW_FLOAT16, GW_BFLOAT16};
    for (size_t i = 0; i < sizeof dtypes / sizeof *dtypes; i++) {
        gwi_op op = {
            .kind = GWI_ALL_REDUCE,
            .device = device,
            .operands = operands,
            .arithmetic = {dtypes[i], GW_SUM, 1.0 / replicas->size, self->list->wire_dtype}};
        gwi_batch zeros;
        gwi_batch_start(&zeros, device, stream);
        GWI_EACH_SUM(self) {
            const outcome found = outcomes[entry - self->entries];
            if (!found.has_new || entry->sum->dtype != dtypes[i])
                continue;
            const gwi_operand own = operands[op.count++] = gwi_sum_shard(self, entry);
            if (!found.is_own_used)
                gwi_batch_copy(&zeros, own.data, NULL, gwi_operand_bytes(&own));
        }
        GWI_TRY(gwi_batch_finish(&zeros));
        if (!op.count)
            continue;
        GWI_TRY(gwi_call_queue(replicas, "averaging the copies", &op, stream));
        if (device)
            gwi_parameters_note_reduction(self->list, replicas);
    }
    return callers == GW_STREAM_NONE
               ? gwi_device_drain(device, stream, gwi_group_deadline(replicas))
               : GW_OK;
}

static gw_status require_nothing_lost(const gw_accumulator *self) {
    GWI_EACH_SUM(self)
    if (entry->is_lost)
        return GWI_FAIL(GW_ERROR_MISMATCH,
                        "rank %d's gradient of parameter \"%s\" is lost, since another rank "
                        "zeroed their sum more often: a pass that is thrown away must be made "
                        "on all ranks, or be followed by a step",
                        self->group->context->link.rank, gwi_sum_parameter(self, entry)->name);
    return GW_OK;
}

static gw_status add_all_terms(gw_accumulator *self, gw_stream stream) {
    if (self->has_tables)
        return GW_OK;
    if (self->rounds)
        return gwi_rounds_run(self, GWI_FINISHING, stream);
    /* Only once all ranks are known to be here is it safe to wait for a turn without giving up. */
    GWI_TRY(gwi_turns_take(self, 0, GWI_UNTIL_CALLED));
    GWI_TRY(gwi_group_agree(self->group, name, GW_OK));
    GWI_TRY(gwi_turns_take(self, 0, GWI_UNTIL_ADDED));
    self->has_given_up = false;
    return GW_OK;
}

static gw_status sum_tables(gw_accumulator *self, const gwi_table_exchange *received) {
    GWI_EACH_SUM(self)
    GWI_TRY(gwi_table_sum_add(received, gwi_sum_parameter(self, entry)->table, entry->sum));
    return GW_OK;
}

/* `received` has the terms of tables, and is otherwise null. */
static gw_status complete(gw_accumulator *self, const gwi_table_exchange *received,
                          gw_stream stream) {
    gw_group *everyone = self->list->group;
    const size_t count = (size_t)self->count;
    GWI_TRY(gwi_group_status(self->group));
    GWI_SCOPED_FREE summary *mine = gwi_allocate(count, sizeof *mine, name);
    GWI_SCOPED_FREE outcome *outcomes = gwi_allocate(count, sizeof *outcomes, name);
    if (!mine || !outcomes)
        return gwi_group_fail(everyone, GW_ERROR_MEMORY);
    GWI_EACH_SUM(self) {
        mine[entry - self->entries] =
            (summary){(uint32_t)(entry->turn / GWI_ONE_CLEAR), entry->has_terms, entry->has_new,
                      entry->has_average, false};
        gwi_sum_set_turn(self, entry, GWI_LAST_TURN);
    }
    GWI_TRY(add_all_terms(self, stream));
    const void *all;
    GWI_TRY(gwi_group_gather(everyone, name, mine, count * sizeof *mine, &all));
    for (size_t at = 0; at < count; at++)
        outcomes[at] = conclude(self, &self->entries[at], (const summary *)all + at);
    if (self->device)
        gwi_parameters_note_reduction(self->list, self->group);
    if (received || (self->sharding && self->sharding->replicas)) {
        const gw_status status =
            received ? sum_tables(self, received) : average_copies(self, outcomes, stream);
        if (status != GW_OK)
            return gwi_group_fail(everyone, status);
    }
    /* No rank may start a pass while another still shows its last turn. */
    return gwi_group_agree(everyone, name, require_nothing_lost(self));
}

/* If another rank's look-up has failed, this fails too, and all terms are still held. */
static gw_status send_table_terms(gw_accumulator *self, gwi_table_exchange *exchange) {
    size_t count = 0;
    GWI_EACH_SUM(self)
    count += (size_t)entry->held;
    gwi_table_term *terms = gwi_arena_take(exchange->call->arena, count, sizeof *terms, name);
    count = 0;
    for (gwi_term *term = TAILQ_FIRST(&self->terms); terms && term; term = TAILQ_NEXT(term, listed))
        terms[count++] = (gwi_table_term){gwi_sum_parameter(self, term->entry)->table,
                                          .lookup = term->lookup, .gradient = term->gradient};
    const gw_status status =
        gwi_table_terms_send(exchange, terms, count, terms ? GW_OK : GW_ERROR_MEMORY);
    const gw_status released = gwi_table_call_release(exchange->call);
    while (count)
        gwi_release(terms[--count].rows);
    if (status == GW_OK)
        gwi_terms_drop(self, NULL);
    return status == GW_OK ? released : status;
}

gw_status gwi_accumulator_finish(gw_accumulator *self, gw_stream stream) {
    if (!self->has_tables)
        return complete(self, NULL, stream);
    const gwi_table_call call =
        gwi_table_call_begin(self->sharding, &self->sharding->arena, stream);
    GWI_SCOPED(gwi_table_exchange_free) gwi_table_exchange exchange = {.call = &call};
    const gw_status status = send_table_terms(self, &exchange);
    return gwi_table_call_end(&call, status == GW_OK ? complete(self, &exchange, stream) : status);
}
