/*
 * One optimizer step, from top to bottom: plan, agree, measure, decide, update.
 *
 * Nothing changes before the decision, and a rank that fails before it tells the others, so a step
 * happens on all ranks or on none. That is why those phases pass a status on instead of returning.
 * (On GPUs a step is only queued, and a failure after that is reported by a later call.)
 * What depends on where the weights lie is left to a back end: see gwi_backend in step.h.
 */
#include "core/optimizer/step.h"

#include "core/base/trace.h"
#include "core/optimizer/muon/muon.h"
#include "core/runtime/request.h"

static const char name[] = "optimizer_step";

/* A list may have parameters in both places. The device goes first, to work while the host does. */
static const gwi_backend *device_backend(const gwi_step *step) {
    static const gwi_backend none;
    const gw_optimizer *optimizer = step->optimizer;
    return optimizer->on_device ? gwi_backend_for(optimizer, optimizer->list->device) : &none;
}

static gw_status in_turn(gwi_step *step, gw_status (*on_device)(gwi_step *),
                         gw_status (*on_host)(gwi_step *)) {
    GWI_TRY(on_device ? on_device(step) : GW_OK);
    return on_host ? on_host(step) : GW_OK;
}

#define EACH_BACKEND(step, phase) in_turn(step, device_backend(step)->phase, gwi_host_backend.phase)

/* Measuring costs a pass over the gradients, so it is done only if something depends on it. */
static bool needs_norm(const gw_optimizer *optimizer) {
    const gw_optimizer_options *options = &optimizer->options;
    /* Muon needs the gradients summed, which measuring sees to. */
    if (options->max_gradient_norm > 0 || optimizer->has_muon)
        return true;
    if (options->finite_check != GW_CHECK_AUTO)
        return options->finite_check == GW_CHECK_ALWAYS;
    /* Another stage may have 16-bit gradients. */
    return optimizer->has_16_bit || options->dynamic_loss_scale ||
           optimizer->outcome.scaler.loss_scale != 1 || gwi_has_other_stages(optimizer);
}

/* Plan: list this rank's part of each parameter that has a gradient. */
static gw_status plan(gwi_step *step) {
    const gw_optimizer *optimizer = step->optimizer;
    if (!optimizer->list->committed && !gwi_has_other_stages(optimizer))
        return GWI_FAIL(GW_ERROR_STATE,
                        "the optimizer's list has no parameters, so a step would train nothing");
    GWI_TRY(gwi_parameters_settle(optimizer->list, step->callers_stream));
    GWI_TRY(gwi_parameters_check_reduction(optimizer->list));
    GWI_TRY(gwi_parameters_require_unwritten(optimizer->list));
    step->norm.measures = needs_norm(optimizer);
    GWI_TRY(gwi_step_list_parts(step));
    GWI_TRY(EACH_BACKEND(step, plan));
    return gwi_muon_plan(step);
}

/*
 * Agree: sharded ranks are about to read each other's gradients and write each other's weights, and
 * GPUs to decide without their hosts. So these first check that all are here with the same plan.
 * Other ranks check that as they measure.
 */
static gw_status agree(gwi_step *step, gw_status status) {
    if (!gwi_agrees_first(step->optimizer))
        return status;
    GWI_TRY(gwi_exchange_with_replicas(step->optimizer, name, status, &step->norm));
    return EACH_BACKEND(step, connect);
}

/* Measure: sum the gradients' squares on this rank, then over its replicas and pipeline stages. */
static gw_status measure(gwi_step *step, gw_status status) {
    const gw_optimizer *optimizer = step->optimizer;
    const bool measuring = step->norm.measures && status == GW_OK;
    if (measuring)
        status = EACH_BACKEND(step, measure);
    if (measuring && status == GW_OK)
        status = EACH_BACKEND(step, collect);
    if (step->norm.device_decides)
        return status;
    /* Even with nothing measured: another learning rate would let the replicas drift apart. */
    if (measuring || !gwi_agrees_first(optimizer)) {
        status = gwi_exchange_with_replicas(optimizer, name, status, &step->norm);
        step->norm.measures = measuring;
    }
    return gwi_exchange_with_stages(optimizer, status, &step->norm);
}

