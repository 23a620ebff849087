/* One step: plan, measure, decide together, update. */
#include "core/optimizer/plan.h"

#include "core/base/trace.h"
#include "core/optimizer/device/state.h"
#include "core/optimizer/offload/offload.h"
#include "core/runtime/request.h"

static bool has_other_stages(const gw_optimizer *optimizer) {
    return optimizer->options.stages && optimizer->options.stages->size > 1;
}

static bool measures(const gw_optimizer *optimizer) {
    const gw_optimizer_options *options = &optimizer->options;
    if (options->max_gradient_norm > 0)
        return true;
    if (options->finite_check != GW_CHECK_AUTO)
        return options->finite_check == GW_CHECK_ALWAYS;
    /* Another stage may have 16-bit gradients. */
    return optimizer->has_16_bit || options->dynamic_loss_scale ||
           optimizer->scaler.loss_scale != 1 || has_other_stages(optimizer);
}

/* Whether nothing on the host and no other rank needs the decision. */
static bool concerns_device_alone(const gwi_plan *plan) {
    const gw_optimizer *optimizer = plan->optimizer;
    const bool all_decide_alike =
        plan->group->size == 1 || (!plan->may_differ && !gwi_norm_is_shared(optimizer));
    return plan->device_count && !plan->count && !gwi_plan_offloads(plan) && all_decide_alike &&
           !has_other_stages(optimizer) &&
           (!optimizer->loss_scale || optimizer->loss_scale->device);
}

static gw_status measure(gwi_plan *plan) {
    GWI_TRY(gwi_device_sweep_measure(plan));
    if (plan->device_decides)
        return GW_OK;
    gwi_sweep_measure(plan);
    return gwi_device_sweep_collect(plan);
}

/* Takes a plan, and how making it went, up to the point where all ranks know the same. */
static gw_status deliberate(gwi_plan *plan, bool measuring, gw_status status) {
    static const char name[] = "optimizer_step";
    gw_optimizer *optimizer = plan->optimizer;
    plan->ballot.scale_is_on_device = plan->device_decides;
    if (optimizer->sharded) {
        /* This also tells each rank that all buckets are ready and no weights are in use. */
        status = gwi_vote_replicas(optimizer, name, status, &plan->ballot);
        if (status == GW_OK)
            status = gwi_plan_connect(plan);
    }
    const bool measured = measuring && status == GW_OK;
    if (measured)
        status = measure(plan);
    /* Also with nothing to decide: another learning rate would let the replicas drift apart. */
    if (measured || !optimizer->sharded)
        status = gwi_vote_replicas(optimizer, name, status, &plan->ballot);
    return gwi_vote_stages(optimizer, status, &plan->ballot);
}

static gw_status check_skips(const gw_optimizer *optimizer) {
    const int32_t skips = optimizer->scaler.skips_in_a_row, most = optimizer->options.max_skips;
    if (!most || skips < most)
        return GW_OK;
    gwi_text culprit = {0};
    if (optimizer->non_finite >= 0)
        gwi_text_add(&culprit, "parameter \"%.200s\"",
                     optimizer->list->items[optimizer->non_finite].name);
    else
        gwi_text_add(&culprit, "another stage");
    return GWI_FAIL(GW_ERROR_DIVERGED,
                    "%d steps in a row were skipped, and max_skips is %d: %s has a gradient that "
                    "is not finite, at a loss scale of %g",
                    skips, most, culprit.data, optimizer->scaler.loss_scale);
}

static gw_status apply(gwi_plan *plan, double factor) {
    for (size_t i = 0; i < plan->count; i++)
        plan->parts[i].job.gradient_factor *= factor;
    if (gwi_plan_offloads(plan))
        GWI_TRY(gwi_offload_update(plan, factor));
    if (plan->shards_on_host)
        GWI_TRY(gwi_update_and_publish(plan));
    else
        gwi_sweep_update(plan, plan->elements);
    if (plan->shards_on_device)
        GWI_TRY(gwi_device_publish(plan));
    for (size_t i = 0; i < plan->count; i++)
        plan->parts[i].trained->steps++;
    for (size_t i = 0; i < plan->device_count; i++)
        plan->device_parts[i].trained->steps++;
    return GW_OK;
}

