#include "core/runtime/stall.h"

#include "core/base/notice.h"
#include "core/base/trace.h"
#include "core/runtime/group.h"
#include "core/runtime/last_operation.h"

/* Following a chain connects to its ranks. In a larger group, that is left to its last link. */
enum { LARGEST_FOLLOWING_GROUP = 256 };
/* How long a rank may take to answer a claim before the next is asked. */
static const double ANSWER_SECONDS = 2;

/* A stall's ranks keep showing that they wait, and the next stall comes a notice time later. */
static double quiet_seconds(const gw_context *context) {
    return 0.75 * context->stall_notice;
}

/* Returns whether this rank is the one to speak, which it does only once. */
static bool claim(gwi_stall *self, const gw_context *context, double now) {
    if (!self->is_decided)
        self->distance = 1 + (int)((now - self->since) / ANSWER_SECONDS);
    const gwi_claim_answer answer =
        gwi_siblings_claim(context, self->cause, self->distance, quiet_seconds(context));
    if (self->is_decided)
        return false;
    self->is_decided = answer != GWI_CLAIM_OPEN;
    return answer == GWI_CLAIM_GRANTED;
}

static void print(const gw_context *context, const gwi_chain *chain, double waited,
                  const char *call) {
    const int first = chain->ranks[0], end = gwi_chain_end(chain);
    const gwi_text last = gwi_last_operation_text(&chain->last);
    gwi_text whom = gwi_text_of("rank %d, which ", end);
    if (!chain->has_answered)
        gwi_text_add(&whom, "has not answered");
    else if (chain->is_circle)
        gwi_text_add(&whom, "waits for rank %d in %s: a deadlock", (int)chain->last.awaited,
                     last.data);
    else if (last.data[0])
        gwi_text_add(&whom, "last began %s", last.data);
    else
        gwi_text_add(&whom, "has begun no work since it joined");
    for (int i = 1; i < chain->length; i++)
        if (i == 1)
            gwi_text_add(&whom, " (rank %d waits for rank %d, that for rank %d", context->link.rank,
                         first, chain->ranks[1]);
        else
            gwi_text_add(&whom, ", that for rank %d", chain->ranks[i]);
    if (chain->length > 1)
        gwi_text_add(&whom, ")");
    gwi_notice_print(context->link.rank, waited, call, whom.data, context->timeout);
}

void gwi_stall_watch(gw_group *group, int awaited, double waited, const char *call) {
    gw_context *context = group->context;
    gwi_stall *self = &context->stall;
    if (waited < context->stall_notice / 2)
        return;
    const bool follows = group->size <= LARGEST_FOLLOWING_GROUP || context->tracing;
    gwi_chain chain;
    gwi_chain_find(context, awaited, quiet_seconds(context), follows, &chain);
    if (waited < context->stall_notice || (!follows && chain.length > 1))
        return;

    GWI_SCOPED_LOCK(&self->lock);
    const double now = gwi_now();
    if (self->looked_at == 0 || now - self->looked_at > quiet_seconds(context)) {
        self->is_decided = false;
        self->cause = chain.cause;
        self->since = now;
        if (context->tracing)
            gwi_trace_stall(call, (gwi_waited){waited, gwi_chain_end(&chain)},
                            gwi_last_operation_text(&chain.last).data);
    }
    self->looked_at = now;
    if (claim(self, context, now))
        print(context, &chain, waited, call);
}
