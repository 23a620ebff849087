/* Running look-ups: in place in a single copy, and anywhere else through an exchange. */
#include "core/table/exchange.h"
#include "core/table/lookup.h"

static const char name[] = "look_up";

/* ---- Pooling, on the rank that asks ---- */

/* The id that the output leaves out. Without pooling, even the padding gives its row. */
static int64_t left_out(const gw_lookup *lookup) {
    return lookup->options.pooling == GW_POOL_NONE ? -1 : lookup->ids.padding;
}

/*
 * Lists each bag's rows: those of its slots, or with no `plan` the table's own. With `has_gaps`,
 * what is left out is a null row.
 */
static gw_status list_rows(const gw_lookup *lookup, const gwi_table_plan *plan, bool has_gaps,
                           gwi_arena *arena, gwi_bags *listed) {
    const gwi_ids *ids = &lookup->ids;
    gwi_bags bags;
    GWI_TRY(gwi_bags_create(
        arena, (gwi_bags_room){ids->count, ids->length, ids->weights || ids->averages, false},
        &bags));
    const char *table = plan ? NULL : lookup->sharding->single.copy.data + lookup->table->offset;
    const size_t row_bytes = gwi_table_row_bytes(lookup->table, lookup->table->form->dtype);
    const int64_t skipped = left_out(lookup);
    for (size_t bag = 0; bag < ids->count; bag++) {
        const double factor = gwi_bag_factor(ids, bag);
        for (size_t at = ids->starts[bag]; at < ids->starts[bag + 1]; at++) {
            if (ids->ids[at] == skipped || (plan && plan->slot_of[at] == GWI_NO_SLOT)) {
                if (has_gaps)
                    gwi_bags_add(&bags, NULL, 0);
            } else if (plan) {
                gwi_bags_add(&bags, plan->addresses[plan->slot_of[at] >> GWI_SLOT_SHIFT],
                             factor * gwi_slot_weight(plan, at));
            } else {
                gwi_bags_add(&bags, table + (size_t)ids->ids[at] * row_bytes,
                             ids->weights ? ids->weights[at] : factor);
            }
        }
        gwi_bags_close(&bags, NULL);
    }
    *listed = bags;
    return GW_OK;
}

static gw_status pool(const gwi_table_call *call, gw_lookup *lookup, const gwi_table_plan *plan) {
    const gw_dtype dtype = lookup->table->form->dtype, wide = gwi_dtype_widened(dtype);
    const bool is_max = lookup->options.pooling == GW_POOL_MAX;
    lookup->row_dtype = plan ? wide : dtype;
    gwi_bag_job job =
        gwi_bag_job_of(is_max ? GWI_BAG_MAX : GWI_BAG_SUM, lookup->table, lookup->row_dtype, dtype);
    job.sum.output = lookup->output->data;
    if (is_max) {
        GWI_TRY(gwi_device_storage(call->sharding->device, call->stream,
                                   lookup->output->elements * gwi_dtype_size(wide) + 1,
                                   "the largest rows of bags", &lookup->winners));
        job.winners = lookup->winners->data;
    }
    if (lookup->options.trains_sample_weights)
        GWI_TRY(list_rows(lookup, plan, true, &lookup->arena, &lookup->rows));
    gwi_bags bags;
    GWI_TRY(list_rows(lookup, plan, false, call->arena, &bags));
    return gwi_bags_run(call, &bags, job);
}

/* ---- Serving, on the owner ---- */

typedef struct {
    char *data;
    gwi_interleaving order; /* if `data` is a single copy */
    size_t place, first, row_bytes;
} own_rows;

static own_rows own_rows_of(const gw_sharding *sharding, const gwi_sharded_tensor *table) {
    const size_t place = gwi_table_place(table, sharding->owners->rank);
    own_rows own = {table->shard, .place = place, gwi_first_position(table->order, place),
                    gwi_table_row_bytes(table, table->form->dtype)};
    if (sharding->is_single_copy) {
        own.data = sharding->single.copy.data + table->offset;
        own.order = table->order;
    }
    return own;
}

static char *row_at(const own_rows *own, int64_t position) {
    const size_t stripe = (size_t)position - own->first;
    return own->data +
           (own->order.ranks ? gwi_row_of_stripe(own->order, own->place, stripe) : stripe) *
               own->row_bytes;
}

