/* One step: plan, measure, decide together, update. */
#include "core/optimizer/plan.h"

#include "core/base/trace.h"
#include "core/request.h"

static bool measures(const gw_optimizer *optimizer) {
    const gw_optimizer_options *options = &optimizer->options;
    if (options->max_gradient_norm > 0)
        return true;
    if (options->finite_check != GW_CHECK_AUTO)
        return options->finite_check == GW_CHECK_ALWAYS;
    /* Another stage may have 16-bit gradients. */
    return optimizer->has_16_bit || options->dynamic_loss_scale ||
           optimizer->scaler.loss_scale != 1 || (options->stages && options->stages->size > 1);
}

/* Takes a plan, and how making it went, up to the point where all ranks know the same. */
static gw_status deliberate(gwi_plan *plan, bool measuring, gw_status status) {
    static const char name[] = "optimizer_step";
    gw_optimizer *optimizer = plan->optimizer;
    /* A step with nothing to decide sends nothing, once the ranks have been seen to be alike. */
    const bool voting = measuring || !optimizer->compared;
    if (optimizer->sharded) {
        /* This also tells each rank that all buckets are ready and no weights are in use. */
        status = gwi_vote_replicas(optimizer, name, status, &plan->ballot);
        if (status == GW_OK)
            status = gwi_plan_connect(plan);
    }
    if (measuring && status == GW_OK)
        gwi_sweep_measure(plan);
    if (optimizer->sharded ? measuring && status == GW_OK : voting)
        status = gwi_vote_replicas(optimizer, name, status, &plan->ballot);
    if (voting)
        status = gwi_vote_stages(optimizer, status, &plan->ballot);
    optimizer->compared |= status == GW_OK;
    return status;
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
    if (plan->optimizer->sharded)
        GWI_TRY(gwi_update_and_publish(plan));
    else
        gwi_sweep_update(plan, plan->elements);
    for (size_t i = 0; i < plan->count; i++)
        plan->parts[i].trained->steps++;
    return GW_OK;
}

static gw_status step(gw_optimizer *optimizer, gw_request **request) {
    gwi_plan plan;
    gw_status status = gwi_plan_make(optimizer, &plan);
    if (status == GW_OK && request)
        status = gwi_request_create_done(request);
    const bool measuring = measures(optimizer);
    GWI_TRY(deliberate(&plan, measuring, status));
    optimizer->verdict = gwi_scaler_judge(&optimizer->scaler, &optimizer->options,
                                          measuring ? &plan.ballot.squares : NULL);
    gwi_optimizer_set_scaler(optimizer, optimizer->scaler);
    optimizer->non_finite = plan.ballot.non_finite;
    gwi_count(&plan.group->context->skipped_steps, optimizer->verdict.skipped);
    return optimizer->verdict.skipped ? check_skips(optimizer)
                                      : apply(&plan, optimizer->verdict.factor);
}

gw_status gwi_optimizer_step(gw_optimizer *optimizer, gw_request **request) {
    GWI_TRY(gwi_parameters_require_settled(optimizer->list, "step"));
    gw_request *done = NULL;
    const double since = optimizer->list->group->context->tracing ? gwi_now() : 0;
    const gw_status status = step(optimizer, request ? &done : NULL);
    if (since != 0)
        gwi_trace_span(gwi_trace_thread_row(), "step", since,
                       status != GW_OK              ? gwi_error_message()
                       : optimizer->verdict.skipped ? "skipped"
                                                    : NULL);
    if (status == GW_OK && request)
        *request = done;
    else
        gwi_release(done);
    return status;
}

void gwi_optimizer_set_scaler(gw_optimizer *optimizer, gwi_scaler scaler) {
    optimizer->scaler = scaler;
    if (optimizer->loss_scale)
        *(float *)optimizer->loss_scale->data = (float)scaler.loss_scale;
}

gw_status gwi_optimizer_loss_scale(gw_optimizer *optimizer, gw_tensor **loss_scale) {
    if (!optimizer->loss_scale) {
        GWI_TRY(gwi_tensor_create(NULL, GW_FLOAT32, 0, NULL, &optimizer->loss_scale));
        optimizer->loss_scale->read_only = true;
        gwi_optimizer_set_scaler(optimizer, optimizer->scaler);
    }
    *loss_scale = gwi_retain(optimizer->loss_scale);
    return GW_OK;
}

gw_step_report gwi_optimizer_report(const gw_optimizer *optimizer) {
    return (gw_step_report){.skipped = optimizer->verdict.skipped,
                            .non_finite = optimizer->non_finite,
                            .gradient_norm = optimizer->verdict.norm,
                            .loss_scale = optimizer->scaler.loss_scale,
                            .steps_since_growth = optimizer->scaler.steps_since_growth,
                            .skips_in_a_row = optimizer->scaler.skips_in_a_row};
}
