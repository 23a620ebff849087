/* The back end for weights on a device. It only queues work, unless the host needs the norm. */
#include "core/optimizer/device/device.h"

#include "core/collective/collective.h"

static const char purpose[] = "the plan of a step";

static void describe(const gwi_step *step, const gwi_part *part, gwi_device_part *entry) {
    const gwi_update_job *job = &part->job;
    const bool by_rows = part->trained->row_width;
    entry->gradient = job->gradient;
    entry->weights = job->weights;
    entry->master = job->master;
    memcpy(entry->state, job->state, sizeof entry->state);
    entry->packed = job->packed;
    entry->planes = (uint8_t)job->planes;
    entry->order = job->order;
    entry->place = job->place;
    entry->indices = job->indices;
    entry->rows = by_rows ? part->count : part->count > 0;
    entry->width = by_rows ? job->width : part->count;
    entry->first_row = job->first_row;
    entry->index = part->index;
    entry->group = part->trained->group;
    entry->formula = job->formula;
    entry->traits = (uint8_t)gwi_rule_of(step->optimizer->groups[entry->group].rule.rule)->traits;
    entry->dtype = (uint8_t)job->dtype;
    entry->gradient_dtype = (uint8_t)job->gradient_dtype;
    entry->counts_in_norm = gwi_counts_in_norm(step->optimizer, part->parameter);
}

/* In a steady step only a learning rate changes, or nothing. */
static gw_status send_changes(gwi_device_state *state, gwi_stream stream, size_t bytes) {
    const gwi_device *device = state->device;
    const size_t known = bytes <= state->table.bytes ? state->table_sent_bytes : 0;
    state->table_sent_bytes = 0;
    GWI_TRY(gwi_device_block_grow(&state->table, device, stream, bytes, 0, purpose));
    const gwi_block wanted = state->table_wanted, sent = state->table_sent;
    for (size_t at = 0; at < bytes; at += GWI_WRITE_BYTES) {
        const size_t piece = GWI_MIN(bytes - at, GWI_WRITE_BYTES);
        const char *source = (const char *)wanted.data + at;
        if (at + piece > known || memcmp(source, (const char *)sent.data + at, piece) != 0)
            GWI_TRY(device->ops->step->write(stream, state->table.data + at, source, piece));
    }
    state->table_sent = wanted;
    state->table_wanted = sent;
    state->table_sent_bytes = bytes;
    return GW_OK;
}

gw_status gwi_device_describe(const gwi_step *step) {
    const gw_optimizer *optimizer = step->optimizer;
    gwi_device_state *state = optimizer->on_device;
    const size_t rule_bytes = (size_t)optimizer->group_count * sizeof(gw_rule_options),
                 bytes = rule_bytes + step->device.count * sizeof(gwi_device_part);
    GWI_TRY(gwi_block_reserve(&state->table_wanted, 1, bytes + 1, purpose));
    GWI_TRY(gwi_device_block_grow(&state->terms, state->device, step->stream,
                                  (size_t)optimizer->trained_count * sizeof(gwi_device_terms), 0,
                                  purpose));
    gwi_step_state *step_state = (gwi_step_state *)state->step_state.data;
    const gw_tensor *loss_scale = optimizer->loss_scale;
    gwi_device_step *queued = &state->step;
    *queued = (gwi_device_step){
        .tally = (gwi_device_tally *)state->tally.data,
        .rank = step->group->rank,
        .ranks = step->group->size,
        .inputs = {optimizer->list->last_reduction},
        .options = optimizer->options,
        .steps = step_state->steps,
        .terms = (gwi_device_terms *)state->terms.data,
        .outcome = &step_state->outcome,
        .loss_scale = loss_scale && loss_scale->device ? (float *)loss_scale->data : NULL};

    /* Padding too, since tables are compared. */
    gw_rule_options *rules = memset(state->table_wanted.data, 0, bytes);
    gwi_device_part *entries = (gwi_device_part *)(rules + optimizer->group_count);
    for (int i = 0; i < optimizer->group_count; i++)
        rules[i] = optimizer->groups[i].rule;
    for (size_t i = 0; i < step->device.count; i++) {
        describe(step, &step->device.parts[i], &entries[i]);
        gwi_device_step_append(queued, &entries[i]);
    }
    GWI_TRY(send_changes(state, step->stream, bytes));
    queued->rules = (const gw_rule_options *)state->table.data;
    queued->parts = bytes ? (const gwi_device_part *)(state->table.data + rule_bytes) : NULL;
    return GW_OK;
}

/* Whether nothing on this rank's host needs the decision. */
static bool concerns_device_alone(const gwi_step *step) {
    const gw_optimizer *optimizer = step->optimizer;
    return step->device.count && !step->host.count && !optimizer->options.offload &&
           !optimizer->has_muon && (step->group->size == 1 || gwi_agrees_first(optimizer)) &&
           !gwi_has_other_stages(optimizer) &&
           (!optimizer->loss_scale || optimizer->loss_scale->device);
}

gw_status gwi_device_plan(gwi_step *step) {
    gw_optimizer *optimizer = step->optimizer;
    step->stream =
        gwi_device_stream(optimizer->on_device->device,
                          step->callers_stream == GW_STREAM_NONE ? 0 : step->callers_stream);
    step->has_entered = true;
    GWI_TRY(gwi_device_state_enter(optimizer, step->stream));
    GWI_TRY(gwi_device_merge_rows(step));
    GWI_TRY(gwi_device_describe(step));
    step->norm.device_decides = step->norm.measures && concerns_device_alone(step);
    return step->norm.device_decides ? GW_OK : gwi_device_state_fetch(optimizer);
}