static bool has_same_norm(const gwi_owned_slots *a, const gwi_owned_slots *b) {
    return a->max_norm == b->max_norm && a->norm_type == b->norm_type;
}

/* Rescales each row that these slots stand for, once. They have one table and norm. */
static gw_status renorm(const gwi_table_call *call, const gwi_owned_slots *first, size_t count) {
    const gwi_sharded_tensor *table = first->table;
    gwi_rows *parts = gwi_arena_take(call->arena, count, sizeof *parts, name);
    if (!parts)
        return GW_ERROR_MEMORY;
    for (size_t i = 0; i < count; i++)
        parts[i] = (gwi_rows){first[i].length, first[i].positions, NULL};
    GWI_TRY(gwi_merge_plan(&call->sharding->merge, parts, (int)count, 0, table->form->shape[0]));
    const gwi_merge distinct = call->sharding->merge;
    gwi_bags bags;
    GWI_TRY(gwi_bags_create(call->arena,
                            (gwi_bags_room){distinct.count, distinct.count, false, false}, &bags));
    const own_rows own = own_rows_of(call->sharding, table);
    for (size_t i = 0; i < distinct.count; i++) {
        gwi_bags_add(&bags, row_at(&own, distinct.indices[i]), 1);
        gwi_bags_close(&bags, NULL);
    }
    gwi_bag_job job = gwi_bag_job_of(GWI_BAG_RENORM, table, table->form->dtype, table->form->dtype);
    job.max_norm = first->max_norm;
    job.norm_type = first->norm_type;
    return gwi_bags_run(call, &bags, job);
}

/* Fills these slots, which have one table. */
static gw_status serve(const gwi_table_call *call, const gwi_owned_slots *first,
                       const gwi_owned_slots *end) {
    const gwi_sharded_tensor *table = first->table;
    const gw_dtype dtype = table->form->dtype, wide = gwi_dtype_widened(dtype);
    gwi_bags_room room = {.has_outputs = true};
    for (const gwi_owned_slots *each = first, *alike = first; each < end; each++) {
        room.count += each->count;
        room.length += each->length;
        room.has_scales |= each->weights != NULL;
        if (each + 1 < end && has_same_norm(each + 1, alike))
            continue;
        if (alike->max_norm > 0)
            GWI_TRY(renorm(call, alike, (size_t)(each + 1 - alike)));
        alike = each + 1;
    }
    gwi_bags bags;
    GWI_TRY(gwi_bags_create(call->arena, room, &bags));
    const own_rows own = own_rows_of(call->sharding, table);
    const size_t slot_bytes = gwi_table_row_bytes(table, wide);
    for (const gwi_owned_slots *each = first; each < end; each++)
        for (size_t slot = 0, at = 0; slot < each->count; slot++) {
            for (; at < each->starts[slot + 1] - each->starts[0]; at++)
                gwi_bags_add(&bags, row_at(&own, each->positions[at]),
                             each->weights ? each->weights[at] : 1);
            gwi_bags_close(&bags, each->rows + slot * slot_bytes);
        }
    return gwi_bags_run(call, &bags, gwi_bag_job_of(GWI_BAG_SUM, table, dtype, wide));
}

static gw_status serve_all(const gwi_table_exchange *exchange) {
    for (const gwi_owned_slots *first = exchange->owned, *end;
         first < exchange->owned + exchange->owned_count; first = end)
        GWI_TRY(serve(exchange->call, first, end = gwi_table_exchange_next(exchange, first)));
    return GW_OK;
}

/* ---- A call ---- */