static gw_status conclude_on_host(gwi_plan *plan, bool measuring) {
    gw_optimizer *optimizer = plan->optimizer;
    optimizer->decision = gwi_scaler_judge(&optimizer->scaler, &optimizer->options,
                                           measuring ? &plan->ballot.squares : NULL);
    optimizer->non_finite = plan->ballot.non_finite;
    gwi_count(&plan->group->context->skipped_steps, optimizer->decision.skipped);
    if (optimizer->loss_scale && !optimizer->loss_scale->device)
        *(float *)optimizer->loss_scale->data = (float)optimizer->scaler.loss_scale;
    const gw_status queued = optimizer->resident ? gwi_device_sweep_update(plan) : GW_OK;
    /* The other ranks have decided, and must not go on as if this one had followed. */
    if (queued != GW_OK)
        return gwi_group_fail(plan->group, queued);
    return optimizer->decision.skipped ? check_skips(optimizer)
                                       : apply(plan, optimizer->decision.factor);
}

static gw_status step(gw_optimizer *optimizer, gwi_stream stream, gw_request **request,
                      bool *may_have_diverged) {
    gwi_plan plan;
    gw_status status = gwi_plan_make(optimizer, stream, &plan);
    if (status == GW_OK && !optimizer->list->committed && !has_other_stages(optimizer))
        status = GWI_FAIL(GW_ERROR_STATE,
                          "the optimizer's list has no parameters, so a step would train nothing");
    const bool measuring = measures(optimizer);
    plan.device_decides = measuring && concerns_device_alone(&plan);
    if (status == GW_OK && !plan.device_decides)
        status = gwi_resident_settle(optimizer);
    if (status == GW_OK && request)
        status = gwi_request_create_done(request);
    GWI_TRY(deliberate(&plan, measuring, status));
    if (!plan.device_decides)
        return conclude_on_host(&plan, measuring);
    GWI_TRY(gwi_device_sweep_update(&plan));
    return gwi_resident_watch_skips(optimizer, stream, may_have_diverged);
}

/* With no stream the caller could order nothing behind the step, so then it is waited for. */
static gw_status step_in_stream(gw_optimizer *optimizer, gw_stream stream, gw_request **request) {
    const gwi_resident *resident = optimizer->resident;
    const gwi_stream on_device =
        gwi_device_stream(resident->device, stream == GW_STREAM_NONE ? 0 : stream);
    bool may_have_diverged = false;
    const gw_status status = step(optimizer, on_device, request, &may_have_diverged);
    GWI_TRY(gwi_resident_leave(optimizer, on_device));
    GWI_TRY(status);
    if (stream == GW_STREAM_NONE)
        GWI_TRY(gwi_resident_await(optimizer, resident->done));
    if (!may_have_diverged)
        return GW_OK;
    GWI_TRY(gwi_resident_settle(optimizer));
    return check_skips(optimizer);
}

static const char *remark_on(const gw_optimizer *optimizer, gw_status status) {
    if (status != GW_OK)
        return gwi_error_message();
    if (optimizer->resident && optimizer->resident->ahead)
        return "queued";
    return optimizer->decision.skipped ? "skipped" : NULL;
}

gw_status gwi_optimizer_step(gw_optimizer *optimizer, gw_stream stream, gw_request **request) {
    GWI_TRY(gwi_parameters_require_settled(optimizer->list, "step"));
    gw_request *done = NULL, **wanted = request ? &done : NULL;
    const double since = optimizer->list->group->context->tracing ? gwi_now() : 0;
    const gw_status status = optimizer->resident ? step_in_stream(optimizer, stream, wanted)
                                                 : step(optimizer, (gwi_stream){0}, wanted, NULL);
    if (since != 0)
        gwi_trace_span(gwi_trace_thread_row(), "step", since, remark_on(optimizer, status));
    if (status == GW_OK && request)
        *request = done;
    else
        gwi_release(done);
    return status;
}
