#include "core/table/gradients.h"

static const char purpose[] = "the gradient of a table";

/* ---- A rank's own gradients ---- */

/* A row for each id but the padding. Under GW_POOL_MAX the bags are the look-up's, else one each.
 */
static gw_status expand(const gwi_table_call *call, const gw_lookup *lookup,
                        const gw_tensor *gradient, gw_tensor *result) {
    const gwi_ids *ids = &lookup->ids;
    const gw_dtype dtype = gradient->dtype;
    const bool is_max = lookup->winners;
    gwi_bags bags;
    GWI_TRY(gwi_bags_create(
        call->arena, (gwi_bags_room){is_max ? ids->count : ids->length, ids->length, true, false},
        &bags));
    int64_t *kept = gwi_arena_take(call->arena, ids->length, sizeof *kept, purpose);
    if (!kept)
        return GW_ERROR_MEMORY;
    for (size_t bag = 0; bag < ids->count; bag++) {
        const double factor = gwi_bag_factor(ids, bag);
        for (size_t at = ids->starts[bag]; at < ids->starts[bag + 1]; at++) {
            if (ids->ids[at] == ids->padding)
                continue;
            kept[bags.length] = ids->ids[at];
            gwi_bags_add(&bags, gradient->data + bag * gwi_table_row_bytes(lookup->table, dtype),
                         ids->weights ? ids->weights[at] : factor);
            if (!is_max)
                gwi_bags_close(&bags, NULL);
        }
        if (is_max)
            gwi_bags_close(&bags, NULL);
    }
    GWI_SCOPED_RELEASE gwi_storage *storage = NULL;
    GWI_TRY(gwi_device_storage(call->sharding->device, call->stream,
                               gwi_table_rows_bytes(lookup->table, dtype, bags.length), purpose,
                               &storage));
    gwi_rows rows;
    GWI_TRY(gwi_table_rows_at(call, storage, kept, bags.length, &rows));
    gwi_bag_job job =
        gwi_bag_job_of(is_max ? GWI_BAG_MAX_GRADIENT : GWI_BAG_SUM, lookup->table, dtype, dtype);
    job.sum.output = (void *)rows.values;
    job.gradient = gradient->data;
    job.winners = is_max ? lookup->winners->data : NULL;
    GWI_TRY(gwi_bags_run(call, &bags, job));
    gwi_tensor_assign_rows(result, rows, storage, storage);
    return GW_OK;
}

static gw_status weigh(const gwi_table_call *call, const gw_lookup *lookup,
                       const gw_tensor *gradient, gw_tensor *result) {
    const gwi_device *device = call->sharding->device;
    /* Ids after the last bag have a gradient of 0. */
    const size_t used = lookup->ids.length * gwi_dtype_size(result->dtype),
                 rest = gwi_tensor_bytes(result) - used;
    if (rest && device)
        GWI_TRY(device->ops->zero(call->stream, result->data + used, rest));
    else if (rest)
        memset(result->data + used, 0, rest);
    gwi_bag_job job = gwi_bag_job_of(GWI_BAG_DOTS, lookup->table, lookup->row_dtype, result->dtype);
    job.sum.output = result->data;
    job.gradient = gradient->data;
    return gwi_bags_run(call, &lookup->rows, job);
}

static gw_status check_results(const gw_lookup *lookup, const gw_tensor *rows,
                               const gw_tensor *weights) {
    const gw_tensor *form = lookup->table->form;
    if (rows) {
        GWI_TRY(gwi_tensor_require_on(rows, lookup->sharding->device, "table_gradient"));
        if (rows->layout != GW_SPARSE || rows->dtype != form->dtype ||
            !gwi_tensor_same_shape(rows, form))
            return GWI_FAIL(GW_ERROR_ARGUMENT, "table_gradient is %s, but must be sparse %s",
                            gwi_tensor_text(rows).data, gwi_tensor_text(form).data);
    }
    if (!weights)
        return GW_OK;
    static const char name[] = "sample_weight_gradient";
    if (!lookup->options.trains_sample_weights)
        return GWI_FAIL(GW_ERROR_STATE, "%s needs a look-up with trains_sample_weights", name);
    GWI_TRY(gwi_tensor_require_contiguous(weights, name));
    GWI_TRY(gwi_tensor_require_writable(weights, name));
    if (weights->dtype != form->dtype || weights->elements != lookup->id_count)
        return GWI_FAIL(GW_ERROR_ARGUMENT, "%s is %s, but must be %zu %s", name,
                        gwi_tensor_text(weights).data, lookup->id_count,
                        gwi_dtype_name(form->dtype));
    return gwi_tensor_require_on(weights, lookup->sharding->device, name);
}