static gw_status read_ids(const gwi_table_call *call, gw_lookup *lookup) {
    if (!lookup->output || lookup->is_running)
        return GWI_FAIL(GW_ERROR_STATE, "a look-up in table \"%s\" has run already",
                        gwi_lookup_name(lookup));
    if (lookup->sharding != call->sharding)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "rank %d's table \"%s\" is of another sharding",
                        call->sharding->group->context->link.rank, gwi_lookup_name(lookup));
    lookup->is_running = true;
    GWI_TRY(gwi_ids_read(call, lookup->table, lookup->given, &lookup->arena, &lookup->ids));
    const gwi_ids *ids = &lookup->ids;
    for (size_t bag = 0; lookup->options.pooling == GW_POOL_MAX && bag < ids->count; bag++)
        if (ids->starts[bag + 1] - ids->starts[bag] > GWI_LONGEST_MAX_BAG)
            return GWI_FAIL(GW_ERROR_UNSUPPORTED,
                            "a bag of table \"%s\" has over %d ids, the limit for a maximum",
                            gwi_lookup_name(lookup), GWI_LONGEST_MAX_BAG);
    return GW_OK;
}

/* As in torch, max_norm rescales even the padding's row. */
static gwi_table_plan plan_for(const gw_lookup *lookup) {
    const gw_lookup_options *options = &lookup->options;
    const bool rescales = options->max_norm > 0;
    return (gwi_table_plan){.table = lookup->table,
                            .ids = &lookup->ids,
                            .skipped = rescales ? -1 : left_out(lookup),
                            .needs_rows = rescales || options->pooling == GW_POOL_MAX ||
                                          options->trains_sample_weights,
                            .max_norm = options->max_norm,
                            .norm_type = rescales ? options->norm_type : 0};
}

static gw_status fetch(gwi_table_exchange *exchange, size_t count, gw_lookup *const *lookups,
                       gw_status status) {
    if (status == GW_OK) {
        exchange->plans =
            gwi_arena_take(exchange->call->arena, count, sizeof *exchange->plans, name);
        status = exchange->plans ? GW_OK : GW_ERROR_MEMORY;
    }
    for (; status == GW_OK && exchange->plan_count < count; exchange->plan_count++)
        exchange->plans[exchange->plan_count] = plan_for(lookups[exchange->plan_count]);
    GWI_TRY(gwi_table_exchange_begin(exchange, name, status));
    GWI_TRY(gwi_table_exchange_rows(exchange, name, false, serve_all(exchange)));
    for (size_t i = 0; i < exchange->plan_count; i++) {
        if (lookups[i]->options.trains_sample_weights)
            lookups[i]->fetched = gwi_retain(exchange->plan_rows);
        status = pool(exchange->call, lookups[i], &exchange->plans[i]);
        if (status != GW_OK)
            return gwi_group_fail(exchange->call->sharding->group, status);
    }
    return GW_OK;
}

/* One that has failed may be run again. */
static void conclude(gw_lookup *lookup, gw_status status) {
    if (!lookup->is_running)
        return;
    lookup->is_running = false;
    if (status == GW_OK) {
        gwi_lookup_end(lookup);
        return;
    }
    gwi_arena_free(&lookup->arena);
    gwi_release(lookup->winners);
    gwi_release(lookup->fetched);
    lookup->winners = lookup->fetched = NULL;
}

gw_status gwi_sharding_look_up(gw_sharding *sharding, int32_t count, gw_lookup *const *lookups,
                               gw_stream stream) {
    bool is_collective = !sharding->is_single_copy, is_training = false;
    for (int32_t i = 0; i < count; i++) {
        is_collective |= lookups[i]->options.max_norm > 0;
        is_training |= lookups[i]->options.is_training != 0;
    }
    GWI_SCOPED(gwi_arena_free) gwi_arena own = {0};
    const gwi_table_call call =
        gwi_table_call_begin(sharding, is_collective ? &sharding->arena : &own, stream);
    gw_status status = GW_OK;
    for (int32_t i = 0; i < count && status == GW_OK; i++)
        status = read_ids(&call, lookups[i]);
    GWI_SCOPED(gwi_table_exchange_free) gwi_table_exchange exchange = {.call = &call};
    if (is_collective)
        status = fetch(&exchange, (size_t)count, lookups, status);
    for (int32_t i = 0; !is_collective && i < count && status == GW_OK; i++)
        status = pool(&call, lookups[i], NULL);
    if (!is_collective && status != GW_OK && is_training &&
        !atomic_exchange(&sharding->has_lookup_failure, true))
        gwi_error_save(&sharding->lookup_failure, status);
    status = gwi_table_call_end(&call, status);
    for (int32_t i = 0; i < count; i++)
        conclude(lookups[i], status);
    return status;
}