/* Decide: from the norm, whether to skip, how to unscale and clip, and the next loss scale. */
static gw_status decide(gwi_step *step) {
    gw_optimizer *optimizer = step->optimizer;
    gwi_step_outcome *outcome = &optimizer->outcome;
    if (!step->norm.device_decides) {
        outcome->decision = gwi_scaler_decide(&outcome->scaler, &optimizer->options,
                                              step->norm.measures ? &step->norm.squares : NULL);
        outcome->non_finite = step->norm.non_finite;
        gwi_count(&step->group->context->skipped_steps, outcome->decision.skipped);
        if (optimizer->loss_scale && !optimizer->loss_scale->device)
            *(float *)optimizer->loss_scale->data = (float)outcome->scaler.loss_scale;
    }
    return EACH_BACKEND(step, decide);
}

static void scale_gradients(const gwi_parts *parts, double factor) {
    for (size_t i = 0; i < parts->count; i++)
        parts->parts[i].job.gradient_factor *= factor;
}

static void count_step(const gwi_parts *parts) {
    for (size_t i = 0; i < parts->count; i++) {
        parts->parts[i].trained->steps++;
        parts->parts[i].trained->has_stepped = true;
    }
}

/* Update: one pass that unscales, clips and applies each rule. Then ranks share their new shards.
 */
static gw_status update(gwi_step *step) {
    const gwi_step_decision *decision = &step->optimizer->outcome.decision;
    const bool host_decided = !step->norm.device_decides;
    if (host_decided && decision->skipped)
        return GW_OK;
    if (host_decided) {
        scale_gradients(&step->host, decision->factor);
        scale_gradients(&step->device, decision->factor);
    }
    GWI_TRY(gwi_muon_run(step));
    GWI_TRY(EACH_BACKEND(step, update));
    GWI_TRY(gwi_step_all_gather(step, &step->device, step->optimizer->list->device, NULL));
    if (host_decided) {
        count_step(&step->host);
        count_step(&step->device);
    }
    return GW_OK;
}

static gw_status check_skips(const gw_optimizer *optimizer) {
    const int32_t skips = optimizer->outcome.scaler.skips_in_a_row,
                  most = optimizer->options.max_skips;
    if (!most || skips < most)
        return GW_OK;
    gwi_text culprit = {0};
    if (optimizer->outcome.non_finite >= 0)
        gwi_text_add(&culprit, "parameter \"%.200s\"",
                     optimizer->list->items[optimizer->outcome.non_finite].name);
    else
        gwi_text_add(&culprit, "another stage");
    return GWI_FAIL(GW_ERROR_DIVERGED,
                    "%d steps in a row were skipped, and max_skips is %d: %s has a gradient that "
                    "is not finite, at a loss scale of %g",
                    skips, most, culprit.data, optimizer->outcome.scaler.loss_scale);
}

static gw_status run(gwi_step *step, gw_request **request) {
    gw_status status = plan(step);
    if (status == GW_OK && request)
        status = gwi_request_create_done(false, request);
    status = agree(step, status);
    status = measure(step, status);
    if (status == GW_OK)
        status = decide(step);
    if (status == GW_OK)
        status = update(step);
    GWI_TRY(device_backend(step)->finish ? device_backend(step)->finish(step, status) : status);
    if (request && step->has_entered)
        GWI_TRY(gwi_request_end_behind(*request, step->optimizer->list->device, step->stream));
    return step->norm.device_decides ? GW_OK : check_skips(step->optimizer);
}

static const char *remark_on(const gwi_step *step, gw_status status) {
    if (status != GW_OK)
        return gwi_error_message();
    if (step->norm.device_decides)
        return "queued";
    return step->optimizer->outcome.decision.skipped ? "skipped" : NULL;
}

gw_status gwi_optimizer_step(gw_optimizer *optimizer, gw_stream stream, gw_request **request) {
    GWI_TRY(gwi_parameters_require_settled(optimizer->list, "step"));
    gwi_step step = {.optimizer = optimizer,
                     .group = optimizer->list->group,
                     .callers_stream = stream,
                     .norm.non_finite = -1};
    const double since = step.group->context->tracing ? gwi_now() : 0;
    gw_request *done = NULL;
    const gw_status status = run(&step, request ? &done : NULL);
    if (since != 0)
        gwi_trace_span(gwi_trace_thread_row(), "step", since, remark_on(&step, status));
    return request ? GWI_KEEP_IF_OK(status, done, request) : status;
}
