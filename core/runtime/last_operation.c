#include "core/runtime/last_operation.h"

#include "core/base/dtype.h"

#include <inttypes.h>
#include <math.h>

/* Any wait soon follows its chain, and connects to those ranks, so it goes only this far. */
enum { MOST_FOLLOWED = 16 };

static bool is_waiting(const gwi_link *link, const gwi_last_operation *last) {
    return last->name[0] && last->awaited >= 0 && last->awaited < link->ranks;
}

/* The rank that `job_rank` waits for, or -1. A chain that comes back to this rank ends there. */
static int awaited_by(const gw_context *context, int job_rank) {
    const gwi_link *link = &context->link;
    gwi_last_operation last;
    const bool waits = job_rank >= 0 && job_rank != link->rank &&
                       gwi_link_last_operation(link, job_rank, &last) && is_waiting(link, &last);
    return waits ? (int)last.awaited : -1;
}

void gwi_last_operation_follow(const gw_context *context, int job_rank) {
    for (int i = 0; i < MOST_FOLLOWED && (job_rank = awaited_by(context, job_rank)) >= 0; i++)
        gwi_link_ping(&context->link, job_rank);
}

bool gwi_last_operation_is_waiting(const gw_context *context, int job_rank) {
    return awaited_by(context, job_rank) >= 0;
}

/* Whether a wait for `awaited` closes a circle. */
static bool close_circle(gwi_chain *chain, int own_rank, int awaited) {
    int lowest = awaited;
    for (int i = chain->length - 1; i >= 0 && !chain->is_circle; i--) {
        lowest = GWI_MIN(lowest, chain->ranks[i]);
        chain->is_circle = chain->ranks[i] == awaited;
    }
    chain->is_circle |= awaited == own_rank;
    if (chain->is_circle)
        chain->cause = lowest;
    return chain->is_circle;
}

void gwi_chain_find(const gw_context *context, int job_rank, double stale, bool ping,
                    gwi_chain *chain) {
    const gwi_link *link = &context->link;
    const gwi_last_operation *last = &chain->last;
    chain->length = 0;
    chain->is_circle = false;
    do {
        chain->cause = chain->ranks[chain->length++] = job_rank;
        if (ping)
            gwi_link_ping(link, job_rank);
        chain->has_answered = gwi_link_last_operation(link, job_rank, &chain->last);
        if (!chain->has_answered || !is_waiting(link, last) || gwi_now() - last->awaited_at > stale)
            return;
        job_rank = (int)last->awaited;
    } while (!close_circle(chain, link->rank, job_rank) &&
             chain->length < (int)(sizeof chain->ranks / sizeof *chain->ranks));
}

int gwi_last_operation_culprit(const gw_context *context, int job_rank) {
    gwi_chain chain;
    gwi_chain_find(context, job_rank, INFINITY, false, &chain);
    return gwi_chain_end(&chain);
}

/* Any rank of a chain of waits may reach its deadline first, and the cause is at the far end. */
static void describe_chain(const gw_context *context, int first, gwi_text *text) {
    gwi_chain chain;
    gwi_chain_find(context, first, INFINITY, false, &chain);
    for (int i = 1; i < chain.length - !chain.is_circle; i++)
        gwi_text_add(text, ", and rank %d for rank %d", chain.ranks[i],
                     i + 1 < chain.length ? chain.ranks[i + 1] : (int)chain.last.awaited);
}

gwi_text gwi_last_operation_text(const gwi_last_operation *last) {
    gwi_text text = gwi_text_of("%.*s", (int)sizeof last->name, last->name);
    if (last->dtype)
        gwi_text_add(&text, " of %" PRIu64 " %s", last->count, gwi_dtype_name(last->dtype));
    return text;
}

void gwi_last_operation_describe(const gw_context *context, int job_rank, gwi_text *text) {
    gwi_last_operation last;
    gwi_text_add(text, "; rank %d ", job_rank);
    if (!gwi_link_last_operation(&context->link, job_rank, &last)) {
        gwi_text_add(text, "has not answered");
        return;
    }
    if (!last.name[0]) {
        gwi_text_add(text, "has begun no work since it joined");
        return;
    }
    if (last.awaited >= 0)
        gwi_text_add(text, "was waiting for rank %" PRId64 " in ", last.awaited);
    else
        gwi_text_add(text, "last began ");
    gwi_text_add(text, "%s", gwi_last_operation_text(&last).data);
    describe_chain(context, job_rank, text);
}
