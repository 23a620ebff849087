/* The passes of a step over the parts that lie on a device. They only queue work. */
#include "core/optimizer/plan.h"

#include "core/optimizer/device/state.h"

static const char purpose[] = "the plan of a step";

static void describe(const gwi_plan *plan, const gwi_part *part, gwi_device_part *entry) {
    const gwi_update_job *job = &part->job;
    const bool by_rows = part->trained->by_rows;
    entry->gradient = job->gradient;
    entry->weights = job->weights;
    entry->master = job->master;
    memcpy(entry->state, job->state, sizeof entry->state);
    entry->indices = job->indices;
    entry->rows = by_rows ? part->count : part->count > 0;
    entry->width = by_rows ? job->width : part->count;
    entry->first_row = job->first_row;
    entry->index = (int32_t)(part->trained - plan->optimizer->trained);
    entry->group = part->trained->group;
    entry->formula = (uint8_t)job->formula;
    entry->dtype = (uint8_t)job->dtype;
    entry->gradient_dtype = (uint8_t)job->gradient_dtype;
    entry->counts_in_norm = gwi_counts_in_norm(plan->optimizer, part->parameter);
}

/* In a steady step only a learning rate changes, or nothing. */
static gw_status send_changes(gwi_resident *resident, gwi_stream stream, size_t bytes) {
    const gwi_device *device = resident->device;
    const size_t known = bytes <= resident->table.bytes ? resident->table_sent_bytes : 0;
    resident->table_sent_bytes = 0;
    GWI_TRY(gwi_device_block_grow(&resident->table, device, stream, bytes, 0, purpose));
    const gwi_block wanted = resident->table_wanted, sent = resident->table_sent;
    for (size_t at = 0; at < bytes; at += GWI_WRITE_BYTES) {
        const size_t piece = GWI_MIN(bytes - at, GWI_WRITE_BYTES);
        const char *source = (const char *)wanted.data + at;
        if (at + piece > known || memcmp(source, (const char *)sent.data + at, piece) != 0)
            GWI_TRY(device->ops->step->write(stream, resident->table.data + at, source, piece));
    }
    resident->table_sent = wanted;
    resident->table_wanted = sent;
    resident->table_sent_bytes = bytes;
    return GW_OK;
}

gw_status gwi_device_sweep_prepare(gwi_plan *plan) {
    const gw_optimizer *optimizer = plan->optimizer;
    gwi_resident *resident = optimizer->resident;
    const size_t rule_bytes = (size_t)optimizer->group_count * sizeof(gw_rule_options),
                 bytes = rule_bytes + plan->device_count * sizeof(gwi_device_part);
    GWI_TRY(gwi_block_reserve(&resident->table_wanted, 1, bytes + 1, purpose));
    GWI_TRY(gwi_device_block_grow(&resident->terms, resident->device, plan->stream,
                                  (size_t)optimizer->trained_count * sizeof(gwi_device_terms), 0,
                                  purpose));
    gwi_ledger *ledger = (gwi_ledger *)resident->ledger.data;
    const gw_tensor *loss_scale = optimizer->loss_scale;
    gwi_device_step *step = &resident->step;
    *step = (gwi_device_step){
        .tally = &ledger->tally,
        .options = optimizer->options,
        .steps = ledger->steps,
        .terms = (gwi_device_terms *)resident->terms.data,
        .outcome = &ledger->outcome,
        .loss_scale = loss_scale && loss_scale->device ? (float *)loss_scale->data : NULL};

    /* Padding too, since tables are compared. */
    gw_rule_options *rules = memset(resident->table_wanted.data, 0, bytes);
    gwi_device_part *entries = (gwi_device_part *)(rules + optimizer->group_count);
    for (int i = 0; i < optimizer->group_count; i++)
        rules[i] = optimizer->groups[i].rule;
    for (size_t i = 0; i < plan->device_count; i++) {
        describe(plan, &plan->device_parts[i], &entries[i]);
        gwi_device_step_append(step, &entries[i]);
    }
    GWI_TRY(send_changes(resident, plan->stream, bytes));
    step->rules = (const gw_rule_options *)resident->table.data;
    step->parts = bytes ? (const gwi_device_part *)(resident->table.data + rule_bytes) : NULL;
    return GW_OK;
}

gw_status gwi_device_sweep_measure(gwi_plan *plan) {
    gwi_resident *resident = plan->optimizer->resident;
    if (!plan->device_count)
        return GW_OK;
    resident->tallied = true;
    return resident->device->ops->step->measure(plan->stream, &resident->step);
}

gw_status gwi_device_sweep_collect(gwi_plan *plan) {
    const gwi_resident *resident = plan->optimizer->resident;
    gwi_ballot *ballot = &plan->ballot;
    if (!plan->device_count)
        return GW_OK;
    gwi_device_tally tally;
    GWI_TRY(gwi_device_download(resident->device, plan->stream, &tally, resident->step.tally,
                                sizeof tally));
    gwi_exact_merge(&ballot->squares, &tally.squares);
    gwi_ballot_blame(ballot, tally.non_finite);
    return GW_OK;
}

gw_status gwi_device_sweep_update(gwi_plan *plan) {
    gwi_resident *resident = plan->optimizer->resident;
    const gwi_device_step_ops *ops = resident->device->ops->step;
    gwi_device_step *step = &resident->step;
    step->decided = !plan->device_decides;
    step->host_outcome = gwi_optimizer_outcome(plan->optimizer);
    /* The ledger does not count the steps of parts on the host. */
    resident->written &= !plan->count;
    GWI_TRY(ops->judge(plan->stream, step));
    resident->ahead = plan->device_decides;
    resident->tallied = false;
    return gwi_plan_offloads(plan) ? GW_OK : ops->update(plan->stream, step);
}