/* Other ranks that have agreed must not go on as if this one had followed. */
static gw_status tell_others(const gwi_step *step, gw_status status) {
    const bool is_alone = step->norm.device_decides && step->group->size == 1;
    return status == GW_OK || is_alone ? status : gwi_group_fail(step->group, status);
}

/* Another rank may need the decision on its host, and then all do. */
static gw_status follow_others(gwi_step *step) {
    return step->norm.device_decides ? GW_OK
                                     : tell_others(step, gwi_device_state_fetch(step->optimizer));
}

gw_status gwi_device_measure(gwi_step *step) {
    gwi_device_state *state = step->optimizer->on_device;
    if (!step->device.count)
        return GW_OK;
    state->tallied = true;
    const gw_status status = state->device->ops->step->measure(step->stream, &state->step);
    return step->norm.device_decides ? tell_others(step, status) : status;
}

/* Replicas that each have the whole norm need only know whether any has met a NaN. */
static gw_status all_reduce_tally(gwi_step *step) {
    gwi_device_state *state = step->optimizer->on_device;
    const bool is_shared = gwi_norm_is_shared(step->optimizer);
    if (step->group->size == 1 || !(is_shared || step->norm.may_differ))
        return GW_OK;
    const size_t skipped = is_shared ? 0 : offsetof(gwi_exact_sum, non_finite),
                 words = (gwi_tally_bytes(step->group->size) - skipped) / sizeof(uint64_t);
    const gwi_operand tally =
        gwi_operand_of(step->group, state->tally.data + skipped, words, sizeof(uint64_t));
    const gwi_op op = {.kind = GWI_ALL_REDUCE,
                       .device = state->device,
                       .operands = &tally,
                       .count = 1,
                       .arithmetic = {GW_UINT64, GW_SUM, .scale = 1}};
    GWI_TRY(
        tell_others(step, gwi_call_queue(step->group, "the gradients' norm", &op, step->stream)));
    state->step.inputs[1] = gwi_ops_last_launch(step->group);
    return GW_OK;
}

gw_status gwi_device_collect(gwi_step *step) {
    const gwi_device_state *state = step->optimizer->on_device;
    if (step->norm.device_decides)
        return all_reduce_tally(step);
    if (!step->device.count)
        return GW_OK;
    gwi_exact_sum squares;
    uint32_t word = 0;
    GWI_TRY(gwi_device_download(state->device, step->stream, &squares, state->step.tally,
                                sizeof squares));
    GWI_TRY(gwi_parameters_check_reduction(step->optimizer->list));
    if (squares.non_finite)
        GWI_TRY(gwi_device_download(state->device, step->stream, &word,
                                    gwi_tally_words(state->step.tally) + step->group->rank,
                                    sizeof word));
    gwi_exact_merge(&step->norm.squares, &squares);
    gwi_note_non_finite(&step->norm, (int32_t)~word);
    return GW_OK;
}

gw_status gwi_device_decide(gwi_step *step) {
    gwi_device_state *state = step->optimizer->on_device;
    state->step.decided = !step->norm.device_decides;
    state->step.host_outcome = step->optimizer->outcome;
    /* The device does not count the steps of parts on the host. */
    state->written &= !step->host.count;
    GWI_TRY(tell_others(step, state->device->ops->step->decide(step->stream, &state->step)));
    state->ahead = step->norm.device_decides;
    state->tallied = false;
    return GW_OK;
}

static gw_status update(gwi_step *step) {
    const gwi_device_state *state = step->optimizer->on_device;
    return tell_others(step, state->device->ops->step->update(step->stream, &state->step));
}

gw_status gwi_device_finish(gwi_step *step, gw_status status) {
    gw_optimizer *optimizer = step->optimizer;
    bool may_have_diverged = false;
    if (status == GW_OK && step->norm.device_decides)
        status = gwi_device_state_watch_skips(optimizer, step->stream, &may_have_diverged);
    optimizer->on_device->last_launch = gwi_ops_last_launch(step->group);
    if (step->has_entered)
        GWI_TRY(gwi_device_state_leave(optimizer, step->stream));
    GWI_TRY(status);
    /* With no stream the caller could order nothing behind the step, even after an interrupt. */
    if (step->callers_stream == GW_STREAM_NONE)
        GWI_TRY(gwi_device_await(optimizer->on_device->device, optimizer->on_device->done,
                                 gwi_within(step->group->context->timeout)));
    if (!may_have_diverged)
        return GW_OK;
    /* The host needs the decision after all, to report too many skips. */
    step->norm.device_decides = false;
    return gwi_device_state_fetch(optimizer);
}

static gw_status refresh(gw_optimizer *optimizer, const gwi_part *part) {
    const gwi_device *device = optimizer->on_device->device;
    const gwi_stream stream = gwi_default_stream(device);
    const gwi_update_job *job = &part->job;
    GWI_TRY(device->ops->step->refresh(stream, job->dtype, job->weights, job->master, part->count));
    return gwi_device_drain(device, stream, gwi_device_deadline(device));
}

const gwi_backend gwi_device_backend = {.plan = gwi_device_plan,
                                        .connect = follow_others,
                                        .measure = gwi_device_measure,
                                        .collect = gwi_device_collect,
                                        .decide = gwi_device_decide,
                                        .update = update,
                                        .finish = gwi_device_finish,
                                        .refresh = refresh};
