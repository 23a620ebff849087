#include "core/runtime/last_operation.h"

#include "core/base/dtype.h"

#include <inttypes.h>

/* Ranks that wait for each other in a circle would be followed for ever. */
enum { LONGEST_CHAIN = 16 };

/* The rank that `job_rank` waits for, or -1. A chain that comes back to this rank ends there. */
static int awaited_by(const gw_context *context, int job_rank) {
    const gwi_link *link = &context->link;
    gwi_last_operation last;
    const bool waits = job_rank >= 0 && job_rank != link->rank &&
                       gwi_link_last_operation(link, job_rank, &last) && last.name[0] &&
                       last.awaited >= 0 && last.awaited < link->ranks;
    return waits ? (int)last.awaited : -1;
}

void gwi_last_operation_follow(const gw_context *context, int job_rank) {
    for (int i = 0; i < LONGEST_CHAIN && (job_rank = awaited_by(context, job_rank)) >= 0; i++)
        gwi_link_ping(&context->link, job_rank);
}

bool gwi_last_operation_is_waiting(const gw_context *context, int job_rank) {
    return awaited_by(context, job_rank) >= 0;
}

int gwi_last_operation_culprit(const gw_context *context, int job_rank) {
    for (int i = 0, next; i < LONGEST_CHAIN && (next = awaited_by(context, job_rank)) >= 0; i++)
        job_rank = next == context->link.rank ? job_rank : next;
    return job_rank;
}

/* Any rank of a chain of waits may reach its deadline first, and the cause is at the far end. */
static void describe_chain(const gw_context *context, int first, gwi_text *text) {
    int chain[LONGEST_CHAIN] = {first};
    for (int length = 1; length < LONGEST_CHAIN; length++) {
        const int waiter = chain[length - 1], awaited = chain[length] = awaited_by(context, waiter);
        if (awaited < 0)
            return;
        if (length > 1)
            gwi_text_add(text, ", and rank %d for rank %d", waiter, awaited);
        for (int i = 0; i < length; i++)
            if (chain[i] == awaited)
                return;
    }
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
    gwi_text_add(text, "%.*s", (int)sizeof last.name, last.name);
    if (last.dtype)
        gwi_text_add(text, " of %" PRIu64 " %s", last.count, gwi_dtype_name(last.dtype));
    describe_chain(context, job_rank, text);
}