gw_status gwi_lookup_gradients(gw_lookup *lookup, const gw_tensor *output_gradient,
                               gw_tensor *table_gradient, gw_tensor *weight_gradient,
                               gw_stream stream) {
    GWI_TRY(gwi_lookup_check_gradient(lookup, output_gradient));
    GWI_TRY(check_results(lookup, table_gradient, weight_gradient));
    GWI_SCOPED(gwi_arena_free) gwi_arena arena = {0};
    const gwi_table_call call = gwi_table_call_begin(lookup->sharding, &arena, stream);
    gw_status status = GW_OK;
    if (weight_gradient)
        status = weigh(&call, lookup, output_gradient, weight_gradient);
    if (table_gradient && status == GW_OK)
        status = expand(&call, lookup, output_gradient, table_gradient);
    return gwi_table_call_end(&call, status);
}

/* ---- Sending ---- */

/* A sparse gradient is that of a look-up of its indices, without pooling. */
static gw_status plan_term(const gwi_table_call *call, gwi_table_term *term, gwi_table_plan *plan) {
    const gw_tensor *form = term->table->form;
    if (term->lookup && !term->lookup->winners) {
        *plan =
            (gwi_table_plan){term->table, &term->lookup->ids, .skipped = term->lookup->ids.padding};
        return GW_OK;
    }
    if (term->lookup) {
        GWI_TRY(
            gwi_tensor_create(form->device, GW_SPARSE, form->dtype, 2, form->shape, &term->rows));
        GWI_TRY(expand(call, term->lookup, term->gradient, term->rows));
        term->gradient = term->rows;
    }
    const gwi_rows rows = term->gradient->rows;
    const gw_tensor indices = {.dtype = GW_INT64,
                               .device = form->device,
                               .elements = rows.count,
                               .data = (char *)rows.indices};
    *plan = (gwi_table_plan){term->table, &term->ids, .skipped = -1};
    return gwi_ids_read(call, term->table, (gwi_id_tensors){rows.count, .ids = &indices},
                        call->arena, &term->ids);
}

/* Each slot gets the sum of the gradients of the bags that use it: a counting sort by slot. */
static gw_status fill_slots(const gwi_table_call *call, const gwi_table_plan *plan,
                            const gw_tensor *gradient) {
    const gwi_ids *ids = plan->ids;
    const char *rows = gradient->layout == GW_SPARSE ? gradient->rows.values : gradient->data;
    const size_t row_bytes = gwi_table_row_bytes(plan->table, gradient->dtype);
    uint32_t *next = gwi_arena_zeros(call->arena, plan->slot_count, sizeof *next, purpose);
    if (!next)
        return GW_ERROR_MEMORY;
    size_t length = 0;
    for (size_t at = 0; at < ids->length; at++)
        if (plan->slot_of[at] != GWI_NO_SLOT) {
            next[plan->slot_of[at] >> GWI_SLOT_SHIFT]++;
            length++;
        }
    gwi_bags bags;
    GWI_TRY(
        gwi_bags_create(call->arena, (gwi_bags_room){plan->slot_count, length, true, true}, &bags));
    for (size_t slot = 0; slot < plan->slot_count; slot++) {
        bags.length += next[slot];
        next[slot] = bags.starts[slot];
        gwi_bags_close(&bags, plan->addresses[slot]);
    }
    for (size_t bag = 0; bag < ids->count; bag++) {
        const double factor = gwi_bag_factor(ids, bag) / (double)plan->table->order.ranks;
        for (size_t at = ids->starts[bag]; at < ids->starts[bag + 1]; at++) {
            if (plan->slot_of[at] == GWI_NO_SLOT)
                continue;
            const size_t entry = next[plan->slot_of[at] >> GWI_SLOT_SHIFT]++;
            bags.rows[entry] = rows + bag * row_bytes;
            bags.scales[entry] = factor * gwi_slot_weight(plan, at);
        }
    }
    return gwi_bags_run(call, &bags,
                        gwi_bag_job_of(GWI_BAG_SUM, plan->table, gradient->dtype,
                                       gwi_dtype_widened(gradient->dtype)));
}

gw_status gwi_table_terms_send(gwi_table_exchange *exchange, gwi_table_term *terms, size_t count,
                               gw_status status) {
    static const char name[] = "the gradients of tables";
    gw_sharding *sharding = exchange->call->sharding;
    if (atomic_exchange(&sharding->has_lookup_failure, false) && status == GW_OK)
        status = gwi_error_raise(&sharding->lookup_failure);
    if (status == GW_OK) {
        exchange->plans =
            gwi_arena_take(exchange->call->arena, count, sizeof *exchange->plans, purpose);
        status = exchange->plans ? GW_OK : GW_ERROR_MEMORY;
    }
    for (size_t i = 0; i < count && status == GW_OK; exchange->plan_count = ++i)
        status = plan_term(exchange->call, &terms[i], &exchange->plans[i]);
    GWI_TRY(gwi_table_exchange_begin(exchange, name, status));
    gwi_arena *arena = exchange->call->arena;
    for (size_t i = 0, used = arena->used; i < count && status == GW_OK; i++, arena->used = used)
        status = fill_slots(exchange->call, &exchange->plans[i], terms[i].gradient);
    return gwi_table_exchange_rows(exchange, name, true, status);
}
